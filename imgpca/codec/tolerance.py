"""The error that each value may have, given its noise; and an error measured against that."""

import math
from dataclasses import dataclass

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.codec.companding import MAX_KNOTS, Curves
from imgpca.codec.original import Original
from imgpca.image.stack import Stack
from imgpca.noise.choice import estimate_stack_noise
from imgpca.noise.features import quantum
from imgpca.noise.model import NoiseModel, band_model, photon_scale, variance_at

ROUNDING_VARIANCE = 1 / 12
MIN_ERROR = 0.5  # in steps between values; with less, exact values cost about as little
EXACT_PHOTONS = 1.5
REACH = 2**17  # of a curve to either side, in errors, which the block coder can still resolve
DISTANCES = np.geomspace(0.05, 1e10, 300)
CURVE_PRECISION = 0.03  # of the variance
PICKED_PIXELS = 2**16
ORDER, SMOOTH_SHARE = 6, 0.02


def noise_in(stack: Stack, is_whole: bool) -> NoiseModel:
    """The estimate, unless what it took for noise is the faint end of a smooth function.

    High differences of such a function vanish, and those of any noise do not.
    """
    noise, rows = (
        estimate_stack_noise(stack, is_whole),
        stack.filled.reshape(-1, *stack.pixels.shape[2:]),
    )
    rows = rows[:: rows.size // PICKED_PIXELS | 1].astype(float)
    with np.errstate(over="ignore", invalid="ignore"):
        changes = np.abs(np.diff(rows, ORDER, axis=1)) / math.comb(2 * ORDER, ORDER) ** 0.5
    if not (changes := changes[changes > 0]).size or stack.pixels.dtype.kind != "f":
        return noise
    return NoiseModel.white(0) if np.quantile(changes, 0.75) < SMOOTH_SHARE * noise.sigma else noise


def noise_variance(noise: NoiseModel, values: Array) -> Floats:
    """At noisy values, whose last axis is the channel. Of an uneven level, the lowest counts.

    No value has less than 3/8 of a photon's, as in Anscombe's transform.
    """
    levels = noise.level_map, noise.frame_levels, noise.local and noise.local[0] * noise.local[2]
    level = math.prod(float(np.min(own)) for own in levels if own)
    gains = photon_scale(noise, values.shape[-1])[0]
    with np.errstate(over="ignore"):
        variance: Floats = np.maximum(variance_at(noise, values), 3 / 8 * gains**2)
    return level**2 * variance


@dataclass(frozen=True)
class Tolerance:
    """An RMS error of `share` times the noise's sigma, and `most` at most.

    A channel in which there is no noise gets `noiseless`.
    """

    noise: NoiseModel
    share: float
    most: float
    noiseless: float

    @property
    def typical(self) -> float:
        return min(self.share * self.noise.sigma or self.noiseless, self.most)

    def variance(self, values: Floats, channel: int) -> Floats:
        noise = noise_variance(band_model(self.noise, channel), values[:, None])[:, 0]
        wanted = self.share**2 * noise if noise.any() else np.full(len(values), self.noiseless**2)
        variance: Floats = np.minimum(wanted, self.most**2)
        return variance

    def for_stack(self, source: Original) -> tuple[Curves, Floats]:
        """The curves, and for each channel the brightness under which values are to be exact."""
        pixels, (lowest, highest) = source.pixels, source.extremes
        rows = pixels.reshape(-1, pixels.shape[3])
        picks = rows[:: len(rows) // PICKED_PIXELS | 1]
        limits, tables = np.full(len(lowest), -np.inf), []
        # Curves work in doubles, which cannot tell the largest integers apart.
        finest = source.resolution * max(1, 4 * float(np.spacing(source.magnitude)))
        for channel, own in enumerate(picks.T):
            values = self._grid(channel, lowest[channel], float(np.median(own)), highest[channel])
            variances, step = self.variance(values, channel), max(quantum(own), finest)
            gain, dark = photon_scale(band_model(self.noise, channel), 1)
            counts_photons = 0 < gain < EXACT_PHOTONS * step
            is_exact = variances < (MIN_ERROR * step) ** 2
            is_exact |= counts_photons & (values < dark + EXACT_PHOTONS * gain)
            if is_exact[0]:
                limits[channel] = np.inf if is_exact.all() else values[is_exact.argmin()]
            variances = np.maximum(variances - ROUNDING_VARIANCE * source.resolution, variances / 2)
            tables.append(
                _simplified(values, variances, np.median(own), REACH / len(lowest) ** 0.5)
            )
        unit = max(float(own[2].max()) for own in tables)
        pairs = [np.array([knots, np.maximum(slopes / unit, 1e-30)]) for _, knots, slopes in tables]
        curves = Curves.of(np.array([own[0] for own in tables]), unit, pairs)
        return curves, limits

    def _grid(self, channel: int, lowest: float, middle: float, highest: float) -> Floats:
        """Values that lie densely around the median and above the lowest."""
        anchors = np.array([lowest, middle, middle], float)
        steps = np.sqrt(self.variance(anchors, channel)) * [1, 1, -1]
        values = anchors[:, None] + steps[:, None] * DISTANCES
        return np.unique(np.append(values, [*anchors, highest]).clip(float(lowest), float(highest)))


def _simplified(
    values: Floats, variances: Floats, middle: float, reach: float
) -> tuple[float, Floats, Floats]:
    """The first value, and the fewest knots and slopes that follow the variances closely."""
    variances = np.maximum(variances, max(variances.max() * 1e-24, 1e-300))
    slopes, centre = np.sqrt(variances), min(int(np.searchsorted(values, middle)), len(values) - 1)
    with np.errstate(over="ignore"):
        widths = 2 * np.diff(values) / (slopes[1:] + slopes[:-1])
        below, above = widths[:centre][::-1].cumsum(), widths[centre:].cumsum()
    near = slice(centre - (below < reach).sum(), centre + 1 + (above < reach).sum())
    values, variances, slopes = values[near], variances[near], slopes[near]
    chosen = sorted({0, len(values) - 1})
    while len(chosen) < MAX_KNOTS:
        misses = np.abs(np.interp(values, values[chosen], variances[chosen]) / variances - 1)
        if misses.max() < CURVE_PRECISION:
            break
        chosen = sorted([*chosen, int(misses.argmax())])
    values, slopes = values[chosen], slopes[chosen]
    widths = 2 * np.diff(values) / (slopes[1:] + slopes[:-1])
    return float(values[0]), np.append(0, widths.cumsum()), slopes


def pick_errors(before: Stack, after: Stack, count: int) -> Floats:
    """About `count` pixels' values and errors, as two arrays of rows. Gaps have NaN for both."""
    total = before.pixels[..., 0].size
    places = np.unravel_index(np.arange(0, total, total // count | 1), before.pixels.shape[:3])
    with np.errstate(invalid="ignore", over="ignore"):
        values = before.pixels[places].astype(float)
        picks = np.array([values, after.pixels[places] - values])
    if before.missing is not None:
        picks[:, before.missing[places]] = np.nan
    return picks


def error_over_noise(picks: Floats, noise: NoiseModel) -> float | None:
    """The RMS of the errors, each over the sigma at its value; None where there is no noise."""
    values, errors = picks
    variances = noise_variance(noise, values)
    counted = variances > 0
    return math.sqrt(np.mean(errors[counted] ** 2 / variances[counted])) if counted.any() else None
