"""Cubes: a PCA across bands of equal noise, then adaptive PCA on each image of scores."""

from dataclasses import replace
from functools import partial

import numpy as np

from imgpca.denoising.adaptive import denoise_frames
from imgpca.denoising.result import Denoised, Tuning
from imgpca.image.stack import Stack
from imgpca.image.windows import Block, Piece, Windows
from imgpca.models.fitting import describe, fit_windows
from imgpca.models.gaps import completed
from imgpca.noise.anscombe import restore, stabilise
from imgpca.noise.model import NoiseModel
from imgpca.pca.rank import shrinkage_gains
from imgpca.runtime.progress import portion
from imgpca.runtime.threads import ordered_map


def denoise_cube(stack: Stack, windows: Windows, noise: NoiseModel, tuning: Tuning) -> Denoised:
    """Only the scores are held as floats; the bands pass through a block at a time."""
    pixels, blocks, stable = stack.filled, windows.blocks(), partial(stabilise, model=noise)
    fit = fit_windows(pixels, stack.missing, windows, tuning.workers, stable)
    gains = shrinkage_gains(fit, tuning.strength)
    k = int(np.count_nonzero(gains))
    basis, scores = fit.components[:k], np.empty((k, windows.n_samples))
    for block in blocks:
        spectra = stable(windows.gather(pixels, block))
        spectra = completed(spectra, stack.missing, windows, block, fit)
        scores[:, block.samples] = basis @ (spectra - fit.mean).T
    for index, image in enumerate(scores.reshape(k, *pixels.shape[:3], 1)):
        # A weak component is partly fitted to the noise, and so holds more than its share.
        sigma = max(np.sqrt(fit.variances[index] * (1 - gains[index])), tuning.strength)
        with portion(1 / k):
            image[:], _ = denoise_frames(
                image, NoiseModel.white(sigma), replace(tuning, strength=1)
            )

    def rebuild(block: Block) -> Piece:
        return windows.scatter(restore(scores[:, block.samples].T @ basis + fit.mean, noise), block)

    result = windows.assemble(ordered_map(rebuild, blocks, tuning.workers), pixels.dtype)
    return Denoised(result, noise, describe(fit, k, windows).scaled(noise.sigma))
