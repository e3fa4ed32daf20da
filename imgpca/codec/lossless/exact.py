"""Store NYXC values of any type bit for bit, tile by tile, through the plane coder."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from imgpca.arrays import Array
from imgpca.codec.format.container import Reader, damaged, sized, varint
from imgpca.codec.format.tiles import Tile, Tiling, extent, read_tiles
from imgpca.codec.lossless.planes import decode_planes, encode_planes
from imgpca.runtime.threads import ordered_map

HALF_WORD = 2**31


def encode_array(values: Array) -> bytes:
    return encode_tiles(values.shape, values.__getitem__)


def encode_tiles(shape: tuple[int, ...], values_at: Callable[[Tile], Array]) -> bytes:
    tiling = Tiling.of(shape)
    streams = ordered_map(lambda tile: _encode_tile(values_at(tile)), tiling.tiles())
    return tiling.to_bytes() + b"".join(map(sized, streams))


def decode_array(reader: Reader, shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    tiles = decode_tiles(reader, shape, dtype)
    values = np.empty(shape, dtype)
    for tile, part in tiles:
        values[tile] = part
    return values


def decode_tiles(
    reader: Reader, shape: tuple[int, ...], dtype: DTypeLike
) -> Iterator[tuple[Tile, Array]]:
    def decode(task: tuple[Tile, bytes]) -> tuple[Tile, Array]:
        tile, stream = task
        keys = _decode_tile(Reader(stream), (*extent(tile), shape[3]))
        return tile, from_keys(keys, np.dtype(dtype))

    return ordered_map(decode, read_tiles(reader, shape))


def _encode_tile(values: Array) -> bytes:
    """Values that leave most numbers between them unused are coded as places in their list."""
    keys = to_keys(values)
    if values.dtype == bool:  # which spares a large mask the sorting
        return varint(0) + _write_keys(keys)
    levels = np.unique(keys)
    if is_sparse(levels, keys.size):
        gaps = np.diff(levels, prepend=0)
        places = np.searchsorted(levels, keys)
        return varint(len(levels)) + _write_keys(gaps.reshape(1, 1, -1, 1)) + _write_keys(places)
    return varint(0) + _write_keys(keys)


def is_sparse(levels: Array, count: int) -> bool:
    """Whether a list of these levels pays for `count` values."""
    return 1 < len(levels) <= count / 8 and bool(np.mean(np.diff(levels) != 1) > 0.3)


def _decode_tile(reader: Reader, shape: tuple[int, ...]) -> Array:
    count = reader.varint()
    if not count:
        return _read_keys(reader, shape)
    if count > np.prod(shape):
        raise damaged("a tile lists more values than it holds")
    levels = np.cumsum(_read_keys(reader, (1, 1, count, 1)))
    return levels.take(_read_keys(reader, shape), mode="clip")


def _write_keys(keys: Array) -> bytes:
    """The low words, read as signed, and then the high words if any is not zero."""
    _, height, width, channels = keys.shape
    planes = np.moveaxis(keys, 3, 1).reshape(-1, height, width)
    low = planes.astype(np.int32)
    high = planes - low >> 32
    high_stream = encode_planes(high, channels) if high.any() else b""
    return sized(encode_planes(low, channels)) + sized(high_stream)


def _read_keys(reader: Reader, shape: tuple[int, ...]) -> Array:
    frames, height, width, channels = shape
    planes = frames * channels, height, width
    keys = decode_planes(reader.sized(), planes, channels).astype(np.int64)
    high_stream = reader.sized()
    if high_stream:
        keys += decode_planes(high_stream, planes, channels).astype(np.int64) << 32
    return np.moveaxis(keys.reshape(frames, channels, height, width), 1, 3)


def to_keys(values: Array) -> Array:
    """Integers in the order of the values, which fit 32 bits if the values do."""
    dtype = values.dtype.newbyteorder("=")
    if dtype.kind == "f":
        return _mirror_negatives(values.astype(dtype).view(f"i{dtype.itemsize}")).astype(np.int64)
    return values.astype(np.int64) - (HALF_WORD if dtype == np.uint32 else 0)


def from_keys(keys: Array, dtype: np.dtype[Any]) -> Array:
    if dtype.kind == "f":
        return _mirror_negatives(keys.astype(f"i{dtype.itemsize}")).view(dtype)
    return (keys + HALF_WORD if dtype == np.uint32 else keys).astype(dtype)


def _mirror_negatives(bits: Array) -> Array:
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
