"""Cubes: a PCA across bands of equal noise, then adaptive PCA on each image of scores."""

from dataclasses import replace

import numpy as np

from imgpca.arrays import to_dtype
from imgpca.denoising.adaptive import denoise_frames
from imgpca.denoising.result import Denoised, Tuning
from imgpca.models.fitting import describe, fit_windows
from imgpca.noise.model import NoiseModel
from imgpca.noise.stabilising import restore, stabilise
from imgpca.pca.rank import shrinkage_gains
from imgpca.vectorize.stack import Stack
from imgpca.vectorize.windows import Windows


def denoise_cube(stack: Stack, windows: Windows, noise: NoiseModel, tuning: Tuning) -> Denoised:
    stable = stabilise(stack.filled, noise)
    fit = fit_windows(stable, stack.missing, windows, tuning.workers)
    gains = shrinkage_gains(fit, tuning.strength)
    k = int(np.count_nonzero(gains))
    stable -= fit.mean
    scores = stable @ fit.components[:k].T
    for index in range(k):
        # A weak component is partly fitted to the noise, and so holds more than its share.
        sigma = max(np.sqrt(fit.variances[index] * (1 - gains[index])), tuning.strength)
        image = scores[..., index : index + 1]
        model = NoiseModel.white(sigma)
        image[:] = denoise_frames(image, model, replace(tuning, strength=1.0))[0]
    np.matmul(scores, fit.components[:k], out=stable)
    stable += fit.mean
    pixels = to_dtype(restore(stable, noise), stack.pixels.dtype)
    return Denoised(pixels, noise, describe(fit, k, windows).scaled(noise.sigma))
