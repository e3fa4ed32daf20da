"""Try each candidate against what the decoder will really have, and keep the cheapest tree."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.context_model import forecast, read_spectra, start_forecast
from imgpca.codec.blocks.residual import read_residual
from imgpca.codec.blocks.search import GUIDE_SHIFT
from imgpca.codec.blocks.syntax import (
    ROOT_UNITS,
    class_row,
    gain_row,
    guide_column,
    record,
    split_column,
)
from imgpca.codec.blocks.tables import (
    BORDER,
    CLASS_BITS,
    EMPTY,
    EMPTY_ROW,
    FIRST_MATRIX,
    GUIDE_ROWS,
    LEVELS,
    LOW,
    MATRIX_SIZES,
    MAX_FREQUENCIES,
    ROOT,
    SCORES,
    SPLIT_ROWS,
)
from imgpca.codec.blocks.transform import rebuild
from imgpca.codec.blocks.trellis import SIGNIFICANT, TRELLIS, quantise
from imgpca.codec.blocks.workspace import NONE, UNIT_BITS, unit_position
from imgpca.codec.range_coder import half_octave
from imgpca.runtime.kernels import Struct, lean_kernel, spliced, subroutine
from imgpca.runtime.simd.float32 import LANES, load, splat, store

CHOICE = np.dtype(
    [
        ("trellis", TRELLIS),
        ("split_costs", "f8", (LEVELS + 1,)),
        ("low_scores", "f4", (int(LOW.max()) // LANES, LANES)),
        ("lost", "f8"),
        ("has_spectra", "i8"),
        ("guide", "i8"),  # of the best candidate so far, as are the next three
        ("klass", "i8"),
        ("count", "i8"),
        ("scores", "i8", (MAX_FREQUENCIES**2,)),
    ],
    align=True,
)


@lean_kernel
def choose_plane(
    block: Struct,
    choice: Struct,
    tables: Struct,
    prices: Struct,
    analysis: Array,
    sources: Array,
    candidates: Array,
    planes: Array,
    maps: Array,
    scores: Array,
) -> None:
    """Fill the block's plane of `planes` and `maps`, and `scores`, as `code_plane` takes them.

    A block is tried after its four quarters, and overwrites them if it is cheaper: it depends
    only on samples outside itself, so nothing has to be undone.
    """
    trellis, first_unit = choice.trellis, 0
    for top in range(0, block.height, ROOT):
        for left in range(0, block.width, ROOT):
            for done in range(1, ROOT_UNITS + 1):
                level = 0
                while level < LEVELS and done % (1 << 2 * level) == 0:
                    unit = done - (1 << 2 * level)
                    down, across = unit_position(unit)
                    block.level, block.y, block.x = level, top + down, left + across
                    cost = choice.split_costs[level] if level else np.inf
                    choice.split_costs[level], level = 0, level + 1
                    if block.y >= block.height or block.x >= block.width:
                        continue
                    listed = candidates[block.level, block.y >> UNIT_BITS, block.x >> UNIT_BITS]
                    whole = np.inf
                    if listed[0] != NONE:
                        whole = _try_candidates(
                            block, choice, tables, prices, analysis, sources, listed, planes, maps
                        )
                    if block.level and min(whole, cost) < np.inf:
                        flag = prices.bits[SPLIT_ROWS + block.level, split_column(block, maps)]
                        whole, cost = whole + flag[0], cost + flag[1]
                    if whole < cost:
                        if block.guide != choice.guide:
                            guide = choice.guide
                            read_residual(block, tables, planes, sources, guide, trellis.values[:])
                        block.klass, block.count = choice.klass, choice.count
                        for index in range(block.count):
                            block.scores[index] = choice.scores[index]
                            scores[16 * (first_unit + unit) + index] = choice.scores[index]
                        rebuild(block, tables, planes)
                        record(block, maps)
                    choice.split_costs[level] += min(whole, cost)
            first_unit += ROOT_UNITS


@spliced
def _try_candidates(
    block: Struct,
    choice: Struct,
    tables: Struct,
    prices: Struct,
    analysis: Array,
    sources: Array,
    listed: Array,
    planes: Array,
    maps: Array,
) -> float:
    trellis, best = choice.trellis, np.inf
    block.guide, choice.has_spectra = NONE, 0
    for candidate in listed:
        if candidate == NONE:
            break
        guide, block.klass = candidate >> GUIDE_SHIFT, candidate & (1 << GUIDE_SHIFT) - 1
        if guide != block.guide:
            choice.lost = read_residual(block, tables, planes, sources, guide, trellis.values[:])
        _find_scores(block, choice, analysis)
        reach, beyond, within = SCORES[block.level], 0.0, 0.0
        while reach and abs(trellis.exact[reach - 1]) <= SIGNIFICANT:
            reach -= 1
            beyond += trellis.exact[reach] ** 2
        for index in range(reach):
            within += trellis.exact[index] ** 2

        start_forecast(block, tables, maps)
        empty = prices.bits[EMPTY_ROW, forecast(block, tables, EMPTY)]
        cost = np.inf
        if reach:
            if not choice.has_spectra:
                read_spectra(block, tables, planes)
                choice.has_spectra = 1
            cost = quantise(block, tables, prices, trellis, reach) + empty[0]
        if within + empty[1] <= cost:
            cost, block.count = within + empty[1], 0
        cost += beyond + choice.lost + _header_price(block, prices, maps)
        if cost < best:
            best, choice.guide, choice.klass, choice.count = cost, guide, block.klass, block.count
            for index in range(block.count):
                choice.scores[index] = block.scores[index]
    return best


@subroutine
def _find_scores(block: Struct, choice: Struct, analysis: Array) -> None:
    level, trellis = block.level, choice.trellis
    border, low, groups = BORDER[level], LOW[level], LOW[level] // LANES
    first = (FIRST_MATRIX[level] + block.klass * MATRIX_SIZES[level]) // LANES
    for group in range(groups):
        sums = others = splat(0)
        for row in range(0, border + low, 2):
            place = first + row * groups + group
            sums = sums + splat(trellis.values[row]) * load(analysis, place, 0)
            others = others + splat(trellis.values[row + 1]) * load(analysis, place + groups, 0)
        store(choice.low_scores, group, 0, sums + others)
        for lane in range(LANES):
            trellis.exact[group * LANES + lane] = choice.low_scores[group, lane]
    for index in range(low, SCORES[level]):
        trellis.exact[index] = trellis.values[border + index]


@subroutine
def _header_price(block: Struct, prices: Struct, maps: Array) -> float:
    price = 0.0
    if block.guides[0] != NONE:
        flags, column = prices.bits[GUIDE_ROWS + block.level], guide_column(block, maps)
        price += flags[column, min(block.guide, 1)]
        if block.guide:
            price += prices.numbers[gain_row(block), half_octave(abs(block.correction))]
            price += flags[column + 1, block.guide - 1] if block.guides[1] != NONE else 0
    leaf = (1 << CLASS_BITS[block.level]) + block.klass
    for place in range(min(block.class_bits, CLASS_BITS[block.level])):
        price += prices.bits[class_row(block), leaf >> place + 1, leaf >> place & 1]
    return price
