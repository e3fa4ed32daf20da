"""The bitstream syntax of a plane: the order of its elements, and the context of each.

The same code encodes and decodes. An encoder passes its decisions in `maps` and `scores`, and its
reconstruction in `planes`; a decoder fills `maps` and `planes`. The stream is untrusted, so each
element has too few bits to leave the range of its table.
"""

from imgpca.arrays import Array
from imgpca.codec.blocks.context_model import (
    clear_history,
    measure_spectra,
    predict_context,
    set_block_features,
    set_score_features,
    update_history,
)
from imgpca.codec.blocks.intra import GAIN_DELTA_BITS, apply_gain, load_boundary, load_reference
from imgpca.codec.blocks.tables import (
    CLASS_BITS,
    CLASS_ROWS,
    CTU,
    EMPTY,
    EMPTY_ROW,
    END,
    END_ROWS,
    GAIN_ROWS,
    MAGNITUDE,
    MAGNITUDE_ROWS,
    ORIENTATIONS,
    REF_ROWS,
    SCORES,
    SPLIT_ROWS,
)
from imgpca.codec.blocks.transform import NEXT_STATE, dequantise, reconstruct
from imgpca.codec.blocks.workspace import (
    CLASS,
    COUNT,
    ENERGY,
    GAIN_DELTA,
    LEVEL,
    NONE,
    REF,
    UNIT_BITS,
    unit_position,
)
from imgpca.codec.format.range_coder import (
    code_bit,
    code_bypass,
    code_flag,
    code_gamma,
    code_number,
    code_sign,
    overrun,
)
from imgpca.runtime.kernels import Struct, inlined, lean_kernel, subroutine
from imgpca.runtime.simd.integers import bit_length, item, widen

CTU_UNITS = (CTU >> UNIT_BITS) ** 2
MAGNITUDE_BITS = 22


@lean_kernel
def code_plane(
    coder: Struct,
    data: Array,
    contexts: Array,
    block: Struct,
    tables: Struct,
    planes: Array,
    maps: Array,
    scores: Array,
) -> None:
    """Code one plane. A block's `scores` start at 16 times its first unit's place in the order."""
    block.class_bits = code_bypass(coder, data, 3, block.class_bits)
    block.spectra_used = code_bypass(coder, data, 2, block.spectra_used)
    first_unit = 0
    for top in range(0, block.height, CTU):
        for left in range(0, block.width, CTU):
            unit = 0
            while unit < CTU_UNITS and not overrun(coder, data):
                down, across = unit_position(unit)
                block.y = top + down
                block.x = left + across
                block.level = (bit_length((unit | CTU_UNITS) & -(unit | CTU_UNITS)) - 1) >> 1
                if block.y < block.height and block.x < block.width:
                    _code_header(coder, data, contexts, block, planes, maps)
                    set_block_features(block, tables, maps)
                    for index in range(block.count):
                        block.scores[index] = scores[16 * (first_unit + unit) + index]
                    _code_scores(coder, data, contexts, block, tables, planes)
                    if coder.decoding:
                        reconstruct(block, tables, planes)
                        update_map(block, maps)
                unit += 1 << 2 * block.level
            first_unit += CTU_UNITS


@subroutine
def update_map(block: Struct, maps: Array) -> None:
    """Write the block's mode, count and energy to each unit that it covers."""
    summed = 0
    for index in range(block.count):
        summed += abs(block.scores[index])
    energy = min((summed << 4 >> 2 * block.level) + (summed > 0), 0x7FFF)
    top = block.y >> UNIT_BITS
    left = block.x >> UNIT_BITS
    units = 1 << block.level
    for y in range(top, min(top + units, maps.shape[1])):
        for x in range(left, min(left + units, maps.shape[2])):
            entry = maps[block.plane, y, x]
            entry[LEVEL] = block.level
            entry[CLASS] = block.klass
            entry[REF] = block.ref
            entry[GAIN_DELTA] = block.gain_delta
            entry[COUNT] = block.count
            entry[ENERGY] = energy


@subroutine
def split_column(block: Struct, maps: Array) -> int:
    """The split flag's context, from the levels of the neighbours and of the first reference."""
    y = block.y >> UNIT_BITS
    x = block.x >> UNIT_BITS
    level = block.level
    above = maps[block.plane, y - 1, x, LEVEL] - level if y else 0
    left = maps[block.plane, y, x - 1, LEVEL] - level if x else 0
    column = 3 * max(-1, min(above, 1)) + max(-1, min(left, 1)) + 4
    if block.refs[0] == NONE:
        return column
    ref = max(-2, min(maps[block.refs[0], y, x, LEVEL] - level, 0))
    return column + 9 * (3 + ref + 3 * block.later_channel)


@subroutine
def ref_column(block: Struct, maps: Array) -> int:
    """The context of the flag for using a reference. The next one is for which reference."""
    y = block.y >> UNIT_BITS
    x = block.x >> UNIT_BITS
    above = maps[block.plane, y - 1, x, REF] if y else 0
    left = maps[block.plane, y, x - 1, REF] if x else 0
    return 2 * (3 * above + left + 9 * block.later_channel)


@inlined
def gain_row(block: Struct) -> int:
    return GAIN_ROWS + 2 * block.level + block.later_channel


@inlined
def class_row(block: Struct) -> int:
    return CLASS_ROWS + (2 * block.level + block.later_channel) * ORIENTATIONS + block.orientation


@subroutine
def _code_header(
    coder: Struct, data: Array, contexts: Array, block: Struct, planes: Array, maps: Array
) -> None:
    """Code the split flags down to the next block, then its reference, gain delta and class."""
    chosen = maps[block.plane, block.y >> UNIT_BITS, block.x >> UNIT_BITS]
    while block.level:
        row = SPLIT_ROWS + block.level
        column = split_column(block, maps)
        if not code_flag(coder, data, contexts, row, column, int(chosen[LEVEL] < block.level)):
            break
        block.level -= 1
    load_boundary(block, planes)

    if block.refs[0] != NONE:
        row = REF_ROWS + block.level
        column = ref_column(block, maps)
        ref = code_flag(coder, data, contexts, row, column, int(chosen[REF] > 0))
        if ref and block.refs[1] != NONE:
            ref += code_flag(coder, data, contexts, row, column + 1, int(chosen[REF] > 1))
        if ref:
            load_reference(block, planes, ref)
            magnitude = abs(widen(chosen[GAIN_DELTA]))
            bits = GAIN_DELTA_BITS
            magnitude = code_number(coder, data, contexts, gain_row(block), bits, magnitude)
            negative = code_bypass(coder, data, min(magnitude, 1), int(chosen[GAIN_DELTA] < 0))
            apply_gain(block, -magnitude if negative else magnitude)

    # A plane with fewer class bits uses the first classes, the leftmost branch of the tree.
    bits = min(block.class_bits, CLASS_BITS[block.level])
    node = 1 << CLASS_BITS[block.level] - bits
    for shift in range(bits - 1, -1, -1):
        bit = widen(chosen[CLASS]) >> shift & 1
        node = 2 * node + code_flag(coder, data, contexts, class_row(block), node, bit)
    block.klass = node - (1 << CLASS_BITS[block.level])
    block.count = chosen[COUNT]


@subroutine
def _code_scores(
    coder: Struct, data: Array, contexts: Array, block: Struct, tables: Struct, planes: Array
) -> None:
    """Code the empty flag, then each magnitude and, unless it is 0, a sign and an end flag."""
    column = predict_context(block, tables, EMPTY)
    if code_flag(coder, data, contexts, EMPTY_ROW, column, int(block.count == 0)):
        block.count = 0
        return
    measure_spectra(block, tables, planes)
    state = count = 0
    while count < item(SCORES, block.level):
        set_score_features(block, tables, count)
        row = MAGNITUDE_ROWS + 2 * predict_context(block, tables, MAGNITUDE) + (state & 1)
        score = item(block.scores, count)
        magnitude = code_gamma(coder, data, contexts, row, MAGNITUDE_BITS, abs(score))
        negative = magnitude and code_sign(coder, data, score)
        block.scores[count] = -magnitude if negative else magnitude
        update_history(block, tables, count, dequantise(magnitude, state))
        state = item(NEXT_STATE, 2 * state + (magnitude & 1))
        count += 1
        if magnitude:
            row = END_ROWS + (magnitude > 1)
            column = predict_context(block, tables, END)
            if code_bit(coder, data, contexts, row, column, count == block.count):
                break
    block.count = count
    clear_history(block)
