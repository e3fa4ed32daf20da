"""Find the quantiser step that just keeps a promise."""

import math
from collections.abc import Callable

MOST_TRIALS = 24


def search_step(
    slack: Callable[[float], float], guess: float, safest: float, boldest: float, tolerance: float
) -> float | None:
    """A step whose slack is from 0 to `tolerance`, or the boldest tried with slack to spare.

    `slack` is what is left of the promise, in decibels; it falls from `safest` to `boldest`, by
    roughly 20 for a factor of ten. Returns None if even the safest step breaks the promise.
    """

    def step_at(position: float) -> float:
        return safest * 10 ** (direction * position / 20)

    direction = 1 if boldest > safest else -1
    end = abs(20 * math.log10(boldest / safest))
    position = min(max(direction * 20 * math.log10(guess / safest), 0), end)
    kept: tuple[float, float] | None = None
    broken: tuple[float, float] | None = None
    for trial in range(MOST_TRIALS):
        left = slack(step_at(position))
        if left >= 0:
            kept = position, left
            if left <= tolerance or position == end:
                break
        elif position == 0:
            return None
        else:
            broken = position, left
        if kept and broken:
            if abs(broken[0] - kept[0]) < 1e-3:
                break
            share = (kept[1] - tolerance / 2) / (kept[1] - broken[1])
            share = min(max(share, 0.1), 0.9) if math.isfinite(share) else 0.5
            position = kept[0] + share * (broken[0] - kept[0])
        else:
            stride = min(max(abs(left), 0.25), 6) * 1.5**trial
            position = min(max(position + math.copysign(stride, left), 0), end)
    return step_at(kept[0]) if kept else None
