"""Cubes: a PCA across bands of equal noise, then adaptive PCA on each image of scores."""

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.denoising.adaptive import denoise_frames
from imgpca.denoising.local_pca import shrink_locally
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.denoising.rare_events import LINES, restore_rare_events
from imgpca.denoising.sequences import Tuning
from imgpca.image.stack import Stack
from imgpca.image.windows import Block, Piece, Windows
from imgpca.models.fitting import completed
from imgpca.noise.model import NoiseModel
from imgpca.noise.stabilisation import FARTHEST, restore, stabilise
from imgpca.pca.decomposition import Decomposition
from imgpca.runtime.progress import portion
from imgpca.runtime.threads import ordered_map

LOCAL_PIXELS, LOCAL_FRAMES = 144, 4  # in a block with a PCA of its own


def denoise_cube(
    stack: Stack, fit: Decomposition, gains: Floats, noise: NoiseModel, tuning: Tuning
) -> tuple[Array, Kept | None]:
    """The denoised pixels and what groups kept, for a `fit` to stabilised spectra and their gains.

    The bands pass through a block at a time. Only what is removed from them is held, in float32.
    """
    windows, k = Windows(stack.pixels.shape, (1, 1)), len(gains)
    pixels, blocks = stack.filled, windows.blocks()
    basis, scores = fit.components[:k], np.empty((k, windows.n_samples))

    def centred(block: Block) -> Floats:
        spectra = stabilise(windows.gather(pixels, block), noise)
        return np.asarray(completed(spectra, stack.missing, windows, block, fit) - fit.mean).T

    for block in blocks:
        scores[:, block.samples] = basis @ centred(block)
    kept = []
    for index, image in enumerate(scores.reshape(k, 1, *pixels.shape[:3])):
        # A weak component is partly fitted to the noise, and so holds more than its share.
        sigma = max(np.sqrt(fit.variances[index] * (1 - gains[index])), tuning.strength)
        with portion(1 / k):
            planes = (image / sigma).clip(-FARTHEST, FARTHEST).astype(np.float32)
            denoised, own = denoise_frames(planes, NoiseModel.white(1), tuning._replace(strength=1))
            image -= (planes - denoised) * sigma
        kept.append(own)

    removed = np.empty((pixels.shape[3], windows.n_samples), np.float32)
    for block in blocks:
        removed[:, block.samples] = centred(block) - basis.T @ scores[:, block.samples]
    missed = _missed(removed.reshape(-1, *pixels.shape[:3]), tuning).reshape(removed.shape)

    def rebuild(block: Block) -> Piece:
        spectra = scores[:, block.samples].T @ basis + missed[:, block.samples].T + fit.mean
        return windows.scatter(restore(spectra, noise), block)

    result = windows.assemble(ordered_map(rebuild, blocks), pixels.dtype)
    return result, Kept.mean(kept) if kept else None


def _missed(removed: Array, tuning: Tuning) -> Array:
    """The signal in what was removed: spectra that only some places have, and rare lines."""
    frames = min(removed.shape[1], LOCAL_FRAMES) if tuning.across_frames else 1
    side = round((LOCAL_PIXELS / frames) ** 0.5)
    removed /= np.float32(tuning.strength)
    missed = shrink_locally(removed, (frames, side, side))
    restore_rare_events(removed, missed, LINES, 1)
    missed *= np.float32(tuning.strength)
    return missed
