"""A stack too long to hold, which passes by in runs of frames as often as it is needed."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from imgpca.image.stack import Stack

LONG_VALUES = 2**24
RUN_VALUES, MAX_RUN_FRAMES = 2**22, 4096
SAMPLE_VALUES, MIN_SAMPLED_FRAMES = 2**22, 3


class Reel(NamedTuple):
    """`read` gives the items with these numbers, which are frames or files, as one stack."""

    shape: tuple[int, ...]  # NYXC without alpha, where N counts the items
    read: Callable[[Sequence[int]], Stack]

    def spans(self) -> list[range]:
        """Of nearly equal length, so that the last run is treated like the others."""
        count = self.shape[0]
        longest = min(max(RUN_VALUES // math.prod(self.shape[1:]), 1), MAX_RUN_FRAMES)
        runs = -(-count // longest)
        return [range(*ends) for ends in pairwise(count * n // runs for n in range(runs + 1))]

    def runs(self) -> Iterator[Stack]:
        return map(self.read, self.spans())

    def sample(self) -> Stack:
        return self.read(sampled_frames(self.shape))


def is_long(shape: tuple[int, ...]) -> bool:
    return shape[0] > 1 and math.prod(shape) > LONG_VALUES


def sampled_frames(shape: tuple[int, ...]) -> list[int]:
    """Frames from all over a stack, or all of a short one."""
    count = min(max(SAMPLE_VALUES // math.prod(shape[1:]), MIN_SAMPLED_FRAMES), shape[0])
    return [(2 * place + 1) * shape[0] // (2 * count) for place in range(count)]
