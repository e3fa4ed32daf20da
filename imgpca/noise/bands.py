"""Estimate the noise of each spectral band, from its DCT and by regression on the other bands."""

from dataclasses import replace

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise import directions
from imgpca.noise.block_spectra import cut_small_blocks, transform_blocks
from imgpca.noise.clipping import find_clip
from imgpca.noise.cube_levels import measure_blocks, smoothed_blocks
from imgpca.noise.estimation import CLEAR_OF_BOUND, LEVEL_QUANTILES, estimate_model
from imgpca.noise.features import quantum
from imgpca.noise.known import Known
from imgpca.noise.level_function import (
    LEVEL,
    NOISE_ONLY,
    PHOTONS,
    Points,
    block_energies,
    fit_law,
    flattest,
)
from imgpca.noise.level_map import EVEN_SPREAD, log_spread
from imgpca.noise.model import (
    FREQUENCIES,
    NO_NOISE,
    UNCLIPPED,
    NoiseModel,
    grows,
    variance_at,
)
from imgpca.noise.regression import (
    Residuals,
    balancing_factors,
    find_derived,
    precision_of,
    residual_variances,
    sample_spectra,
    weigh_law,
)
from imgpca.noise.stabilisation import stabilise

MAX_MODELLED_BANDS = 16  # more bands predict each other so well that no network need read them
MIN_PREDICTED_BANDS = 5
PREDICTED_ODDS = 2.0
SAMPLED_BLOCKS = 600
FLAT_SPECTRUM = ((1.0,) * len(FREQUENCIES),)
NO_DIRECTIONS = (((1.0,) * directions.SIDE,) * directions.SIDE,)
GROWTH_PIXELS = 8_000
MIN_GROWTH_PIXELS = 400
GROWTH_BINS = 6
MAX_UNPREDICTED = 2  # times the high-frequency energy; a larger residual is signal
MIN_CONFIRMED = 0.7  # of the sigma that a band shows alone
AVERAGED = 0.75  # a share of the usual sigma; the mean of two MRI volumes has 0.71
BRIGHT_QUANTILE = 0.9  # of the blocks' means
MAX_EXCESS = 1.5  # a band's sigma over the others', beyond which it must look like noise


def estimate_bands(pixels: Array, missing: Mask | None, known: Known) -> NoiseModel:
    """A model of each band, bounded by its high-frequency energy and its regression residual."""
    bands = pixels.shape[3]
    derived = find_derived(sample_spectra(pixels, missing))
    free = sorted(set(range(bands)) - {one.band for one in derived})
    if derived:
        pixels = pixels[..., free]
        missing = None if missing is None else missing[..., free]
    found = _model_each(pixels, missing, replace(known, size=()))  # so that none has a map
    if known.kind == "rician":
        found = _at_one_level(found)

    clip = _clip_of(pixels, missing, found)

    models = dict(zip(free, found, strict=True))
    for band, sources, weights in derived:
        shares = np.abs(weights) * [models[source].sigma for source in sources]
        main = models[sources[shares.argmax()]]
        models[band] = main.scaled(np.linalg.norm(shares) / (main.sigma or 1))
    return _joined([models[band] for band in range(bands)], clip)


def _clip_of(pixels: Array, missing: Mask | None, models: list[NoiseModel]) -> tuple[float, float]:
    """The bounds at which the noise was clipped."""
    any_grows = any(map(grows, models))
    step = quantum(pixels)
    are_counts = any(0 < model.sigma <= 2 * step and not grows(model) for model in models)
    many_bands_grow = any_grows and len(models) > MAX_MODELLED_BANDS
    if are_counts and not many_bands_grow:
        return UNCLIPPED

    low, high = find_clip(pixels)
    has_only_a_floor = np.isfinite(low) and not np.isfinite(high)
    if has_only_a_floor and not any_grows and _stays_near(low, pixels, missing, models):
        return UNCLIPPED  # zeros may be true counts, unless the same noise shows well above them
    return low, high


def _stays_near(
    floor: float, pixels: Array, missing: Mask | None, models: list[NoiseModel]
) -> bool:
    """Whether in most bands even the bright blocks are within the noise's reach of the floor."""
    blocks = cut_small_blocks(pixels, missing, SAMPLED_BLOCKS)
    if not blocks.size:
        return False
    means = blocks.mean(axis=(2, 3), dtype=float)
    heights = np.quantile(means, BRIGHT_QUANTILE, axis=1) - floor
    reaches = CLEAR_OF_BOUND * np.array([model.sigma for model in models])
    return bool(np.median(heights - reaches) <= 0)


def _model_each(pixels: Array, missing: Mask | None, known: Known) -> list[NoiseModel]:
    bands = pixels.shape[3]
    spectra = sample_spectra(pixels, missing)
    if bands < MIN_PREDICTED_BANDS or len(spectra) < 2 * bands:
        return _models_alone(pixels, missing, known)

    residuals = Residuals.of(pixels, missing, NoiseModel.white(1))
    share_a_signal = residuals is not None and residuals.share_a_signal
    if bands <= MAX_MODELLED_BANDS and not (share_a_signal and known.kind == "rician"):
        models = _models_of_few(pixels, missing, spectra, residuals, known)
    else:
        models = _models_of_many(pixels, missing, spectra, residuals, known)

    if not share_a_signal:
        models = _without_own_scenes(models, pixels, missing, known)
        return _without_own_detail(models, pixels, missing, spectra)

    noise = _joined(models, UNCLIPPED)
    if grows(noise) and not (known.kind or weigh_law(noise, pixels, missing).suffices):
        models = _models_of_many(pixels, missing, spectra, residuals, known, may_grow=False)
    models = _without_own_detail(models, pixels, missing, spectra)
    if any(map(grows, models)):
        return models
    models = _with_local_level(models, pixels, missing, is_uneven=known.kind == "rician")
    return _scaled(models, balancing_factors(stabilise(spectra, _joined(models, UNCLIPPED))))


def _at_one_level(models: list[NoiseModel]) -> list[NoiseModel]:
    """One receiver records all volumes of an MRI scan. Only averaging gives some less noise."""
    sigmas = np.array([model.sigma for model in models])
    usual = np.median(sigmas)
    factors = np.divide(usual, sigmas, out=np.ones(len(models)), where=sigmas > AVERAGED * usual)
    return _scaled(models, factors)


def _models_alone(pixels: Array, missing: Mask | None, known: Known) -> list[NoiseModel]:
    """From each band's own pixels."""
    bands = pixels.shape[3]
    if bands > MAX_MODELLED_BANDS:
        least, _, _ = _fine_variances(pixels, missing)
        return [NoiseModel.white(sigma) for sigma in np.sqrt(least)]
    return [_model_as_image(pixels, missing, band, known) for band in range(bands)]


def _model_as_image(pixels: Array, missing: Mask | None, band: int, known: Known) -> NoiseModel:
    own = np.s_[..., band : band + 1]
    return estimate_model(pixels[own], None if missing is None else missing[own], known)


def _without_own_scenes(
    models: list[NoiseModel], pixels: Array, missing: Mask | None, known: Known
) -> list[NoiseModel]:
    """Bands that tell little of each other are mostly noise, or each has a scene of its own.

    Scenes show as detail in the flattest blocks. If most bands have that, each of those keeps no
    more noise than it shows as a single image.
    """
    _, _, textures = _fine_variances(pixels, missing)
    if np.median(textures) <= NOISE_ONLY:
        return models
    bounded = list(models)
    for band in np.flatnonzero(textures > NOISE_ONLY).tolist():
        alone = _model_as_image(pixels, missing, band, known)
        if alone.sigma < models[band].sigma:
            bounded[band] = alone
    return bounded


def _models_of_few(
    pixels: Array, missing: Mask | None, spectra: Array, residuals: Residuals | None, known: Known
) -> list[NoiseModel]:
    """From each band's own pixels, with good odds, since the other bands will tell what is detail.

    Where they predict much of it, its spectrum and its growth were those of the scene too.
    """
    alone = _models_alone(pixels, missing, replace(known, odds=known.odds + PREDICTED_ODDS))
    bounded = _within_residuals(alone, spectra)
    misread = [
        new.sigma < MIN_CONFIRMED * old.sigma for old, new in zip(alone, bounded, strict=True)
    ]
    if not any(misread):
        return bounded
    plain = _models_of_many(pixels, missing, spectra, residuals, known)
    return [
        other if is_misread else own
        for own, other, is_misread in zip(bounded, plain, misread, strict=True)
    ]


def _models_of_many(
    pixels: Array,
    missing: Mask | None,
    spectra: Array,
    residuals: Residuals | None,
    known: Known,
    may_grow: bool = True,
) -> list[NoiseModel]:
    """From the residuals, which must not have more energy than the fine detail allows."""
    correlated = None
    if residuals and known.kind != "white":
        correlated = residuals.spectrum(is_stated=known.kind == "correlated")
    if correlated:
        sigmas = np.sqrt(residual_variances(spectra)) * (np.ptp(spectra, axis=0) > 0)
        return [correlated.scaled(sigma) for sigma in sigmas]
    least, overall, _ = _fine_variances(pixels, missing)
    may_grow &= known.kind in (None, "poisson-gaussian", "speckle")
    growing = _poisson_gaussian_models(spectra, overall, known) if may_grow else None
    return growing or _within_residuals(list(map(NoiseModel.white, np.sqrt(least))), spectra)


def _within_residuals(models: list[NoiseModel], spectra: Array) -> list[NoiseModel]:
    residuals = residual_variances(stabilise(spectra, _joined(models, UNCLIPPED)))
    return _scaled(models, np.sqrt(np.clip(residuals, 0, 1)))


def _scaled(models: list[NoiseModel], factors: Floats) -> list[NoiseModel]:
    return [model.scaled(factor) for model, factor in zip(models, factors, strict=True)]


def grows_with_signal(pixels: Array, missing: Mask | None) -> bool:
    """Whether a cube's noise clearly follows the signal, and not just the place."""
    _, overall, _ = _fine_variances(pixels, missing)
    models = _poisson_gaussian_models(sample_spectra(pixels, missing), overall, Known())
    return bool(models and weigh_law(_joined(models, UNCLIPPED), pixels, missing).is_needed)


def _without_own_detail(
    models: list[NoiseModel], pixels: Array, missing: Mask | None, spectra: Array
) -> list[NoiseModel]:
    """A band that seems noisier than the others, but not by noise, takes their law.

    It keeps as much as its own flattest blocks show of white noise.
    """
    residuals = Residuals.of(pixels, missing, _joined(models, UNCLIPPED))
    noisy = [model for model in models if model.sigma]
    if residuals is None or not noisy:
        return models
    least, _, textures = _fine_variances(pixels, missing)
    is_noise = residuals.look_like_noise()
    laws = _joined(noisy, UNCLIPPED)
    bounded = list(models)
    for band in np.flatnonzero(~is_noise):
        mean = spectra[:, band].mean(dtype=float)
        variances = variance_at(laws, np.full(len(noisy), mean))
        usual = int(np.argsort(variances)[(len(noisy) - 1) // 2])
        shown = least[band] if textures[band] < NOISE_ONLY else 0
        own = variance_at(models[band], np.array([mean])).item()
        if own > MAX_EXCESS**2 * max(variances[usual], shown):
            is_louder = shown > variances[usual]
            bounded[band] = NoiseModel.white(shown**0.5) if is_louder else noisy[usual]
    return bounded


def _with_local_level(
    models: list[NoiseModel], pixels: Array, missing: Mask | None, is_uneven: bool
) -> list[NoiseModel]:
    """The models at the level that small blocks show, and with its range if that varies."""
    variances = measure_blocks(pixels, missing, _joined(models, UNCLIPPED))
    is_known = ~np.isnan(variances)
    if not is_known.any():
        return models
    variances = smoothed_blocks(variances)[is_known]
    level = float(np.sqrt(variances.mean()))
    local = None
    if is_uneven or log_spread(variances) > EVEN_SPREAD:
        lowest, highest = (np.sqrt(np.quantile(variances, LEVEL_QUANTILES)) / level).tolist()
        local = lowest, highest, 1.0
    return [replace(model.scaled(level), local=local) for model in models]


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
    """Rows of each band's high-frequency energy: in its flattest blocks, and in all.

    A third row has the middle frequencies' energy over that of the first: 1 for white noise.
    """
    values = cut_small_blocks(pixels, missing, SAMPLED_BLOCKS)
    if not values.size:  # a few spectra: only their spread is known
        spread = pixels.var(axis=(0, 1, 2), dtype=float)
        return np.array([spread, spread, np.full_like(spread, np.inf)])
    blocks = transform_blocks(values, UNCLIPPED)
    rows = np.zeros((3, len(values)))
    for band, blank in enumerate(blocks.blank):
        if not blank.all():
            energies = block_energies(blocks.coefficients[band, ~blank], blocks)
            _, middle, fine = map(np.mean, energies.take(flattest(energies, 0.04)))
            rows[:, band] = fine, energies.fine.mean(), middle / (fine + 1e-300)
    return rows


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
    precision = precision_of(centred)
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
