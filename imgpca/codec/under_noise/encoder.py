"""Code values in units of their tolerance, so that the error follows the noise and means stay."""

import math
from collections.abc import Callable

import numpy as np

from imgpca.arrays import Array, Floats, Mask, block_means, block_sums, either
from imgpca.codec.encoder_input import EncoderInput
from imgpca.codec.format.companding import CELL_BITS, Curves, cell_frames, offset_grid
from imgpca.codec.format.container import Part
from imgpca.codec.format.decoder import decode_values
from imgpca.codec.format.side_chunks import CELL, cells_to_pixels, with_exact_cells, write_kept
from imgpca.codec.format.tiles import cells_of
from imgpca.codec.rate import Attempt
from imgpca.codec.under_noise.tolerance import Tolerance
from imgpca.image.spec import Region
from imgpca.image.stack import Stack
from imgpca.runtime.threads import ordered_map

# In units of the tolerance. Chance alone takes the worst spot of a large image to about 1.2.
MAX_SPOT_ERROR = 1.3
MAX_VALUE_ERROR = 5.0

MAX_OFFSET = 64
CENTRING_ROUNDS = 3


def within_tolerance(
    source: EncoderInput, tolerance: Tolerance, encode: Callable[[EncoderInput], Attempt]
) -> Attempt | None:
    """`encode` is to keep to a mean squared error of 1. None if all values must be exact."""
    pixels = source.pixels
    curves, floors = tolerance.for_stack(source)
    low_cells = low_cells_of(pixels, floors)
    if (curves.counts == 1).all() or (low_cells.size and low_cells.all()):
        return None

    coded = curves.compress(pixels)
    exact = exact_values(source, low_cells)
    if low_cells.any():
        is_low = cells_to_pixels(low_cells, pixels.shape)
        coded_floors = curves.compress(floors.clip(max=source.highest)[None, None, None])
        np.copyto(coded, coded_floors, where=is_low)  # even areas cost the coder nothing
    companded = EncoderInput(
        Stack(coded),
        source.cuts,
        spot_weight=MAX_SPOT_ERROR**-2,
        spared=exact,
        largest=MAX_VALUE_ERROR,
    )
    inner = encode(companded)
    lowest, highest = reach_of(curves)

    def finish(task: tuple[Region, Part]) -> Part:
        region, part = task
        wanted = pixels[region]
        decoded = decode_values(part, wanted.shape, np.dtype(np.float32), None)
        # A cosmic ray in one band, or a fill value far off the curve, is cheapest as it is.
        strays = np.abs(decoded - coded[region]) > MAX_VALUE_ERROR
        strays |= (wanted < lowest) | (wanted > highest)
        stored_exactly = strays
        if exact is not None:
            strays &= ~exact[region]
            stored_exactly = strays | exact[region]
        chunks = [curves.to_chunk(_centring(curves, decoded, wanted, stored_exactly))]

        if low_cells.size:
            part = with_exact_cells(part, wanted, low_cells[cells_of(region, CELL)])
        stack = source.stack.crop(region)
        kept = either(strays, stack.missing)
        if kept is not None and kept.any():
            chunks.append(write_kept(stack.pixels, kept))
        return part.with_side_chunks(*chunks)

    def write() -> list[Part]:
        tasks = list(zip(source.parts, inner.parts, strict=True))
        return list(ordered_map(finish, tasks))

    return Attempt(inner.mode, inner.spectrum, lambda: math.nan, write)


def low_cells_of(pixels: Array, floors: Floats) -> Mask:
    """The cells that are so dark that they are stored exactly. It is empty without any floor."""
    if floors.max() == -np.inf:
        return np.zeros(0, bool)
    return block_means(pixels, (1, CELL, CELL)) < floors


def exact_values(source: EncoderInput, low_cells: Mask) -> Mask | None:
    """Gaps, codes, flat areas and the `low_cells`."""
    shape = source.pixels.shape
    exact = source.stack.missing
    if low_cells.any():
        exact = either(exact, cells_to_pixels(low_cells, shape))
    if source.flat:
        exact = either(exact, np.broadcast_to(cells_to_pixels(source.flat.marked, shape), shape))
    return exact


def reach_of(curves: Curves) -> tuple[Floats, Floats]:
    """For each channel, the lowest and the highest value within one error of its curve's ends."""
    _, values, slopes, _ = np.moveaxis(curves.pieces(), 2, 0)
    last = np.arange(len(values)), curves.counts - 1
    return values[:, 0] - slopes[:, 0], values[last] + slopes[last]


def _centring(curves: Curves, decoded: Array, wanted: Array, exact: Mask) -> Array:
    """The offset for each cell that best keeps its mean, by Newton's method.

    The curve's bend, its ends and the rounding to whole numbers would each shift it.
    """
    shape = decoded.shape
    decoded = np.where(exact, np.float32(-np.inf), decoded)  # off the curve, where no offset acts
    offsets = best = np.zeros(offset_grid(shape), np.int8)
    least_shifts = np.full(best.shape, np.inf)
    for _ in range(CENTRING_ROUNDS):
        values, speeds = curves.expand(decoded, offsets, wanted.dtype)
        shifts = np.subtract(values, wanted, dtype=float, where=~exact, out=np.zeros(shape))
        shifts = block_sums(shifts, (cell_frames(shape), 1 << CELL_BITS, 1 << CELL_BITS))
        best = np.where(np.abs(shifts) < least_shifts, offsets, best)
        least_shifts = np.minimum(np.abs(shifts), least_shifts)
        moves = np.divide(shifts, speeds, out=np.zeros(best.shape), where=speeds > 0)
        offsets = np.rint(offsets - moves).clip(-MAX_OFFSET, MAX_OFFSET).astype(np.int8)
    return best
