"""From samples or their moments to principal components."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from imgpca.arrays import Array, Floats, Mask
from imgpca.pca import solvers
from imgpca.pca.moments import Moments

EPSILON = float(np.finfo(np.float64).eps)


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
    pairs = solvers.solve_symmetric(scatter, _solved_count(count, moments.count, len(scale)))
    return _assemble(pairs, moments.count, moments.mean, scale, varying, float(scatter.trace()))


def decompose_samples(
    samples: Array,
    solver: str,
    count: int | None = None,
    standardize: bool = False,
    seed: int | None = 0,
) -> Decomposition:
    """Find the first `count` components, or all, with the svd, gram or randomized solver."""
    mean = samples.mean(axis=0, dtype=np.float64)
    centred = np.subtract(samples, mean, dtype=np.float64)
    remainder = centred.mean(axis=0)  # the mean's rounding error would pass for variance
    centred -= remainder
    sums = np.einsum("ij,ij->j", centred, centred)
    scale, varying = _feature_scales(sums, mean, len(samples), standardize)
    weights = varying / scale
    if (weights != 1).any():
        centred *= weights
    count = _solved_count(count, *samples.shape)
    if solver == "randomized":
        pairs = solvers.solve_randomized(centred, count, seed)
    else:
        pairs = (solvers.solve_gram if solver == "gram" else solvers.solve_svd)(centred, count)
    total = float(sums @ weights**2)
    return _assemble(pairs, len(samples), mean + remainder, scale, varying, total)


def _solved_count(count: int | None, n_samples: int, n_features: int) -> int:
    most = min(n_samples, n_features)
    return most if count is None else max(1, min(count, most))


def _feature_scales(
    sums_of_squares: Floats, mean: Floats, n_samples: int, standardize: bool
) -> tuple[Floats, Mask]:
    deviations = np.sqrt(np.maximum(sums_of_squares, 0) / max(n_samples - 1, 1))
    varying = deviations > EPSILON * np.abs(mean)
    return np.where(varying & standardize, deviations, 1.0), varying


def _assemble(
    pairs: solvers.Eigenpairs,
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
