"""A binary range coder with adaptive probabilities, in integers only.

See Martin (1979), "Range encoding: an algorithm for removing redundancy from a digitised message".

One set of functions writes and reads, so the two cannot disagree: each takes the value to write,
which a decoder ignores, and returns the value written or read.

A context is one int32: the probability of a zero, out of 2**22, above eight bits that count its
uses, so that it adapts fast at first and then slowly. Contexts come in rows of `ROW`.
"""

from collections.abc import Callable

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.format.container import damaged
from imgpca.runtime.kernels import Struct, inlined, new_struct, subroutine
from imgpca.runtime.simd.integers import bit_length, item, widen

ROW = 80
SECOND_BITS = 40  # where in a row of `code_number` the contexts of the second bit start
PROB_ONE = 1 << 22
MIN_PROB = 1 << 9
MAX_USES = 255
UNTRAINED = PROB_ONE // 2 << 8
ADAPTATION = 65536 // np.arange(2, MAX_USES + 3)
LOOKAHEAD = 3  # a decoder ends this many bytes past its stream

CODER = np.dtype([(name, "i8") for name in ("low", "range", "position", "decoding")])

Coding = Callable[[Struct, Array], object]


def write_stream(code: Coding, expected_bytes: int) -> bytes:
    """The bytes that `code(coder, data)` encodes. It runs again if it needs more room."""
    while True:
        coder = new_struct(CODER)
        data = np.empty(expected_bytes, np.uint8)
        coder.range = 0xFFFFFFFF
        code(coder, data)
        # Whatever follows the last byte counts as zeros, and the range is at least 2**24.
        last = int(coder.low) + 0xFFFFFF >> 24
        if coder.position < len(data):
            carried = int.from_bytes(data[: coder.position].tobytes()) * 256 + last
            return carried.to_bytes(int(coder.position) + 1)
        expected_bytes = int(coder.position) + 1


def read_stream(code: Coding, stream: bytes) -> None:
    """Run `code(coder, data)` as a decoder, which must use up the stream exactly."""
    coder = new_struct(CODER)
    coder.low = int.from_bytes(stream[:4].ljust(4, b"\0"))
    coder.range = 0xFFFFFFFF
    coder.position = 4
    coder.decoding = 1
    code(coder, np.frombuffer(bytearray(stream), np.uint8))
    if coder.position != len(stream) + LOOKAHEAD:
        raise damaged("a stream does not decode")


@inlined
def overrun(coder: Struct, data: Array) -> bool:
    """Whether a decoder has read further past the end than a valid stream makes it."""
    return coder.decoding != 0 and coder.position > len(data) + LOOKAHEAD


@inlined
def code_bit(coder: Struct, data: Array, contexts: Array, row: int, column: int, bit: int) -> int:
    context = item(contexts, row * ROW + column)
    bit = code_split(coder, data, (coder.range >> 16) * (context >> 14), bit)
    contexts[np.uint64(row), np.uint64(column)] = adapted(context, bit)
    return bit


@inlined
def adapted(context: int, bit: int) -> int:
    probability = context >> 8
    uses = context & 0xFF
    goal = MIN_PROB if bit else PROB_ONE - MIN_PROB
    probability += (goal - probability) * item(ADAPTATION, uses) >> 16
    return probability << 8 | min(uses + 1, MAX_USES)


@subroutine
def code_flag(coder: Struct, data: Array, contexts: Array, row: int, column: int, bit: int) -> int:
    """`code_bit`, not inlined, to save compile time where a call costs little."""
    return code_bit(coder, data, contexts, row, column, bit)


@subroutine
def code_bypass(coder: Struct, data: Array, count: int, number: int) -> int:
    """Code the lowest `count` bits of `number`, highest first, at a fixed probability of 1/2."""
    coded = 0
    for shift in range(count - 1, -1, -1):
        coded = coded << 1 | code_split(coder, data, coder.range >> 1, number >> shift & 1)
    return coded


@inlined
def code_sign(coder: Struct, data: Array, value: int) -> int:
    """1 if it is negative, at a fixed probability of 1/2."""
    return code_split(coder, data, coder.range >> 1, int(value < 0))


@subroutine
def code_number(
    coder: Struct, data: Array, contexts: Array, row: int, max_bits: int, number: int
) -> int:
    """`code_gamma`, not inlined."""
    return code_gamma(coder, data, contexts, row, max_bits, number)


@inlined
def code_gamma(
    coder: Struct, data: Array, contexts: Array, row: int, max_bits: int, number: int
) -> int:
    """Code a number under 2**max_bits as Elias gamma: its length in unary, then its lower bits."""
    wanted = bit_length(number)
    length = 0
    while length < max_bits and code_bit(coder, data, contexts, row, length, length < wanted):
        length += 1
    if length < 2:
        return length
    rest = length - 2
    head = 2 | code_bit(coder, data, contexts, row, SECOND_BITS + length, number >> rest & 1)
    return head << rest | code_bypass(coder, data, rest, number) if rest else head


@inlined
def half_octave(value: int) -> int:
    """0, 1, 2, 3, then two steps for each doubling: 4-5, 6-7, 8-11, 12-15 and so on."""
    rest = bit_length(value | 2) - 2
    return 2 * rest + (value >> rest)


@inlined
def code_split(coder: Struct, data: Array, bound: int, wanted: int) -> int:
    bit = 1 if (coder.low >= bound if coder.decoding else wanted != 0) else 0
    coder.low += (-bound if coder.decoding else bound) * bit
    coder.range = coder.range - bound if bit else bound
    if coder.range < 1 << 24:
        _renormalise(coder, data)
    return bit


@subroutine
def _renormalise(coder: Struct, data: Array) -> None:
    """Shift bytes in or out until the range is 2**24 or more. Past `data`, only count them."""
    while coder.range < 1 << 24:
        position = coder.position
        inside = coder.position < len(data)
        if coder.decoding:
            coder.low = (coder.low << 8 | (widen(data[position]) if inside else 0)) & 0xFFFFFFFF
        else:
            if inside:
                earlier = position
                carry = coder.low >> 24
                data[position] = 0
                while carry:
                    carry += data[earlier]
                    data[earlier] = carry & 0xFF
                    earlier = earlier - 1
                    carry = carry >> 8
            coder.low = (coder.low & 0xFFFFFF) << 8
        coder.position += 1
        coder.range <<= 8
