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
from imgpca.pca.rank import edge_energy
from imgpca.runtime.progress import portion
from imgpca.runtime.threads import ordered_map

BINNING, NOISE_DOUBT = 4, 1.15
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
    for index, image in enumerate(scores.reshape(k, *pixels.shape[:3])):
        # A weak component is partly fitted to the noise, and so holds more than its share.
        sigma = max(np.sqrt(fit.variances[index] * (1 - gains[index])), tuning.strength)
        with portion(1 / k):
            kept.append(_denoise_scores(image, sigma, tuning))

    removed = np.empty((pixels.shape[3], windows.n_samples), np.float32)
    for block in blocks:
        removed[:, block.samples] = centred(block) - basis.T @ scores[:, block.samples]
    removed /= np.float32(tuning.strength)
    cube = removed.reshape(-1, *pixels.shape[:3])
    faint = _faint_components(cube)[: 0 if noise.correlated else k + 2]
    faint_scores = faint @ removed
    with portion(0):
        kept += [_denoise_scores(one.reshape(pixels.shape[:3]), 1, tuning) for one in faint_scores]
    for block in blocks:
        removed[:, block.samples] -= faint.T @ faint_scores[:, block.samples]
    missed = _missed(cube, tuning).reshape(removed.shape)
    basis, scores = np.vstack([basis, faint]), np.vstack([scores, faint_scores * tuning.strength])

    def rebuild(block: Block) -> Piece:
        spectra = scores[:, block.samples].T @ basis + missed[:, block.samples].T + fit.mean
        return windows.scatter(restore(spectra, noise), block)

    result = windows.assemble(ordered_map(rebuild, blocks), pixels.dtype)
    return result, Kept.mean(kept) if kept else None


def _denoise_scores(image: Array, sigma: float, tuning: Tuning) -> Kept:
    """An NYX image of scores, in place."""
    planes = (image[None] / sigma).clip(-FARTHEST, FARTHEST).astype(np.float32)
    denoised, kept = denoise_frames(planes, NoiseModel.white(1), tuning._replace(strength=1))
    image -= (planes - denoised)[0] * sigma
    return kept


def _faint_components(removed: Array) -> Array:
    """Spectra whose images are under the noise in each pixel, but stand out of it when binned."""
    bands, frames, height, width = removed.shape
    rows, columns = height // BINNING, width // BINNING
    cells = removed[..., : rows * BINNING, : columns * BINNING]
    cells = cells.reshape(bands, frames * rows, BINNING, columns, BINNING).sum(axis=4).sum(axis=2)
    cells = cells.reshape(bands, -1).astype(float) / BINNING
    if (count := cells.shape[1]) < 2 * bands:
        return np.zeros((0, bands), np.float32)
    energies, vectors = np.linalg.eigh(cells @ cells.T)
    level = max(np.median(energies) / count, 1) * NOISE_DOUBT
    is_signal = energies > level * edge_energy(np.array(count), np.array(bands))
    return np.asarray(vectors.T[is_signal][::-1], np.float32)


def _missed(removed: Array, tuning: Tuning) -> Array:
    """The signal in what was removed: spectra that only some places have, and rare lines."""
    frames = min(removed.shape[1], LOCAL_FRAMES) if tuning.across_frames else 1
    side = round((LOCAL_PIXELS / frames) ** 0.5)
    missed = shrink_locally(removed, (frames, side, side))
    restore_rare_events(removed, missed, LINES, 1)
    missed *= np.float32(tuning.strength)
    return missed
