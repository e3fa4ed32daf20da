"""From samples or their moments to principal components.

Each of the four solvers returns the eigenvalues of the scatter matrix, largest first, and the unit
eigenvectors as rows.
"""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg
from numpy.typing import DTypeLike

from imgpca.arrays import Array, Floats, Mask
from imgpca.pca.krylov import leading_pairs
from imgpca.pca.moments import Moments
from imgpca.runtime.blas import single_threaded_blas

EPSILON = float(np.finfo(np.float64).eps)
Eigenpairs = tuple[Floats, Floats]

OVERSAMPLING = 20
POWER_ITERATIONS = 7
SMALL_SIDE = 256  # more BLAS threads gain nothing, and go on spinning while other work waits


@dataclass(frozen=True, eq=False)
class Decomposition:
    """The leading components of `(samples - mean) / scale`, and the variance along each."""

    n_samples: int
    mean: Floats
    scale: Floats
    variances: Floats
    components: Floats
    total_variance: float
    n_varying: int  # features that are not constant

    @property
    def variance_ratios(self) -> Floats:
        return self.variances / (self.total_variance or 1)

    def top(self, k: int) -> Self:
        return replace(self, variances=self.variances[:k], components=self.components[:k].copy())


def decompose_moments(
    moments: Moments, count: int | None = None, standardize: bool = False
) -> Decomposition:
    """Find the first `count` components, or all, from the covariance or correlation matrix."""
    sums = moments.scatter.diagonal()
    scale, varying = _feature_scales(sums, moments.mean, moments.count, standardize)
    weights = varying / scale
    scatter = moments.scatter * np.outer(weights, weights)
    count = _solved_count(count, moments.count, len(scale))
    pairs = solve_symmetric(scatter, count)
    return _assemble(pairs, moments.count, moments.mean, scale, varying, float(scatter.trace()))


def decompose_samples(
    samples: Array,
    solver: str,
    count: int | None = None,
    standardize: bool = False,
    seed: int | None = 0,
) -> Decomposition:
    """Find the first `count` components, or all, with the svd, gram or randomized solver."""
    centred = _Centred.of(samples, standardize, np.float64)
    count = _solved_count(count, *samples.shape)
    if solver == "randomized":
        pairs = solve_randomized(centred.values, count, seed)
    elif solver == "gram":
        pairs = solve_gram(centred.values, count)
    else:
        pairs = solve_svd(centred.values, count)
    return centred.assemble(pairs)


def decompose_leading(
    samples: Array, count: int, standardize: bool = False, seed: int | None = 0
) -> Decomposition | None:
    """Find a few components by iteration, in float32 for such samples; None if that fails."""
    with np.errstate(over="ignore", invalid="ignore"):
        centred = _Centred.of(samples, standardize, float_type(samples))
    rows, columns = samples.shape
    is_wide = rows < columns
    pairs = leading_pairs(centred.values.T if is_wide else centred.values, max(count, 1), seed)
    if pairs is None:
        return None
    values, vectors = pairs
    if is_wide:
        vectors = _through_samples(values, vectors, centred.values)
    return centred.assemble((values, vectors))


def float_type(samples: Array) -> type[np.float32 | np.float64]:
    """As in scikit-learn, float32 stays, and all else becomes float64."""
    return np.float32 if samples.dtype == np.float32 else np.float64


class _Centred(NamedTuple):
    """The `values` are `(samples - mean) / scale`, and 0 in the features that do not vary."""

    values: Array
    mean: Floats
    scale: Floats
    varying: Mask
    total_scatter: float

    @classmethod
    def of(cls, samples: Array, standardize: bool, dtype: DTypeLike) -> Self:
        origin = samples.mean(axis=0, dtype=np.float64).astype(dtype)
        values = np.subtract(samples, origin, dtype=dtype)
        # The mean's rounding error would pass for variance.
        remainder = values.mean(axis=0, dtype=np.float64)
        values -= remainder.astype(dtype)
        mean = origin + remainder
        sums = np.einsum("ij,ij->j", values, values, dtype=np.float64)
        scale, varying = _feature_scales(sums, mean, len(samples), standardize)
        weights = varying / scale
        if (weights != 1).any():
            values *= weights.astype(dtype)
        return cls(values, mean, scale, varying, float(sums @ weights**2))

    def assemble(self, pairs: Eigenpairs) -> Decomposition:
        count = len(self.values)
        return _assemble(pairs, count, self.mean, self.scale, self.varying, self.total_scatter)


def _solved_count(count: int | None, n_samples: int, n_features: int) -> int:
    most = min(n_samples, n_features)
    return most if count is None else max(1, min(count, most))


def _feature_scales(
    sums_of_squares: Floats, mean: Floats, n_samples: int, standardize: bool
) -> tuple[Floats, Mask]:
    """What to divide each feature by, and whether it varies by more than rounding error."""
    deviations = np.sqrt(np.maximum(sums_of_squares, 0) / max(n_samples - 1, 1))
    varying = deviations > EPSILON * np.abs(mean)
    return np.where(varying & standardize, deviations, 1.0), varying


def _assemble(
    pairs: Eigenpairs,
    n_samples: int,
    mean: Floats,
    scale: Floats,
    varying: Mask,
    total_scatter: float,
) -> Decomposition:
    values, vectors = pairs
    values = np.maximum(values, 0)  # rounding can take a zero eigenvalue below zero
    values[n_samples - 1 :] = 0  # centring takes one direction away
    # scikit-learn's convention: each component's largest loading is positive.
    largest = vectors[np.arange(len(vectors)), np.abs(vectors).argmax(axis=1)]
    degrees = max(n_samples - 1, 1)
    return Decomposition(
        n_samples=n_samples,
        mean=mean,
        scale=scale,
        variances=values / degrees,
        components=np.ascontiguousarray(vectors * np.sign(largest)[:, None]),
        total_variance=total_scatter / degrees,
        n_varying=int(varying.sum()),
    )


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
    """Through the samples x samples matrix, as for eigenfaces (Turk and Pentland, 1991)."""
    values, sample_vectors = solve_symmetric(centred @ centred.T, count)
    return values, _through_samples(values, sample_vectors, centred)


def _through_samples(values: Floats, sample_vectors: Floats, centred: Array) -> Floats:
    """The components, from the eigenvectors of the samples x samples matrix."""
    vectors: Floats = np.ascontiguousarray(sample_vectors, centred.dtype) @ centred
    vectors = vectors.astype(np.float64, copy=False)
    if values[-1] > 1e-6 * values[0] and centred.dtype == np.float64:
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors
    # Weak directions come out as rounding error; QR makes them orthonormal all the same.
    return np.linalg.qr(vectors.T).Q.T


def solve_randomized(centred: Floats, count: int, seed: int | None) -> Eigenpairs:
    """Subspace iteration from a random start (Halko, Martinsson and Tropp, 2011)."""
    width = min(count + OVERSAMPLING, *centred.shape)
    basis = np.random.default_rng(seed).standard_normal((centred.shape[1], width))
    for _ in range(POWER_ITERATIONS):
        sample_basis = np.linalg.qr(centred @ basis).Q
        basis = np.linalg.qr(centred.T @ sample_basis).Q
    sample_basis = np.linalg.qr(centred @ basis).Q
    return solve_svd(sample_basis.T @ centred, count)
