"""What the encoder and decoder of integer planes agree on: prediction and contexts.

A value is coded as its difference from a prediction: the bit length of the difference in unary,
the bits under the leading one, and the sign. The size of nearby differences picks the contexts.
"""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.range_coder import FRESH_CONTEXT
from imgpca.runtime.kernels import kernel

LARGEST_VALUE = 2**29  # so that a difference has at most MAX_LENGTH bits
MAX_LENGTH = 31
ACTIVITY_LEVELS = 72
LENGTH, SECOND_BIT = 0, 1


@kernel
def new_contexts() -> Array:
    return np.full((ACTIVITY_LEVELS, 2, MAX_LENGTH + 1), FRESH_CONTEXT, np.int32)


@kernel
def bit_length(value: int) -> int:
    length = 0
    while value >> length:
        length += 1
    return length


@kernel
def predict(plane: Array, y: int, x: int) -> int:
    """The median of the left value, the upper value, and their sum less the corner."""
    if y == 0:
        return np.int64(plane[0, x - 1]) if x else 0  # type: ignore[return-value]
    above = np.int64(plane[y - 1, x])
    if x == 0:
        return int(above)
    left = np.int64(plane[y, x - 1])
    return int(max(min(left, above), min(max(left, above), left + above - plane[y - 1, x - 1])))


@kernel
def activity(sizes: Array, history: Array, y: int, x: int) -> int:
    """A level, in half octaves, for the expected size of the difference at (y, x).

    `sizes` holds this plane's absolute differences and `history` a fading mean of earlier
    planes', both with a margin of two zeros above and to the left, and one to the right.
    """
    y, x = y + 2, x + 2
    near = np.int64(sizes[y, x - 1]) + sizes[y - 1, x]
    far = np.int64(sizes[y - 1, x - 1]) + sizes[y - 1, x + 1] + sizes[y, x - 2] + sizes[y - 2, x]
    total = int(2 * near + far + history[y, x])
    if total < 4:
        return total
    length = bit_length(total)
    return min(2 * length - 2 + (total >> (length - 2) & 1), ACTIVITY_LEVELS - 1)


@kernel
def remember(sizes: Array, history: Array) -> None:
    """Fold a finished plane into the history, which settles at eight times the mean size."""
    for y in range(sizes.shape[0]):
        for x in range(sizes.shape[1]):
            history[y, x] = (3 * history[y, x] >> 2) + 2 * sizes[y, x]
