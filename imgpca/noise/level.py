"""The noise level function: variance against brightness, from the DCT of the flattest blocks."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.noise.block_spectra import Blocks
from imgpca.noise.clipping import observed_variance

MIN_BLOCKS = 24
# A tighter limit would pick by the noise itself, which misleads unless that is Gaussian.
NOISE_ONLY = 1.4


@dataclass(frozen=True)
class Curve:
    """A noise level function: a line (Poisson-Gaussian), or with no gain, clipped white noise."""

    gain: float
    variance: float
    clip: tuple[float, float]

    def __call__(self, means: Floats) -> Floats:
        if self.gain:
            return np.maximum(self.gain * means + self.variance, self.gain**2 / 100)
        return observed_variance(means, np.sqrt(self.variance), self.clip)


class Energies(NamedTuple):
    """Each block's mean squared DCT coefficient at coarse, middle and fine frequencies."""

    coarse: Floats
    middle: Floats
    fine: Floats


class Points(NamedTuple):
    """The flattest blocks at each brightness: their mean, noise variance and weight in a fit."""

    means: Floats
    variances: Floats
    weights: Floats


def block_energies(coefficients: Floats, blocks: Blocks) -> Energies:
    order = sum(blocks.frequencies)
    fine = order > blocks.side
    energies = np.array([(order > 0) & ~fine, (order > blocks.side // 2) & ~fine, fine])
    return Energies(*(energies / energies.sum(axis=1, keepdims=True)) @ (coefficients**2).T)


def flattest(energies: Energies, min_share: float) -> Array:
    """Indices of the blocks that noise alone explains, or of a share with least coarse energy."""
    order = np.argsort(energies.coarse, kind="stable")
    count = min_count = max(int(min_share * len(order)), MIN_BLOCKS)
    for _ in range(2):
        limit = NOISE_ONLY * energies.fine[order[:count]].mean()
        count = max(min_count, int((energies.coarse < limit).sum()))
    return order[:count]


def white_variance(energies: Energies) -> tuple[float, float]:
    """The fine energy of the flattest blocks, and the ratio of their coarse energy to it."""
    chosen = flattest(energies, 0.04)
    coarse, _, fine = (float(band[chosen].mean()) for band in energies)
    return fine, coarse / fine if fine else np.inf


def fit_curve(blocks: Blocks, channel: int, clip: tuple[float, float]) -> Curve | None:
    """The constant or the line that the flattest blocks follow; None if no block shows noise."""
    means, clipped = blocks.means[channel], blocks.clipped[channel]
    usable = ~blocks.blank[channel] & (clipped < 0.9)
    if not usable.any():
        return None
    energies = block_energies(blocks.coefficients[channel, usable], blocks)
    points = _measure_points(means[usable], energies)
    if not points.means.size:
        return None
    deviations = np.sqrt(points.variances)
    sigmas = np.geomspace(deviations.min(), 2 * np.median(deviations), 48)
    constant, misfit = _best_curve([Curve(0, sigma**2, clip) for sigma in sigmas], points)

    unsaturated = points.means + 2 * deviations < clip[1]
    points = Points(*(column[unsaturated] for column in points))
    lines = []
    for first, second in combinations(range(len(points.means)), 2):
        rise = points.variances[second] - points.variances[first]
        if rise > 0:
            gain = rise / (points.means[second] - points.means[first])
            lines.append(Curve(gain, points.variances[first] - gain * points.means[first], clip))
    if len(points.means) < 4 or not lines:
        return constant
    line, line_misfit = _best_curve(lines, points)
    return line if line_misfit < min(0.5 * misfit - 0.03, 0.2) else constant


def _measure_points(means: Floats, energies: Energies) -> Points:
    # Equal shares resolve a dark background, and equal widths the few bright blocks.
    shares = np.linspace(0, 1, 9)
    edges = np.sort([*np.quantile(means, shares), *(means.min() + shares * np.ptp(means))])
    order = np.argsort(means, kind="stable")
    bins: list[Array] = []
    start = 0
    for stop in np.searchsorted(means[order], edges, side="right"):
        if stop - start >= 2 * MIN_BLOCKS:
            bins.append(order[start:stop])
            start = stop
    rows = []
    for members in bins or [order]:
        chosen = members[flattest(Energies(*(band[members] for band in energies)), 0.2)]
        _, middle, fine = (band[chosen].mean() for band in energies)
        if fine > 0:
            rows.append((means[chosen].mean(), fine, max(middle / fine, 1), len(chosen)))
    centres, variances, texture, counts = np.reshape(rows, (-1, 4)).T
    return Points(centres, variances, np.sqrt(np.minimum(counts, 200)) / texture**2)


def _best_curve(curves: list[Curve], points: Points) -> tuple[Curve, float]:
    """The best curve and its robust loss. Texture only adds variance, so points above cost less."""
    errors = np.log(points.variances / [curve(points.means) for curve in curves])
    losses = np.where(errors > 0, np.minimum(errors, 1), np.minimum(-1.5 * errors, 2))
    misfits = losses @ points.weights / points.weights.sum()
    return curves[int(misfits.argmin())], float(misfits.min())
