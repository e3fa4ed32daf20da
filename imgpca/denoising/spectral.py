"""Cubes: a PCA across bands of equal noise, then adaptive PCA on each image of scores."""

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.denoising.adaptive import Tuning, denoise_frames
from imgpca.image.stack import Stack
from imgpca.image.windows import Block, Piece, Windows
from imgpca.models.fitting import completed
from imgpca.noise.model import NoiseModel
from imgpca.noise.stabilisation import FARTHEST, restore, stabilise
from imgpca.pca.decomposition import Decomposition
from imgpca.runtime.progress import portion
from imgpca.runtime.threads import ordered_map


def denoise_cube(
    stack: Stack, fit: Decomposition, gains: Floats, noise: NoiseModel, tuning: Tuning
) -> Array:
    """The denoised pixels, for a `fit` to stabilised spectra and a gain for each kept component.

    Only the scores are held as floats; the bands pass through a block at a time.
    """
    windows, k = Windows(stack.pixels.shape, (1, 1)), len(gains)
    pixels, blocks = stack.filled, windows.blocks()
    basis, scores = fit.components[:k], np.empty((k, windows.n_samples))
    for block in blocks:
        spectra = stabilise(windows.gather(pixels, block), noise)
        spectra = completed(spectra, stack.missing, windows, block, fit)
        scores[:, block.samples] = basis @ (spectra - fit.mean).T
    for index, image in enumerate(scores.reshape(k, 1, *pixels.shape[:3])):
        # A weak component is partly fitted to the noise, and so holds more than its share.
        sigma = max(np.sqrt(fit.variances[index] * (1 - gains[index])), tuning.strength)
        with portion(1 / k):
            planes = (image / sigma).clip(-FARTHEST, FARTHEST).astype(np.float32)
            denoised, _ = denoise_frames(planes, NoiseModel.white(1), tuning._replace(strength=1))
            image -= (planes - denoised) * sigma

    def rebuild(block: Block) -> Piece:
        return windows.scatter(restore(scores[:, block.samples].T @ basis + fit.mean, noise), block)

    return windows.assemble(ordered_map(rebuild, blocks), pixels.dtype)
