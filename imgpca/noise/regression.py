"""What the other bands cannot predict of a band: its noise, and any detail that it has alone.

HySime (Bioucas-Dias and Nascimento, 2008) takes all of that for noise. But the one b=0 volume of
a diffusion scan, or the one sharp infrared band of a satellite, has much that no other band shows.
So the residuals are also looked at as images.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from scipy.fft import fftfreq

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise import directions
from imgpca.noise.block_spectra import cut_blocks
from imgpca.noise.dct import frequencies_of, to_cosines
from imgpca.noise.features import quantum
from imgpca.noise.model import FREQUENCIES, NoiseModel, as_tuples, variance_at
from imgpca.noise.stabilisation import stabilise
from imgpca.pca.moments import Moments

SAMPLED_PIXELS = 50_000
SAMPLED_BLOCKS = 500
SIDE = 8
MIN_BLOCKS = 8
RING_EDGES = (0.01, 0.2, 0.35, 0.5, 1)  # cycles per pixel
MAX_TILT = 1.35  # the most by which a ring's share of the energy may differ from that of noise
MAX_UNEVENNESS = 0.12  # the log of the mean energy of blocks over their geometric mean
MAX_UNPREDICTED = 0.5  # the share of a band's variance, in bands that have a signal in common
MIN_AREA = 1.25  # pixels that share their noise; under it, the noise is as good as white
PLATEAU_EDGES = (0.01, 0.1, 0.2, 0.45, 1)  # cycles per pixel
MAX_PLATEAU_FALLS = 1.35, 2.0  # from the first of those rings to the second, by the cut-off's depth
CUTOFF_LEEWAY = 0.25  # the power of that depth
MIN_DIRECTED = 0.15  # the RMS of the log of the factors for directions
BALANCING_ROUNDS = 3
MIN_BALANCED_SPECTRA = 20  # for each band
MAX_IMBALANCE = 1.4  # a component with more variance than so many times the noise's is signal
MIN_NOISE_SHARE = 0.4  # of a band, in the components of noise; with less they say little of it
CELL = 4  # pixels along each side of a place with one level
MIN_LAW_GAIN = 0.008
MAX_LEVELS_GAIN = 0.03
ROUNDINGS = 1.5  # times the variance of rounding, under which a band is computed from others
LEAST_WEIGHT = 1e-3  # of the largest


def sample_spectra(pixels: Array, missing: Mask | None) -> Array:
    """A (pixels, bands) sample of NYXC pixels, taken from those with fewest gaps."""
    bands = pixels.shape[3]
    total = pixels[..., 0].size
    places = np.unravel_index(np.arange(0, total, total // SAMPLED_PIXELS | 1), pixels.shape[:3])
    spectra: Array = pixels[places]
    # A border repeats one spectrum, and shows no noise.
    frames, rows, columns = places
    wanted = (spectra != pixels[frames, rows, columns - 1]).any(axis=1)
    if wanted.sum() < 2 * bands:
        wanted[:] = True
    if missing is not None:
        gaps = missing[places].sum(axis=1)
        wanted &= gaps <= np.median(gaps[gaps < bands] if (gaps < bands).any() else 0)
    chosen: Array = spectra[wanted]
    return chosen


def precision_of(spectra: Array) -> Floats:
    """The inverse of the scatter matrix. A column holds one band's regression on the others."""
    scatter = Moments.of(spectra).scatter
    ridge = 1e-12 * scatter.diagonal() + 1e-12  # for constant and for repeated bands
    return np.linalg.inv(scatter + np.diag(ridge))


def residual_variances(spectra: Array) -> Floats:
    """The variance that is left of each band after its regression on the others."""
    variances: Floats = 1 / precision_of(spectra).diagonal() / (len(spectra) - spectra.shape[1])
    return variances


def balancing_factors(spectra: Array) -> Floats:
    """Factors on the bands' sigmas that make their noise alike, for spectra in units of those.

    These are steps of factor analysis. Without them, errors of a few per cent in the sigmas
    would raise many components of pure noise over its edge.
    """
    covariance = Moments.of(spectra).scatter / len(spectra)
    factors = np.ones(len(covariance))
    if len(spectra) < MIN_BALANCED_SPECTRA * len(covariance):
        return factors
    for _ in range(BALANCING_ROUNDS):
        variances, vectors = np.linalg.eigh(covariance / np.outer(factors, factors))
        is_noise = (variances > 1 / MAX_IMBALANCE) & (variances < MAX_IMBALANCE)
        weights = vectors[:, is_noise] ** 2
        shares = weights.sum(axis=1)
        is_shown = shares > MIN_NOISE_SHARE
        factors[is_shown] *= np.sqrt(weights[is_shown] @ variances[is_noise] / shares[is_shown])
    return factors


class LawEvidence(NamedTuple):
    """Falls of the mean log variance, which is twice the residuals' negative log likelihood."""

    by_law: float  # where each place has its own level anyway
    by_levels: float  # where the law holds anyway, beyond what chance gives

    @property
    def is_needed(self) -> bool:
        return self.by_law > MIN_LAW_GAIN

    @property
    def suffices(self) -> bool:
        """If not, the noise is only stronger where the scene happens to be bright, as in a head."""
        return self.is_needed or self.by_levels < MAX_LEVELS_GAIN


def weigh_law(noise: NoiseModel, pixels: Array, missing: Mask | None) -> LawEvidence:
    """Compare a law by which the noise grows with a level for each small cell."""
    cells = cut_blocks(pixels, missing, CELL, SAMPLED_BLOCKS)
    cells = cells[:, np.ptp(cells, axis=(2, 3)).any(axis=0)]
    spectra = cells.reshape(len(cells), -1).T
    if len(spectra) < 4 * len(cells):
        return LawEvidence(0, 0)
    residuals = _residuals_of(spectra)
    live = np.ptp(spectra, axis=0) > 0
    squares = residuals[:, live] ** 2 + 1e-300
    by_law = variance_at(noise, spectra - residuals)[:, live]
    by_law += 0.02 * by_law.mean(axis=0) + 1e-300
    cell_values = CELL**2 * int(live.sum())

    def cost(variances: Floats) -> Floats:
        """For each band, whose own level is fitted too."""
        costs: Floats = np.log(variances).mean(axis=0) + np.log((squares / variances).mean(axis=0))
        return costs

    def with_levels(variances: Floats) -> Floats:
        ratios = _relative((squares / variances).T).T
        levels: Floats = ratios.reshape(-1, cell_values).mean(axis=1).repeat(CELL**2) + 1e-3
        return variances * levels[:, None]

    with_both = cost(with_levels(by_law))
    law_gain = np.median(cost(with_levels(np.ones_like(by_law))) - with_both)
    levels_gain = np.median(cost(by_law) - with_both) - 1 / cell_values
    return LawEvidence(float(law_gain), float(levels_gain))


def _residuals_of(spectra: Floats) -> Floats:
    precision = precision_of(spectra)
    residuals: Floats = (spectra - spectra.mean(axis=0)) @ (precision / precision.diagonal())
    return residuals


class Derived(NamedTuple):
    """A band that is a weighted sum of others: a copy, a mean, or one that was interpolated."""

    band: int
    sources: list[int]
    weights: Floats


def find_derived(spectra: Array) -> list[Derived]:
    """Such a band would predict the noise of its sources, and make that look like a component."""
    firsts: dict[bytes, int] = {}
    copies = []
    for band in np.flatnonzero((spectra != spectra[:1]).any(axis=0)).tolist():
        first = firsts.setdefault(spectra[:, band].tobytes(), band)
        if first != band:
            copies.append(Derived(band, [first], np.ones(1)))
    # Sums come first, since a copy may be of a sum.
    return _find_sums(spectra, list(firsts.values())) + copies


def _find_sums(spectra: Array, bands: list[int]) -> list[Derived]:
    if len(spectra) < 2 * len(bands) or len(bands) < 3:
        return []
    covariance = Moments.of(spectra).scatter / len(spectra)
    deviations = np.sqrt(covariance.diagonal())
    steps = np.array([quantum(values) for values in spectra.T])
    steps = np.maximum(steps, np.finfo(np.float32).eps * np.abs(spectra).max(axis=0))
    roundings = steps**2 / 12 + (1e-5 * deviations) ** 2

    # In units of their rounding, a sum and its sources have a direction with no other variance.
    scales = np.sqrt(roundings[bands])
    variances, vectors = np.linalg.eigh(covariance[np.ix_(bands, bands)] / np.outer(scales, scales))
    count = int((variances < ROUNDINGS).sum())
    # Without noise most directions are empty, and with faint noise none stands apart.
    if not count or 2 * count >= len(bands) or variances[count] < 4 * ROUNDINGS:
        return []

    from scipy.linalg import qr

    _, pivots = qr((vectors[:, :count] / scales[:, None]).T, mode="r", pivoting=True)
    sums = [bands[pivot] for pivot in pivots[:count]]
    free = np.setdiff1d(bands, sums)
    weights = np.linalg.solve(covariance[np.ix_(free, free)], covariance[np.ix_(free, sums)])
    found = []
    for band, own in zip(sums, weights.T, strict=True):
        shares = np.abs(own) * deviations[free]
        counts = shares >= LEAST_WEIGHT * shares.max()
        found.append(Derived(band, free[counts].tolist(), own[counts]))
    return found


class Residuals(NamedTuple):
    """The DCT of blocks of each band's residual, with the axes band, block, y and x."""

    cosines: Floats
    unpredicted: Floats  # the share of each band's variance

    @classmethod
    def of(cls, pixels: Array, missing: Mask | None, noise: NoiseModel) -> Self | None:
        """Of values that were stabilised under `noise`. None if there are too few blocks."""
        blocks = cut_blocks(pixels, missing, SIDE, SAMPLED_BLOCKS)
        blocks = blocks[:, np.ptp(blocks, axis=(2, 3)).any(axis=0)]
        bands, count = blocks.shape[:2]
        if count < MIN_BLOCKS or count * SIDE**2 < 2 * bands:
            return None
        spectra = stabilise(blocks.reshape(bands, -1).T, noise)
        residuals = _residuals_of(spectra)
        unpredicted = residuals.var(axis=0) / spectra.var(axis=0).clip(1e-300)
        return cls(to_cosines(residuals.T.reshape(blocks.shape)), unpredicted)

    def look_like_noise(self) -> Mask:
        """For each band, whether it is as plain white noise is, or as most of the bands are.

        That is, in its share of coarse and fine detail, and in where its energy lies.
        """
        powers = self.cosines**2
        radii = frequencies_of(powers)
        by_ring = _ring_means(powers.mean(axis=1), radii, RING_EDGES)
        by_block = powers[..., radii > 0].mean(axis=-1)
        by_ring, by_block = _relative(by_ring), _relative(by_block).clip(1e-3)
        chance = 8 / np.sqrt(by_block.shape[1] * SIDE**2 / len(RING_EDGES))

        def resemble(rings: Floats | float, blocks: Floats | float) -> Mask:
            tilts = np.abs(np.log((by_ring + 0.1) / (rings + 0.1))).max(axis=1)
            ratios = by_block / blocks
            unevenness = np.log(ratios.mean(axis=1)) - np.log(ratios).mean(axis=1)
            is_even = unevenness < np.median(unevenness).clip(max=MAX_UNEVENNESS) + MAX_UNEVENNESS
            return np.asarray(is_even & (tilts < np.log(MAX_TILT) + chance))

        return resemble(1, 1) | resemble(np.median(by_ring, axis=0), np.median(by_block, axis=0))

    @property
    def share_a_signal(self) -> bool:
        """If not, the residuals are the bands themselves, and say nothing of their noise."""
        return bool(np.median(self.unpredicted) < MAX_UNPREDICTED)

    def spectrum(self, is_stated: bool) -> NoiseModel | None:
        """Noise of sigma 1 that is correlated as in most bands; None if they show no such noise.

        Zero-filling and a scanner's filters cut off high frequencies, and leave the low ones
        level. The spectrum of a scene goes on rising towards zero.
        """
        # Medians, since some bands and some blocks hold detail too.
        powers = self.cosines**2
        powers = np.median(powers / (powers.mean(axis=(1, 2, 3), keepdims=True) + 1e-300), axis=0)
        power = np.median(powers / (powers.mean(axis=(1, 2), keepdims=True) + 1e-300), axis=0)
        if not power.any():
            return None
        radii = frequencies_of(power)
        lowest, low, _, high = _ring_means(power, radii, PLATEAU_EDGES) + 1e-9
        most_fall = np.clip((low / high) ** CUTOFF_LEEWAY, *MAX_PLATEAU_FALLS)
        if not (is_stated or (self.share_a_signal and lowest < most_fall * low)):
            return None
        power[0, 0] = lowest
        area = np.mean(power**2) / np.mean(power) ** 2
        return _with_spectrum(power / power.mean(), radii) if area > MIN_AREA else None


def _relative(energies: Floats) -> Floats:
    shares: Floats = energies / (energies.mean(axis=-1, keepdims=True) + 1e-300)
    return shares


def _ring_means(powers: Floats, radii: Floats, edges: tuple[float, ...]) -> Floats:
    rings = np.digitize(radii, edges)
    return np.stack([powers[..., rings == ring].mean(axis=-1) for ring in range(1, len(edges))], -1)


def _with_spectrum(power: Floats, radii: Floats) -> NoiseModel:
    """For the power at each frequency of a block's DCT."""
    nearness = np.exp(-(((np.array(FREQUENCIES)[:, None] - radii.ravel()) / 0.04) ** 2))
    spectrum = np.sqrt(nearness @ power.ravel() / nearness.sum(axis=1)).clip(0.03)
    model = replace(NoiseModel.white(1), spectrum=(as_tuples(spectrum),))

    logs = np.log((power + 0.05) / (np.interp(radii, FREQUENCIES, spectrum) ** 2 + 0.05)) / 2
    if np.sqrt(np.average(logs**2, weights=power)) < MIN_DIRECTED:
        return model
    places = np.abs(fftfreq(directions.SIDE)) * 2 * SIDE
    weights = (1 - np.abs(places.clip(max=SIDE - 1)[:, None] - np.arange(SIDE))).clip(0)
    table = np.exp(weights @ logs @ weights.T).round(4)
    return replace(model, directions=(as_tuples(table),))
