"""Cubes: a PCA across bands of equal noise, then non-local PCA on each image of scores.

The first step is the minimum noise fraction (Green, Berman, Switzer and Craig, 1988). Denoising
the images of its scores follows FastHyDe (Zhuang and Bioucas-Dias, 2018).
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.denoising.adaptive import denoise_even
from imgpca.denoising.chunking import grid_of_runs
from imgpca.denoising.giving_back.changes import lost_changes
from imgpca.denoising.giving_back.events import lost_events
from imgpca.denoising.local_pca import shrink_locally
from imgpca.denoising.methods.global_shrink import GlobalShrink
from imgpca.denoising.nonlocal_pca.schedules import Kept
from imgpca.denoising.sequences import Tuning
from imgpca.image.stack import Stack
from imgpca.image.windows import Block, Piece, Windows
from imgpca.models.fitting import completed
from imgpca.noise.cube_levels import find_cube_levels
from imgpca.noise.model import NoiseModel, as_tuples, grows, shared_area
from imgpca.noise.stabilisation import FARTHEST, restore, stabilise
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.rank import edge_energy
from imgpca.pipeline.grid import Grid, GridChunk
from imgpca.runtime.progress import portion
from imgpca.runtime.threads import ordered_map

BINNING = 4  # pixels along each side of a bin
NOISE_MARGIN = 1.15  # on the variance that a faint component must pass
LOCAL_PIXELS = 144  # in a block with a PCA of its own
MAX_SHARED_AREA = 1.15  # in pixels, of noise that such a PCA can take for white
LOCAL_FRAMES = 4  # the most that such a block spans


@dataclass(frozen=True, eq=False, kw_only=True)
class Spectral(GlobalShrink):
    """The PCA is that of `GlobalShrink`, but its scores are denoised as images, not scaled."""

    merges_gray_copies: ClassVar[bool] = False

    tuning: Tuning
    is_series: bool  # whether the bands are times, as the volumes of fMRI are

    def grid(self) -> Grid:
        if self.tuning.across_frames and self.shape[0] > 1:
            return grid_of_runs(self.shape, self.tuning.slices, is_cube=True)
        return super().grid()

    @property
    def needs_even_noise(self) -> bool:
        return self.noise.local is not None and not grows(self.noise)

    def noise_levels(self, chunk: GridChunk, stack: Stack) -> Array | float:
        if not self.needs_even_noise:
            return 1.0
        return find_cube_levels(stack.filled, stack.missing, self.noise)

    def choose_components(self, pca: Decomposition) -> Self:
        # Pixels that share their noise count as one sample.
        samples = max(round(pca.n_samples / shared_area(self.noise)), min(pca.n_samples, 2))
        return replace(super().choose_components(replace(pca, n_samples=samples)), pca=pca)

    def apply(self, chunk: GridChunk, stack: Stack, noise: NoiseModel) -> tuple[Array, Kept | None]:
        assert self.pca is not None
        tuning = self.tuning.placed_at(chunk.corner)
        return _denoise_cube(stack, self.pca, self.gains, noise, tuning, self.is_series)


def _denoise_cube(
    stack: Stack,
    pca: Decomposition,
    gains: Floats,
    noise: NoiseModel,
    tuning: Tuning,
    is_series: bool,
) -> tuple[Array, Kept | None]:
    """The denoised pixels and what groups kept, for a `pca` of stabilised spectra and its gains.

    The bands pass through a block at a time. Only what is removed from them is held, in float32.
    """
    pixels = stack.filled
    image_shape = pixels.shape[:3]
    windows = Windows(pixels.shape, (1, 1))
    blocks = windows.blocks()
    k = len(gains)
    basis = pca.components[:k]

    def centred(block: Block) -> Floats:
        spectra = stabilise(windows.gather(pixels, block), noise)
        return np.asarray(completed(spectra, stack.missing, windows, block, pca) - pca.mean).T

    # The strong components.
    scores = np.empty((k, windows.n_samples))
    for block in blocks:
        scores[:, block.samples] = basis @ centred(block)
    kept = []
    for index, image in enumerate(scores.reshape(k, *image_shape)):
        # A weak component is partly fitted to the noise, and so holds more than its share.
        sigma = max(np.sqrt(pca.variances[index] * (1 - gains[index])), tuning.strength)
        with portion(1 / k):
            kept.append(_denoise_scores(image, sigma, _noise_along(basis[index], noise), tuning))

    removed = np.empty((pixels.shape[3], windows.n_samples), np.float32)
    for block in blocks:
        removed[:, block.samples] = centred(block) - basis.T @ scores[:, block.samples]
    removed /= np.float32(tuning.strength)
    removed_cube = removed.reshape(-1, *image_shape)  # a view

    # The faint ones, among what was removed. Binning does not lower correlated noise.
    most_faint = 0 if noise.correlated else k + 2
    faint_basis = _faint_components(removed_cube)[:most_faint]
    faint_scores = faint_basis @ removed
    with portion(0):
        for image in faint_scores:
            kept.append(_denoise_scores(image.reshape(image_shape), 1, NoiseModel.white(1), tuning))
    for block in blocks:
        removed[:, block.samples] -= faint_basis.T @ faint_scores[:, block.samples]

    basis = np.vstack([basis, faint_basis])
    scores = np.vstack([scores, faint_scores * tuning.strength])
    series = None
    if is_series:
        series = basis.T.astype(np.float32) @ (scores / tuning.strength).astype(np.float32)
        series = series.reshape(removed_cube.shape)

    # Pixels that lie this far apart have noise of their own.
    pitch = math.ceil(math.sqrt(shared_area(noise) / MAX_SHARED_AREA))
    for row, column in np.ndindex(min(pitch, image_shape[1]), min(pitch, image_shape[2])):
        apart = np.s_[..., row::pitch, column::pitch]
        own_series = None if series is None else series[apart]
        removed_cube[apart] = _missed_signal(removed_cube[apart], own_series, tuning)
    missed = removed

    def rebuild(block: Block) -> Piece:
        spectra = scores[:, block.samples].T @ basis + missed[:, block.samples].T + pca.mean
        return windows.scatter(restore(spectra, noise), block)

    result = windows.assemble(ordered_map(rebuild, blocks), pixels.dtype)
    return result, Kept.mean(kept) if kept else None


def _noise_along(component: Floats, noise: NoiseModel) -> NoiseModel:
    """That of a component's scores, which has each band's spectrum by the band's share."""
    unit = NoiseModel.white(1)
    if not noise.correlated:
        return unit

    def mixed(amplitudes: Any) -> Any:
        powers = np.square(amplitudes)
        shares = component**2 if len(powers) > 1 else None
        return (as_tuples(np.sqrt(np.average(powers, axis=0, weights=shares))),)

    spectrum = noise.spectrum and mixed(noise.spectrum)
    return replace(unit, spectrum=spectrum, directions=noise.directions and mixed(noise.directions))


def _denoise_scores(image: Array, sigma: float, noise: NoiseModel, tuning: Tuning) -> Kept:
    """Denoise an NYX image of scores, in place."""
    planes = (image[None] / sigma).clip(-FARTHEST, FARTHEST).astype(np.float32)
    denoised, kept = denoise_even(planes, noise, tuning._replace(strength=1))
    image -= (planes - denoised)[0] * sigma
    return kept


def _faint_components(removed: Array) -> Array:
    """Spectra whose images are under the noise in each pixel, but stand out of it when binned."""
    bands, frames, height, width = removed.shape
    rows = height // BINNING
    columns = width // BINNING
    bins = removed[..., : rows * BINNING, : columns * BINNING]
    bins = bins.reshape(bands, frames * rows, BINNING, columns, BINNING).sum(axis=4).sum(axis=2)
    bins = bins.reshape(bands, -1).astype(float) / BINNING  # which leaves the noise at 1
    count = bins.shape[1]
    if count < 2 * bands:
        return np.zeros((0, bands), np.float32)
    energies, vectors = np.linalg.eigh(bins @ bins.T)
    noise_variance = max(np.median(energies) / count, 1) * NOISE_MARGIN
    is_signal = energies > noise_variance * edge_energy(np.array(count), np.array(bands))
    return np.asarray(vectors.T[is_signal][::-1], np.float32)


def _missed_signal(removed: Array, series: Array | None, tuning: Tuning) -> Array:
    """The signal in what was removed: spectra that only some places have, and rare lines.

    If the bands follow each other in time, `series` is what was kept of them. It is overwritten.
    """
    frames = min(removed.shape[1], LOCAL_FRAMES) if tuning.across_frames else 1
    side = round((LOCAL_PIXELS / frames) ** 0.5)
    missed = shrink_locally(removed, (frames, side, side))
    missed += lost_events(removed - missed)
    if series is not None:
        scene = series.mean(axis=0)
        series += missed
        series -= scene
        missed += lost_changes(series, removed - missed, scene)
    missed *= np.float32(tuning.strength)
    return missed
