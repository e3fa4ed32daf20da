"""Round a PCA to a `Basis`, and find the scores that suit the rounded vectors."""

import math
from dataclasses import dataclass

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.codec.basis import FRACTION_BITS, Basis
from imgpca.pca.decomposition import Decomposition

LARGEST_VALUE = 2**29


@dataclass(frozen=True, eq=False)
class RoundedPCA:
    basis: Basis
    mean: Floats
    analysis: Floats

    def scores_of(self, samples: Array) -> Floats:
        """In steps, as (k, samples)."""
        columns = np.array(samples.T, float, order="C")
        columns -= self.mean[:, None]
        scores: Floats = self.analysis @ columns
        return scores


def singular_values(fit: Decomposition) -> Floats:
    return np.sqrt(fit.variances * (fit.n_samples - 1))


def round_pca(
    fit: Decomposition, k: int, window: tuple[int, ...], offset: float, step: float, error: float
) -> RoundedPCA:
    """For scores in units of `step` that will be quantised as coarsely as `error`."""
    # An error in a vector is multiplied by its scores, so strong vectors are stored finely.
    strengths = np.append(math.sqrt(fit.n_samples) * step, singular_values(fit)[:k]) / error
    strengths[1:] = np.maximum(strengths[1:], 2 * math.sqrt(len(fit.mean)))
    mean = (fit.mean - offset) / step
    precisions = np.rint(np.log2(strengths)).clip(0, FRACTION_BITS).astype(np.int64)
    while precisions[0] and np.abs(mean).max() * 2.0 ** precisions[0] > LARGEST_VALUE:
        precisions[0] -= 1
    scales = 2.0 ** precisions[:, None]
    vectors = np.rint(np.vstack([mean, fit.components[:k]]) * scales)

    # The scores are solved for the vectors as stored, which undoes much of their error.
    stored = vectors / scales
    analysis = np.linalg.solve(stored[1:] @ stored[1:].T + 1e-14 * np.eye(k), stored[1:]) / step
    basis = Basis(offset, step, precisions, vectors.astype(np.int32).reshape(k + 1, *window))
    return RoundedPCA(basis, stored[0] * step + offset, analysis)
