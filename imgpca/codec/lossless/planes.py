"""Store a stack of int32 planes without loss, in the way that suits their range."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.container import Reader, damaged, signed, varint
from imgpca.codec.lossless.few_levels import MAX_SPAN, code_levels
from imgpca.codec.lossless.prediction import code_values
from imgpca.codec.range_coder import Coding, read_stream, write_stream

MAX_LISTED = 24  # so few values are written plainly
MIN_REPEATS = 0.15
INT32 = np.iinfo(np.int32)


def encode_planes(planes: Array, channels: int = 1) -> bytes:
    """The bytes of (planes, height, width) values. Every `channels` planes make a frame."""
    if planes.size <= MAX_LISTED:
        return signed(*planes.ravel().tolist())
    lowest = int(planes.min())
    span = int(planes.max()) - lowest
    matching = span > MAX_SPAN and repeats(planes) > MIN_REPEATS
    start = signed(lowest) + varint(2 * span + matching)
    if not span:
        return start
    values = np.subtract(planes, lowest, dtype=np.int32, order="C").view(np.uint32)
    return start + write_stream(_coding(values, lowest, span, channels, matching), values.size + 64)


def decode_planes(stream: bytes, shape: tuple[int, ...], channels: int = 1) -> Array:
    reader, values = Reader(stream), np.zeros(shape, np.uint32)
    if values.size <= MAX_LISTED:
        listed = [_checked(reader.signed()) for _ in range(values.size)]
        return np.array(listed, np.int32).reshape(shape)
    lowest, (span, matching) = _checked(reader.signed()), divmod(reader.varint(), 2)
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
    if span <= MAX_SPAN:
        return lambda coder, data: code_levels(coder, data, values, span, channels)
    return lambda coder, data: code_values(coder, data, values, lowest, span, channels, matching)


def _checked(value: int) -> int:
    if not INT32.min <= value <= INT32.max:
        raise damaged("a value is out of range")
    return value
