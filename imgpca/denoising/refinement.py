"""The last pass of effort `best`: a trained PCA of small patches, whose scores are shrunk.

For each score, a network gives the probabilities that the noisy image has it right, that the
groups have, or that it is zero. The result is the mean under those, so it never lies beyond all
three. `python -m tools.train_refinement` trains it, by running `changes` on PyTorch's tensors.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from imgpca.arrays import Array
from imgpca.noise.network import trained_weights
from imgpca.pipeline.grid import Grid, GridChunk
from imgpca.runtime.threads import ordered_map

WEIGHTS_FILES = {1: "refinement-gray.npz", 3: "refinement-colour.npz"}  # by the channels
PATCH, STRIDE, LAYERS = 6, 2, 4
MIN_SIDE = 16
TILE_PATCHES = 96  # on a side
MAX_SCORE, MAX_SHRINKAGE = 100.0, 2.0  # in sigmas: what the network is shown, and may take away


def refine(noisy: Array, estimate: Array, sigma: float) -> Array:
    """A better estimate of CYX planes of gray, or of luma and chroma, with white noise."""
    channels, height, width = noisy.shape
    if channels not in WEIGHTS_FILES or min(height, width) < MIN_SIDE:
        return estimate
    weights = trained_weights("imgpca.denoising", WEIGHTS_FILES[channels])
    basis, spare = weights["basis"], ((0, 0), (0, -height % STRIDE), (0, -width % STRIDE))
    removed, kept = (
        sliding_window_view(np.pad(one, spare, "reflect"), (PATCH, PATCH), (1, 2))[
            :, ::STRIDE, ::STRIDE
        ].transpose(1, 2, 0, 3, 4)
        for one in (noisy - estimate, estimate)
    )

    def refine_tile(tile: GridChunk) -> Array:
        shape = *tile.padded.shape, channels, PATCH**2
        lost, left = (
            (one[tile.padded[1:]].reshape(-1, PATCH**2) @ basis.T).reshape(shape) / sigma
            for one in (removed, kept)
        )
        moved = changes(weights, lost, left)[tile.inner][0] * sigma
        patches = moved.reshape(-1, PATCH**2) @ basis
        return overlap_add(patches.reshape(*moved.shape[:3], PATCH, PATCH))

    grid = Grid.cut((1, *kept.shape[:2]), (1, TILE_PATCHES, TILE_PATCHES), halo=LAYERS)
    sums = np.zeros((channels, *(side + -side % STRIDE for side in (height, width))), np.float32)
    for tile, own in zip(grid, ordered_map(refine_tile, list(grid)), strict=True):
        y, x = (STRIDE * run.start for run in tile.core[1:])
        sums[:, y : y + own.shape[1], x : x + own.shape[2]] += own
    counts = overlap_add(np.broadcast_to(np.float32(1), (*kept.shape[:2], 1, PATCH, PATCH)))
    refined: Array = estimate + (sums / counts)[:, :height, :width]
    return refined


def overlap_add(patches: Array) -> Array:
    """CYX sums, of patches with the axes row, column, channel, y and x."""
    rows, columns, channels = patches.shape[:3]
    sides = (STRIDE * (count - 1) + PATCH for count in (rows, columns))
    sums = np.zeros((*sides, channels), np.float32)
    for y, x in np.ndindex(PATCH, PATCH):
        sums[y::STRIDE, x::STRIDE][:rows, :columns] += patches[..., y, x]
    return np.moveaxis(sums, -1, 0)


def _convolve(values: Array, weights: Array) -> Array:
    """Over 3x3 patches, for values with the axes 1, row, column and feature."""
    _, rows, columns, features = values.shape
    padded = np.pad(values[0], ((1, 1), (1, 1), (0, 0)))
    windows = sliding_window_view(padded, (3, 3), (0, 1)).transpose(0, 1, 3, 4, 2)
    sums: Array = windows.reshape(-1, 9 * features) @ weights
    return sums.reshape(1, rows, columns, -1)


def changes(
    weights: Mapping[str, Any],
    removed: Any,
    kept: Any,
    xp: Any = np,
    convolve: Callable[[Any, Any], Any] = _convolve,
) -> Any:
    """What to add to the `kept` scores, in sigmas as they are.

    The axes are image, row, column, channel and component.
    """

    def linear(name: str, values: Any) -> Any:
        rows = values.reshape(-1, len(weights[name])) @ weights[name]
        return rows.reshape(*removed.shape[:3], -1)

    kept = kept * weights["is_detail"]  # the mean of a patch is never shrunk
    seen, lost = (one.clip(-MAX_SCORE, MAX_SCORE) for one in (kept, removed))
    # None of these changes with the image's sign.
    features = {
        "noisy": xp.log1p(abs(seen + lost)),
        "kept": xp.log1p(3 * abs(seen)),
        "removed": abs(lost),
        "agreement": lost * xp.tanh(2 * seen),
    }
    hidden = weights["first_bias"]
    hidden = sum((linear(name, one) for name, one in features.items()), hidden).clip(min=0)
    for layer in range(LAYERS):
        near = convolve(hidden, weights[f"near_{layer}"]) + weights[f"near_{layer}_bias"]
        hidden = hidden + near.clip(min=0)
    as_noisy, else_zero = (
        (1 + xp.tanh(linear(name, hidden) + weights[f"{name}_bias"]).reshape(kept.shape)) / 2
        for name in ("as_noisy", "else_zero")
    )
    shrinkage = (1 - as_noisy) * else_zero * kept.clip(-MAX_SHRINKAGE, MAX_SHRINKAGE)
    return as_noisy * removed - shrinkage
