"""Array types, and the one way in which computed values return to an image's dtype."""

from collections.abc import Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Floats = NDArray[np.floating[Any]]
Mask = NDArray[np.bool_]


def to_dtype(values: Array, wanted: DTypeLike) -> Array:
    """Round and clip to an integer type; floats are only kept from overflowing."""
    dtype: np.dtype[Any] = np.dtype(wanted)
    if values.dtype == dtype:
        return values
    if dtype.kind == "b":
        return values > 0.5
    if dtype.kind == "f":
        if values.dtype.kind == "f" and dtype.itemsize < values.dtype.itemsize:
            largest = float(np.finfo(dtype).max)
            values = np.where(np.isfinite(values), np.clip(values, -largest, largest), values)
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    rounded: Array = np.rint(values, dtype=np.result_type(values, dtype, np.float32))
    # As a float, the largest 64-bit integer rounds up and would wrap around.
    highest = np.nextafter(float(limits.max), 0) if limits.bits == 64 else limits.max
    return np.clip(rounded, limits.min, highest, out=rounded).astype(dtype)


def concatenate(blocks: Sequence[Array], axis: int = 0) -> Array:
    """As numpy's, but a single block is not copied, and masks and byte order are kept."""
    if len(blocks) == 1:
        return blocks[0]
    if any(hasattr(block, "mask") for block in blocks):
        return cast(Array, np.ma.concatenate(blocks, axis))
    return np.concatenate(blocks, axis, dtype=blocks[0].dtype)


def block_sums(values: Array, sides: Sequence[int]) -> Floats:
    """Over blocks with these sides along the first axes. Those at the far edges may be smaller."""
    for axis, side in enumerate(sides):
        if side > 1:  # by strided sums, which are several times quicker than `reduceat`
            along = np.moveaxis(values, axis, 0)
            sums = along[::side].astype(float)
            for offset in range(1, min(side, len(along))):
                sums[: len(along[offset::side])] += along[offset::side]
            values = np.moveaxis(sums, 0, axis)
    return values


def block_means(values: Array, sides: Sequence[int]) -> Floats:
    ones = np.broadcast_to(np.uint8(1), values.shape[: len(sides)])
    counts = block_sums(ones[:1] if sides[0] == 1 else ones, sides)
    means: Floats = block_sums(values, sides) / counts[(...,) + (None,) * (values.ndim - ones.ndim)]
    return means


def either(first: Mask | None, second: Mask | None) -> Mask | None:
    """The union of two masks, of which None is empty."""
    if first is None or second is None:
        return second if first is None else first
    return first | second
