"""A PCA of samples that arrive in batches, in memory that does not grow with their number."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.errors import InputError
from imgpca.pca.decomposition import (
    Decomposition,
    decompose_moments,
    decompose_samples,
    solve_symmetric,
)
from imgpca.pca.moments import Moments
from imgpca.pca.samples import require_squarable

MAX_EXACT_FEATURES = 4096  # their scatter matrix takes 128 MiB
BATCH_VALUES = 2**20
HELD_VALUES, HELD_ROWS, MIN_HELD_ROWS = 2**25, 2048, 16
KEPT_SHARE = 4  # a sketch keeps one direction for this many held rows


def is_wide(n_features: int) -> bool:
    return n_features > MAX_EXACT_FEATURES


class Sketch:
    """The strongest directions of wide samples (the incremental PCA of Ross et al., 2008).

    `rows.T @ rows` approximates the scatter matrix; the mean and the total variance are exact.
    """

    def __init__(self, n_features: int, rank: int) -> None:
        self.rank, self.count, self.total_scatter = rank, 0, 0.0
        self.mean: Floats = np.zeros(n_features)
        self.rows: Floats = np.zeros((0, n_features))
        self._varying = np.zeros(n_features, bool)

    def add(self, samples: Array) -> None:
        mean, count = samples.mean(axis=0, dtype=np.float64), self.count + len(samples)
        gap = (mean - self.mean) * np.sqrt(self.count * len(samples) / count)
        rows = np.vstack([self.rows, gap, samples])
        rows[-len(samples) :] -= mean
        gram = rows @ rows.T
        require_squarable(gram)
        self.total_scatter += float(gram.diagonal()[len(self.rows) :].sum())
        reference = self.mean if self.count else samples[0]
        self._varying = self._varying | (samples != reference).any(axis=0)
        self.rows = np.ascontiguousarray(solve_symmetric(gram, self.rank)[1]) @ rows
        self.mean, self.count = self.mean + (mean - self.mean) * (len(samples) / count), count

    def decompose(self) -> Decomposition:
        # With their negatives the rows have a mean of zero, so centring leaves them as they are.
        mirrored = decompose_samples(np.vstack([self.rows, -self.rows]), "gram", len(self.rows))
        return replace(
            mirrored,
            n_samples=self.count,
            mean=self.mean,
            variances=mirrored.variances * (mirrored.n_samples - 1) / (2 * (self.count - 1)),
            total_variance=self.total_scatter / (self.count - 1),
            n_varying=int(self._varying.sum()),
        )


class StreamedFit:
    """Holds samples until their moments are the smaller form, or for wide ones a sketch.

    `k` is the number of components that the caller will need, where that is known. An `exact` fit
    never takes the sketch.
    """

    def __init__(
        self, n_features: int, k: int | None, standardize: bool = False, exact: bool = False
    ) -> None:
        self.count, self._standardize = 0, standardize
        self._held: list[Array] = []
        self._held_rows = 0
        self._moments: Moments | None = None
        self._sketch: Sketch | None = None
        self._capacity = max(n_features, BATCH_VALUES // n_features)
        if is_wide(n_features) and not exact:
            affordable = max(min(HELD_ROWS, HELD_VALUES // n_features), MIN_HELD_ROWS)
            rank = max(affordable // KEPT_SHARE, 2 * (k or 0))
            if 2 * rank < n_features:
                self._capacity = max(affordable, 2 * rank)
                self._sketch = Sketch(n_features, rank)

    @property
    def is_approximate(self) -> bool:
        return self._sketch is not None and self.count > self._capacity

    def plus(self, samples: Array | Moments) -> Self:
        """A fit with these samples too, while this one stays as it is."""
        other = copy(self)
        other._held, other._sketch = list(self._held), copy(self._sketch)
        other.add(samples)
        return other

    def add(self, samples: Array | Moments) -> None:
        """Wide samples may not come as their moments."""
        if isinstance(samples, Moments):
            self.count += samples.count
            self._moments = self._moments.merge(samples) if self._moments else samples
            return
        self.count += len(samples)
        while len(samples):
            if self._held_rows == self._capacity:
                self._fold()
            room = self._capacity - self._held_rows
            self._held.append(samples[:room].copy())  # the caller may reuse its buffer
            self._held_rows += len(self._held[-1])
            samples = samples[room:]

    def decompose(self) -> Decomposition:
        """Every component; of a sketch, the leading ones."""
        if self.count == self._held_rows and self.count < self._held[0].shape[1]:
            samples = self._take()
            with np.errstate(over="ignore"):
                require_squarable(np.einsum("ij,ij->", samples, samples, dtype=np.float64))
            return decompose_samples(samples, "gram", standardize=self._standardize)
        if self._held:
            self._fold()
        if self._sketch is not None:
            return self._sketch.decompose()
        assert self._moments is not None
        require_squarable(self._moments.scatter.diagonal())
        return decompose_moments(self._moments, standardize=self._standardize)

    def _take(self) -> Array:
        samples, self._held, self._held_rows = np.concatenate(self._held), [], 0
        return samples

    def _fold(self) -> None:
        if self._sketch is None:
            moments = Moments.of(self._take())
            self._moments = self._moments.merge(moments) if self._moments else moments
        elif self._standardize:
            raise InputError(
                f"standardize takes at most {self._capacity} samples of {len(self._sketch.mean)} "
                "values; leave it out, or use fewer or smaller images"
            )
        else:
            with np.errstate(over="ignore", invalid="ignore"):
                self._sketch.add(self._take())
