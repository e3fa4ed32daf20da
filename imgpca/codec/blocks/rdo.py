"""Rate-distortion optimisation (RDO): choose the quadtree, references and classes of least cost."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.block_encoder import DEAD_ZONE, TRELLIS, load_residual, quantise
from imgpca.codec.blocks.context_model import measure_spectra, predict_context, set_block_features
from imgpca.codec.blocks.search import REF_SHIFT
from imgpca.codec.blocks.syntax import (
    CTU_UNITS,
    class_row,
    gain_row,
    ref_column,
    split_column,
    update_map,
)
from imgpca.codec.blocks.tables import (
    BOUNDARY,
    CLASS_BITS,
    CTU,
    EMPTY,
    EMPTY_ROW,
    FIRST_MATRIX,
    LEVELS,
    LOW,
    MATRIX_SIZES,
    MAX_SCORES,
    REF_ROWS,
    SCORES,
    SPLIT_ROWS,
)
from imgpca.codec.blocks.transform import reconstruct
from imgpca.codec.blocks.workspace import NONE, UNIT_BITS, unit_position
from imgpca.codec.format.range_coder import half_octave
from imgpca.runtime.kernels import Struct, lean_kernel, subroutine
from imgpca.runtime.simd.float32 import LANES, load, splat, store

RDO = np.dtype(
    [
        ("trellis", TRELLIS),
        ("split_costs", "f8", (LEVELS + 1,)),
        ("low_scores", "f4", (int(LOW.max()) // LANES, LANES)),
        ("truncated", "f8"),
        ("has_spectra", "i8"),
        ("ref", "i8"),  # of the best candidate so far, as are the next three
        ("klass", "i8"),
        ("count", "i8"),
        ("scores", "i8", (MAX_SCORES,)),
    ],
    align=True,
)


@lean_kernel
def optimise_plane(
    block: Struct,
    rdo: Struct,
    tables: Struct,
    costs: Struct,
    analysis: Array,
    sources: Array,
    candidates: Array,
    planes: Array,
    maps: Array,
    scores: Array,
) -> None:
    """Write this plane's reconstruction, map and `scores`, as `code_plane` takes them.

    A block is tried after its four children, and overwrites them if it costs less: it depends
    only on samples outside itself, so nothing has to be undone.
    """
    trellis = rdo.trellis
    first_unit = 0
    for top in range(0, block.height, CTU):
        for left in range(0, block.width, CTU):
            for done in range(1, CTU_UNITS + 1):
                level = 0
                while level < LEVELS and done % (1 << 2 * level) == 0:
                    unit = done - (1 << 2 * level)
                    down, across = unit_position(unit)
                    block.level = level
                    block.y = top + down
                    block.x = left + across
                    cost = rdo.split_costs[level] if level else np.inf
                    rdo.split_costs[level] = 0
                    level = level + 1
                    if block.y >= block.height or block.x >= block.width:
                        continue
                    listed = candidates[block.level, block.y >> UNIT_BITS, block.x >> UNIT_BITS]
                    unsplit = np.inf
                    if listed[0] != NONE:
                        unsplit = _try_candidates(
                            block, rdo, tables, costs, analysis, sources, listed, planes, maps
                        )
                    if block.level and min(unsplit, cost) < np.inf:
                        flag = costs.bits[SPLIT_ROWS + block.level, split_column(block, maps)]
                        unsplit = unsplit + flag[0]
                        cost = cost + flag[1]
                    if unsplit < cost:
                        if block.ref != rdo.ref:
                            ref = rdo.ref
                            load_residual(block, tables, planes, sources, ref, trellis.values[:])
                        block.klass = rdo.klass
                        block.count = rdo.count
                        for index in range(block.count):
                            block.scores[index] = rdo.scores[index]
                            scores[16 * (first_unit + unit) + index] = rdo.scores[index]
                        reconstruct(block, tables, planes)
                        update_map(block, maps)
                    rdo.split_costs[level] += min(unsplit, cost)
            first_unit += CTU_UNITS


@subroutine
def _try_candidates(
    block: Struct,
    rdo: Struct,
    tables: Struct,
    costs: Struct,
    analysis: Array,
    sources: Array,
    listed: Array,
    planes: Array,
    maps: Array,
) -> float:
    """The least cost of the `listed` candidates. Writes the winner and its scores to `rdo`."""
    trellis = rdo.trellis
    best = np.inf
    block.ref = NONE
    rdo.has_spectra = 0
    for candidate in listed:
        if candidate == NONE:
            break
        ref = candidate >> REF_SHIFT
        block.klass = candidate & (1 << REF_SHIFT) - 1
        if ref != block.ref:
            rdo.truncated = load_residual(block, tables, planes, sources, ref, trellis.values[:])
        _project(block, rdo, analysis)
        length = SCORES[block.level]
        beyond = 0.0
        within = 0.0
        while length and abs(trellis.exact[length - 1]) <= DEAD_ZONE:
            length -= 1
            beyond += trellis.exact[length] ** 2
        for index in range(length):
            within += trellis.exact[index] ** 2

        set_block_features(block, tables, maps)
        empty = costs.bits[EMPTY_ROW, predict_context(block, tables, EMPTY)]
        cost = np.inf
        if length:
            if not rdo.has_spectra:
                measure_spectra(block, tables, planes)
                rdo.has_spectra = 1
            cost = quantise(block, tables, costs, trellis, length) + empty[0]
        if within + empty[1] <= cost:
            cost = within + empty[1]
            block.count = 0
        cost += beyond + rdo.truncated + _header_cost(block, costs, maps)
        if cost < best:
            best = cost
            rdo.ref = ref
            rdo.klass = block.klass
            rdo.count = block.count
            for index in range(block.count):
                rdo.scores[index] = block.scores[index]
    return best


@subroutine
def _project(block: Struct, rdo: Struct, analysis: Array) -> None:
    """Write the unquantised scores in the block's class to `trellis.exact`."""
    level = block.level
    trellis = rdo.trellis
    boundary = BOUNDARY[level]
    low = LOW[level]
    groups = LOW[level] // LANES
    first = (FIRST_MATRIX[level] + block.klass * MATRIX_SIZES[level]) // LANES
    for group in range(groups):
        sums = others = splat(0)
        for row in range(0, boundary + low, 2):
            offset = first + row * groups + group
            sums = sums + splat(trellis.values[row]) * load(analysis, offset, 0)
            others = others + splat(trellis.values[row + 1]) * load(analysis, offset + groups, 0)
        store(rdo.low_scores, group, 0, sums + others)
        for lane in range(LANES):
            trellis.exact[group * LANES + lane] = rdo.low_scores[group, lane]
    for index in range(low, SCORES[level]):
        trellis.exact[index] = trellis.values[boundary + index]


@subroutine
def _header_cost(block: Struct, costs: Struct, maps: Array) -> float:
    """The cost of signalling the block's reference, gain delta and class."""
    cost = 0.0
    if block.refs[0] != NONE:
        flags = costs.bits[REF_ROWS + block.level]
        column = ref_column(block, maps)
        cost += flags[column, min(block.ref, 1)]
        if block.ref:
            cost += costs.numbers[gain_row(block), half_octave(abs(block.gain_delta))]
            cost += flags[column + 1, block.ref - 1] if block.refs[1] != NONE else 0
    leaf = (1 << CLASS_BITS[block.level]) + block.klass
    for shift in range(min(block.class_bits, CLASS_BITS[block.level])):
        cost += costs.bits[class_row(block), leaf >> shift + 1, leaf >> shift & 1]
    return cost
