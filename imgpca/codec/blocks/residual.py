"""A block's residual: its source samples less the boundary's mean and the scaled reference."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.intra import GAIN_DELTA_BITS, apply_gain, load_boundary, load_reference
from imgpca.codec.blocks.tables import BOUNDARY, CTU, MAX_FREQUENCIES, SCORES, STEP
from imgpca.codec.blocks.transform import GAIN_BITS, forward_dct, lane_mask, load_block
from imgpca.runtime.kernels import Struct, subroutine
from imgpca.runtime.simd.int64 import LANES, item, load, splat, store, total

MAX_GAIN_DELTA = (1 << GAIN_DELTA_BITS) - 1


@subroutine
def load_residual(
    block: Struct, tables: Struct, planes: Array, sources: Array, ref: int, values: Array
) -> float:
    """Write to `values` the boundary, then the residual's DCT in scan order, all in steps.

    Returns the energy of the high frequencies that the largest blocks drop.
    """
    level, side = block.level, 4 << block.level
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

    boundary, scan = BOUNDARY[level], tables.scan[level]
    for index in range(boundary):
        values[index] = np.float32(block.inputs[index]) * np.float32(1 / STEP)
    for index in range(SCORES[level]):
        coefficient = item(block.dct, item(scan, index))
        values[boundary + index] = np.float32(coefficient) * np.float32(1 / STEP)
    if side <= MAX_FREQUENCIES:
        return 0.0
    truncated = 256.0 * total(squares) / STEP**2
    for index in range(SCORES[level]):
        truncated -= (block.dct[scan[index]] / STEP) ** 2
    return max(truncated, 0.0)


@subroutine
def _best_gain_delta(block: Struct) -> int:
    """The gain delta that best fits the block's gradients, since those are what costs bits."""
    side, own, ref = 4 << block.level, block.samples, block.ref_samples
    products, squares = splat(0), splat(0)
    for row in range(side - 1):
        for column in range(0, side, LANES):
            offset, inside = row * CTU + column, lane_mask(side - 1 - column)
            for stride in (1, CTU):
                change = (load(ref, offset + stride) - load(ref, offset) >> 3) * inside
                products += change * (load(own, offset + stride) - load(own, offset))
                squares += change * change
    cross, power = float(total(products)), total(squares)
    wanted = (cross * (1 << GAIN_BITS) / 8 - block.gain * float(power)) / (power + 256)
    magnitude = min(int(abs(wanted) / block.gain_step + 0.35), MAX_GAIN_DELTA)
    return magnitude if wanted > 0 else -magnitude
