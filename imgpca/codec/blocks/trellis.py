"""Quantise a block's scores together: the path of least error and price through the states."""

import numpy as np

from imgpca.codec.blocks.context_model import forecast, forget, look_ahead, remember
from imgpca.codec.blocks.tables import (
    BORDER,
    END,
    END_ROWS,
    MAGNITUDE,
    MAGNITUDE_ROWS,
    MAX_FREQUENCIES,
)
from imgpca.codec.blocks.transform import NEXT_STATE
from imgpca.codec.range_coder import half_octave
from imgpca.runtime.kernels import Struct, inlined, subroutine
from imgpca.runtime.simd.int64 import wide

STATES = len(NEXT_STATE)
# For each state and parity, the state that leads to it.
LAST_STATE = np.argsort(NEXT_STATE, axis=0)
LARGEST_SCORE = 2.0**22
SIGNIFICANT = 1.1  # a score under this many steps is expected to become zero

_MOST = MAX_FREQUENCIES**2
TRELLIS = np.dtype(
    [
        ("values", "f4", (int(BORDER.max()) + _MOST,)),
        ("exact", "f4", (_MOST,)),  # the scores before quantising, in steps
        ("sizes", "i4", (_MOST, 4)),  # the nearest for each quantiser and parity
        ("parities", "u1", (_MOST, STATES)),
        ("paths", "f8", (2, STATES)),
        ("onward", "f8", (4,)),
        ("final", "f8", (4,)),
    ],
    align=True,
)


@subroutine
def quantise(block: Struct, tables: Struct, prices: Struct, trellis: Struct, reach: int) -> float:
    """Set the block's scores and count, none past `reach` and at least one not zero.

    Returns their price and error. The forecast sees plainly rounded scores, since it cannot
    follow eight paths at once.
    """
    for state in range(STATES):
        trellis.paths[0, state] = np.inf if state else 0.0
    best, best_index, best_state, best_parity = np.inf, 0, 0, 0
    left_out = 0.0  # paths hold their cost over that of leaving every score out
    for index in range(reach):
        exact = min(abs(np.float64(trellis.exact[index])), LARGEST_SCORE)
        left_out += exact * exact
        _price_choices(block, tables, prices, trellis, index, exact)
        before, after = trellis.paths[index & 1], trellis.paths[~index & 1]
        for state in range(STATES):
            from_even, from_odd = LAST_STATE[state, 0], LAST_STATE[state, 1]
            even = before[from_even] + trellis.onward[2 * (from_even & 1)]
            odd = before[from_odd] + trellis.onward[2 * (from_odd & 1) + 1]
            trellis.parities[index, state] = odd < even
            after[state] = odd if odd < even else even
        if exact > 0.6 * SIGNIFICANT:
            for state in range(STATES):
                for parity in range(2):
                    ended = before[state] + trellis.final[2 * (state & 1) + parity]
                    if ended < best:
                        best, best_index, best_state, best_parity = ended, index, state, parity
        remember(block, tables, index, int(exact + 0.5) if exact > SIGNIFICANT else 0)
    forget(block)

    block.count = best_index + 1
    state, parity = best_state, best_parity
    for index in range(best_index, -1, -1):
        size = trellis.sizes[index, 2 * (state & 1) + parity]
        block.scores[index] = size if trellis.exact[index] > 0 else -size
        parity = wide(trellis.parities[max(index - 1, 0), state])
        state = LAST_STATE[state, parity]
    return best + left_out


@inlined
def _price_choices(
    block: Struct, tables: Struct, prices: Struct, trellis: Struct, index: int, exact: float
) -> None:
    look_ahead(block, tables, index)
    row = MAGNITUDE_ROWS + 2 * forecast(block, tables, MAGNITUDE)
    column = forecast(block, tables, END)
    for quantiser in range(2):
        lower = int((exact + quantiser) * 0.5)
        for parity in range(2):
            size = lower + ((lower ^ parity) & 1)
            steps = max(2 * size - quantiser, 0)
            cost = steps * (steps - 2 * exact) + prices.numbers[row + quantiser, half_octave(size)]
            end = prices.bits[END_ROWS + (size > 1), column]
            choice = 2 * quantiser + parity
            trellis.sizes[index, choice] = size
            trellis.onward[choice] = cost + end[0] if size else cost
            trellis.final[choice] = cost + end[1] if size else np.inf
