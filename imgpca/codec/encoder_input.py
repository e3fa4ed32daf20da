"""The stack that is being compressed, as every coder sees it, and what an attempt loses of it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats, Mask, block_sums
from imgpca.codec.format.side_chunks import CELL, Bounds, FlatCells
from imgpca.codec.format.tiles import SIDE_UNIT, Tile
from imgpca.image.spec import Region
from imgpca.image.stack import Stack, avoid_nodata
from imgpca.pipeline.metrics import mean_squared_error, strips
from imgpca.runtime.caching import cached_property

SPOT_VALUES = 256  # in a square whose error is limited by itself
MAX_BOUNDED_CHANNELS = 16  # with bounds of their own
MIN_FLAT_CELLS = 3  # along each side of an area


class Loss(NamedTuple):
    """What a tile adds to the mean squared error, and that of its worst spot."""

    share: float
    worst: float = 0.0


@dataclass(frozen=True, eq=False)
class EncoderInput:
    """A chunk's stack, and the rules by which a coder's error in it is counted."""

    stack: Stack
    cuts: tuple[Region, ...] = ()  # the parts that it is written in; none stands for one
    clamps: bool = False  # whether decoded values are kept within its range
    restore_flat_areas: bool = False
    spot_weight: float = 0.0  # the worst spot's mean squared error times this counts as the whole's
    spared: Mask | None = None  # values that are stored by other means, so have no error
    largest: float = math.inf  # in a spot, no error counts as more

    @property
    def pixels(self) -> Array:
        return self.stack.filled

    @property
    def parts(self) -> tuple[Region, ...]:
        return self.cuts or (Region.whole(self.pixels.shape),)

    @property
    def ignored(self) -> Mask | None:
        return self.stack.missing if self.spared is None else self.spared

    @cached_property
    def counted(self) -> int:
        """The number of values whose error counts."""
        ignored = self.ignored
        return self.pixels.size - (0 if ignored is None else int(np.count_nonzero(ignored)))

    @cached_property
    def lowest(self) -> float:
        return float(self.pixels.min())

    @cached_property
    def highest(self) -> float:
        return float(self.pixels.max())

    @property
    def magnitude(self) -> float:
        return max(self.highest, -self.lowest)

    @property
    def middle(self) -> float:
        return self.lowest / 2 + self.highest / 2

    @property
    def spread(self) -> float:
        """A constant image counts its one value, so that there is a scale for steps."""
        return (self.highest - self.lowest) or abs(self.highest) or 1.0

    @property
    def resolution(self) -> float:
        """The distance between the type's values: 1 for whole numbers, and 0 for floats."""
        return 0.0 if self.pixels.dtype.kind == "f" else 1.0

    @cached_property
    def extremes(self) -> Bounds:
        """Of each channel's valid values, if it has any."""
        pixels = self.pixels
        missing = self.stack.missing
        # Whole rows first, or numpy would loop over a few channels at a time.
        lowest = pixels.min(axis=(0, 1)).min(axis=0)
        highest = pixels.max(axis=(0, 1)).max(axis=0)
        if missing is None:
            return Bounds(lowest, highest)
        # A mean that fills a gap may be rounded past the valid values.
        has_values = ~missing.all(axis=(0, 1)).all(axis=0)
        valid_lowest = highest
        valid_highest = lowest
        for strip in strips(pixels.shape):
            gaps = missing[strip] & has_values
            strip_lowest = np.where(gaps, highest, pixels[strip]).min(axis=(0, 1)).min(axis=0)
            strip_highest = np.where(gaps, lowest, pixels[strip]).max(axis=(0, 1)).max(axis=0)
            valid_lowest = np.minimum(valid_lowest, strip_lowest)
            valid_highest = np.maximum(valid_highest, strip_highest)
        return Bounds(valid_lowest, valid_highest)

    @cached_property
    def bounds(self) -> Bounds | None:
        """What decoded values are clamped to; None if they are not, or their type does that."""
        dtype = self.pixels.dtype
        if not self.clamps or dtype.kind == "b":
            return None
        lowest, highest = self.extremes
        are_alike = (lowest == lowest[0]).all() and (highest == highest[0]).all()
        if are_alike or len(lowest) > MAX_BOUNDED_CHANNELS:
            lowest = lowest.min(keepdims=True)
            highest = highest.max(keepdims=True)
            type_range = np.iinfo(dtype) if self.resolution else None
            if type_range and (lowest[0], highest[0]) == (type_range.min, type_range.max):
                return None
        return Bounds(lowest, highest)

    @cached_property
    def flat(self) -> FlatCells | None:
        return _flat_areas(self.pixels, self.stack.missing) if self.restore_flat_areas else None

    def loss_of(self, decoded: Array, tile: Tile | None = None) -> Loss:
        """The loss of a tile as a reader will get it. `decoded` is finished in place for that."""
        tile = tile or Region.whole(decoded.shape)
        if self.bounds:
            self.bounds.clamp(decoded)
        if self.flat:
            self.flat.within(tile).paint(decoded)
        if self.stack.nodata is not None:
            avoid_nodata(decoded, self.stack.nodata)
        ignored = None if self.ignored is None else self.ignored[tile]
        if self.spot_weight:
            return self._loss_by_spots(self.pixels[tile], decoded, ignored)
        count = decoded.size - (0 if ignored is None else int(np.count_nonzero(ignored)))
        share = count / max(self.counted, 1)
        return Loss(share * mean_squared_error(self.pixels[tile], decoded, ignored))

    def _loss_by_spots(self, wanted: Array, decoded: Array, ignored: Mask | None) -> Loss:
        _, height, width, channels = wanted.shape
        squares: Floats = np.subtract(wanted, decoded, dtype=float)
        np.square(squares, out=squares)
        np.minimum(squares, self.largest**2, out=squares)
        if ignored is not None:
            squares[ignored] = 0
        side = max(round(math.sqrt(SPOT_VALUES / channels)), 1)
        rows = squares.reshape(-1, height, width * channels)
        spots = block_sums(rows, (1, side, side * channels))
        return Loss(spots.sum() / max(self.counted, 1), spots.max() / (side**2 * channels))

    def total(self, losses: Iterable[Loss]) -> float:
        """The mean squared error of the values that count, or the worst spot's if that is more."""
        shares, worsts = zip(*losses, strict=True)
        return float(max(sum(shares), self.spot_weight * max(worsts)))

    def sample(self, values: int) -> "EncoderInput":
        """About this many values from all over the stack, in whole frames or in squares."""
        _, height, width, channels = self.pixels.shape
        if self.pixels.size <= 2 * values:
            return self
        if 16 * height * width * channels > values:
            side = 2 * SIDE_UNIT if channels <= 4 else SIDE_UNIT // 2
            height = min(height, side)
            width = min(width, side)
        count = max(values // (height * width * channels), 4)
        room = np.subtract(self.pixels.shape[:3], (1, height, width))
        # Multiples of irrational numbers spread evenly without falling on a grid.
        shares = (np.arange(count)[:, None] + 0.5) * [1 / count, math.sqrt(2), math.sqrt(3)] % 1
        corners = np.rint(shares * room).astype(int)

        def crops(array: Array) -> Array:
            return np.stack([array[n, y : y + height, x : x + width] for n, y, x in corners])

        spared = None if self.spared is None else crops(self.spared)
        return replace(self, stack=Stack(crops(self.pixels)), cuts=(), spared=spared)


def _flat_areas(pixels: Array, missing: Mask | None) -> FlatCells | None:
    """The cells that lie in a square of cells of one colour."""
    colours = pixels[:, ::CELL, ::CELL]
    _, rows, columns, _ = colours.shape
    if min(rows, columns) < MIN_FLAT_CELLS:
        return None
    # Each shift picks one of the cells of every square.
    square_rows = rows - MIN_FLAT_CELLS + 1
    square_columns = columns - MIN_FLAT_CELLS + 1
    shifts = [
        np.s_[:, y : y + square_rows, x : x + square_columns]
        for y, x in np.ndindex(MIN_FLAT_CELLS, MIN_FLAT_CELLS)
    ]
    first = colours[shifts[0]]
    alike: Mask = np.logical_and.reduce([colours[shift] == first for shift in shifts[1:]])
    if not alike.any():  # the quick way out for a photo
        return None
    is_flat_square = np.asarray(alike.all(axis=3))
    if not is_flat_square.any():
        return None

    is_uniform = _uniform_cells(pixels, missing)
    for shift in shifts:
        is_flat_square &= is_uniform[shift]
    marked = np.zeros(colours.shape[:3], bool)
    for shift in shifts:
        marked[shift] |= is_flat_square
    return FlatCells(marked[..., None], colours) if marked.any() else None


def _uniform_cells(pixels: Array, missing: Mask | None) -> Mask:
    """The cells without gaps in which every pixel equals the first."""
    colours = pixels[:, ::CELL, ::CELL]
    uneven = np.zeros(colours.shape, bool)
    for y, x in np.ndindex(CELL, CELL):
        one_of_each = np.s_[:, y::CELL, x::CELL]
        cells = Region.whole(pixels[one_of_each].shape)
        uneven[cells] |= pixels[one_of_each] != colours[cells]
        if missing is not None:
            uneven[cells] |= missing[one_of_each]
    return ~np.asarray(uneven.any(axis=3))
