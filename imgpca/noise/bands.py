"""Estimate the noise of each spectral band, from its DCT and by regression on the other bands."""

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.noise.anscombe import stabilise
from imgpca.noise.block_spectra import cut_small_blocks, transform_blocks
from imgpca.noise.clipping import find_clip
from imgpca.noise.estimation import estimate_model
from imgpca.noise.level import block_energies, white_variance
from imgpca.noise.model import FREQUENCIES, UNCLIPPED, NoiseModel
from imgpca.noise.regression import poisson_gaussian_models, residual_variances, sample_spectra

MAX_MODELLED_BANDS = 16  # more bands predict each other, and their noise is taken as uncorrelated
MIN_PREDICTED_BANDS = 5
SAMPLED_BLOCKS = 600
FLAT = ((1.0,) * len(FREQUENCIES),)


def estimate_bands(pixels: Array, missing: Mask | None) -> NoiseModel:
    """A model of each band, bounded by its high-frequency energy and its regression residual."""
    count, spectra = pixels.shape[3], sample_spectra(pixels, missing)
    predictable = count >= MIN_PREDICTED_BANDS and len(spectra) >= 2 * count
    if count <= MAX_MODELLED_BANDS:
        parts = [np.s_[..., index : index + 1] for index in range(count)]
        models = [estimate_model(pixels[p], None if missing is None else missing[p]) for p in parts]
    else:
        flattest, overall = _fine_variances(pixels, missing)
        if predictable and (growing := poisson_gaussian_models(spectra, overall)):
            return _joined(growing, find_clip(pixels))
        models = [NoiseModel.white(sigma) for sigma in np.sqrt(flattest)]
    if predictable:
        left = residual_variances(stabilise(spectra, _joined(models, UNCLIPPED)))
        shares = np.sqrt(np.clip(left, 0, 1))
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
            variances[:, band] = white_variance(energies)[0], energies.fine.mean()
    return variances
