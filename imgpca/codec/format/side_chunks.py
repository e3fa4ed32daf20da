"""The chunks that follow a part's pixels: corrections, bounds, exact values, alpha and a mask."""

import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import numpy as np

from imgpca.arrays import Array, Mask, to_dtype
from imgpca.codec.format.container import (
    ALPHA,
    CELLS,
    CORRECTIONS,
    FLAT,
    KEPT,
    LOWS,
    MASK,
    RANGE,
    Chunk,
    Part,
    Reader,
    damaged,
    float64,
)
from imgpca.codec.format.tiles import Tile, cells_of
from imgpca.codec.lossless.exact import decode_array, decode_tiles, encode_array, encode_tiles
from imgpca.image.stack import Stack, avoid_nodata

CELL = 8  # the side of the cells that are flat, or exact
LARGEST_CORRECTION = 2**31 - 1
MAX_LISTED_SHARE = 0.5  # of a part's values; more are predicted better where they lie


def write_corrections(wanted: Array, base: Array, width: float) -> Chunk:
    """The multiples of `width` that bring `base` nearest to `wanted`."""

    def counts_in(tile: Tile) -> Array:
        return count_widths(wanted[tile], base[tile], width)

    return Chunk(CORRECTIONS, float64(width) + encode_tiles(wanted.shape, counts_in))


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


def with_exact_cells(part: Part, pixels: Array, cells: Mask) -> Part:
    """The part with the values of these cells, channel by channel, and of those that it had."""
    if not cells.any():
        return part
    chunks = dict(part.side_chunks)
    for tag in (LOWS, CELLS):
        if tag in chunks:
            cells = cells | _read_marks(Reader(chunks.pop(tag)), pixels.shape)
    if np.count_nonzero(cells) * CELL**2 <= MAX_LISTED_SHARE * pixels.size:
        tag = CELLS
        values = _listed_cells(pixels, cells)
    else:
        tag = LOWS
        values = np.where(cells_to_pixels(cells, pixels.shape), pixels, pixels.min())
    chunks[tag] = encode_array(cells) + encode_array(values)
    return Part(part.coded, chunks)


def _read_marks(reader: Reader, shape: tuple[int, ...]) -> Mask:
    return decode_array(reader, (*cell_grid(shape), shape[3]), bool)


def _listed_cells(pixels: Array, cells: Mask) -> Array:
    """The marked cells below each other. Past the frame's edge, its last pixels repeat."""
    _, height, width, _ = pixels.shape
    listed = np.empty((np.count_nonzero(cells), CELL, CELL), pixels.dtype)
    for row, (frames, ys, xs, channels) in enumerate(_rows_of_cells(cells)):
        listed[:, row] = pixels[frames, ys.clip(max=height - 1), xs.clip(max=width - 1), channels]
    return listed.reshape(1, -1, CELL, 1)


def _apply_listed_cells(pixels: Array, payload: bytes) -> None:
    _, height, width, _ = pixels.shape
    reader = Reader(payload)
    cells = _read_marks(reader, pixels.shape)
    count = int(np.count_nonzero(cells))
    if not 0 < count * CELL**2 <= pixels.size:
        raise damaged("its count of exact cells is out of range")
    listed = decode_array(reader, (1, count * CELL, CELL, 1), pixels.dtype)
    listed = listed.reshape(count, CELL, CELL)
    for row, places in enumerate(_rows_of_cells(cells)):
        frames, ys, xs, channels = np.broadcast_arrays(*places)
        inside = (ys < height) & (xs < width)
        pixels[frames[inside], ys[inside], xs[inside], channels[inside]] = listed[:, row][inside]


def _rows_of_cells(cells: Mask) -> Iterator[tuple[Array, Array, Array, Array]]:
    """The NYXC indices of the first row of every marked cell, then of the second, and so on.

    The cells go down the columns, so that neighbours in the list are mostly those in the image.
    """
    marked = np.argwhere(cells.transpose(0, 3, 2, 1))
    frames, channels, columns, rows = marked.T[..., None]
    xs = columns * CELL + np.arange(CELL)
    for row in range(CELL):
        yield frames, rows * CELL + row, xs, channels


def _raw(values: Array) -> bytes:
    return values.astype(values.dtype.newbyteorder("<")).tobytes()


def _read_raw(reader: Reader, count: int, like: Array) -> Array:
    data = reader.take(count * like.itemsize)
    return np.frombuffer(data, like.dtype.newbyteorder("<")).astype(like.dtype)


class Bounds(NamedTuple):
    """The least and the largest value: one of each for every channel, or one for all."""

    lowest: Array
    highest: Array

    def clamp(self, pixels: Array) -> bool:
        """Keep `pixels` within the bounds, and say whether any were not."""
        # As long rows, or numpy would loop over a few channels at a time.
        lowest = np.broadcast_to(self.lowest, pixels.shape[2:]).copy()
        highest = np.broadcast_to(self.highest, pixels.shape[2:]).copy()
        under = pixels < lowest
        over = pixels > highest
        np.copyto(pixels, lowest, where=under)
        np.copyto(pixels, highest, where=over)
        return bool(under.any() or over.any())

    def to_chunk(self) -> Chunk:
        return Chunk(RANGE, _raw(np.concatenate(self)))

    @classmethod
    def read(cls, payload: bytes, like: Array) -> Self:
        channels = like.shape[3]
        count = channels if len(payload) >= 2 * channels * like.itemsize else 1
        lowest, highest = _read_raw(Reader(payload), 2 * count, like).reshape(2, count)
        return cls(lowest, highest)


class FlatCells(NamedTuple):
    """Which cells of a frame are of one colour, and a colour for every cell."""

    marked: Mask  # with one channel
    colours: Array

    def within(self, tile: Tile) -> "FlatCells":
        cells = cells_of(tile, CELL)
        return FlatCells(self.marked[cells], self.colours[cells])

    def paint(self, pixels: Array) -> bool:
        """Give the marked cells their colours, and say whether that changed any."""
        if not self.marked.any():
            return False
        marked = cells_to_pixels(self.marked, pixels.shape)
        colours = cells_to_pixels(self.colours, pixels.shape)
        wrong = marked & (pixels != colours)
        np.copyto(pixels, colours, where=wrong)
        return bool(wrong.any())

    def to_chunk(self) -> Chunk:
        colours = self.colours[self.marked[..., 0]]
        return Chunk(FLAT, encode_array(self.marked) + encode_array(colours[None, None]))

    @classmethod
    def read(cls, payload: bytes, like: Array) -> Self:
        reader = Reader(payload)
        grid = cell_grid(like.shape)
        channels = like.shape[3]
        marked = decode_array(reader, (*grid, 1), bool)
        row = 1, 1, int(np.count_nonzero(marked)), channels
        colours = np.zeros((*grid, channels), like.dtype)
        colours[marked[..., 0]] = decode_array(reader, row, like.dtype)[0, 0]
        return cls(marked, colours)


def cell_grid(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[0], -(-shape[1] // CELL), -(-shape[2] // CELL)


def cells_to_pixels(cells: Array, shape: tuple[int, ...]) -> Array:
    """Each cell's entry for all of its pixels."""
    return cells.repeat(CELL, 2)[:, :, : shape[2]].repeat(CELL, 1)[:, : shape[1]]


def apply_corrections(pixels: Array, payload: bytes) -> None:
    reader = Reader(payload)
    width = reader.float64()
    if not 0 < width < math.inf:
        raise damaged("its corrections are out of range")
    for tile, counts in decode_tiles(reader, pixels.shape, np.int32):
        pixels[tile] = corrected(pixels[tile], counts, width)


def finished(pixels: Array, nodata: float | None, chunks: Mapping[bytes, bytes]) -> Stack:
    """The stack of a part, whose decoded `pixels` are changed in place."""
    if LOWS in chunks:
        reader = Reader(chunks[LOWS])
        cells = _read_marks(reader, pixels.shape)
        lows = decode_array(reader, pixels.shape, pixels.dtype)
        np.copyto(pixels, lows, where=cells_to_pixels(cells, pixels.shape))
    if CELLS in chunks:
        _apply_listed_cells(pixels, chunks[CELLS])
    if RANGE in chunks:
        Bounds.read(chunks[RANGE], pixels).clamp(pixels)
    if FLAT in chunks:
        FlatCells.read(chunks[FLAT], pixels).paint(pixels)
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
