"""The chunks that follow a part's pixels: corrections, values kept exactly, alpha and a mask."""

import math
from collections.abc import Mapping

import numpy as np

from imgpca.arrays import Array, Mask, to_dtype
from imgpca.codec.container import ALPHA, CORRECTIONS, KEPT, MASK, Chunk, Reader, damaged, float64
from imgpca.codec.lossless.exact import decode_array, decode_tiles, encode_array, encode_tiles
from imgpca.codec.tiles import Tile
from imgpca.image.stack import Stack, avoid_nodata

LARGEST_CORRECTION = 2**31 - 1


def write_corrections(wanted: Array, base: Array, width: float) -> Chunk:
    """The multiples of `width` that bring `base` nearest to `wanted`."""

    def at(tile: Tile) -> Array:
        return count_widths(wanted[tile], base[tile], width)

    return Chunk(CORRECTIONS, float64(width) + encode_tiles(wanted.shape, at))


def count_widths(wanted: Array, base: Array, width: float) -> Array:
    with np.errstate(over="ignore"):
        counts: Array = np.rint(np.subtract(wanted, base, dtype=float) / width)
    return counts.clip(-LARGEST_CORRECTION, LARGEST_CORRECTION).astype(np.int32)


def corrected(base: Array, counts: Array, width: float) -> Array:
    with np.errstate(over="ignore", invalid="ignore"):  # in a damaged file
        return to_dtype(counts * width + base, base.dtype)


def write_kept(pixels: Array, kept: Mask) -> Chunk:
    values = pixels[kept].reshape(1, 1, -1, 1)
    return Chunk(KEPT, encode_array(kept) + encode_array(values))


def write_alpha_and_mask(stack: Stack) -> list[Chunk]:
    arrays = {ALPHA: stack.alpha, MASK: stack.mask}
    return [Chunk(tag, encode_array(array)) for tag, array in arrays.items() if array is not None]


def apply_side_chunks(pixels: Array, nodata: float | None, chunks: Mapping[bytes, bytes]) -> Stack:
    """The finished stack of a part, whose decoded `pixels` are changed in place."""
    if CORRECTIONS in chunks:
        reader = Reader(chunks[CORRECTIONS])
        if not 0 < (width := reader.float64()) < math.inf:
            raise damaged("its corrections are out of range")
        for tile, counts in decode_tiles(reader, pixels.shape, np.int32):
            pixels[tile] = corrected(pixels[tile], counts, width)
    if nodata is not None:
        avoid_nodata(pixels, nodata)
    if KEPT in chunks:
        reader = Reader(chunks[KEPT])
        kept = decode_array(reader, pixels.shape, bool)
        row = 1, 1, int(np.count_nonzero(kept)), 1
        pixels[kept] = decode_array(reader, row, pixels.dtype).ravel()
    alpha = mask = None
    if ALPHA in chunks:
        alpha = decode_array(Reader(chunks[ALPHA]), (*pixels.shape[:3], 1), pixels.dtype)
    if MASK in chunks:
        shape = *pixels.shape[:3], pixels.shape[3] + (alpha is not None)
        mask = decode_array(Reader(chunks[MASK]), shape, bool)
    return Stack(pixels, alpha, nodata, mask=mask)
