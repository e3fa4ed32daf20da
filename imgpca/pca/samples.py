"""Checks on a matrix of samples.

scikit-learn's estimator checks look for certain words in these messages, such as "Reshape your
data" and "feature(s)".
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from imgpca.arrays import Array
from imgpca.errors import InputError
from imgpca.pca.moments import Moments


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
        raise NotNumbersError(f"the samples are no table of numbers ({error})") from error
    check_layout(matrix, n_features, least_columns)
    return matrix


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
