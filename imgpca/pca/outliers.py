"""Samples that lie far from the others."""

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.pca.decomposition import Decomposition
from imgpca.pca.rank import numerical_rank

DEVIATIONS = 5.0  # one Gaussian sample in three million lies further out
MAD_TO_SIGMA = 1.4826


def find_outliers(fit: Decomposition, scores: Floats, outside: Floats) -> Array:
    """The rows that are far out along the leading components or away from them, farthest first.

    `outside` is each sample's squared distance from the span of the components of `scores`.
    """
    rank = min(scores.shape[1], numerical_rank(fit))
    along = (scores[:, :rank] ** 2 / fit.variances[:rank]).sum(axis=1)
    away = np.where(outside > 1e-9 * fit.total_variance, outside, 0)  # or it is rounding error
    deviations = np.maximum(_robust_deviations(along), _robust_deviations(away))
    far = np.flatnonzero(deviations > DEVIATIONS)
    return far[np.argsort(-deviations[far], kind="stable")]


def _robust_deviations(squares: Floats) -> Floats:
    """The cube root of a sum of squares is close to Gaussian (Wilson and Hilferty, 1931)."""
    roots = np.cbrt(squares)
    gaps: Floats = roots - np.median(roots)
    spread = MAD_TO_SIGMA * np.median(np.abs(gaps))
    if spread <= 1e-6 * roots.max():  # most samples are equal
        spread = max(np.abs(gaps).mean(), 1e-6 * roots.max()) or 1
    return gaps / float(spread)
