"""The integer DCT, and the reconstruction of a block from its quantised scores."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.tables import (
    BOUNDARY,
    CTU,
    FIRST_CLASS,
    FIRST_MATRIX,
    LARGEST_SAMPLE,
    LARGEST_WEIGHT,
    LOW,
    MATRIX_SIZES,
    MAX_FREQUENCIES,
    MAX_SCORES,
    MIXTURE_BITS,
)
from imgpca.codec.blocks.weighting import WEIGHT_BITS
from imgpca.runtime.kernels import Struct, inlined, subroutine
from imgpca.runtime.simd.fixed_point import MAX_PRODUCT, multiply, transform_columns
from imgpca.runtime.simd.integers import LANES, clamp, item, load, load32, splat, splat32, store

GAIN_BITS = 6

# Trellis-coded quantisation: the parity of each score picks the next state. Even states take the
# even multiples of the step, and odd states the odd ones and zero.
NEXT_STATE = np.array([[0, 2], [5, 7], [1, 3], [6, 4], [2, 0], [4, 6], [3, 1], [7, 5]])

_MASKS = np.repeat([1, 0], LANES).astype(np.int32)


@inlined
def lane_mask(count: int) -> Array:
    """Ones in the first `count` lanes, and zeros in the others."""
    return load(_MASKS, LANES - min(count, LANES))


@inlined
def lane_mask32(count: int) -> Array:
    return load32(_MASKS, LANES - min(count, LANES))


@inlined
def scaled_by_gain(values: Array, gain: int) -> Array:
    """`gain * values >> GAIN_BITS`, in two steps so that no product leaves 32 bits."""
    high = values >> GAIN_BITS
    low = values - high * splat32(1 << GAIN_BITS)
    scaled: Array = splat32(gain) * high + (splat32(gain) * low >> GAIN_BITS)
    return scaled


@inlined
def dequantise(magnitude: int, state: int) -> int:
    """The multiple of the step that a magnitude stands for in this trellis state."""
    return max(2 * magnitude - (state & 1), 0)


@subroutine
def load_block(block: Struct, planes: Array, plane: int, y: int, x: int, square: Array) -> None:
    """Copy the block at (y, x) to `square`, repeating the plane's last row and column."""
    side = 4 << block.level
    _, height, stride = planes.shape
    inside = min(side, block.width - x)
    for row in range(side):
        source = (plane * height + min(y + row, height - 1)) * stride + x
        for column in range(0, inside, LANES):
            store(square, row * CTU + column, load32(planes, source + column))
    if inside < side:
        for row in range(side):
            last = splat32(item(square, row * CTU + inside - 1))
            for column in range(inside & -LANES, side, LANES):
                kept = lane_mask32(max(inside - column, 0))
                offset = row * CTU + column
                store(square, offset, last + (load32(square, offset) - last) * kept)


@subroutine
def forward_dct(block: Struct, tables: Struct, square: Array, kept: int) -> None:
    """Write the lowest `kept` x `kept` DCT coefficients of `square` to `block.dct`."""
    level = block.level
    side = 4 << block.level
    _transform_columns(tables.cosines[level], square, block.scratch, kept, side, side)
    _transform_columns(tables.cosines[level], block.scratch, block.dct, kept, side, kept)


@subroutine
def reconstruct(block: Struct, tables: Struct, planes: Array) -> None:
    """Write the block to its plane: dequantise, predict, invert the DCT and add the reference."""
    level = block.level
    side = 4 << block.level
    kept = min(side, MAX_FREQUENCIES)
    boundary = BOUNDARY[level]
    low = LOW[level]
    scan = tables.scan[level]
    dct = block.dct
    # The scan goes by diagonals, so few scores leave the higher frequencies zero.
    kept = min(kept, LANES) if block.count <= LANES * (LANES + 1) // 2 else kept
    for row in range(kept):
        for column in range(0, kept, LANES):
            store(dct, row * CTU + column, splat32(0))
    state = 0
    first = (item(FIRST_CLASS, level) + block.klass) * MAX_SCORES
    for index in range(block.count):
        score = item(block.scores, index)
        value = dequantise(abs(score), state) * block.scale
        if block.scale_plane:
            weight = item(block.weights[level], item(tables.homes, first + index))
            value = min(value * weight >> WEIGHT_BITS, MAX_PRODUCT >> 1)
        value = value if score > 0 else -value
        state = item(NEXT_STATE, 2 * state + (score & 1))
        if index < low:
            block.inputs[boundary + index] = value
        else:
            dct[scan[index]] = value

    _predict_low(block, tables, boundary + min(block.count, low))
    for index in range(low):
        dct[item(scan, index)] = item(block.low, index)

    _multiply(dct, tables.cosines[level], block.scratch, kept, kept, side)
    _multiply(tables.transposed_cosines[level], block.scratch, block.samples, side, kept, side)
    _, height, stride = planes.shape
    inside = min(side, block.width - block.x)
    for row in range(min(side, height - block.y)):
        for column in range(0, inside, LANES):
            offset = row * CTU + column
            values = load32(block.samples, offset) + splat32(block.boundary_mean)
            if block.gain:
                values += scaled_by_gain(load32(block.ref_samples, offset), block.gain)
            values = clamp(values, -LARGEST_SAMPLE, LARGEST_SAMPLE)
            target = (block.plane * height + block.y + row) * stride + block.x + column
            if side >= LANES:
                store(planes, target, values)
            else:
                old = load32(planes, target)
                store(planes, target, old + (values - old) * lane_mask32(side))


@subroutine
def _predict_low(block: Struct, tables: Struct, count: int) -> None:
    """Write to `low` the product of the first `count` of `inputs` with the class's matrix."""
    low = item(LOW, block.level)
    matrix = item(FIRST_MATRIX, block.level) + block.klass * item(MATRIX_SIZES, block.level)
    mixture = tables.mixture
    half = 1 << MIXTURE_BITS - 1
    magnitude = 0
    for row in range(count):
        magnitude += abs(item(block.inputs, row))
    if low < 4 * LANES or magnitude * LARGEST_WEIGHT + half >= 1 << 31:
        for column in range(0, low, LANES):
            sums = splat(half)
            for row in range(count):
                sums += splat(item(block.inputs, row)) * load(mixture, matrix + row * low + column)
            store(block.low, column, clamp(sums >> MIXTURE_BITS, -MAX_PRODUCT, MAX_PRODUCT))
        return

    # The same in 32 bits, where four vectors fit the registers.
    for column in range(0, low, 4 * LANES):
        first = second = third = fourth = splat32(half)
        for row in range(count):
            value = splat32(item(block.inputs, row))
            offset = matrix + row * low + column
            first = first + value * load32(mixture, offset)
            second = second + value * load32(mixture, offset + LANES)
            third = third + value * load32(mixture, offset + 2 * LANES)
            fourth = fourth + value * load32(mixture, offset + 3 * LANES)
        store(block.low, column, first >> MIXTURE_BITS)
        store(block.low, column + LANES, second >> MIXTURE_BITS)
        store(block.low, column + 2 * LANES, third >> MIXTURE_BITS)
        store(block.low, column + 3 * LANES, fourth >> MIXTURE_BITS)


@subroutine
def _multiply(
    left: Array, right: Array, product: Array, rows: int, inner: int, columns: int
) -> None:
    """One of the two is a DCT matrix. As a subroutine, the code is there only once."""
    multiply(left, right, product, rows, inner, columns)


@subroutine
def _transform_columns(
    cosines: Array, values: Array, product: Array, rows: int, inner: int, columns: int
) -> None:
    transform_columns(cosines, values, product, rows, inner, columns)
