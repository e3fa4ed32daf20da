"""The context model: a network of 16 ReLU units that picks the range coder's adaptive contexts.

Each feature of the decoded data selects a trained embedding, and their sum is the hidden layer.
The three outputs are for a score's MAGNITUDE, the END of a block, and an EMPTY block.
The tables keep every sum within 32 bits.
"""

from imgpca.arrays import Array
from imgpca.codec.blocks.tables import (
    BLOCK_FEATURES,
    CLASS_EMBEDDINGS,
    CTU,
    FEATURE_RANGE,
    FIRST_CLASS,
    HIDDEN,
    MAGNITUDE,
    MAGNITUDE_LEVELS,
    MAX_FREQUENCIES,
    MAX_SCORES,
    POSITION_EMBEDDINGS,
    STEP,
    STEP_BITS,
)
from imgpca.codec.blocks.transform import forward_dct, lane_mask32, load_block
from imgpca.codec.blocks.weighting import INVERSE_BITS
from imgpca.codec.blocks.workspace import ENERGY, MAP_FIELDS, MAX_SPECTRA, NONE, ORIGIN, UNIT_BITS
from imgpca.codec.format.range_coder import ROW, half_octave
from imgpca.runtime.kernels import Struct, inlined, subroutine
from imgpca.runtime.simd.integers import (
    LANES,
    clamp,
    item,
    load,
    load32,
    splat,
    splat32,
    store,
    total,
)

READOUT_BITS = 16
MAX_STEPS = 1 << 20
FIRST_SCORE_ROW = BLOCK_FEATURES + 1
SPECTRUM = MAX_FREQUENCIES * CTU


@subroutine
def set_block_features(block: Struct, tables: Struct, maps: Array) -> None:
    """Write the sum of the block's embeddings to `block_sums` and `hidden`, ready for EMPTY."""
    top = block.y >> UNIT_BITS
    left = block.x >> UNIT_BITS
    units = 1 << block.level
    first = block.refs[0]
    second = block.refs[1]
    ref_state = 2 if block.ref else 0 if first == NONE else 1
    features = (
        (block.level * 2 + block.later_channel) * 3 + ref_state,
        block.activity,
        _energy(maps, block.plane if top else NONE, top - 1, left, 1, units),
        _energy(maps, block.plane if left else NONE, top, left - 1, units, 1),
        _energy(maps, first, top, left, units, units),
        _energy(maps, second, top, left, units, units),
        (
            min(half_octave(abs(block.gain)), 13) + 14 * (block.gain_delta != 0) + 4
            if block.ref
            else block.spectra_used
        ),
    )
    klass = item(FIRST_CLASS, block.level) + block.klass
    block.rows[BLOCK_FEATURES] = CLASS_EMBEDDINGS + klass
    sums = load32(tables.embeddings, (CLASS_EMBEDDINGS + klass) * HIDDEN)
    for feature in range(BLOCK_FEATURES):
        block.rows[feature] = _row(feature, features[feature])
        sums += load32(tables.embeddings, block.rows[feature] * HIDDEN)
    store(block.block_sums, 0, sums)
    store(block.hidden, 0, sums)
    block.first_score = klass * MAX_SCORES
    block.fast_mean = block.slow_mean = 0


@subroutine
def measure_spectra(block: Struct, tables: Struct, planes: Array) -> None:
    """Write to `spectra` the smoothed DCT magnitudes of the neighbours and of each reference."""
    y = block.y
    x = block.x
    side = 4 << block.level
    kept = min(side, LANES)
    raw = block.raw_spectrum
    inside = lane_mask32(kept)
    for number in range(block.spectra_used):
        plane = block.refs[number - 1] if number else block.plane if y or x else NONE
        for row in range(kept + 1):
            store(raw, ORIGIN + row * CTU, splat32(0))
        for source in range(0 if plane == NONE else 1 if number else 2):
            top = y
            left = x
            if not number:  # a lone neighbour stands in for the missing one
                top, left = (y - side, x) if y and not (source and x) else (y, x - side)
            load_block(block, planes, plane, top, left, block.samples)
            forward_dct(block, tables, block.samples, kept)
            block.dct[0] = max(abs(block.dct[1]), abs(block.dct[CTU]))
            for offset in range(0, kept * CTU, CTU):
                if block.scale_plane:  # to the steps that the block's scores are in
                    wide: Array = abs(load(block.dct, offset))
                    wide = wide * load(block.inverse_weights[block.level], offset)
                    wide = wide * splat(STEP**2 // block.scale) >> INVERSE_BITS + STEP_BITS
                    store(block.dct, offset, clamp(wide, 0, MAX_STEPS << STEP_BITS))
                values: Array = abs(load32(block.dct, offset))
                values = values >> STEP_BITS - 2
                store(raw, ORIGIN + offset, load32(raw, ORIGIN + offset) + values * inside)
        for offset in range(0, kept * CTU, CTU):
            cell = ORIGIN + offset
            beside: Array = load32(raw, cell - 1) + load32(raw, cell + 1)
            beside += load32(raw, cell - CTU) + load32(raw, cell + CTU)
            smoothed: Array = load32(raw, cell) * splat32(4 if number else 2) + beside
            store(block.spectra, number * SPECTRUM + offset, smoothed >> 2)


@inlined
def set_score_features(block: Struct, tables: Struct, index: int) -> None:
    """Write the hidden layer for score `index` to `hidden`, ready for MAGNITUDE and END."""
    home = item(tables.homes, block.first_score + index)
    history = block.history
    cell = ORIGIN + home
    corners = item(history, cell - CTU - 1) + item(history, cell - CTU + 1)
    corners += item(history, cell + CTU - 1) + item(history, cell + CTU + 1)
    position = POSITION_EMBEDDINGS + block.level * FEATURE_RANGE + half_octave(index)
    block.rows[-1] = position
    sums = load32(block.block_sums, 0) + load32(tables.embeddings, position * HIDDEN)
    sums += _embedding(block, tables, 0, item(tables.strengths, block.first_score + index))
    sums += _embedding(block, tables, 1, half_octave(_beside(history, cell, 1)))
    sums += _embedding(block, tables, 2, half_octave(_beside(history, cell, 2) + corners))
    sums += _embedding(block, tables, 3, half_octave(block.fast_mean >> 5))
    sums += _embedding(block, tables, 4, half_octave(block.slow_mean >> 3))
    for number in range(MAX_SPECTRA):  # a fixed count, so that the loop is unrolled
        if number < block.spectra_used:
            level = half_octave(item(block.spectra, number * SPECTRUM + home))
            sums += _embedding(block, tables, 5 + number, level)
    store(block.hidden, 0, sums)


@inlined
def predict_context(block: Struct, tables: Struct, output: int) -> int:
    """The network's `output`, rounded down to the index of a context."""
    active = clamp(load32(block.hidden, 0), 0, 1 << 20)
    value = total(active * load32(tables.readouts, output * HIDDEN)) + item(tables.biases, output)
    contexts = MAGNITUDE_LEVELS if output == MAGNITUDE else ROW
    return max(0, min(value >> READOUT_BITS, contexts - 1))


@inlined
def update_history(block: Struct, tables: Struct, index: int, steps: int) -> None:
    """Write the magnitude of score `index`, in steps, to `history` and the running means."""
    steps = min(steps, MAX_STEPS)
    block.history[ORIGIN + item(tables.homes, block.first_score + index)] = steps
    block.fast_mean += (steps << 8) - block.fast_mean >> 2
    block.slow_mean += (steps << 8) - block.slow_mean >> 4


@subroutine
def clear_history(block: Struct) -> None:
    kept = min(4 << block.level, MAX_FREQUENCIES)
    for row in range(kept):
        for column in range(0, kept, LANES):
            store(block.history, ORIGIN + row * CTU + column, splat32(0))


@inlined
def _embedding(block: Struct, tables: Struct, feature: int, value: int) -> Array:
    row = _row(BLOCK_FEATURES + feature, value)
    block.rows[FIRST_SCORE_ROW + feature] = row
    return load32(tables.embeddings, row * HIDDEN)


@inlined
def _beside(spectrum: Array, cell: int, distance: int) -> int:
    """The sum of the four cells at this distance from `cell`."""
    across = item(spectrum, cell - distance) + item(spectrum, cell + distance)
    return across + item(spectrum, cell - distance * CTU) + item(spectrum, cell + distance * CTU)


@inlined
def _row(feature: int, value: int) -> int:
    return feature * FEATURE_RANGE + min(value, FEATURE_RANGE - 1)


@subroutine
def _energy(maps: Array, plane: int, top: int, left: int, height: int, width: int) -> int:
    """1 + the half octave of these units' mean energy, or 0 if there is no such plane."""
    if plane == NONE:
        return 0
    bottom = min(top + height, maps.shape[1])
    right = min(left + width, maps.shape[2])
    summed = 0
    for y in range(top, bottom):
        for x in range(left, right):
            unit = (plane * maps.shape[1] + y) * maps.shape[2] + x
            summed += item(maps, unit * MAP_FIELDS + ENERGY)
    return 1 + half_octave(summed // ((bottom - top) * (right - left)))
