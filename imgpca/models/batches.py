"""The samples of a series with where each came from, in batches that suit matrix products."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from imgpca.arrays import Array, Mask
from imgpca.image.windows import Windows
from imgpca.models.series import Part, SeriesFit

MIN_BATCH_VALUES = 2**19


class Batch(NamedTuple):
    """Each array has one row for each sample."""

    samples: Array
    valid: Mask  # false in gaps, and where a patch reaches past the border
    names: Array
    groups: Array
    places: Array  # frame, y, x


def batches_of(parts: Iterable[Part], series: SeriesFit) -> Iterator[Batch]:
    """Small images are joined and large ones cut. Samples with no valid value are left out."""
    held: list[Batch] = []
    values = 0
    for batch in (batch for part in parts for batch in _blocks_of(part, series)):
        held.append(batch)
        values += batch.samples.size
        if values >= MIN_BATCH_VALUES:
            yield _joined(held)
            held, values = [], 0
    if held:
        yield _joined(held)


def _joined(batches: list[Batch]) -> Batch:
    whole = Batch(*map(np.concatenate, zip(*batches, strict=True)))
    present = whole.valid.any(axis=1)
    return whole if present.all() else Batch(*(column[present] for column in whole))


def _blocks_of(part: Part, series: SeriesFit) -> Iterator[Batch]:
    stack = part.stack
    windows = Windows(stack.pixels.shape, series.sample_shape[:2])
    frames, height, width, channels = windows.shape
    valid = np.zeros((frames, *np.multiply(windows.grid, windows.size), channels), bool)
    valid[:, :height, :width] = True if stack.missing is None else ~stack.missing
    for block in windows.blocks():
        numbers = np.arange(block.samples.start, block.samples.stop)
        places = np.transpose(np.unravel_index(numbers, (frames, *windows.grid)))
        yield Batch(
            windows.gather(stack.filled, block),
            windows.gather(valid, block),
            np.array([part.name], object).repeat(len(numbers)),
            np.array([part.group], object).repeat(len(numbers)),
            places * (1, *windows.size),
        )
