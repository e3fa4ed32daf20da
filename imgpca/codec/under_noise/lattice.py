"""Round values to levels that follow the noise. Any lossless coder then stores them in few bits.

The levels are values that the data has. So they suit its type, its range and its file's scaling,
and none of them is a gap or a code.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.codec.encoder_input import EncoderInput
from imgpca.codec.format.companding import CELL_BITS, Curves, cell_frames, offset_grid
from imgpca.codec.format.side_chunks import cells_to_pixels
from imgpca.codec.under_noise.encoder import exact_values, low_cells_of, reach_of
from imgpca.codec.under_noise.tolerance import Tolerance
from imgpca.image.spec import Region
from imgpca.pipeline.grid import Grid
from imgpca.runtime.threads import ordered_map

STEP = math.sqrt(12)  # in errors: rounding to it gives an RMS error of 1
REFINEMENTS = (1, 2, 4, 16)  # the levels of each are among those of the next
MIN_SAVED_BITS = 0.4  # for each value; less is not worth a loss
AREA = 1 << CELL_BITS  # the side of a square that keeps its mean
PIECE_PIXELS = 2**18
# A value goes up if it lies beyond its area's threshold, as a share of the way between two levels.
THRESHOLDS = (0.3, 0.7)
THRESHOLD_ROUNDS = 10
JITTER = 0.03  # on that share, or equal values would all go the same way
MAX_MEAN_SHIFT = 2  # times what chance would leave


class _Channel(NamedTuple):
    """The distinct `values` that may change, how often each occurs, and its place in errors."""

    values: Array
    counts: Array
    places: Floats

    @classmethod
    def of(cls, pixels: Array, curve: Curves) -> Self:
        (lowest,), (highest,) = reach_of(curve)
        values, counts = np.unique(pixels, return_counts=True)
        in_reach = (values >= lowest) & (values <= highest)
        places = curve.compress(values[in_reach].reshape(1, 1, -1, 1)).ravel()
        return cls(values[in_reach], counts[in_reach], places)

    def levels(self, step: float) -> Array:
        """The numbers of the first and last value, and of those nearest to multiples of `step`."""
        numbers = np.arange(len(self.values))
        multiples = np.arange(0, self.places[-1], step)
        nearest = np.rint(np.interp(multiples, self.places, numbers)).astype(int)
        return np.union1d(nearest, numbers[[0, -1]])

    def is_worth_rounding(self) -> bool:
        """It is not for values that are on such a lattice already."""
        if len(self.values) < 2:
            return False
        levels = self.levels(STEP)
        starts = np.append(0, (levels[:-1] + levels[1:]) // 2 + 1)
        merged = np.add.reduceat(self.counts, starts)
        return _entropy(self.counts) - _entropy(merged) >= MIN_SAVED_BITS


def on_lattice(
    source: EncoderInput, tolerance: Tolerance, test: Callable[[Array], Floats]
) -> Array:
    """The pixels, rounded so that they pass a `test` of `local_errors` and keep their means.

    The cells that fail get a finer lattice, and in the end stay exact.
    """
    pixels = source.stack.pixels
    curves, floors = tolerance.for_stack(source)
    exact = exact_values(source, low_cells_of(source.pixels, floors))
    pending = np.ones(pixels.shape, bool) if exact is None else ~exact
    channels = {}
    for number in range(pixels.shape[3]):
        if pending[..., number].any():
            channel = _Channel.of(
                pixels[..., number][pending[..., number]], curves.of_channel(number)
            )
            if channel.is_worth_rounding():
                channels[number] = channel

    rounded = pixels.copy()
    for refinement in REFINEMENTS:
        has_moved = np.zeros(pixels.shape, bool)
        for number, channel in channels.items():
            plane = np.s_[..., number]
            step = STEP / refinement
            has_moved[plane] = _round(pixels[plane], rounded[plane], pending[plane], channel, step)
        failing = cells_to_pixels(~(test(rounded) <= 1), pixels.shape)  # NaN fails too
        pending = failing | has_moved
        if exact is not None:
            pending &= ~exact
        if not pending.any():
            break
        np.copyto(rounded, pixels, where=pending)
    return rounded


def _round(plane: Array, rounded: Array, pending: Mask, channel: _Channel, step: float) -> Mask:
    """Put the `pending` values into `rounded`. Returns the areas whose mean has moved."""
    numbers = channel.levels(step)
    levels = channel.values[numbers]
    is_narrow = np.diff(channel.places[numbers]) <= 2 * step  # values in a wider span are few
    has_moved = np.zeros(plane.shape, bool)

    def round_piece(region: Region) -> None:
        values = plane[region]
        result = rounded[region]
        spans = (levels.searchsorted(values, "right") - 1).clip(0, len(levels) - 2)
        changes = pending[region] & is_narrow[spans] & (values > levels[0]) & (values < levels[-1])
        if not changes.any():
            return
        spans = spans[changes]
        result[changes] = levels[spans]
        areas = _area_numbers(values.shape)
        shifts = np.bincount(areas.ravel(), _errors(values, result).ravel())
        widths = np.subtract(levels[spans + 1], levels[spans], dtype=float)
        shares = np.subtract(values[changes], levels[spans], dtype=float) / widths
        result[changes] = levels[spans + _go_up(shares, widths, areas[changes], shifts)]

        errors = _errors(values, result).ravel()
        chance = np.sqrt(np.bincount(areas.ravel(), errors**2))
        shifts = np.bincount(areas.ravel(), errors)
        has_moved[region] = (np.abs(shifts) > MAX_MEAN_SHIFT * chance)[areas]

    pieces = Grid.bands((*plane.shape, 1), PIECE_PIXELS, AREA)
    list(ordered_map(round_piece, [piece.core for piece in pieces]))
    return has_moved


def _go_up(shares: Floats, widths: Floats, areas: Array, shifts: Array) -> Mask:
    """Which values take the upper level. `shifts` has each area's total error if none did.

    The threshold that cancels it is found by bisection.
    """
    shares = shares + np.random.default_rng(0).uniform(-JITTER, JITTER, len(shares))
    lowest, highest = THRESHOLDS
    thresholds = np.full(len(shifts), (lowest + highest) / 2)
    move = (highest - lowest) / 4
    for _ in range(THRESHOLD_ROUNDS):
        gains = np.bincount(areas, widths * (shares > thresholds[areas]), len(shifts))
        thresholds += move * np.sign(shifts + gains)
        move /= 2
    goes_up: Mask = shares > thresholds[areas]
    return goes_up


def _area_numbers(shape: tuple[int, ...]) -> Array:
    frames, rows, columns = np.indices(shape, sparse=True)
    _, down, across, _ = offset_grid((*shape, 1))
    numbers: Array = (frames // cell_frames(shape) * down + rows // AREA) * across + columns // AREA
    return numbers


def _errors(values: Array, rounded: Array) -> Floats:
    """0 in gaps, which may be NaN or infinite."""
    has_changed = np.isfinite(values) & (rounded != values)
    return np.subtract(rounded, values, out=np.zeros(values.shape), where=has_changed, dtype=float)


def _entropy(counts: Array) -> float:
    """In bits for each value."""
    shares = counts / counts.sum()
    return float(-shares @ np.log2(shares))
