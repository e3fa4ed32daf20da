"""Store a stack of int32 planes without loss, in the way that suits their range."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.format.container import Reader, damaged, signed, varint
from imgpca.codec.format.range_coder import (
    ROW,
    UNTRAINED,
    Coding,
    adapted,
    code_flag,
    overrun,
    read_stream,
    write_stream,
)
from imgpca.codec.lossless.prediction import code_values
from imgpca.runtime.kernels import Struct, lean_kernel
from imgpca.runtime.simd.integers import bit_length, widen

MAX_LISTED = 24  # so few values are written plainly
MIN_REPEATS = 0.15  # the share of repeated values from which the match model pays
INT32 = np.iinfo(np.int32)
MAX_SMALL_SPAN = 7  # up to this, as in a mask, the exact pattern of neighbours is the context
# Down and across, nearest first. (0, 0) is the value here in the plane before.
NEIGHBOURS = [
    (0, -1), (-1, 0), (-1, 1), (0, 0), (-1, -1), (0, -2), (-2, 0),
    (-1, 2), (-2, 1), (-1, -2), (-2, -1), (-2, 2), (-2, -2),
]  # fmt: skip
NEAR_AND_FAR = {1: (6, 12), 2: (4, 8), 3: (3, 6)}  # neighbours in a pattern, by bits in a value
INHERITED_USES = 4
PAD = 2


def encode_planes(planes: Array, channels: int = 1) -> bytes:
    """The bytes of (planes, height, width) values. Every `channels` planes make a frame."""
    if planes.size <= MAX_LISTED:
        return signed(*planes.ravel().tolist())
    lowest = int(planes.min())
    span = int(planes.max()) - lowest
    matching = span > MAX_SMALL_SPAN and repeats(planes) > MIN_REPEATS
    start = signed(lowest) + varint(2 * span + matching)
    if not span:
        return start
    values = np.subtract(planes, lowest, dtype=np.int32, order="C").view(np.uint32)
    coding = _coding(values, lowest, span, channels, matching)
    return start + write_stream(coding, expected_bytes=values.size + 64)


def decode_planes(stream: bytes, shape: tuple[int, ...], channels: int = 1) -> Array:
    reader = Reader(stream)
    values = np.zeros(shape, np.uint32)
    if values.size <= MAX_LISTED:
        listed = [_checked(reader.signed()) for _ in range(values.size)]
        return np.array(listed, np.int32).reshape(shape)
    lowest = _checked(reader.signed())
    span, matching = divmod(reader.varint(), 2)
    _checked(lowest + span)
    if span:
        read_stream(_coding(values, lowest, span, channels, bool(matching)), reader.rest())
    planes = values.view(np.int32)
    planes += lowest
    return planes


def repeats(planes: Array) -> float:
    """The share of values that equal the two before them."""
    same = planes[..., 1:] == planes[..., :-1]
    return float((same[..., 1:] & same[..., :-1]).mean()) if same.shape[-1] > 1 else 0.0


def _coding(values: Array, lowest: int, span: int, channels: int, matching: bool) -> Coding:
    if span <= MAX_SMALL_SPAN:
        return lambda coder, data: _code_few_levels(coder, data, values, span, channels)
    return lambda coder, data: code_values(coder, data, values, lowest, span, channels, matching)


def _checked(value: int) -> int:
    if not INT32.min <= value <= INT32.max:
        raise damaged("a value is out of range")
    return value


def _code_few_levels(coder: Struct, data: Array, planes: Array, span: int, channels: int) -> None:
    """Encode or decode `planes`, of values from 0 to `span`, with the neighbours as context."""
    bits = span.bit_length()
    near, far = NEAR_AND_FAR[bits]
    offsets = np.array([offset for offset in NEIGHBOURS if channels > 1 or any(offset)][:far])
    coarse = np.full(1 << bits * (near + 1), UNTRAINED, np.int32)
    fine = np.zeros(((1 << bits * (far + 1)) // ROW + 1, ROW), np.int32)
    padded = np.zeros((planes.shape[1] + PAD, planes.shape[2] + 2 * PAD), np.uint8)
    _code_by_pattern(coder, data, coarse, fine, offsets, near, planes, span, padded)


@lean_kernel
def _code_by_pattern(
    coder: Struct,
    data: Array,
    coarse: Array,
    fine: Array,
    offsets: Array,
    near: int,
    planes: Array,
    span: int,
    padded: Array,
) -> None:
    """Code `planes` in place. A new `fine` context inherits its `coarse` parent's probability."""
    bits = bit_length(span)
    for index in range(len(planes)):
        for y in range(planes.shape[1]):
            for x in range(planes.shape[2]):
                pattern = 0
                for number in range(len(offsets)):
                    down = y + PAD + offsets[number, 0]
                    across = x + PAD + offsets[number, 1]
                    pattern = pattern << bits | widen(padded[np.uint64(down), np.uint64(across)])
                near_pattern = pattern >> bits * (len(offsets) - near)
                # In unary: is it 0, is it 1, and so on.
                wanted = planes[index, y, x]
                value = 0
                while value < span:
                    parent = near_pattern << bits | value
                    row, column = divmod(pattern << bits | value, ROW)
                    if not fine[row, column]:
                        fine[row, column] = coarse[parent] >> 8 << 8 | INHERITED_USES
                    more = code_flag(coder, data, fine, row, column, int(wanted > value))
                    coarse[parent] = adapted(widen(coarse[parent]), more)
                    if not more:
                        break
                    value += 1
                padded[y + PAD, x + PAD] = planes[index, y, x] = value
            if overrun(coder, data):
                return
