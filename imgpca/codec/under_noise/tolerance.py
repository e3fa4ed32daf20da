"""The error that each value may have, given its noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, Floats
from imgpca.codec.encoder_input import EncoderInput
from imgpca.codec.format.companding import MAX_KNOTS, Curves
from imgpca.image.source import Source
from imgpca.image.stack import Stack
from imgpca.noise.choice import estimate_stack_noise, given_noise
from imgpca.noise.known import Known
from imgpca.noise.model import NoiseModel, band_model, photon_scale
from imgpca.noise.roughness import quietest_variance
from imgpca.options import NoiseOptions
from imgpca.pipeline.metrics import check_magnitude, magnitude
from imgpca.pipeline.run import sample

ROUNDING_VARIANCE = 1 / 12
MIN_ERROR = 0.5  # in steps between values; with less, exact values cost about as little
EXACT_PHOTONS = 1.5  # fewer than these are stored exactly
REACH = 2**17  # of a curve to either side, in errors, which the block coder can still resolve
DISTANCES = np.geomspace(0.05, 1e10, 300)  # in errors, at which the variance is evaluated
CURVE_PRECISION = 0.03  # of the variance
PICKED_PIXELS = 2**16
QUIET_SHARE = 0.1  # of a map of levels
DIFFERENCE_ORDER = 6
SMOOTH_SHARE = 0.02  # of sigma; data whose high differences are smaller has no noise


def noise_in(stack: Stack, known: Known) -> NoiseModel:
    """The estimate, unless what it took for noise is the faint end of a smooth function.

    High differences of such a function vanish, and those of any noise do not.
    """
    noise = estimate_stack_noise(stack, known)
    if noise.level_map:  # the tests of the result mend a few quiet places, at less cost
        levels = np.maximum(noise.level_map, np.quantile(noise.level_map, QUIET_SHARE))
        noise = replace(noise, level_map=tuple(map(tuple, levels.tolist())))
    if stack.pixels.dtype.kind != "f":
        return noise
    rows = stack.filled.reshape(-1, *stack.pixels.shape[2:])
    rows = rows[:: rows.size // PICKED_PIXELS | 1].astype(float)
    gain_on_noise = math.comb(2 * DIFFERENCE_ORDER, DIFFERENCE_ORDER) ** 0.5
    with np.errstate(over="ignore", invalid="ignore"):
        changes = np.abs(np.diff(rows, DIFFERENCE_ORDER, axis=1)) / gain_on_noise
    changes = changes[changes > 0]
    is_smooth = changes.size and np.quantile(changes, 0.75) < SMOOTH_SHARE * noise.sigma
    return NoiseModel.white(0) if is_smooth else noise


def noise_sample(source: Source) -> Stack:
    """Smaller than the denoiser's, since a few percent of the level matter less here."""
    return sample(source, limits.CHUNK_VALUES // 4)


def noise_of(source: Source, options: NoiseOptions) -> NoiseModel:
    """The noise as the options state it, or else as a sample shows it."""
    stack = noise_sample(source)
    check_magnitude(magnitude(stack))
    return given_noise(stack, options) or noise_in(stack, Known.of(source))


class _ChannelCurve(NamedTuple):
    start: float
    knots: Floats
    slopes: Floats


@dataclass(frozen=True)
class Tolerance:
    """An RMS error of `share` times the noise's sigma. A channel without noise has to be exact."""

    noise: NoiseModel
    share: float

    def variance(self, values: Floats, channel: int) -> Floats:
        variance = quietest_variance(band_model(self.noise, channel), values[:, None])[:, 0]
        return self.share**2 * variance

    def for_stack(self, source: EncoderInput) -> tuple[Curves, Floats]:
        """The curves, and for each channel the brightness under which values are to be exact."""
        channels = range(source.pixels.shape[3])
        rows = source.pixels.reshape(-1, len(channels))
        curves, floors = zip(*(self._for_channel(source, rows, c) for c in channels), strict=True)
        unit = max(float(curve.slopes.max()) for curve in curves) or 1.0
        starts = np.array([curve.start for curve in curves])
        pairs = [
            np.array([curve.knots, np.maximum(curve.slopes / unit, 1e-30)]) for curve in curves
        ]
        return Curves.of(starts, unit, pairs), np.array(floors)

    def _for_channel(
        self, source: EncoderInput, rows: Array, channel: int
    ) -> tuple[_ChannelCurve, float]:
        column = rows[:, channel]
        levels = np.unique(column[:: len(column) // PICKED_PIXELS | 1]).astype(float)
        if not self.variance(levels, channel).any():
            return _ChannelCurve(levels[0], np.zeros(1), np.zeros(1)), np.inf
        ends = source.extremes.lowest[channel], source.extremes.highest[channel]
        values = self._grid(channel, levels[len(levels) // 2], ends, column, rows.shape[1])
        variances = self.variance(values, channel)

        # Curves work in doubles, which cannot tell the largest integers apart.
        finest = source.resolution * max(1, 4 * float(np.spacing(source.magnitude)))
        step = max(np.diff(levels).min(initial=np.ptp(levels)), finest)
        gain, dark = photon_scale(band_model(self.noise, channel), 1)
        counts_photons = 0 < gain < EXACT_PHOTONS * step
        is_exact = variances < (MIN_ERROR * step) ** 2
        is_exact |= counts_photons & (values < dark + EXACT_PHOTONS * gain)
        floor = -np.inf
        if is_exact[0]:
            floor = np.inf if is_exact.all() else values[is_exact.argmin()]

        # Rounding to whole numbers uses up some of the error that is allowed.
        variances = np.maximum(variances - ROUNDING_VARIANCE * source.resolution, variances / 2)
        return _simplified(values, variances), floor

    def _grid(
        self, channel: int, middle: float, ends: Sequence[float], column: Array, channels: int
    ) -> Floats:
        """Values that lie densely around the middle and above the lowest.

        They end with the last of the `column` that is in reach; a fill value may lie far beyond.
        """
        lowest, highest = map(float, ends)
        anchors = np.array([lowest, middle, middle])
        steps = np.sqrt(self.variance(anchors, channel)) * [1, 1, -1]
        values = np.append(anchors[:, None] + steps[:, None] * DISTANCES, [*anchors, highest])
        values = np.unique(values.clip(lowest, highest))
        widths = _widths(values, self.variance(values, channel))
        centre = values.searchsorted(middle)
        reach = REACH / math.sqrt(channels)
        below = (widths[:centre][::-1].cumsum() < reach).sum()
        above = (widths[centre:].cumsum() < reach).sum()
        if below + above == len(widths):
            return values
        near = column[(column >= values[centre - below]) & (column <= values[centre + above])]
        return np.unique(values.clip(float(near.min()), float(near.max())))


def _widths(values: Floats, variances: Floats) -> Floats:
    """The distances between the values, in errors."""
    slopes = np.sqrt(variances).clip(1e-150)
    with np.errstate(over="ignore"):
        widths: Floats = 2 * np.diff(values) / (slopes[1:] + slopes[:-1])
    return widths


def _simplified(values: Floats, variances: Floats) -> _ChannelCurve:
    """The curve with the fewest knots that follows the variances closely."""
    variances = np.maximum(variances, max(variances.max() * 1e-24, 1e-300))
    chosen = sorted({0, len(values) - 1})
    while len(chosen) < MAX_KNOTS:
        misses = np.abs(np.interp(values, values[chosen], variances[chosen]) / variances - 1)
        if misses.max() < CURVE_PRECISION:
            break
        chosen = sorted([*chosen, int(misses.argmax())])
    knots = np.append(0, _widths(values[chosen], variances[chosen]).cumsum())
    return _ChannelCurve(float(values[0]), knots, np.sqrt(variances[chosen]))
