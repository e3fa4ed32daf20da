"""The reduced copies of an image that viewers zoom with."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from imgpca import limits
from imgpca.arrays import Array, to_dtype
from imgpca.image.source import Source
from imgpca.image.spec import Box
from imgpca.io.datasets import RegionArray


def reduced(source: Source, shape: Sequence[int]) -> RegionArray:
    """Each value is the mean of the valid ones that it covers, or for class codes one of them.

    scikit-image's reductions hold the whole image, and would mix nodata into the means.
    """
    edges = []
    for length, count in zip(source.spec.shape, shape, strict=True):
        factor = round(length / count)
        if count > length:
            raise ValueError("a lower level is larger than the image")
        is_whole = count in (length // factor, -(-length // factor))
        cuts = np.arange(count + 1)
        edges.append(np.minimum(cuts * factor, length) if is_whole else cuts * length // count)
    return RegionArray(shape, source.spec.dtype, partial(_read, source, edges))


def _read(source: Source, edges: list[Array], box: Box) -> Array:
    cuts = [own[run.start : run.stop + 1] for own, run in zip(edges, box, strict=True)]
    covered = tuple(slice(int(own[0]), int(own[-1])) for own in cuts)
    axis = int(np.argmax(list(map(len, cuts))))
    is_large = math.prod(run.stop - run.start for run in covered) > limits.CHUNK_VALUES // 4
    if is_large and len(cuts[axis]) > 2:
        start, stop = box[axis].start, box[axis].stop
        halves = slice(start, (start + stop) // 2), slice((start + stop) // 2, stop)
        parts = [_read(source, edges, (*box[:axis], one, *box[axis + 1 :])) for one in halves]
        return np.concatenate(parts, axis)
    values, starts = np.asarray(source.array[covered]), [own[:-1] - own[0] for own in cuts]
    first: Array = values[np.ix_(*starts)]
    if source.metadata.labels or values.dtype == bool:
        return first
    valid = np.isfinite(values)
    if source.spec.nodata is not None:
        valid &= values != source.spec.nodata
    sums, counts = np.where(valid, values, 0), valid
    for axis, own in enumerate(starts):
        if len(own) < values.shape[axis]:
            sums, counts = (np.add.reduceat(one, own, axis, float) for one in (sums, counts))
    return np.where(counts > 0, to_dtype(sums / np.maximum(counts, 1), values.dtype), first)
