"""Entropy-code a stack of integer planes."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec import plane_model as model
from imgpca.codec.range_coder import HALF, adapt, encode_bit, finish_encoder, start_encoder
from imgpca.runtime.kernels import kernel


def encode_planes(planes: Array) -> bytes:
    """Code (planes, height, width) integers of magnitude up to `LARGEST_VALUE`."""
    planes = np.ascontiguousarray(planes, np.int32)
    output = np.empty(planes.size + 64, np.uint8)
    while (length := _encode(planes, output)) > len(output):
        output = np.empty(length, np.uint8)
    return output[:length].tobytes()


@kernel
def _encode(planes: Array, output: Array) -> int:
    _, height, width = planes.shape
    state, contexts = start_encoder(), model.new_contexts()
    sizes = np.zeros((height + 2, width + 3), np.int64)
    history = np.zeros_like(sizes)
    for index in range(len(planes)):
        plane = planes[index]
        predicted = _prediction_pays(plane)
        encode_bit(state, output, HALF, predicted)
        for y in range(height):
            for x in range(width):
                difference = int(plane[y, x]) - (model.predict(plane, y, x) if predicted else 0)
                level = model.activity(sizes, history, y, x)
                _encode_number(state, output, contexts[level], difference)
                sizes[y + 2, x + 2] = abs(difference)
        model.remember(sizes, history)
    return finish_encoder(state, output)


@kernel
def _prediction_pays(plane: Array) -> int:
    saved_bits = 0
    for y in range(plane.shape[0]):
        for x in range(plane.shape[1]):
            saved_bits += model.bit_length(abs(plane[y, x]))
            saved_bits -= model.bit_length(abs(plane[y, x] - model.predict(plane, y, x)))
    return 1 if saved_bits > 0 else 0


@kernel
def _encode_number(state: Array, output: Array, contexts: Array, number: int) -> None:
    length = model.bit_length(abs(number))
    for place in range(min(length + 1, model.MAX_LENGTH)):
        _encode_adaptive(state, output, contexts[model.LENGTH], place, 1 if place < length else 0)
    for place in range(length - 2, -1, -1):
        bit = abs(number) >> place & 1
        if place == length - 2:
            _encode_adaptive(state, output, contexts[model.SECOND_BIT], length, bit)
        else:
            encode_bit(state, output, HALF, bit)
    if number:
        encode_bit(state, output, HALF, 1 if number < 0 else 0)


@kernel
def _encode_adaptive(state: Array, output: Array, contexts: Array, index: int, bit: int) -> None:
    encode_bit(state, output, contexts[index] >> 8, bit)
    contexts[index] = adapt(contexts[index], bit)
