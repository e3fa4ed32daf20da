"""Share the bytes or the squared error that a long stack may have between its runs."""

from collections.abc import Sequence

MAX_PASSES_FOR_MARGIN = 3


class Budget:
    """Each run gets its share of what is left, so the last makes up for the others.

    That fails where a late run cannot use its share, as a blank one cannot, or cannot keep to it.
    Such runs are then pinned to what they did, for another pass.
    """

    def __init__(self, total: float, weights: Sequence[float], least_share: float) -> None:
        self._total, self._weights, self._least_share = total, weights, least_share
        self._pinned: dict[int, tuple[float, float]] = {}  # the allowance, and what it used
        self._done: list[tuple[float, float]] = []
        self._passes = 1

    @property
    def used(self) -> float:
        return sum(used for _, used in self._done)

    @property
    def is_kept(self) -> bool:
        return self.used <= self._total

    def allowance(self) -> float:
        """For the next run."""
        number = len(self._done)
        if number in self._pinned:
            return self._pinned[number][0]
        later = range(number, len(self._weights))
        reserved = sum(self._pinned[n][1] for n in later if n in self._pinned)
        weight = sum(self._weights[n] for n in later if n not in self._pinned)
        left = max(self._total - self.used - reserved, 0)
        return left * (self._weights[number] / weight) if weight else 0

    def spend(self, used: float) -> None:
        self._done.append((self.allowance(), used))

    def try_again(self) -> bool:
        """After the last run: start another pass, if that would come nearer to the total."""
        done = dict(enumerate(self._done))
        if not self.is_kept:
            pins = {n: run for n, run in done.items() if run[1] > run[0]}
        elif self.used < self._least_share * self._total and self._passes < MAX_PASSES_FOR_MARGIN:
            pins = {n: run for n, run in done.items() if run[1] < self._least_share * run[0]}
        else:
            return False
        if pins.keys() <= self._pinned.keys() or len(self._pinned | pins) == len(done):
            return False
        self._pinned, self._done, self._passes = self._pinned | pins, [], self._passes + 1
        return True
