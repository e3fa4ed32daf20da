"""The noise level function: variance against brightness, from the DCT of the flattest blocks."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise.block_spectra import Blocks
from imgpca.noise.clipping import observed_variance

MIN_BLOCKS = 24
# A tighter limit would pick by the noise itself, which misleads unless that is Gaussian.
NOISE_ONLY = 1.4
PLAIN = 1.15  # middle over fine energy, up to which blocks hold white noise alone
DETAIL_FALLOFF = 6.0  # of the energy of detail, from the middle frequencies to the fine ones
MIN_CURVE_POINTS = 4
CROWDS = 12  # brightnesses that count as distinct, over the range
QUIET_RATIO = 16  # of variances
MIN_GROWTH = 1.25  # of the variance, over the measured brightnesses
FREE_TERM = 0.02  # what one more term must take off the misfit


class Curve(NamedTuple):
    """The terms of a noise level function, as in `NoiseModel`."""

    quadratic: float
    gain: float
    variance: float


class LevelFit(NamedTuple):
    """Two explanations of the `points`: clipped white noise, and a `curve` if that is better."""

    points: "Points"
    variance: float
    curve: Curve | None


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
    textures: Floats  # middle over fine energy, which is 1 for white noise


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


def fit_level(blocks: Blocks, channel: int, clip: tuple[float, float]) -> LevelFit | None:
    """None if no block shows noise."""
    energies = block_energies(blocks.coefficients[channel], blocks)
    usable = _usable(blocks, channel, energies)
    if not usable.any():
        return None
    points = _measure_points(
        blocks.means[channel, usable], Energies(*(e[usable] for e in energies))
    )
    if not points.means.size:
        return None
    if has_plain_blocks(points):  # then the noise is white, and what tilts the others is detail
        detail = (points.textures - 1) / (DETAIL_FALLOFF - 1)
        points = points._replace(variances=points.variances * (1 - detail.clip(max=0.5)))
    deviations = np.sqrt(points.variances)
    sigmas = np.geomspace(deviations.min(), 2 * deviations.max(), 64)
    whites = np.array([observed_variance(points.means, sigma, clip) for sigma in sigmas])
    misfits = misfits_of(whites, points)
    unsaturated = points.means + 2 * deviations < clip[1]
    if unsaturated.sum() < len(unsaturated) / 2:  # single photons are themselves the largest value
        unsaturated[:] = points.means.max() - clip[0] < deviations.min()
    curve, misfit = _best_curve(Points(*(column[unsaturated] for column in points)))
    is_better = misfit < min(0.6 * misfits.min() - FREE_TERM, 0.3)
    if curve and is_better:
        is_better = not _rests_on_darkest(curve, whites, points, unsaturated)
    return LevelFit(points, float(sigmas[misfits.argmin()] ** 2), curve if is_better else None)


def _rests_on_darkest(curve: Curve, whites: Floats, points: Points, usable: Mask) -> bool:
    """Whether one level explains all but the darkest points better: those are a quiet bar."""
    rest = usable & (points.means > points.means[0] + np.ptp(points.means) / CROWDS)
    if rest.sum() < MIN_CURVE_POINTS:
        return False
    others = Points(*(column[rest] for column in points))
    expected = np.polyval(curve, others.means).clip(points.variances.min())[None]
    return bool(misfits_of(whites[:, rest], others).min() < misfits_of(expected, others)[0])


def quiet_value(fit: LevelFit) -> tuple[float, float] | None:
    """The mean and sigma of one brightness with far less noise than all others, as a bar has."""
    means, variances, _, textures = fit.points
    quietest = variances.argmin()
    mean, sigma = float(means[quietest]), float(variances[quietest]) ** 0.5
    others = np.abs(means - mean) > 3 * sigma
    if (fit.curve and not (means[others] < mean).any()) or not any(textures[others] < NOISE_ONLY):
        return None
    return (mean, sigma) if variances[others].min() > QUIET_RATIO * sigma**2 else None


def has_plain_blocks(points: Points) -> bool:
    return bool(np.average(points.textures < PLAIN, weights=points.weights) > 0.25)


def _usable(blocks: Blocks, channel: int, energies: Energies) -> Mask:
    """The blocks in which most pixels differ; or, for rare photons, all that hold any."""
    busy: Mask = ~blocks.blank[channel] & (blocks.clipped[channel] < 0.9)
    sparse = ~busy & (blocks.repeated[channel] < 1) & (energies.fine > 0)
    if (
        sparse.sum() > 3 * busy.sum()
        and energies.coarse[sparse].sum() < NOISE_ONLY * energies.fine[sparse].sum()
    ):
        busy |= sparse
    return busy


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
    centres, variances, textures, counts = np.reshape(rows, (-1, 4)).T
    # Points of one brightness share a vote, or a wide dark background would outvote the specimen.
    span = (np.ptp(centres) if centres.size else 0) or 1
    apart = np.subtract.outer(centres, centres) * CROWDS / span
    crowds = np.exp(-(apart**2)).sum(axis=1)
    weights = np.sqrt(np.minimum(counts, 200)) / textures**2 / crowds
    return Points(centres, variances, weights, textures)


def _best_curve(points: Points) -> tuple[Curve | None, float]:
    """Of the lines and parabolas through the points, the one with least misfit, and that."""
    if len(points.means) < MIN_CURVE_POINTS:
        return None, np.inf
    pairs = np.array(list(combinations(range(len(points.means)), 2))).T
    (left, right), (low, high) = points.means[pairs], points.variances[pairs]
    rising = (high > low) & (right > left)
    left, right, low, high = left[rising], right[rising], low[rising], high[rising]
    gains = (high - low) / (right - left)
    candidates = [(0 * gains, gains, low - gains * left)]
    # Speckle over a floor of white noise; and sigma as a line that may start anywhere.
    floor = points.variances.min() / 100
    squares = (high - low) / np.where(left > 0, right**2 - left**2, -1)
    candidates.append((squares, 0 * squares, np.maximum(low - squares * left**2, floor)))
    slopes = (np.sqrt(high) - np.sqrt(low)) / (right - left)
    start = np.sqrt(low) - slopes * left
    candidates.append((slopes**2, 2 * slopes * start, start**2 + floor))
    terms, doubts = np.hstack(candidates).T, np.repeat([0, 1, 2], len(gains))
    expected = terms @ np.vander(points.means, 3).T
    sound = (terms[:, 0] >= 0) & (expected[:, -1] > MIN_GROWTH * expected[:, 0])
    sound &= 2 * terms[:, 0] * points.means[0] + terms[:, 1] > 0
    if not sound.any():
        return None, np.inf
    terms, expected, doubts = terms[sound], expected[sound], doubts[sound]
    misfits = misfits_of(np.maximum(expected, floor), points)
    misfits = misfits * 1.4**doubts + FREE_TERM * doubts
    return Curve(*terms[misfits.argmin()].tolist()), float(misfits.min())


def misfits_of(expected: Floats, points: Points) -> Floats:
    """A robust loss for each row. Texture only adds variance, so points above cost less."""
    errors = np.log(points.variances / expected)
    losses = np.where(errors > 0, np.minimum(errors, 1), np.minimum(-1.5 * errors, 2))
    misfits: Floats = losses @ points.weights / points.weights.sum()
    return misfits
