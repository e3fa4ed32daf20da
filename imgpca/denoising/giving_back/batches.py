"""Work on a few frames at a time, which fit the processor's cache and share the threads."""

from collections.abc import Callable

import numpy as np

from imgpca.arrays import Array
from imgpca.runtime.threads import ordered_map

BATCH_PIXELS = 2**17


def map_frames(function: Callable[..., Array], *arrays: Array) -> Array:
    """The results of a function of (frame, y, x) batches, for arrays of one shape (..., y, x)."""
    shape = arrays[0].shape
    stacks = [array.reshape(-1, *shape[-2:]) for array in arrays]
    count = len(stacks[0])
    edges = np.linspace(0, count, min(count, stacks[0].size // BATCH_PIXELS + 1) + 1).astype(int)
    batches = list(map(slice, edges[:-1], edges[1:]))
    results = ordered_map(lambda batch: function(*(stack[batch] for stack in stacks)), batches)
    return np.concatenate(list(results)).reshape(shape)
