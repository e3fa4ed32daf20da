"""The noise level function: variance against brightness, from the DCT of the flattest blocks.

Blocks are chosen by their low frequencies and measured at their high ones, in bins of brightness.
That is the method of Ponomarenko et al., as Colom and Buades (2013) extend it to a curve. The line
through the points is the Poisson-Gaussian model of Foi, Trimeche, Katkovnik and Egiazarian (2008).
The thresholds here are empirical, and come from neither paper.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise.block_spectra import Blocks, cut_small_blocks, transform_blocks
from imgpca.noise.clipping import find_clip, observed_variance
from imgpca.noise.known import NOTHING_KNOWN, Known
from imgpca.noise.repeats import find_partners

SAMPLED_BLOCKS = 6_000
MIN_BLOCKS = 24
# Coarse over fine energy, up to which blocks hold white noise alone. A tighter limit would pick by
# the noise itself, which misleads unless that is Gaussian.
NOISE_ONLY = 1.4
BRIGHTNESS_BINS = 12  # brightnesses that count as distinct, over the range
MIN_LAW_POINTS = 4
MIN_GROWTH = 1.25  # of the variance, over the measured brightnesses
MIN_SPECKLE_RANGE = 4  # the brightest over the darkest
# A law must beat a simpler one by a factor and by a difference of the misfit.
TERM_FACTOR = 1.4
TERM_PENALTY = 0.02

# The kinds of noise, by the terms that they have beyond one level.
LEVEL, PHOTONS, SPECKLE, SHIFTED_SPECKLE = range(4)
GROWING = PHOTONS, SPECKLE, SHIFTED_SPECKLE
FORMS_OF_KIND = {None: GROWING, "poisson-gaussian": (PHOTONS,), "speckle": GROWING[1:]}


class Law(NamedTuple):
    """The terms of a noise level function, as in `NoiseModel`."""

    quadratic: float
    gain: float
    variance: float


class LevelFit(NamedTuple):
    """Two explanations of the `points`: clipped white noise, and a `law` if that is better."""

    points: "Points"
    variance: float
    law: Law | None


class Energies(NamedTuple):
    """Each block's mean squared DCT coefficient at coarse, middle and fine frequencies."""

    coarse: Floats
    middle: Floats
    fine: Floats

    def take(self, chosen: Array) -> "Energies":
        return Energies(*(band[chosen] for band in self))


class Points(NamedTuple):
    """The flattest blocks at each brightness: their mean, noise variance and weight in a fit."""

    means: Floats
    variances: Floats
    weights: Floats
    textures: Floats  # middle over fine energy, which is 1 for white noise

    def take(self, chosen: Mask) -> "Points":
        return Points(*(column[chosen] for column in self))


def block_energies(coefficients: Floats, blocks: Blocks) -> Energies:
    down, across = blocks.frequencies
    order = down + across
    is_fine = order > blocks.side
    is_coarse = (order > 0) & ~is_fine
    is_middle = (order > blocks.side // 2) & ~is_fine
    masks = np.array([is_coarse, is_middle, is_fine])
    weights = masks / masks.sum(axis=1, keepdims=True)
    return Energies(*(weights @ (coefficients**2).T))


def flattest(energies: Energies, min_share: float) -> Array:
    """Indices of the blocks that noise alone explains, or of a share with least coarse energy."""
    order = np.argsort(energies.coarse, kind="stable")
    min_count = max(int(min_share * len(order)), MIN_BLOCKS)
    count = min_count
    for _ in range(2):
        limit = NOISE_ONLY * energies.fine[order[:count]].mean()
        count = max(min_count, int((energies.coarse < limit).sum()))
    return order[:count]


def fit_levels(pixels: Array, gaps: Mask | None, known: Known = NOTHING_KNOWN) -> list[LevelFit]:
    """For each channel of NYXC pixels; or for none, if no block shows noise."""
    partners = find_partners(pixels, known.slices)
    paired = np.flatnonzero(partners != np.arange(len(pixels)))
    clip = find_clip(pixels)
    if paired.size:  # the differences, around the mean of the two
        gaps = None if gaps is None else gaps[paired] | gaps[partners[paired]]
        first = cut_small_blocks(pixels[paired], gaps, SAMPLED_BLOCKS)
        second = cut_small_blocks(pixels[partners[paired]], gaps, SAMPLED_BLOCKS)
        changes = (first - second) / 2**0.5
        values = changes + ((first + second) / 2 - changes).mean(axis=(2, 3), keepdims=True)
    else:
        values = cut_small_blocks(pixels, gaps, SAMPLED_BLOCKS)
    blocks = transform_blocks(values, clip)
    points = [_measure_points(blocks, channel) for channel in range(len(values))]
    fits = [_explain(own, clip, known.kind) if own.means.size else None for own in points]
    first_fit = next(filter(None, fits), None)
    return [fit or first_fit for fit in fits] if first_fit else []


def _explain(points: Points, clip: tuple[float, float], kind: str | None) -> LevelFit:
    deviations = np.sqrt(points.variances)
    sigmas = np.geomspace(deviations.min(), 2 * deviations.max(), 64)
    whites = np.array([observed_variance(points.means, sigma, clip) for sigma in sigmas])
    white_misfits = _misfits(whites, points)
    variance = float(sigmas[white_misfits.argmin()] ** 2)

    unsaturated = points.means + 2 * deviations < clip[1]
    if unsaturated.sum() < len(unsaturated) / 2:  # single photons are themselves the largest value
        unsaturated[:] = points.means.max() - clip[0] < deviations.min()
    law, misfit = fit_law(points.take(unsaturated), FORMS_OF_KIND.get(kind, ()))
    is_shown = misfit < white_misfits.min() and unsaturated.sum() >= MIN_LAW_POINTS
    return LevelFit(points, variance, law if is_shown or kind else None)


def speckle_variance(points: Points) -> float:
    """The variance over the squared mean; 0 unless sigma is nearly proportional to the mean."""
    if points.means.min() <= 0 or points.means.max() < MIN_SPECKLE_RANGE * points.means.min():
        return 0.0
    power, _ = np.polyfit(np.log(points.means), np.log(points.variances), 1)
    return float(np.median(points.variances / points.means**2)) if power > 1.5 else 0.0


def _usable(blocks: Blocks, channel: int, energies: Energies) -> Mask:
    """The blocks in which most pixels differ; or, for rare photons, all that hold any."""
    busy: Mask = ~blocks.blank[channel] & (blocks.clipped[channel] < 0.9)
    sparse = ~busy & (blocks.repeated[channel] < 1) & (energies.fine > 0)
    are_white = energies.coarse[sparse].sum() < NOISE_ONLY * energies.fine[sparse].sum()
    if sparse.sum() > 3 * busy.sum() and are_white:
        busy |= sparse
    return busy


def _measure_points(blocks: Blocks, channel: int) -> Points:
    energies = block_energies(blocks.coefficients[channel], blocks)
    usable = _usable(blocks, channel, energies)
    energies = energies.take(usable)
    means = blocks.means[channel, usable]
    rows = []
    for members in brightness_bins(means):
        chosen = members[flattest(energies.take(members), 0.2)]
        middle = energies.middle[chosen].mean()
        fine = energies.fine[chosen].mean()
        if fine > 0:
            rows.append((means[chosen].mean(), fine, max(middle / fine, 1), len(chosen)))
    centres, variances, textures, counts = np.reshape(rows, (-1, 4)).T
    # Points of one brightness share a vote, or a wide dark background would outvote the specimen.
    span = (np.ptp(centres) if centres.size else 0) or 1
    distances = np.subtract.outer(centres, centres) * BRIGHTNESS_BINS / span
    neighbours = np.exp(-(distances**2)).sum(axis=1)
    weights = np.sqrt(np.minimum(counts, 200)) / textures**2 / neighbours
    return Points(centres, variances, weights, textures)


def brightness_bins(means: Floats) -> list[Array]:
    """The indices of the blocks in each bin of brightness."""
    if not means.size:
        return []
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
    return bins or [order]


def fit_law(points: Points, forms: Sequence[int]) -> tuple[Law | None, float]:
    """Of the laws of these forms through one or two points, that with least misfit, and the misfit.

    Trying them all is robust against the points that detail has lifted, as RANSAC is.
    """
    floor = points.variances.min(initial=np.inf) / 100
    terms, own_forms = _laws_through_points(points, floor)
    expected = terms @ np.vander(points.means, 3).T
    quadratics, gains, _ = terms.T
    darkest = points.means.min(initial=np.inf)
    is_rising = (2 * quadratics * darkest + gains > 0) & (quadratics >= 0)
    is_rising &= expected.max(axis=1, initial=0) > MIN_GROWTH * expected.min(axis=1, initial=np.inf)
    is_sound = np.isin(own_forms, forms) & (is_rising | (own_forms == LEVEL))
    if not is_sound.any():
        return None, np.inf
    own_forms = own_forms[is_sound]
    misfits = _misfits(np.maximum(expected[is_sound], floor), points)
    misfits = misfits * TERM_FACTOR**own_forms + TERM_PENALTY * own_forms
    return Law(*terms[is_sound][misfits.argmin()].tolist()), float(misfits.min())


def _laws_through_points(points: Points, floor: float) -> tuple[Floats, Array]:
    """Terms and forms: a level through each point, and three laws through each rising pair."""
    is_rising = np.less.outer(points.means, points.means)
    is_rising &= np.less.outer(points.variances, points.variances)
    pairs = np.array(np.nonzero(is_rising))
    left, right = points.means[pairs]
    low, high = points.variances[pairs]

    levels = 0 * points.variances, 0 * points.variances, points.variances
    gains = (high - low) / (right - left)
    photons = 0 * gains, gains, low - gains * left
    # Speckle over a floor of white noise.
    quadratics = (high - low) / np.where(left > 0, right**2 - left**2, -1)
    speckle = quadratics, 0 * quadratics, np.maximum(low - quadratics * left**2, floor)
    # Sigma as a line that may start anywhere.
    slopes = (np.sqrt(high) - np.sqrt(low)) / (right - left)
    starts = np.sqrt(low) - slopes * left
    shifted_speckle = slopes**2, 2 * slopes * starts, starts**2 + floor
    forms = np.repeat([LEVEL, *GROWING], [len(points.means), *[len(gains)] * 3])
    return np.hstack([levels, photons, speckle, shifted_speckle]).T, forms


def _misfits(expected: Floats, points: Points) -> Floats:
    """A robust loss for each row. Texture only adds variance, so points above cost less."""
    errors = np.log(points.variances / expected)
    losses = np.where(errors > 0, np.minimum(errors, 1), np.minimum(-1.5 * errors, 2))
    misfits: Floats = losses @ points.weights / points.weights.sum()
    return misfits
