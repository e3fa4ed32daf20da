"""The order in which a plane's blocks are coded, and the contexts of all that they say.

The same code writes and reads. A writer finds its choices in `maps` and `scores`, and `planes`
already as they will be decoded; a reader fills `maps` and `planes`. The stream is untrusted, and
each value that it decides has too few bits to leave the range of its table.
"""

from imgpca.arrays import Array
from imgpca.codec.blocks.context_model import (
    forecast,
    forget,
    look_ahead,
    read_spectra,
    remember,
    start_forecast,
)
from imgpca.codec.blocks.intra import CORRECTION_BITS, follow_guide, meet_guide, read_border
from imgpca.codec.blocks.tables import (
    CLASS_BITS,
    CLASS_ROWS,
    EMPTY,
    EMPTY_ROW,
    END,
    END_ROWS,
    GAIN_ROWS,
    GUIDE_ROWS,
    MAGNITUDE,
    MAGNITUDE_ROWS,
    ORIENTATIONS,
    ROOT,
    SCORES,
    SPLIT_ROWS,
)
from imgpca.codec.blocks.transform import NEXT_STATE, rebuild, steps_of
from imgpca.codec.blocks.workspace import (
    CLASS,
    CORRECTION,
    COUNT,
    ENERGY,
    GUIDE,
    LEVEL,
    NONE,
    UNIT_BITS,
    unit_position,
)
from imgpca.codec.range_coder import code_bit, code_flag, code_number, code_raw, overrun
from imgpca.runtime.kernels import Struct, inlined, lean_kernel, spliced, subroutine
from imgpca.runtime.simd.int64 import bit_length, wide

ROOT_UNITS = (ROOT >> UNIT_BITS) ** 2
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
    """`scores` has each block's at 16 times the index of its first unit, root after root."""
    block.class_bits = code_raw(coder, data, 3, block.class_bits)
    block.spectra_used = code_raw(coder, data, 2, block.spectra_used)
    first_unit = 0
    for top in range(0, block.height, ROOT):
        for left in range(0, block.width, ROOT):
            unit = 0
            while unit < ROOT_UNITS and not overrun(coder, data):
                down, across = unit_position(unit)
                block.y, block.x = top + down, left + across
                block.level = (bit_length((unit | ROOT_UNITS) & -(unit | ROOT_UNITS)) - 1) >> 1
                if block.y < block.height and block.x < block.width:
                    _code_header(coder, data, contexts, block, planes, maps)
                    start_forecast(block, tables, maps)
                    for index in range(block.count):
                        block.scores[index] = scores[16 * (first_unit + unit) + index]
                    _code_scores(coder, data, contexts, block, tables, planes)
                    if coder.decoding:
                        rebuild(block, tables, planes)
                        record(block, maps)
                unit += 1 << 2 * block.level
            first_unit += ROOT_UNITS


@subroutine
def record(block: Struct, maps: Array) -> None:
    """Enter the block in its plane's map."""
    summed = 0
    for index in range(block.count):
        summed += abs(block.scores[index])
    energy = min((summed << 4 >> 2 * block.level) + (summed > 0), 0x7FFF)
    top, left, units = block.y >> UNIT_BITS, block.x >> UNIT_BITS, 1 << block.level
    for y in range(top, min(top + units, maps.shape[1])):
        for x in range(left, min(left + units, maps.shape[2])):
            entry = maps[block.plane, y, x]
            entry[LEVEL], entry[CLASS], entry[GUIDE] = block.level, block.klass, block.guide
            entry[CORRECTION], entry[COUNT], entry[ENERGY] = block.correction, block.count, energy


@subroutine
def split_column(block: Struct, maps: Array) -> int:
    """By how many neighbours are smaller, and how the first guide was cut here."""
    y, x, level = block.y >> UNIT_BITS, block.x >> UNIT_BITS, block.level
    above = maps[block.plane, y - 1, x, LEVEL] - level if y else 0
    left = maps[block.plane, y, x - 1, LEVEL] - level if x else 0
    column = 3 * max(-1, min(above, 1)) + max(-1, min(left, 1)) + 4
    if block.guides[0] == NONE:
        return column
    guide = max(-2, min(maps[block.guides[0], y, x, LEVEL] - level, 0))
    return column + 9 * (3 + guide + 3 * block.later_channel)


@subroutine
def guide_column(block: Struct, maps: Array) -> int:
    """Of the flag for following a guide; the next column is that of which guide."""
    y, x = block.y >> UNIT_BITS, block.x >> UNIT_BITS
    above = maps[block.plane, y - 1, x, GUIDE] if y else 0
    left = maps[block.plane, y, x - 1, GUIDE] if x else 0
    return 2 * (3 * above + left + 9 * block.later_channel)


@inlined
def gain_row(block: Struct) -> int:
    return GAIN_ROWS + 2 * block.level + block.later_channel


@inlined
def class_row(block: Struct) -> int:
    return CLASS_ROWS + (2 * block.level + block.later_channel) * ORIENTATIONS + block.orientation


@spliced
def _code_header(
    coder: Struct, data: Array, contexts: Array, block: Struct, planes: Array, maps: Array
) -> None:
    """Split down to the next block, and code its guide and class."""
    chosen = maps[block.plane, block.y >> UNIT_BITS, block.x >> UNIT_BITS]
    while block.level:
        row, column = SPLIT_ROWS + block.level, split_column(block, maps)
        if not code_flag(coder, data, contexts, row, column, int(chosen[LEVEL] < block.level)):
            break
        block.level -= 1
    read_border(block, planes)

    if block.guides[0] != NONE:
        row, column = GUIDE_ROWS + block.level, guide_column(block, maps)
        guide = code_flag(coder, data, contexts, row, column, int(chosen[GUIDE] > 0))
        if guide and block.guides[1] != NONE:
            guide += code_flag(coder, data, contexts, row, column + 1, int(chosen[GUIDE] > 1))
        if guide:
            meet_guide(block, planes, guide)
            size, bits = abs(wide(chosen[CORRECTION])), CORRECTION_BITS
            size = code_number(coder, data, contexts, gain_row(block), bits, size)
            negative = code_raw(coder, data, min(size, 1), int(chosen[CORRECTION] < 0))
            follow_guide(block, -size if negative else size)

    # A plane with fewer class bits uses the first classes, the leftmost branch of the tree.
    bits = min(block.class_bits, CLASS_BITS[block.level])
    node = 1 << CLASS_BITS[block.level] - bits
    for place in range(bits - 1, -1, -1):
        bit = wide(chosen[CLASS]) >> place & 1
        node = 2 * node + code_flag(coder, data, contexts, class_row(block), node, bit)
    block.klass = node - (1 << CLASS_BITS[block.level])
    block.count = chosen[COUNT]


@spliced
def _code_scores(
    coder: Struct, data: Array, contexts: Array, block: Struct, tables: Struct, planes: Array
) -> None:
    """Each score that is not zero says whether it is the last: that is the block's k."""
    column = forecast(block, tables, EMPTY)
    if code_flag(coder, data, contexts, EMPTY_ROW, column, int(block.count == 0)):
        block.count = 0
        return
    read_spectra(block, tables, planes)
    state = count = 0
    while count < SCORES[block.level]:
        look_ahead(block, tables, count)
        row = MAGNITUDE_ROWS + 2 * forecast(block, tables, MAGNITUDE) + (state & 1)
        score = block.scores[count]
        size = code_number(coder, data, contexts, row, MAGNITUDE_BITS, abs(score))
        negative = size and code_raw(coder, data, 1, int(score < 0))
        block.scores[count] = -size if negative else size
        remember(block, tables, count, steps_of(size, state))
        state = NEXT_STATE[state, size & 1]
        count += 1
        if size:
            row, column = END_ROWS + (size > 1), forecast(block, tables, END)
            if code_bit(coder, data, contexts, row, column, count == block.count):
                break
    block.count = count
    forget(block)
