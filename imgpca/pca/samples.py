"""Matrices of samples and their checks. A Dask array of samples is never held whole.

scikit-learn's estimator checks look for certain words in these messages, such as "Reshape your
data" and "feature(s)".
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.pca.decomposition import float_type
from imgpca.pca.moments import Moments
from imgpca.runtime.threads import thread_budget

MERGED_AT_ONCE = 4


class NotNumbersError(InputError, TypeError):
    """A TypeError too, as numpy's own is."""


def as_matrix(data: ArrayLike, n_features: int | None = None, least_columns: int = 1) -> Array:
    if hasattr(data, "toarray"):
        raise InputError("sparse samples are not supported; pass X.toarray()")
    parts = data if isinstance(data, list | tuple) else [data]
    if any(isinstance(part, np.ma.MaskedArray) and np.count_nonzero(part.mask) for part in parts):
        raise InputError("the samples hold masked values; drop or fill those values")
    try:
        matrix = np.asarray(data)
        if matrix.dtype.kind not in "biufc":
            matrix = matrix.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise NotNumbersError(f"the samples are not a table of numbers ({error})") from error
    check_layout(matrix, n_features, least_columns)
    return matrix


def checked_samples(data: Any, n_features: int | None = None, least_columns: int = 1) -> Array:
    """The samples as a matrix, which for a Dask array stays lazy."""
    if not is_chunked(data):
        return as_matrix(data, n_features, least_columns)
    check_layout(data, n_features, least_columns)
    return cast(Array, data)


def check_layout(matrix: Any, n_features: int | None = None, least_columns: int = 1) -> None:
    """Look at the shape and type alone, so that a lazy array stays lazy."""
    if matrix.dtype.kind == "c":
        raise InputError("Complex data not supported; pass real values")
    if matrix.ndim != 2 or not matrix.shape[0]:
        raise InputError(
            f"the samples have shape {matrix.shape}. Reshape your data to a 2-D array with one "
            "sample a row (imgpca.to_vectors makes one from an image)"
        )
    if matrix.shape[1] < least_columns:
        raise InputError(
            f"the samples have 0 feature(s) (shape={matrix.shape}) while a minimum of 1 is "
            "required; pass at least one column"
        )
    if n_features not in (None, matrix.shape[1]):
        raise InputError(
            f"X has {matrix.shape[1]} features, but PCA is expecting {n_features} features as "
            "input; pass those that were fitted"
        )


def finite_moments(samples: Array, first_row: int | None = 0) -> Moments:
    moments = Moments.of(samples)
    if not np.isfinite(moments.scatter.diagonal()).all():  # spares a pass over good data
        require_finite(samples, first_row)
        require_squarable(moments.scatter.diagonal())
    return moments


def require_finite(samples: Array, first_row: int | None = 0) -> None:
    """`first_row` is where `samples` begin in the caller's matrix, if that is known."""
    if samples.dtype.kind == "f" and not np.isfinite(samples).all():
        row, column = np.argwhere(~np.isfinite(samples))[0]
        place = "" if first_row is None else f"row {first_row + row}, "
        raise InputError(
            f"the samples hold NaN or infinity, first at {place}column {column}; "
            "drop or fill those values"
        )


def require_squarable(squares: Array) -> None:
    if not np.isfinite(squares).all():
        raise InputError("the samples are too large to square in float64; scale them down")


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


def map_rows(function: Callable[[Array], Array], samples: Any, columns: int) -> Array:
    """The lazy array of `function`, which turns each row into one of `columns` values."""
    dtype = float_type(samples)

    def of_chunk(chunk: Array) -> Array:
        return function(chunk) if len(chunk) else np.empty((0, columns), dtype)

    samples = _whole_rows(samples)
    lazy: Array = samples.map_blocks(
        of_chunk, chunks=(samples.chunks[0], (columns,)), meta=np.empty((0, 0), dtype)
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
