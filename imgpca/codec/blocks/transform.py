"""From a block's scores to its samples, and from samples to frequencies, in integers."""

import numpy as np

from imgpca.arrays import Array
from imgpca.codec.blocks.tables import (
    BORDER,
    COSINE_BITS,
    FIRST_MATRIX,
    LARGEST_SAMPLE,
    LOW,
    MATRIX_SIZES,
    MAX_FREQUENCIES,
    MIXTURE_BITS,
    ROOT,
    STEP,
)
from imgpca.runtime.kernels import Struct, inlined, subroutine
from imgpca.runtime.simd.int64 import WIDTH, clamp, item, load, splat, store

LARGEST_PRODUCT = 1 << 30
GAIN_BITS = 6

# Trellis-coded quantisation: the parity of each score picks the next state. Even states take the
# even multiples of the step, and odd states the odd ones and zero.
NEXT_STATE = np.array([[0, 2], [5, 7], [1, 3], [6, 4], [2, 0], [4, 6], [3, 1], [7, 5]])


_LEADING = np.repeat([1, 0], WIDTH)


@inlined
def leading(count: int) -> Array:
    """Ones in the first `count` lanes, and zeros in the others."""
    return load(_LEADING, WIDTH - min(count, WIDTH))


@inlined
def steps_of(magnitude: int, state: int) -> int:
    return max(2 * magnitude - (state & 1), 0)


@subroutine
def load_block(block: Struct, planes: Array, plane: int, y: int, x: int, square: Array) -> None:
    """Copy the block-sized square at (y, x), repeating the plane's last row and column."""
    side = 4 << block.level
    _, height, stride = planes.shape
    inside = min(side, block.width - x)
    for row in range(side):
        source = (plane * height + min(y + row, height - 1)) * stride + x
        for column in range(0, inside, WIDTH):
            store(square, row * ROOT + column, load(planes, source + column))
        for column in range(inside, side):
            square[row * ROOT + column] = square[row * ROOT + inside - 1]


@subroutine
def to_frequencies(block: Struct, tables: Struct, square: Array, kept: int) -> None:
    """Put the lowest `kept` x `kept` frequencies of `square` into `block.frequencies`."""
    level, side = block.level, 4 << block.level
    forward, backward = tables.cosines[level], tables.transposed_cosines[level]
    _multiply(forward, square, block.half_done, kept, side, side)
    _multiply(block.half_done, backward, block.frequencies, kept, side, kept)


@subroutine
def rebuild(block: Struct, tables: Struct, planes: Array) -> None:
    """Write the block into its plane, from its border, class, scores and guide."""
    level, side = block.level, 4 << block.level
    kept, border, low = min(side, MAX_FREQUENCIES), BORDER[level], LOW[level]
    scan, frequencies = tables.scan[level], block.frequencies
    # The scan goes by diagonals, so few scores leave the higher frequencies zero.
    kept = min(kept, WIDTH) if block.count <= WIDTH * (WIDTH + 1) // 2 else kept
    for row in range(kept):
        for column in range(0, kept, WIDTH):
            store(frequencies, row * ROOT + column, splat(0))
    state = 0
    for index in range(block.count):
        score = item(block.scores, index)
        value = steps_of(abs(score), state) * (STEP if score > 0 else -STEP)
        state = item(NEXT_STATE, 2 * state + (score & 1))
        if index < low:
            block.inputs[border + index] = value
        else:
            frequencies[scan[index]] = value

    matrix = FIRST_MATRIX[level] + block.klass * MATRIX_SIZES[level]
    for column in range(0, low, WIDTH):
        sums = splat(1 << MIXTURE_BITS - 1)
        for row in range(border + min(block.count, low)):
            sums += splat(item(block.inputs, row)) * load(
                tables.mixture, matrix + row * low + column
            )
        store(block.low, column, clamp(sums >> MIXTURE_BITS, -LARGEST_PRODUCT, LARGEST_PRODUCT))
    for index in range(low):
        frequencies[item(scan, index)] = item(block.low, index)

    _multiply(frequencies, tables.cosines[level], block.half_done, kept, kept, side)
    _multiply(tables.transposed_cosines[level], block.half_done, block.samples, side, kept, side)
    _, height, stride = planes.shape
    inside = min(side, block.width - block.x)
    for row in range(min(side, height - block.y)):
        for column in range(0, inside, WIDTH):
            place = row * ROOT + column
            followed = splat(block.gain) * load(block.guide_samples, place) >> GAIN_BITS
            values = load(block.samples, place) + followed + splat(block.border_mean)
            values = clamp(values, -LARGEST_SAMPLE, LARGEST_SAMPLE)
            target = (block.plane * height + block.y + row) * stride + block.x + column
            if side >= WIDTH:
                store(planes, target, values)
            else:
                old = load(planes, target)
                store(planes, target, old + (values - old) * leading(side))


@subroutine
def _multiply(
    left: Array, right: Array, product: Array, rows: int, inner: int, columns: int
) -> None:
    """Squares times each other, rounded; one of the two holds cosines."""
    for column in range(0, columns, WIDTH):
        for row in range(0, rows, 4):
            first = second = third = fourth = splat(1 << COSINE_BITS - 1)
            for index in range(inner):
                values, place = load(right, index * ROOT + column), row * ROOT + index
                first = first + splat(item(left, place)) * values
                second = second + splat(item(left, place + ROOT)) * values
                third = third + splat(item(left, place + 2 * ROOT)) * values
                fourth = fourth + splat(item(left, place + 3 * ROOT)) * values
            place = row * ROOT + column
            store(product, place, _rounded(first))
            store(product, place + ROOT, _rounded(second))
            store(product, place + 2 * ROOT, _rounded(third))
            store(product, place + 3 * ROOT, _rounded(fourth))


@inlined
def _rounded(sums: Array) -> Array:
    return clamp(sums >> COSINE_BITS, -LARGEST_PRODUCT, LARGEST_PRODUCT)
