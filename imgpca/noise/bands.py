"""Estimate the noise of each spectral band, from its DCT and by regression on the other bands.

What the other bands cannot predict of one is taken for its noise, as in HySime (Bioucas-Dias and
Nascimento, 2008).
"""

from dataclasses import replace

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise import directions
from imgpca.noise.block_spectra import cut_small_blocks, transform_blocks
from imgpca.noise.clipping import find_clip
from imgpca.noise.estimation import estimate_model
from imgpca.noise.features import quantum
from imgpca.noise.known import Known
from imgpca.noise.level_function import (
    LEVEL,
    PHOTONS,
    Points,
    block_energies,
    fit_law,
    flattest,
)
from imgpca.noise.model import FREQUENCIES, NO_NOISE, UNCLIPPED, NoiseModel, grows
from imgpca.noise.stabilisation import stabilise
from imgpca.pca.moments import Moments

MAX_MODELLED_BANDS = 16  # more bands predict each other, and their noise is taken as uncorrelated
MIN_PREDICTED_BANDS = 5
PREDICTED_ODDS = 2.0
SAMPLED_BLOCKS = 600
FLAT_SPECTRUM = ((1.0,) * len(FREQUENCIES),)
NO_DIRECTIONS = (((1.0,) * directions.SIDE,) * directions.SIDE,)
SAMPLED_PIXELS = 50_000
GROWTH_PIXELS = 8_000
MIN_GROWTH_PIXELS = 400
GROWTH_BINS = 6
MIN_LIKENESS = 0.05  # a correlation
MAX_UNPREDICTED = 2  # times the high-frequency energy; a larger residual is signal


def find_originals(pixels: Array) -> Array:
    """For each band of NYXC pixels the first that has the same values, which may be itself."""
    bands = pixels.shape[3]
    places = np.unravel_index(_spread_places(pixels, GROWTH_PIXELS), pixels.shape[:3])
    firsts: dict[bytes, int] = {}
    originals = np.arange(bands)
    for band, values in enumerate(pixels[places].T):
        first = firsts.setdefault(values.tobytes(), band)
        if first != band and np.array_equal(pixels[..., first], pixels[..., band]):
            originals[band] = first
    return originals


def estimate_bands(pixels: Array, missing: Mask | None, known: Known) -> NoiseModel:
    """A model of each band, bounded by its high-frequency energy and its regression residual."""
    # A copy would predict its original's noise too.
    distinct, places = np.unique(find_originals(pixels), return_inverse=True)
    if len(distinct) < len(places):
        pixels = pixels[..., distinct]
        missing = None if missing is None else missing[..., distinct]
    models = _model_each(pixels, missing, replace(known, size=()))  # so that none has a map
    step = quantum(pixels)
    are_counts = any(0 < model.sigma <= 2 * step and not grows(model) for model in models)
    is_clipped = any(map(grows, models)) if len(models) > MAX_MODELLED_BANDS else False
    clip = find_clip(pixels) if is_clipped or not are_counts else UNCLIPPED
    return _joined([models[place] for place in places], clip)


def _model_each(pixels: Array, missing: Mask | None, known: Known) -> list[NoiseModel]:
    bands = pixels.shape[3]
    spectra = _sample_spectra(pixels, missing)
    is_predictable = bands >= MIN_PREDICTED_BANDS and len(spectra) >= 2 * bands
    if bands <= MAX_MODELLED_BANDS:
        if is_predictable:  # the other bands will tell if it is detail
            known = replace(known, odds=known.odds + PREDICTED_ODDS)
        models = []
        for band in (np.s_[..., index : index + 1] for index in range(bands)):
            gaps = None if missing is None else missing[band]
            models.append(estimate_model(pixels[band], gaps, known))
    else:
        least, overall = _fine_variances(pixels, missing)
        may_grow = is_predictable and known.kind not in ("white", "correlated")
        growing = _poisson_gaussian_models(spectra, overall, known) if may_grow else None
        if growing:
            return growing
        models = [NoiseModel.white(sigma) for sigma in np.sqrt(least)]
    if not is_predictable:
        return models
    residuals = _residual_variances(stabilise(spectra, _joined(models, UNCLIPPED)))
    shares = np.sqrt(np.clip(residuals, 0, 1))
    models = [model.scaled(share) for model, share in zip(models, shares, strict=True)]
    return _without_own_signal(models, pixels)


def _without_own_signal(models: list[NoiseModel], pixels: Array) -> list[NoiseModel]:
    """A band that the others cannot predict, such as an MRI's b0, gets their level at most.

    Its residual shows that: it resembles that of the next pixel, which their residuals do not.
    """
    width, bands = pixels.shape[2:]
    rows = pixels.reshape(-1, width, bands)[:: pixels[..., 0].size // GROWTH_PIXELS | 1]
    if width < 2 or rows[..., 0].size < 2 * bands:
        return models
    rows = rows - rows.mean(axis=(0, 1))
    residuals = rows @ _precision(rows.reshape(-1, bands))
    shared = (residuals[:, 1:] * residuals[:, :-1]).mean(axis=(0, 1))
    likeness = shared / ((residuals**2).mean(axis=(0, 1)) + 1e-300)
    has_signal = likeness > np.median(likeness) + MIN_LIKENESS + 4 / rows[..., 0].size ** 0.5
    usual = float(np.median([model.sigma for model in models]))
    return [
        NoiseModel.white(usual) if is_own and model.sigma > 2 * usual else model
        for model, is_own in zip(models, has_signal, strict=True)
    ]


def _joined(models: list[NoiseModel], clip: tuple[float, float]) -> NoiseModel:
    """One model of all bands, from a model of each."""
    spectra = tuple((model.spectrum or FLAT_SPECTRUM)[0] for model in models)
    quadratics = tuple((model.quadratics or (0.0,))[0] for model in models)
    tables = tuple((model.directions or NO_DIRECTIONS)[0] for model in models)
    ranges = np.array([model.local for model in models if model.local])
    local = (float(ranges[:, 0].min()), float(ranges[:, 1].max()), 1.0) if ranges.size else None
    return NoiseModel(
        sigma=float(np.sqrt(np.mean([model.sigma**2 for model in models]))),
        gains=tuple(model.gains[0] for model in models),
        variances=tuple(model.variances[0] for model in models),
        clip=clip,
        spectrum=spectra if any(model.spectrum for model in models) else None,
        quadratics=quadratics if any(quadratics) else (),
        local=local,
        directions=tables if any(model.directions for model in models) else None,
    )


def _fine_variances(pixels: Array, missing: Mask | None) -> Floats:
    """Each band's high-frequency energy: a row for its flattest blocks, and a row for all."""
    values = cut_small_blocks(pixels, missing, SAMPLED_BLOCKS)
    if not values.size:  # a few spectra: only their spread is known
        return np.array([pixels.var(axis=(0, 1, 2), dtype=float)] * 2)
    blocks = transform_blocks(values, UNCLIPPED)
    variances = np.zeros((2, len(values)))
    for band, blank in enumerate(blocks.blank):
        if not blank.all():
            energies = block_energies(blocks.coefficients[band, ~blank], blocks)
            variances[0, band] = energies.fine[flattest(energies, 0.04)].mean()
            variances[1, band] = energies.fine.mean()
    return variances


def _spread_places(pixels: Array, count: int) -> Array:
    total = pixels[..., 0].size
    return np.arange(0, total, total // count | 1)


def _sample_spectra(pixels: Array, missing: Mask | None) -> Array:
    """A (pixels, bands) sample of NYXC pixels, taken from those with fewest gaps."""
    bands = pixels.shape[3]
    places = np.unravel_index(_spread_places(pixels, SAMPLED_PIXELS), pixels.shape[:3])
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


def _residual_variances(spectra: Array) -> Floats:
    """The variance that is left of each band after its regression on the others."""
    variances: Floats = 1 / _precision(spectra).diagonal() / (len(spectra) - spectra.shape[1])
    return variances


def _poisson_gaussian_models(
    spectra: Array, fine_variances: Floats, known: Known
) -> list[NoiseModel] | None:
    """A model for each band; None unless in most bands the residual grows with the signal."""
    spectra = spectra[:: len(spectra) // GROWTH_PIXELS | 1]
    count, bands = spectra.shape
    live = np.flatnonzero((fine_variances > 0) & (spectra != spectra[0]).any(axis=0))
    if count < max(MIN_GROWTH_PIXELS, 4 * bands) or len(live) < 2:
        return None
    means = spectra[:, live].mean(axis=0, dtype=float)
    scales = np.sqrt(fine_variances[live])
    centred = (spectra[:, live] - means) / scales
    precision = _precision(centred)
    residuals = centred @ (precision / precision.diagonal())
    squares = residuals**2 * count / (count - len(live))
    powers = squares.mean(axis=0)

    # Each band's mean square in bins of its predicted value, in its own units.
    order = np.argsort(centred - residuals, axis=0)[: count // GROWTH_BINS * GROWTH_BINS]
    values, variances = (
        np.take_along_axis(array, order, axis=0).reshape(GROWTH_BINS, -1, len(live)).mean(axis=1)
        for array in (centred - residuals, squares)
    )
    values = values * scales + means
    variances = variances * scales**2 + 1e-300
    alike = np.ones(GROWTH_BINS)
    models = [NO_NOISE] * bands
    for index, band in enumerate(live):
        points = Points(values[:, index], variances[:, index], alike, alike)
        law, _ = fit_law(points, (LEVEL, PHOTONS))
        sigma = float(scales[index] * min(powers[index], MAX_UNPREDICTED) ** 0.5)
        models[band] = NoiseModel.white(sigma)
        if law and law.gain:
            models[band] = NoiseModel(sigma, (law.gain,), (law.variance,))
    mostly_grow = sum(map(grows, models)) >= len(live) / 2 or known.kind
    return models if mostly_grow and np.median(powers) <= MAX_UNPREDICTED else None


def _precision(spectra: Array) -> Floats:
    """The inverse of the scatter matrix. A column holds one band's regression on the others."""
    scatter = Moments.of(spectra).scatter
    ridge = 1e-12 * scatter.diagonal() + 1e-12  # for constant and for repeated bands
    return np.linalg.inv(scatter + np.diag(ridge))
