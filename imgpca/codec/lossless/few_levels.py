"""Code a plane of at most eight levels, such as a mask, by the exact pattern of its neighbours."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.range_coder import ROW, UNTRAINED, adapted, code_flag, overrun
from imgpca.runtime.kernels import Struct, lean_kernel
from imgpca.runtime.simd.int64 import bit_length, widen

MAX_SPAN = 7
# Down and across, nearest first. (0, 0) is the value here in the plane before.
NEIGHBOURS = [
    (0, -1), (-1, 0), (-1, 1), (0, 0), (-1, -1), (0, -2), (-2, 0),
    (-1, 2), (-2, 1), (-1, -2), (-2, -1), (-2, 2), (-2, -2),
]  # fmt: skip
NEAR_AND_FAR = {1: (6, 12), 2: (4, 8), 3: (3, 6)}  # neighbours in a pattern, by bits in a value
INHERITED_USES = 4
PAD = 2


def code_levels(coder: Struct, data: Array, planes: Array, span: int, channels: int) -> None:
    """Encode or decode `planes`, of values from 0 to `span`, with the neighbours as context."""
    bits = span.bit_length()
    near, far = NEAR_AND_FAR[bits]
    offsets = np.array([offset for offset in NEIGHBOURS if channels > 1 or any(offset)][:far])
    coarse = np.full(1 << bits * (near + 1), UNTRAINED, np.int32)
    fine = np.zeros(((1 << bits * (far + 1)) // ROW + 1, ROW), np.int32)
    padded = np.zeros((planes.shape[1] + PAD, planes.shape[2] + 2 * PAD), np.uint8)
    _code_levels(coder, data, coarse, fine, offsets, near, planes, span, padded)


@lean_kernel
def _code_levels(
    coder: Struct,
    data: Array,
    coarse: Array,
    fine: Array,
    offsets: Array,
    near: int,
    planes: Array,
    span: int,
    padded: Array,
) -> None:
    """Code `planes` in place. A new `fine` context inherits its `coarse` parent's probability."""
    bits = bit_length(span)
    for index in range(len(planes)):
        for y in range(planes.shape[1]):
            for x in range(planes.shape[2]):
                pattern = 0
                for number in range(len(offsets)):
                    down, across = y + PAD + offsets[number, 0], x + PAD + offsets[number, 1]
                    pattern = pattern << bits | widen(padded[np.uint64(down), np.uint64(across)])
                near_pattern = pattern >> bits * (len(offsets) - near)
                # In unary: is it 0, is it 1, and so on.
                wanted, value = planes[index, y, x], 0
                while value < span:
                    parent = near_pattern << bits | value
                    row, column = divmod(pattern << bits | value, ROW)
                    if not fine[row, column]:
                        fine[row, column] = coarse[parent] >> 8 << 8 | INHERITED_USES
                    more = code_flag(coder, data, fine, row, column, int(wanted > value))
                    coarse[parent] = adapted(widen(coarse[parent]), more)
                    if not more:
                        break
                    value += 1
                padded[y + PAD, x + PAD] = planes[index, y, x] = value
            if overrun(coder, data):
                return
