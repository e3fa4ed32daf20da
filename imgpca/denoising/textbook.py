"""Denoising with one PCA for the whole input."""

from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array
from imgpca.models.fitting import Spectrum, describe, fit_top_k, fit_windows, rebuild, windows_for
from imgpca.options import DenoiseOptions
from imgpca.pca.rank import find_noise_floor, shrinkage_gains
from imgpca.vectorize.stack import Stack


class Denoised(NamedTuple):
    pixels: Array
    sigma: float
    spectrum: Spectrum


def denoise_textbook(stack: Stack, mode: str, options: DenoiseOptions) -> Denoised:
    """Keep the top k components, or without a k, shrink those that stand above the noise."""
    windows = windows_for(mode, stack.pixels.shape, options, overlap=True)
    gains: Array
    if options.top_k:
        fit, k = fit_top_k(stack, windows, options)
        sigma, gains = find_noise_floor(fit).sigma, np.ones(k)
    else:
        fit = fit_windows(stack.filled, stack.missing, windows, options.workers)
        sigma = find_noise_floor(fit).sigma if options.sigma is None else options.sigma
        gains = np.trim_zeros(shrinkage_gains(fit, sigma), "b")[: fit.n_samples - 1]
    if options.top_k or sigma:
        pixels = rebuild(stack.filled, windows, fit, gains, stack.pixels.dtype, options.workers)
    else:
        pixels = stack.pixels.copy()
    return Denoised(pixels, sigma, describe(fit, len(gains), windows))
