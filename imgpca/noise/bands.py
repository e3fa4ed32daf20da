"""The noise of bands that each have their own."""

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise.blocks import cut_blocks, transform_blocks
from imgpca.noise.clipping import find_clip
from imgpca.noise.estimation import SMALL_SIDE, SMALLEST_SIDE, estimate_model
from imgpca.noise.level import band_energies, white_variance
from imgpca.noise.model import FREQUENCIES, UNCLIPPED, NoiseModel
from imgpca.noise.stabilising import stabilise
from imgpca.pca.moments import Moments

MOST_MODELLED_BANDS = 16  # more bands predict each other well, and are taken to have white noise
LEAST_PREDICTED_BANDS = 5
SAMPLED_BLOCKS, SAMPLED_PIXELS = 600, 50_000
FLAT = ((1.0,) * len(FREQUENCIES),)


def estimate_bands(pixels: Array, missing: Mask | None) -> NoiseModel:
    """Each band's noise is at most its finest detail, and at most what other bands do not tell."""
    count = pixels.shape[3]
    if count <= MOST_MODELLED_BANDS:
        parts = [np.s_[..., index : index + 1] for index in range(count)]
        models = [estimate_model(pixels[p], None if missing is None else missing[p]) for p in parts]
    else:
        models = [NoiseModel.white(sigma) for sigma in _white_levels(pixels, missing)]
    if count >= LEAST_PREDICTED_BANDS:
        shares = _unpredicted_shares(pixels, missing, _joined(models, UNCLIPPED))
        models = [model.scaled(share) for model, share in zip(models, shares, strict=True)]
    return _joined(models, find_clip(pixels))


def _joined(models: list[NoiseModel], clip: tuple[float, float]) -> NoiseModel:
    spectra = tuple((model.spectrum or FLAT)[0] for model in models)
    return NoiseModel(
        sigma=float(np.sqrt(np.mean([model.sigma**2 for model in models]))),
        gains=tuple(model.gains[0] for model in models),
        variances=tuple(model.variances[0] for model in models),
        clip=clip,
        spectrum=spectra if any(model.spectrum for model in models) else None,
    )


def _white_levels(pixels: Array, missing: Mask | None) -> Floats:
    side = min(SMALL_SIDE, *pixels.shape[1:3])
    values = cut_blocks(pixels, missing, side, SAMPLED_BLOCKS)
    if side < SMALLEST_SIDE or not values.size:  # a list of spectra: only their spread is known
        spreads: Floats = pixels.std(axis=(0, 1, 2), dtype=float)
        return spreads
    blocks = transform_blocks(values, UNCLIPPED)
    levels = np.zeros(len(values))
    for band, (coefficients, blank) in enumerate(
        zip(blocks.coefficients, blocks.blank, strict=True)
    ):
        if not blank.all():
            levels[band] = np.sqrt(white_variance(band_energies(coefficients[~blank], blocks))[0])
    return levels


def _unpredicted_shares(pixels: Array, missing: Mask | None, model: NoiseModel) -> Floats:
    """The residual of each band's regression on the others, in sigmas of `model`, at most 1."""
    total, bands = pixels[..., 0].size, pixels.shape[3]
    places = np.unravel_index(np.arange(0, total, total // SAMPLED_PIXELS | 1), pixels.shape[:3])
    samples = pixels[places]
    if missing is not None:
        gaps = missing[places].sum(axis=1)
        samples = samples[gaps <= np.median(gaps[gaps < bands] if (gaps < bands).any() else 0)]
    if len(samples) < 2 * bands:
        return np.ones(bands)
    scatter = Moments.of(stabilise(samples, model)).scatter
    ridge = 1e-12 * scatter.diagonal() + 1e-12  # for constant and for repeated bands
    residuals = 1 / np.linalg.inv(scatter + np.diag(ridge)).diagonal()
    shares: Floats = np.sqrt(np.clip(residuals / (len(samples) - bands), 0, 1))
    return shares
