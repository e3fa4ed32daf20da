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

    With `measure_level`, the noise's strength is read from the PCA's own weakest components, and
    `noise` only says how it varies.
    """
    stable = stabilise(stack.filled, noise)
    fit = fit_windows(stable, stack.missing, windows, tuning.workers)
    most, level = find_noise_floor(fit) if measure_level else (fit.n_samples - 1, 1.0)
    gains = shrinkage_gains(fit, level * tuning.strength)
    gains = np.trim_zeros(gains[: most if tuning.strength >= 1 else fit.n_samples - 1], "b")
    spectrum = describe(fit, len(gains), windows).scaled(noise.sigma)
    if not level:
        return Denoised(stack.pixels.copy(), NoiseModel.white(0), spectrum)
    stable = rebuild(stable, windows, fit, gains, np.float64, tuning.workers)
    return Denoised(
        to_dtype(restore(stable, noise), stack.pixels.dtype), noise.scaled(level), spectrum
    )
