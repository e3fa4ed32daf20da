"""The PCA across channels that turns pixels into the planes of the block coder."""

import math
from dataclasses import replace

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.tables import LARGEST_SAMPLE, STEP
from imgpca.codec.blocks.workspace import new_planes
from imgpca.codec.quantising import RoundedPCA, round_pca
from imgpca.image.spec import MAX_COLOUR_CHANNELS
from imgpca.pca.decomposition import Decomposition, decompose_moments, decompose_samples
from imgpca.pca.moments import Moments

SAMPLED_VALUES = 2**22
BASIS_ERROR = 2.0  # in steps


def fit_channels(pixels: Array) -> Decomposition:
    """Colours are decorrelated in their differences between neighbours, where the bits go."""
    channels = pixels.shape[3]
    few = channels <= MAX_COLOUR_CHANNELS
    rows = sample_rows(pixels, SAMPLED_VALUES // 32 if few else SAMPLED_VALUES)
    samples = rows.reshape(-1, channels)
    if len(samples) < channels:
        fit = decompose_samples(samples, "gram")
    elif few and rows.shape[1] > 1:
        changes = Moments.of(np.diff(rows, axis=1).reshape(-1, channels))
        whole = Moments.of(samples)  # a trace of it settles the directions that never change
        fit = decompose_moments(replace(whole, scatter=changes.scatter + 1e-3 * whole.scatter))
        fit = replace(fit, variances=((samples - fit.mean) @ fit.components.T).var(axis=0))
    else:
        fit = decompose_moments(Moments.of(samples))
    return replace(fit, n_samples=math.prod(pixels.shape[:3]))


def sample_rows(pixels: Array, values: int) -> Array:
    """Rows from all over the stack, as floats: about this many values, or at least 16 rows."""
    frames, height, width, channels = pixels.shape
    count = min(max(values // (width * channels), 16), frames * height)
    chosen = np.linspace(0, frames * height - 1, count).round().astype(int)
    rows: Array = pixels[chosen // height, chosen % height]
    return rows.astype(float)


def round_channels(fit: Decomposition, k: int, offset: float, step: float) -> RoundedPCA:
    return round_pca(fit, k, (1, 1, len(fit.mean)), offset, step / STEP, BASIS_ERROR * step)


def to_planes(pixels: Array, rounded: RoundedPCA) -> Array:
    """The planes of all frames of a tile, frame after frame."""
    frames, height, width, channels = pixels.shape
    k = rounded.basis.k
    scores = rounded.scores_of(pixels.reshape(-1, channels)).reshape(k, frames, height, width)
    np.rint(scores, out=scores).clip(-LARGEST_SAMPLE, LARGEST_SAMPLE, out=scores)
    planes = new_planes(frames * k, height, width)
    planes.reshape(frames, k, *planes.shape[1:])[..., :width] = scores.swapaxes(0, 1)
    return planes
