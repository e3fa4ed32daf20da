"""From a block's source samples to its quantised scores.

Its residual is the samples less the boundary's mean and the scaled reference. Quantisation is
trellis-coded: a Viterbi search for the scores of least rate-distortion cost. See Marcellin and
Fischer (1990), "Trellis coded quantization of memoryless and Gauss-Markov sources".
"""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.context_model import (
    clear_history,
    predict_context,
    set_score_features,
    update_history,
)
from imgpca.codec.blocks.intra import GAIN_DELTA_BITS, apply_gain, load_boundary, load_reference
from imgpca.codec.blocks.tables import (
    BOUNDARY,
    CTU,
    END,
    END_ROWS,
    LOW,
    MAGNITUDE,
    MAGNITUDE_ROWS,
    MAX_FREQUENCIES,
    MAX_SCORES,
    SCORES,
)
from imgpca.codec.blocks.transform import GAIN_BITS, NEXT_STATE, forward_dct, lane_mask, load_block
from imgpca.codec.blocks.weighting import WEIGHT_BITS
from imgpca.codec.format.range_coder import half_octave
from imgpca.runtime.kernels import Struct, inlined, subroutine
from imgpca.runtime.simd.integers import LANES, item, load, splat, store, total, widen

MAX_GAIN_DELTA = (1 << GAIN_DELTA_BITS) - 1
STATES = len(NEXT_STATE)
# For each state and parity, the state that leads to it.
PREVIOUS_STATE = np.argsort(NEXT_STATE, axis=0)
MAX_MAGNITUDE = 2.0**22
DEAD_ZONE = 1.1  # a score under this many steps is expected to become zero

TRELLIS: np.dtype[np.void] = np.dtype(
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
def load_residual(
    block: Struct, tables: Struct, planes: Array, sources: Array, ref: int, values: Array
) -> float:
    """Write to `values` the boundary, then the residual's DCT in scan order, all in steps.

    Returns the energy of the high frequencies that the largest blocks drop.
    """
    level = block.level
    side = 4 << block.level
    load_boundary(block, planes)
    load_block(block, sources, block.plane, block.y, block.x, block.samples)
    if ref:
        load_reference(block, planes, ref)
        apply_gain(block, _best_gain_delta(block))
    squares = splat(0)
    for row in range(side):
        for offset in range(row * CTU, row * CTU + side, LANES):
            predicted = splat(block.gain) * load(block.ref_samples, offset) >> GAIN_BITS
            rest = load(block.samples, offset) - predicted - splat(block.boundary_mean)
            store(block.samples, offset, rest)
            squares += rest * rest >> 8
    forward_dct(block, tables, block.samples, min(side, MAX_FREQUENCIES))

    boundary = BOUNDARY[level]
    scan = tables.scan[level]
    unit = np.float32(1 / block.scale)
    for index in range(boundary):
        values[index] = np.float32(block.inputs[index]) * unit
    for index in range(SCORES[level]):
        values[boundary + index] = np.float32(item(block.dct, item(scan, index))) * unit
    weights = block.weights[level]
    last_weight = 1.0
    if block.scale_plane:  # the low scores' weights are in the analysis matrices
        for index in range(LOW[level], SCORES[level]):
            last_weight = item(weights, item(scan, index)) / (1 << WEIGHT_BITS)
            values[boundary + index] /= last_weight
    if side <= MAX_FREQUENCIES:
        return 0.0
    truncated = 256.0 * total(squares)
    for index in range(SCORES[level]):
        truncated -= float(block.dct[scan[index]]) ** 2
    return max(truncated, 0.0) / (block.scale * last_weight) ** 2


@subroutine
def _best_gain_delta(block: Struct) -> int:
    """The gain delta that best fits the block's gradients, since those are what costs bits."""
    side = 4 << block.level
    samples = block.samples
    ref = block.ref_samples
    products = splat(0)
    squares = splat(0)
    for row in range(side - 1):
        for column in range(0, side, LANES):
            offset = row * CTU + column
            inside = lane_mask(side - 1 - column)
            for stride in (1, CTU):
                change = (load(ref, offset + stride) - load(ref, offset) >> 3) * inside
                products += change * (load(samples, offset + stride) - load(samples, offset))
                squares += change * change
    cross = float(total(products))
    power = total(squares)
    wanted = (cross * (1 << GAIN_BITS) / 8 - block.gain * float(power)) / (power + 256)
    magnitude = min(int(abs(wanted) / block.gain_step + 0.35), MAX_GAIN_DELTA)
    return magnitude if wanted > 0 else -magnitude


@subroutine
def quantise(block: Struct, tables: Struct, costs: Struct, trellis: Struct, length: int) -> float:
    """Write the block's `scores` and `count`, from 1 to `length`, and return their cost.

    The context model sees plainly rounded scores, since it cannot follow eight paths at once.
    """
    for state in range(STATES):
        trellis.path_costs[0, state] = np.inf if state else 0.0
    best = np.inf
    best_index = 0
    best_state = 0
    best_parity = 0
    zero_cost = 0.0  # path costs are relative to this, the error if every score were zero
    for index in range(length):
        exact = min(abs(np.float64(trellis.exact[index])), MAX_MAGNITUDE)
        zero_cost += exact * exact
        _set_branch_costs(block, tables, costs, trellis, index, exact)
        before = trellis.path_costs[index & 1]
        after = trellis.path_costs[~index & 1]
        for state in range(STATES):
            from_even = PREVIOUS_STATE[state, 0]
            from_odd = PREVIOUS_STATE[state, 1]
            even = before[from_even] + trellis.branch_costs[2 * (from_even & 1)]
            odd = before[from_odd] + trellis.branch_costs[2 * (from_odd & 1) + 1]
            trellis.parities[index, state] = odd < even
            after[state] = odd if odd < even else even
        if exact > 0.6 * DEAD_ZONE:
            for state in range(STATES):
                for parity in range(2):
                    ended = before[state] + trellis.end_costs[2 * (state & 1) + parity]
                    if ended < best:
                        best = ended
                        best_index = index
                        best_state = state
                        best_parity = parity
        update_history(block, tables, index, int(exact + 0.5) if exact > DEAD_ZONE else 0)
    clear_history(block)

    block.count = best_index + 1
    state = best_state
    parity = best_parity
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
