"""Denoising with one PCA for the whole input."""

import numpy as np

from imgpca.arrays import to_dtype
from imgpca.denoising.result import Denoised, Tuning
from imgpca.models.fitting import describe, fit_top_k, fit_windows, rebuild
from imgpca.noise.model import NoiseModel
from imgpca.noise.stabilising import restore, stabilise
from imgpca.options import DenoiseOptions
from imgpca.pca.rank import find_noise_floor, shrinkage_gains
from imgpca.vectorize.stack import Stack
from imgpca.vectorize.windows import Windows

CLEARLY_LIFTED = 1.03


def keep_top(stack: Stack, windows: Windows, options: DenoiseOptions) -> Denoised:
    """The plain reconstruction from the top k components."""
    fit, k = fit_top_k(stack, windows, options)
    pixels = rebuild(stack.filled, windows, fit, np.ones(k), stack.pixels.dtype, options.workers)
    return Denoised(
        pixels, NoiseModel.white(find_noise_floor(fit).sigma), describe(fit, k, windows)
    )


def shrink(
    stack: Stack, windows: Windows, noise: NoiseModel, tuning: Tuning, measure_level: bool
) -> Denoised:
    """Scale each component by the factor that leaves the least error.

    With `measure_level`, `noise` is only a ceiling: the PCA's weakest components show the level.
    """
    stable = stabilise(stack.filled, noise)
    fit = fit_windows(stable, stack.missing, windows, tuning.workers)
    most, level = fit.n_samples - 1, 1.0
    # Faint signal under the noise edge lifts the floor, which is otherwise the more precise.
    if measure_level and (floor := find_noise_floor(fit)).sigma < CLEARLY_LIFTED:
        level = floor.sigma
        most = floor.k if tuning.strength >= 1 else most
    gains = np.trim_zeros(shrinkage_gains(fit, level * tuning.strength)[:most], "b")
    spectrum = describe(fit, len(gains), windows).scaled(noise.sigma)
    if not level:
        return Denoised(stack.pixels.copy(), NoiseModel.white(0), spectrum)
    stable = rebuild(stable, windows, fit, gains, np.float64, tuning.workers)
    return Denoised(
        to_dtype(restore(stable, noise), stack.pixels.dtype), noise.scaled(level), spectrum
    )
