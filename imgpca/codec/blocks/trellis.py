"""Trellis-coded quantisation: a Viterbi search for the scores of least rate-distortion cost."""

import numpy as np

from imgpca.codec.blocks.context_model import (
    clear_history,
    predict_context,
    set_score_features,
    update_history,
)
from imgpca.codec.blocks.tables import (
    BOUNDARY,
    END,
    END_ROWS,
    MAGNITUDE,
    MAGNITUDE_ROWS,
    MAX_SCORES,
)
from imgpca.codec.blocks.transform import NEXT_STATE
from imgpca.codec.range_coder import half_octave
from imgpca.runtime.kernels import Struct, inlined, subroutine
from imgpca.runtime.simd.int64 import widen

STATES = len(NEXT_STATE)
# For each state and parity, the state that leads to it.
PREVIOUS_STATE = np.argsort(NEXT_STATE, axis=0)
MAX_MAGNITUDE = 2.0**22
DEAD_ZONE = 1.1  # a score under this many steps is expected to become zero

TRELLIS = np.dtype(
    [
        ("values", "f4", (int(BOUNDARY.max()) + MAX_SCORES,)),
        ("exact", "f4", (MAX_SCORES,)),  # the scores before quantising, in steps
        ("magnitudes", "i4", (MAX_SCORES, 4)),  # the nearest for each quantiser and parity
        ("parities", "u1", (MAX_SCORES, STATES)),
        ("path_costs", "f8", (2, STATES)),
        ("branch_costs", "f8", (4,)),
        ("end_costs", "f8", (4,)),
    ],
    align=True,
)


@subroutine
def quantise(block: Struct, tables: Struct, costs: Struct, trellis: Struct, length: int) -> float:
    """Write the block's `scores` and `count`, from 1 to `length`, and return their cost.

    The context model sees plainly rounded scores, since it cannot follow eight paths at once.
    """
    for state in range(STATES):
        trellis.path_costs[0, state] = np.inf if state else 0.0
    best, best_index, best_state, best_parity = np.inf, 0, 0, 0
    zero_cost = 0.0  # path costs are relative to this, the error if every score were zero
    for index in range(length):
        exact = min(abs(np.float64(trellis.exact[index])), MAX_MAGNITUDE)
        zero_cost += exact * exact
        _set_branch_costs(block, tables, costs, trellis, index, exact)
        before, after = trellis.path_costs[index & 1], trellis.path_costs[~index & 1]
        for state in range(STATES):
            from_even, from_odd = PREVIOUS_STATE[state, 0], PREVIOUS_STATE[state, 1]
            even = before[from_even] + trellis.branch_costs[2 * (from_even & 1)]
            odd = before[from_odd] + trellis.branch_costs[2 * (from_odd & 1) + 1]
            trellis.parities[index, state] = odd < even
            after[state] = odd if odd < even else even
        if exact > 0.6 * DEAD_ZONE:
            for state in range(STATES):
                for parity in range(2):
                    ended = before[state] + trellis.end_costs[2 * (state & 1) + parity]
                    if ended < best:
                        best, best_index, best_state, best_parity = ended, index, state, parity
        update_history(block, tables, index, int(exact + 0.5) if exact > DEAD_ZONE else 0)
    clear_history(block)

    block.count = best_index + 1
    state, parity = best_state, best_parity
    for index in range(best_index, -1, -1):
        magnitude = trellis.magnitudes[index, 2 * (state & 1) + parity]
        block.scores[index] = magnitude if trellis.exact[index] > 0 else -magnitude
        parity = widen(trellis.parities[max(index - 1, 0), state])
        state = PREVIOUS_STATE[state, parity]
    return best + zero_cost


@inlined
def _set_branch_costs(
    block: Struct, tables: Struct, costs: Struct, trellis: Struct, index: int, exact: float
) -> None:
    """Write, for each quantiser and parity, the magnitude and its costs to go on and to end."""
    set_score_features(block, tables, index)
    row = MAGNITUDE_ROWS + 2 * predict_context(block, tables, MAGNITUDE)
    column = predict_context(block, tables, END)
    for quantiser in range(2):
        lower = int((exact + quantiser) * 0.5)
        for parity in range(2):
            magnitude = lower + ((lower ^ parity) & 1)
            steps = max(2 * magnitude - quantiser, 0)
            error = steps * (steps - 2 * exact)
            cost = error + costs.numbers[row + quantiser, half_octave(magnitude)]
            end = costs.bits[END_ROWS + (magnitude > 1), column]
            branch = 2 * quantiser + parity
            trellis.magnitudes[index, branch] = magnitude
            trellis.branch_costs[branch] = cost + end[0] if magnitude else cost
            trellis.end_costs[branch] = cost + end[1] if magnitude else np.inf
