"""A binary range coder with adaptive probabilities, in integers only.

A coder's state is an int64 array. A context is one int32: the probability of a zero, out of
65536, above eight bits that count its uses, so that it learns fast at first and then steadies.
"""

import numpy as np

from imgpca.arrays import Array
from imgpca.runtime.kernels import kernel

LOW, RANGE, POSITION = 0, 1, 2
HALF = 1 << 15
FRESH_CONTEXT = HALF << 8
STEADY_COUNT = 250
LEAST_PROBABILITY = 32


@kernel
def adapt(context: int, bit: int) -> int:
    probability, count = context >> 8, context & 0xFF
    if bit:
        probability -= (probability - LEAST_PROBABILITY) // (count + 2)
    else:
        probability += (65536 - LEAST_PROBABILITY - probability) // (count + 2)
    return probability << 8 | min(count + 1, STEADY_COUNT)


@kernel
def start_encoder() -> Array:
    state = np.zeros(3, np.int64)
    state[RANGE] = 0xFFFFFFFF
    return state


@kernel
def encode_bit(state: Array, output: Array, probability: int, bit: int) -> None:
    """Past the end of `output` bytes are only counted, so the caller can retry with more room."""
    bound = (state[RANGE] >> 16) * probability
    if bit:
        state[LOW] += bound
        state[RANGE] -= bound
    else:
        state[RANGE] = bound
    while state[RANGE] < 1 << 24:
        _shift_out(state, output)
        state[RANGE] <<= 8


@kernel
def finish_encoder(state: Array, output: Array) -> int:
    """Write what is left, and return the length of the stream."""
    for _ in range(4):
        _shift_out(state, output)
    return int(state[POSITION])


@kernel
def _shift_out(state: Array, output: Array) -> None:
    position = state[POSITION]
    if position < len(output):
        if state[LOW] >> 32:  # carry into the bytes written
            earlier = position - 1
            while output[earlier] == 0xFF:
                output[earlier] = 0
                earlier -= 1
            output[earlier] += 1
        output[position] = state[LOW] >> 24 & 0xFF
    state[LOW] = (state[LOW] & 0xFFFFFF) << 8
    state[POSITION] += 1


@kernel
def start_decoder(data: Array) -> Array:
    state = start_encoder()
    for _ in range(4):
        _shift_in(state, data)
    return state


@kernel
def decode_bit(state: Array, data: Array, probability: int) -> int:
    """Past the end of `data` zeros are read; `state[POSITION]` shows the overrun afterwards."""
    bound = (state[RANGE] >> 16) * probability
    bit = 1 if state[LOW] >= bound else 0
    if bit:
        state[LOW] -= bound
        state[RANGE] -= bound
    else:
        state[RANGE] = bound
    while state[RANGE] < 1 << 24:
        _shift_in(state, data)
        state[RANGE] <<= 8
    return bit


@kernel
def _shift_in(state: Array, data: Array) -> None:
    byte = np.int64(data[state[POSITION]]) if state[POSITION] < len(data) else 0
    state[LOW] = (state[LOW] << 8 | byte) & 0xFFFFFFFF
    state[POSITION] += 1
