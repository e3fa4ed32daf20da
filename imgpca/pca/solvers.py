"""Four ways to the leading eigenvectors of a scatter matrix.

Each returns the eigenvalues of the scatter, largest first, and the unit eigenvectors as rows.
"""

from contextlib import nullcontext

import numpy as np
import scipy.linalg

from imgpca.arrays import Floats
from imgpca.runtime.blas import single_threaded_blas

Eigenpairs = tuple[Floats, Floats]

OVERSAMPLING = 20
POWER_ITERATIONS = 7
SMALL_SIDE = 256  # more BLAS threads gain nothing, and go on spinning while other work waits


def choose_solver(n_samples: int, n_features: int, count: int | None) -> str:
    """Decompose the smaller square matrix, unless even that is large and little of it is needed."""
    side = min(n_samples, n_features)
    if count is not None and side > 4096 and count <= side // 20:
        return "randomized"
    return "covariance" if n_features <= n_samples else "gram"


def solve_symmetric(matrix: Floats, count: int) -> Eigenpairs:
    side = len(matrix)
    with single_threaded_blas() if side <= SMALL_SIDE else nullcontext():
        if count <= side // 8:  # beyond that, the whole decomposition is quicker
            values, vectors = scipy.linalg.eigh(
                matrix, subset_by_index=(side - count, side - 1), check_finite=False
            )
            if len(values) == count:  # LAPACK can return too few of many equal eigenvalues
                return values[::-1], vectors.T[::-1]
        values, vectors = np.linalg.eigh(matrix)
    return values[::-1][:count], vectors.T[::-1][:count]


def solve_svd(centred: Floats, count: int) -> Eigenpairs:
    if len(centred) > 2 * centred.shape[1]:
        centred = scipy.linalg.qr(centred, mode="raw")[1]  # R spares the tall left vectors
    _, singular_values, vectors = np.linalg.svd(centred, full_matrices=False)
    return singular_values[:count] ** 2, vectors[:count]


def solve_gram(centred: Floats, count: int) -> Eigenpairs:
    values, sample_vectors = solve_symmetric(centred @ centred.T, count)
    vectors = np.ascontiguousarray(sample_vectors) @ centred
    if values[-1] > 1e-6 * values[0]:
        return values, vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    # Weak directions come out as rounding error; QR makes them orthonormal all the same.
    return values, np.linalg.qr(vectors.T).Q.T


def solve_randomized(centred: Floats, count: int, seed: int | None) -> Eigenpairs:
    """Subspace iteration from a random start (Halko, Martinsson and Tropp, 2011)."""
    width = min(count + OVERSAMPLING, *centred.shape)
    basis = np.random.default_rng(seed).standard_normal((centred.shape[1], width))
    for _ in range(POWER_ITERATIONS):
        basis = np.linalg.qr(centred.T @ np.linalg.qr(centred @ basis).Q).Q
    return solve_svd(np.linalg.qr(centred @ basis).Q.T @ centred, count)
