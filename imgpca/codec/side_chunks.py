"""The chunks that follow a part's pixels: corrections, values kept exactly, and alpha."""

import math
from collections.abc import Mapping

import numpy as np

from imgpca.arrays import Array, Mask, to_dtype
from imgpca.codec.container import Chunk, Reader, damaged, float64
from imgpca.codec.header import Header
from imgpca.codec.lossless.exact import decode_array, decode_tiles, encode_array, encode_tiles
from imgpca.codec.parts import ALPHA, CORRECTIONS, KEPT
from imgpca.codec.tiles import Tile
from imgpca.image.stack import Stack, avoid_nodata

LARGEST_CORRECTION = 2**31 - 1


def write_corrections(wanted: Array, base: Array, width: float, workers: int | None) -> Chunk:
    """The multiples of `width` that bring `base` nearest to `wanted`."""

    def at(tile: Tile) -> Array:
        return count_widths(wanted[tile], base[tile], width)

    return Chunk(CORRECTIONS, float64(width) + encode_tiles(wanted.shape, at, workers))


def count_widths(wanted: Array, base: Array, width: float) -> Array:
    with np.errstate(over="ignore"):
        counts: Array = np.rint(np.subtract(wanted, base, dtype=float) / width)
    return counts.clip(-LARGEST_CORRECTION, LARGEST_CORRECTION).astype(np.int32)


def corrected(base: Array, counts: Array, width: float) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):  # in a damaged file
        return to_dtype(counts * width + base, base.dtype)


def write_kept(pixels: Array, kept: Mask, workers: int | None) -> Chunk:
    values = pixels[kept].reshape(1, 1, -1, 1)
    return Chunk(KEPT, encode_array(kept, workers) + encode_array(values, workers))


def write_alpha(alpha: Array, workers: int | None) -> Chunk:
    return Chunk(ALPHA, encode_array(alpha, workers))


def finish(
    pixels: Array, header: Header, chunks: Mapping[bytes, bytes], workers: int | None
) -> Stack:
    """Apply the chunks to a part's decoded `pixels`, in place."""
    if CORRECTIONS in chunks:
        reader = Reader(chunks[CORRECTIONS])
        if not 0 < (width := reader.float64()) < math.inf:
            raise damaged("its corrections are out of range")
        for tile, counts in decode_tiles(reader, pixels.shape, np.int32, workers):
            pixels[tile] = corrected(pixels[tile], counts, width)
    if header.nodata is not None:
        avoid_nodata(pixels, header.nodata)
    if KEPT in chunks:
        reader = Reader(chunks[KEPT])
        kept = decode_array(reader, pixels.shape, bool, workers)
        row = 1, 1, int(np.count_nonzero(kept)), 1
        pixels[kept] = decode_array(reader, row, pixels.dtype, workers).ravel()
    alpha = None
    if ALPHA in chunks:
        alpha = decode_array(Reader(chunks[ALPHA]), (*pixels.shape[:3], 1), pixels.dtype, workers)
    return Stack(pixels, header.axes, alpha, header.nodata, header.colour)
