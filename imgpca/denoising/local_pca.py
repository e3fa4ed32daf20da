"""A PCA of each small block of pixels, whose features are frames or bands."""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np

from imgpca.arrays import Array
from imgpca.pca.rank import edge_energy, optimal_gains
from imgpca.runtime.threads import ordered_map


def shrink_locally(values: Array, block: Sequence[int]) -> Array:
    """What stands above unit noise in each block of (feature, ...) values, optimally shrunk."""

    def shrink(matrix: Array) -> Array:
        short, long = sorted(matrix.shape)
        wide = matrix if len(matrix) == short else matrix.T
        gram = wide @ wide.T
        level = max(gram.trace() / matrix.size, 1)  # or a noisier place would keep its noise
        edge = float(level * edge_energy(np.array(long), np.array(short)))
        try:  # most blocks hold noise alone, which a factorisation shows ten times as quickly
            np.linalg.cholesky(edge * np.eye(short, dtype=gram.dtype) - gram)
        except np.linalg.LinAlgError:
            energies, vectors = np.linalg.eigh(gram)
            vectors, energies = vectors[:, energies > edge], energies[energies > edge]
            gains = optimal_gains(energies / (level * long), short / long)
            kept: Array = vectors * gains @ (vectors.T @ wide)
            return kept if wide is matrix else kept.T
        return np.zeros_like(matrix)

    return _blockwise(shrink, block, values)


def project_locally(values: Array, pilot: Array, block: Sequence[int], ridge: float) -> Array:
    """The part of each frame of `values` that lies along the pilot's components in each block.

    A component counts by variance / (variance + ridge).
    """

    def project(matrix: Array, guide: Array) -> Array:
        guide, frames = guide.astype(float), len(guide)
        if frames < guide.shape[1]:  # the same, through the smaller matrix
            gram = guide @ guide.T + ridge * frames * np.eye(frames)
            return np.asarray(matrix @ guide.T @ np.linalg.solve(gram, guide))
        gram = guide.T @ guide / frames
        return np.asarray(matrix @ np.linalg.solve(gram + ridge * np.eye(len(gram)), gram))

    return _blockwise(project, block, values, pilot)


def _blockwise(function: Callable[..., Array], block: Sequence[int], *arrays: Array) -> Array:
    """The blend of `function(*matrices)`, features by pixels, of blocks that overlap by half."""
    shape = arrays[0].shape[1:]
    sides = np.minimum(block, shape).tolist()
    runs = [
        [slice(at, at + side) for at in sorted({*range(0, n - side, -(-side // 2)), n - side})]
        for n, side in zip(shape, sides, strict=True)
    ]
    taper = reduce(np.multiply.outer, [np.hanning(side + 2)[1:-1] ** 0.5 for side in sides])
    lines = [[(*line, last) for last in runs[-1]] for line in itertools.product(*runs[:-1])]

    def filter_line(places: list[tuple[slice, ...]]) -> list[Array]:
        return [
            function(*(one[:, *place].reshape(len(one), -1) for one in arrays)) for place in places
        ]

    sums, weights = np.zeros_like(arrays[0]), np.zeros(shape, np.float32)
    for places, results in zip(lines, ordered_map(filter_line, lines), strict=True):
        for place, result in zip(places, results, strict=True):
            sums[:, *place] += result.reshape(-1, *sides) * taper
            weights[place] += taper
    sums /= weights
    return sums
