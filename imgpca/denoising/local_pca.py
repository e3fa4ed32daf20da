"""A PCA of each small block of pixels, whose features are frames or bands."""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array
from imgpca.pca.rank import edge_energy, optimal_gains
from imgpca.runtime.threads import ordered_map


class Blend(NamedTuple):
    """A block's result, as features by pixels, and its weight among the blocks that overlap it."""

    values: Array
    weight: float = 1.0


def shrink_locally(values: Array, block: Sequence[int]) -> Array:
    """What stands above unit noise in each block of (feature, ...) values, optimally shrunk."""
    return blend_blocks(lambda matrix: Blend(_shrink(matrix)), block, values)


def _shrink(matrix: Array) -> Array:
    short, long = sorted(matrix.shape)
    is_wide = len(matrix) == short
    wide = matrix if is_wide else matrix.T
    noise_variance = max(float(np.mean(wide**2)), 1)  # or a noisier place would keep its noise
    energies, vectors = _over_edge(wide, noise_variance)
    gains = optimal_gains(energies / (noise_variance * long), short / long)
    kept: Array = vectors * gains @ (vectors.T @ wide)
    return kept if is_wide else kept.T


def components_over_noise(matrix: Array, noise_variance: float) -> Array:
    """As columns, the right singular vectors that noise would not give."""
    is_wide = matrix.shape[0] < matrix.shape[1]
    energies, vectors = _over_edge(matrix if is_wide else matrix.T, noise_variance)
    components: Array = matrix.T @ vectors / np.sqrt(energies) if is_wide else vectors
    return components[:, ::-1]


def _over_edge(wide: Array, noise_variance: float) -> tuple[Array, Array]:
    """The eigenvalues and eigenvectors of the rows' Gram matrix that lie over the noise's edge."""
    short, long = wide.shape
    gram = wide @ wide.T
    edge = float(noise_variance * edge_energy(np.array(long), np.array(short)))
    if _is_under(gram, edge):
        return np.zeros(0, gram.dtype), gram[:, :0]
    energies, vectors = np.linalg.eigh(gram)
    is_signal = energies > edge
    return energies[is_signal], vectors[:, is_signal]


def _is_under(gram: Array, edge: float) -> bool:
    """Whether all eigenvalues are, as in most blocks. This is ten times as quick as `eigh`."""
    try:
        np.linalg.cholesky(edge * np.eye(len(gram), dtype=gram.dtype) - gram)
    except np.linalg.LinAlgError:
        return False
    return True


def blend_blocks(function: Callable[..., Blend], block: Sequence[int], *arrays: Array) -> Array:
    """The blend of `function(*matrices)`, features by pixels, of blocks that overlap by half."""
    shape = arrays[0].shape[1:]
    sides = np.minimum(block, shape).tolist()
    taper = reduce(np.multiply.outer, [np.hanning(side + 2)[1:-1] ** 0.5 for side in sides])
    taper = taper.astype(np.float32)
    # A line of blocks along the last axis is one task for a thread.
    *outer_runs, last_runs = map(_half_overlapping_runs, shape, sides)
    lines = [[(*outer, last) for last in last_runs] for outer in itertools.product(*outer_runs)]

    def filter_block(place: tuple[slice, ...]) -> Blend:
        return function(*(array[:, *place].reshape(len(array), -1) for array in arrays))

    def filter_line(places: list[tuple[slice, ...]]) -> list[Blend]:
        return [filter_block(place) for place in places]

    sums = np.zeros_like(arrays[0])
    weights = np.zeros(shape, np.float32)
    for places, results in zip(lines, ordered_map(filter_line, lines), strict=True):
        for place, (values, weight) in zip(places, results, strict=True):
            sums[:, *place] += values.reshape(-1, *sides) * (weight * taper)
            weights[place] += weight * taper
    sums /= weights
    return sums


def _half_overlapping_runs(length: int, side: int) -> list[slice]:
    last = length - side
    starts = [*range(0, last, -(-side // 2)), last]
    return [slice(start, start + side) for start in starts]
