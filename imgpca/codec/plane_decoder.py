"""Decode a stack of integer planes. The stream is untrusted: it never decides an index."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec import plane_model as model
from imgpca.codec.container import damaged
from imgpca.codec.range_coder import HALF, POSITION, adapt, decode_bit, start_decoder
from imgpca.runtime.kernels import kernel

# The likeliest value still costs 1/1400 of a bit.
MOST_VALUES_PER_BYTE = 12_000


def decode_planes(data: bytes, shape: tuple[int, int, int]) -> Array:
    if shape[0] * shape[1] * shape[2] > MOST_VALUES_PER_BYTE * len(data):
        raise damaged("a stream is too short for its values")
    planes = np.zeros(shape, np.int32)
    if planes.size and not _decode(np.frombuffer(data, np.uint8), planes):
        raise damaged("a stream does not decode")
    return planes


@kernel
def _decode(data: Array, planes: Array) -> bool:
    _, height, width = planes.shape
    state, contexts = start_decoder(data), model.new_contexts()
    sizes = np.zeros((height + 2, width + 3), np.int64)
    history = np.zeros_like(sizes)
    for index in range(len(planes)):
        plane = planes[index]
        predicted = decode_bit(state, data, HALF)
        for y in range(height):
            for x in range(width):
                level = model.activity(sizes, history, y, x)
                difference = _decode_number(state, data, contexts[level])
                value = difference + (model.predict(plane, y, x) if predicted else 0)
                if abs(value) > model.LARGEST_VALUE or state[POSITION] > len(data):
                    return False
                plane[y, x] = value
                sizes[y + 2, x + 2] = abs(difference)
        model.remember(sizes, history)
    return bool(state[POSITION] == len(data))


@kernel
def _decode_number(state: Array, data: Array, contexts: Array) -> int:
    length = 0
    while length < model.MAX_LENGTH and _decode_adaptive(
        state, data, contexts[model.LENGTH], length
    ):
        length += 1
    if length == 0:
        return 0
    size = 1
    if length > 1:
        size = 2 | _decode_adaptive(state, data, contexts[model.SECOND_BIT], length)
    for _ in range(length - 2):
        size = size << 1 | decode_bit(state, data, HALF)
    return -size if decode_bit(state, data, HALF) else size


@kernel
def _decode_adaptive(state: Array, data: Array, contexts: Array, index: int) -> int:
    bit = decode_bit(state, data, contexts[index] >> 8)
    contexts[index] = adapt(contexts[index], bit)
    return bit
