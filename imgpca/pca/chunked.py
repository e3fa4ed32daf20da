"""Dask arrays of samples, which are never held whole."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from imgpca.arrays import Array, Floats
from imgpca.errors import InputError
from imgpca.pca.moments import Moments
from imgpca.pca.samples import as_matrix, finite_moments
from imgpca.runtime.threads import thread_budget

MERGED_AT_ONCE = 4


def is_chunked(data: object) -> bool:
    """Whether this is a Dask array, told without importing Dask."""
    return hasattr(data, "to_delayed") and hasattr(data, "rechunk")


def chunked_moments(samples: Any) -> Moments:
    """Take each chunk's moments where it lies, and merge them in a fixed tree."""
    from dask.delayed import delayed

    samples = _whole_rows(samples)
    starts = np.cumsum([0, *samples.chunks[0][:-1]])  # NaN where a filter has hidden the sizes
    level = [
        delayed(_chunk_moments)(chunk, None if math.isnan(start) else int(start))
        for chunk, start in zip(samples.to_delayed().ravel(), starts, strict=True)
    ]
    while len(level) > 1:
        runs = range(0, len(level), MERGED_AT_ONCE)
        level = [delayed(_merged)(*level[start : start + MERGED_AT_ONCE]) for start in runs]
    moments: Moments | None = level[0].compute()
    if moments is None:
        raise InputError("the array has no rows; pass at least one sample")
    return moments


def map_rows(function: Callable[[Array], Floats], samples: Any, columns: int) -> Floats:
    """The lazy array of `function`, which turns each row into one of `columns` values."""

    def of_chunk(chunk: Array) -> Floats:
        return function(chunk) if len(chunk) else np.empty((0, columns))

    samples = _whole_rows(samples)
    lazy: Floats = samples.map_blocks(
        of_chunk, chunks=(samples.chunks[0], (columns,)), meta=np.empty((0, 0))
    )
    return lazy


def _whole_rows(samples: Any) -> Any:
    if len(samples.chunks[1]) == 1:
        return samples
    return samples.rechunk({1: -1} if math.isnan(samples.shape[0]) else ("auto", -1))


def _chunk_moments(chunk: Array, first_row: int | None) -> Moments | None:
    with thread_budget(1):  # Dask runs a task on each core
        return finite_moments(as_matrix(chunk), first_row) if len(chunk) else None


def _merged(*parts: Moments | None) -> Moments | None:
    present = [part for part in parts if part is not None]
    return reduce(Moments.merge, present) if present else None
