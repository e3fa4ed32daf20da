"""Faint changes that recur in a still scene: a cell's spikes, or a response to a task.

No frame shows them, but all frames together show their shapes. Those are the principal components
of a block of the noisy frames, and the bright patches of the scene. What was removed along a
shape is a trace over time, which is tested in bands of frequency.
"""

import math
from functools import cache
from itertools import pairwise

import numpy as np
from scipy.fft import dct, dctn, idct
from scipy.special import chdtri

from imgpca.arrays import Array, Floats
from imgpca.denoising.local_pca import Blend, blend_blocks, components_over_noise

BLOCK_SIDES = {2: (24, 24), 3: (4, 8, 8)}  # in a frame and in a volume
# Shapes are sought among this many of a block's smoothest cosines. Fewer show fainter shapes.
SHAPE_SIZES = 100, 25, 6
MAX_SIZE_PER_ROW = 5  # or a shape would be little but the noise of a few frames
BAND_EDGES = 1 / 16, 1 / 4, 1 / 2  # as shares of the frequencies in time
BACKGROUND = 0.2  # the quantile of the scene's values in a block
PATCH_LEVEL = 0.25  # of the way from there to the brightest
CHANCE_IN_INPUT = 2e-4  # that noise passes for a change
CHANCE_IN_REMOVED = 0.02  # along a shape that is known to change
# In sigmas. What the filter keeps beyond it needs no help, and would draw noise into its shape.
FAINT = 1.0
MAX_LOSS = 1.0  # in units of what was kept
FINDING_WEIGHT = 3.0  # in the blend; a block that sees only the rim of a shape finds nothing


def lost_changes(kept: Array, removed: Array, scene: Array) -> Array:
    """The changes in what was removed from (frame, ..., y, x) values with unit white noise."""
    sides = tuple(np.minimum(BLOCK_SIDES[scene.ndim], scene.shape).tolist())
    cosines = _smoothest_cosines(sides)
    # From here on, rows are frequencies in time. The first would be the mean, which is no change.
    noisy = dct(kept.clip(-FAINT, FAINT) + removed, axis=0, norm="ortho")[1:]
    removed = dct(removed, axis=0, norm="ortho")[1:]
    edges = np.unique([0, *(np.array(BAND_EDGES) * len(noisy)).astype(int), len(noisy)])

    def of_block(noisy: Array, removed: Array, scene: Array) -> Blend:
        sigma = max(float(removed.std()), 1)  # or a noisier place would get its noise back
        patches = _bright_patches(scene.reshape(sides))
        shapes = _changing_shapes(noisy / sigma, patches, cosines, edges)
        traces = _lost_traces(noisy @ shapes / sigma, removed @ shapes / sigma, edges)
        weight = 1 + FINDING_WEIGHT * min(float(np.sum(traces**2)) / len(traces), 1)
        return Blend(sigma * traces @ shapes.T, weight)

    lost = blend_blocks(of_block, sides, noisy, removed, scene[None])
    in_frames: Array = idct(np.insert(lost, 0, 0, axis=0), axis=0, norm="ortho", overwrite_x=True)
    return in_frames


@cache
def _smoothest_cosines(sides: tuple[int, ...]) -> Array:
    """As columns. They are orthonormal, so white noise stays white."""
    pixels = np.eye(math.prod(sides), dtype=np.float32)
    cosines = dctn(pixels.reshape(-1, *sides), axes=range(1, len(sides) + 1), norm="ortho")
    frequencies = np.linalg.norm(np.indices(sides).reshape(len(sides), -1).T / sides, axis=1)
    order = np.argsort(frequencies, kind="stable")[: max(SHAPE_SIZES)]
    return np.ascontiguousarray(cosines.reshape(pixels.shape)[:, order])


def _bright_patches(scene: Array) -> Array:
    """As orthonormal columns, the separate bright parts of a block of the scene."""
    from scipy.ndimage import label

    lit = scene - np.quantile(scene, BACKGROUND)
    labels, count = label(lit > PATCH_LEVEL * lit.max())
    patches = lit.reshape(-1, 1) * (labels.reshape(-1, 1) == np.arange(1, count + 1))
    normalised: Array = patches / np.linalg.norm(patches, axis=0)
    return normalised


def _changing_shapes(noisy: Array, patches: Array, cosines: Array, edges: Array) -> Array:
    """Orthonormal columns for a block, each found in what the ones before it left."""
    patches = patches[:, _stands_out(noisy @ patches, edges, CHANCE_IN_INPUT).any(axis=0)]
    coefficients = noisy @ cosines - noisy @ patches @ (patches.T @ cosines)
    shapes = [patches]
    quarter = len(noisy) // 4 + 1
    for size in SHAPE_SIZES:
        smooth = coefficients[:, :size]
        for rows in (smooth, smooth[:quarter], smooth[-quarter:]):  # all, slow and quick changes
            if size > MAX_SIZE_PER_ROW * len(rows):
                continue
            components = components_over_noise(rows, noise_variance=1)
            smooth -= smooth @ components @ components.T
            shapes.append(cosines[:, :size] @ components)
    orthonormal: Array = np.linalg.qr(np.hstack(shapes))[0]
    return orthonormal


def _lost_traces(noisy: Array, removed: Array, edges: Array) -> Array:
    """Of the removed traces, the part that follows the kept ones, and bands that are no noise."""
    kept = noisy - removed
    losses = _band_sums(removed * kept, edges) / (_band_sums(kept**2, edges) + 1e-3)
    losses = losses.clip(0, MAX_LOSS) * _stands_out(noisy, edges, CHANCE_IN_INPUT)
    lost: Array = kept * losses.repeat(np.diff(edges), axis=0)
    is_signal = _stands_out(removed - lost, edges, CHANCE_IN_REMOVED)
    return np.where(is_signal.repeat(np.diff(edges), axis=0), removed, lost)


def _stands_out(traces: Array, edges: Array, chance: float) -> Array:
    """Whether each band of each trace has more energy than noise, alone or as part of the whole."""
    energies = _band_sums(traces**2, edges)
    counts = np.diff(edges)[:, None]
    in_whole = energies.sum(axis=0) > chdtri(len(traces), chance)
    is_over: Array = (energies > chdtri(counts, chance)) | (in_whole & (energies > counts))
    return is_over


def _band_sums(values: Array, edges: Array) -> Floats:
    return np.array([values[start:stop].sum(axis=0) for start, stop in pairwise(edges)])
