"""Choose the fewest levels that hold an image's values within a mean squared error."""

import numpy as np

from imgpca.arrays import Array, Floats

MAX_LEVELS = 256
BISECTIONS = 16


class Levels:
    """From a histogram whose cells each have a count, a sum and a sum of squares.

    With `whole`, levels are whole numbers.
    """

    def __init__(self, moments: Floats, whole: bool) -> None:
        self._used = moments[0] > 0
        self._moments, self._whole = moments[:, self._used], whole
        running = np.cumsum(np.pad(self._moments, ((0, 0), (1, 0))), axis=1)
        runs = running[:, None, :] - running[:, :, None]
        self._run_errors = np.where(runs[0] > 0, self._centres_and_errors(runs)[1], np.inf)
        # By dynamic programming, the least error of the first cells with ever more levels.
        self._least: Floats = self._run_errors[0]
        self._errors = [float(self._least[-1])]
        self._starts: list[Array] = [np.zeros(len(self._least), int)]

    def table(self, error: float) -> Floats | None:
        """The level of each cell; None if it takes too many levels to keep within `error`."""
        allowed, cells = error * self._moments[0].sum(), self._moments.shape[1]
        while self._errors[-1] > allowed:
            if len(self._errors) == min(MAX_LEVELS, cells):
                return None
            totals = self._least[:, None] + self._run_errors
            self._least = totals.min(axis=0)
            self._errors.append(float(self._least[-1]))
            self._starts.append(totals.argmin(axis=0))
        owners, end = np.zeros(cells, int), cells
        for level in range(int(np.argmax(np.array(self._errors) <= allowed)), -1, -1):
            owners[self._starts[level][end] : end], end = level, self._starts[level][end]
        table = np.zeros(len(self._used))
        table[self._used] = self._favour_the_common(owners, allowed)
        return table

    def _favour_the_common(self, owners: Array, allowed: float) -> Floats:
        """Spend the error that is to spare on moving values to levels that cost fewer bits."""
        counts, sums, _ = self._moments
        grouped = self._grouped(owners)
        centres = self._centres_and_errors(grouped)[0]
        misses = np.square((sums / counts)[:, None] - centres)
        bits = -np.log2(grouped[0] / counts.sum())
        best, low, high = centres[owners], 0.0, float(misses.min(axis=1).max())
        for _ in range(BISECTIONS):
            price = (low + high) / 2
            owners = (misses + price * bits).argmin(axis=1)
            centres, errors = self._centres_and_errors(self._grouped(owners))
            if errors.sum() <= allowed:
                best, low = centres[owners], price
            else:
                high = price
        chosen: Floats = best
        return chosen

    def _grouped(self, owners: Array) -> Floats:
        return np.array([np.bincount(owners, row) for row in self._moments])

    def _centres_and_errors(self, moments: Floats) -> tuple[Floats, Floats]:
        counts, sums, squares = moments
        centres = sums / np.maximum(counts, 1)
        centres = np.rint(centres) if self._whole else centres
        return centres, np.maximum(squares - centres * (2 * sums - counts * centres), 0)
