"""An optimal scalar quantiser: the fewest levels that keep within a mean squared error."""

import numpy as np

from imgpca.arrays import Array, Floats

MAX_LEVELS = 256
BISECTIONS = 16


class Levels:
    """`moments` has a count, a sum and a sum of squares for each cell of a histogram.

    With `whole`, levels are integers.
    """

    def __init__(self, moments: Floats, whole: bool) -> None:
        self._used = moments[0] > 0
        self._moments, self._whole = moments[:, self._used], whole
        running = np.cumsum(np.pad(self._moments, ((0, 0), (1, 0))), axis=1)
        intervals = running[:, None, :] - running[:, :, None]
        self._interval_errors = np.where(intervals[0] > 0, self._centroids(intervals)[1], np.inf)
        # By dynamic programming, the least error of the first cells with ever more levels.
        self._min_errors: Floats = self._interval_errors[0]
        self._errors = [float(self._min_errors[-1])]
        self._starts: list[Array] = [np.zeros(len(self._min_errors), int)]

    def table(self, error: float) -> Floats | None:
        """The level of each cell; None if it takes too many levels to keep within `error`."""
        allowed, cells = error * self._moments[0].sum(), self._moments.shape[1]
        while self._errors[-1] > allowed:
            if len(self._errors) == min(MAX_LEVELS, cells):
                return None
            totals = self._min_errors[:, None] + self._interval_errors
            self._min_errors = totals.min(axis=0)
            self._errors.append(float(self._min_errors[-1]))
            self._starts.append(totals.argmin(axis=0))
        labels, end = np.zeros(cells, int), cells
        for level in range(int(np.argmax(np.array(self._errors) <= allowed)), -1, -1):
            labels[self._starts[level][end] : end], end = level, self._starts[level][end]
        table = np.zeros(len(self._used))
        table[self._used] = self._entropy_constrained(labels, allowed)
        return table

    def _entropy_constrained(self, labels: Array, allowed: float) -> Floats:
        """Each cell's level, after spending the spare error on moves to levels of fewer bits."""
        counts, sums, _ = self._moments
        grouped = self._grouped(labels)
        centroids = self._centroids(grouped)[0]
        distortions = np.square((sums / counts)[:, None] - centroids)
        bits = -np.log2(grouped[0] / counts.sum())
        best, low, high = centroids[labels], 0.0, float(distortions.min(axis=1).max())
        for _ in range(BISECTIONS):
            lagrangian = (low + high) / 2
            labels = (distortions + lagrangian * bits).argmin(axis=1)
            centroids, errors = self._centroids(self._grouped(labels))
            if errors.sum() <= allowed:
                best, low = centroids[labels], lagrangian
            else:
                high = lagrangian
        chosen: Floats = best
        return chosen

    def _grouped(self, labels: Array) -> Floats:
        return np.array([np.bincount(labels, row) for row in self._moments])

    def _centroids(self, moments: Floats) -> tuple[Floats, Floats]:
        """Each group's level, and its summed squared error."""
        counts, sums, squares = moments
        centroids = sums / np.maximum(counts, 1)
        centroids = np.rint(centroids) if self._whole else centroids
        return centroids, np.maximum(squares - centroids * (2 * sums - counts * centroids), 0)
