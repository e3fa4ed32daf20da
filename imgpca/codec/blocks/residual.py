"""What is left to code of a block, once its border's mean and its guide are taken off."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.intra import (
    CORRECTION_BITS,
    follow_guide,
    meet_guide,
    read_border,
)
from imgpca.codec.blocks.tables import BORDER, MAX_FREQUENCIES, ROOT, SCORES, STEP
from imgpca.codec.blocks.transform import GAIN_BITS, leading, load_block, to_frequencies
from imgpca.runtime.kernels import Struct, subroutine
from imgpca.runtime.simd.int64 import WIDTH, item, load, splat, store, total

LARGEST_CORRECTION = (1 << CORRECTION_BITS) - 1


@subroutine
def read_residual(
    block: Struct, tables: Struct, planes: Array, sources: Array, guide: int, values: Array
) -> float:
    """Fill `values` with the border and then the frequencies in scan order, all in steps.

    Returns the energy of the frequencies that the largest blocks cannot hold.
    """
    level, side = block.level, 4 << block.level
    read_border(block, planes)
    load_block(block, sources, block.plane, block.y, block.x, block.samples)
    if guide:
        meet_guide(block, planes, guide)
        follow_guide(block, _best_correction(block))
    squares = splat(0)
    for row in range(side):
        for place in range(row * ROOT, row * ROOT + side, WIDTH):
            followed = splat(block.gain) * load(block.guide_samples, place) >> GAIN_BITS
            rest = load(block.samples, place) - followed - splat(block.border_mean)
            store(block.samples, place, rest)
            squares += rest * rest >> 8
    to_frequencies(block, tables, block.samples, min(side, MAX_FREQUENCIES))

    border, scan = BORDER[level], tables.scan[level]
    for index in range(border):
        values[index] = np.float32(block.inputs[index]) * np.float32(1 / STEP)
    for index in range(SCORES[level]):
        values[border + index] = np.float32(
            item(block.frequencies, item(scan, index))
        ) * np.float32(1 / STEP)
    if side <= MAX_FREQUENCIES:
        return 0.0
    lost = 256.0 * total(squares) / STEP**2
    for index in range(SCORES[level]):
        lost -= (block.frequencies[scan[index]] / STEP) ** 2
    return max(lost, 0.0)


@subroutine
def _best_correction(block: Struct) -> int:
    """By least squares on the differences between neighbours, which are what costs bits."""
    side, own, guide = 4 << block.level, block.samples, block.guide_samples
    products, squares = splat(0), splat(0)
    for row in range(side - 1):
        for column in range(0, side, WIDTH):
            place, inside = row * ROOT + column, leading(side - 1 - column)
            for step in (1, ROOT):
                change = (load(guide, place + step) - load(guide, place) >> 3) * inside
                products += change * (load(own, place + step) - load(own, place))
                squares += change * change
    together, alone = float(total(products)), total(squares)
    wanted = (together * (1 << GAIN_BITS) / 8 - block.gain * float(alone)) / (alone + 256)
    size = min(int(abs(wanted) / block.gain_unit + 0.35), LARGEST_CORRECTION)
    return size if wanted > 0 else -size
