"""Products of int32 matrices in fixed point, in numpy and again for kernels.

A matrix is a flat array with rows of `STRIDE`. A product's count of rows is a multiple of four, and
that of its columns is 4 or a multiple of 8; from 16 on, of 16. The kernels' form sums tiles of four
rows in registers, and takes no more lanes than there are columns.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from imgpca.arrays import Array
from imgpca.runtime.simd.integers import pick
from imgpca.runtime.simd.vector import REGISTER_LANES, compiles, repeat, shuffle

STRIDE = 64
FRACTION_BITS = 20
MAX_PRODUCT = 1 << 30
TILE_ROWS = 4


def multiply(
    left: Array, right: Array, product: Array, rows: int, inner: int, columns: int
) -> None:
    """product = left @ right, rounded and clamped."""
    product.reshape(-1, STRIDE)[:rows, :columns] = _product(left, right, rows, inner, columns)


def transform_columns(
    cosines: Array, values: Array, product: Array, rows: int, inner: int, columns: int
) -> None:
    """product = (cosines @ values).T, rounded and clamped, in half the multiplications.

    The even rows of `cosines` are symmetric and the odd ones antisymmetric. Any two of the `values`
    must add up within 32 bits.
    """
    product.reshape(-1, STRIDE)[:columns, :rows] = _product(cosines, values, rows, inner, columns).T


def _product(left: Array, right: Array, rows: int, inner: int, columns: int) -> Array:
    factor = left.reshape(-1, STRIDE)[:rows, :inner].astype(np.int64)
    sums = factor @ right.reshape(-1, STRIDE)[:inner, :columns] + (1 << FRACTION_BITS - 1)
    rounded: Array = np.clip(sums >> FRACTION_BITS, -MAX_PRODUCT, MAX_PRODUCT)
    return rounded


_WORD = ir.IntType(64)
_HALF_WORD = ir.IntType(32)
_ARGUMENTS = *[types.Array] * 3, *[types.int64] * 3


@compiles(types.none, *_ARGUMENTS, of=multiply)
def _multiply(
    builder: Any, left: Any, right: Any, product: Any, rows: Any, inner: Any, columns: Any
) -> None:
    def tile(top: Any, column: Any, lanes: int) -> None:
        def operands(index: Any) -> list[Any]:
            return [_load(builder, right, index, column, lanes)] * TILE_ROWS

        for row, values in enumerate(_sums(builder, left, top, inner, lanes, operands)):
            _store(builder, product, builder.add(top, _WORD(row)), column, values)

    _for_each_tile(builder, rows, columns, tile)


@compiles(types.none, *_ARGUMENTS, of=transform_columns)
def _transform_columns(
    builder: Any, cosines: Any, values: Any, product: Any, rows: Any, inner: Any, columns: Any
) -> None:
    half = builder.lshr(inner, _WORD(1))
    last = builder.sub(inner, _WORD(1))

    def tile(top: Any, column: Any, lanes: int) -> None:
        def operands(index: Any) -> list[Any]:
            upper = _load(builder, values, index, column, lanes)
            lower = _load(builder, values, builder.sub(last, index), column, lanes)
            return [builder.add(upper, lower), builder.sub(upper, lower)] * (TILE_ROWS // 2)

        first, second, third, fourth = _sums(builder, cosines, top, half, lanes, operands)
        upper = shuffle(builder, first, second, list(range(2 * lanes)))
        lower = shuffle(builder, third, fourth, list(range(2 * lanes)))
        order = [row * lanes + lane for lane in range(lanes) for row in range(TILE_ROWS)]
        turned = shuffle(builder, upper, lower, order)
        for lane in range(lanes):
            own = shuffle(builder, turned, turned, [TILE_ROWS * lane + n for n in range(TILE_ROWS)])
            _store(builder, product, builder.add(column, _WORD(lane)), top, own)

    _for_each_tile(builder, rows, columns, tile)


def _for_each_tile(
    builder: Any, rows: Any, columns: Any, tile: Callable[[Any, Any, int], None]
) -> None:
    """Emit `tile(top, column, lanes)`, with the most lanes that the columns and a register fill."""
    for lanes in (4, 8, 16)[: 3 if REGISTER_LANES == 16 else 2]:
        comparison = ">=" if lanes == REGISTER_LANES else "=="
        with (
            builder.if_then(builder.icmp_signed(comparison, columns, _WORD(lanes))),
            cgutils.for_range_slice(builder, _WORD(0), columns, _WORD(lanes)) as (column, _),
            cgutils.for_range_slice(builder, _WORD(0), rows, _WORD(TILE_ROWS)) as (top, _),
        ):
            tile(top, column, lanes)


def _sums(
    builder: Any, left: Any, top: Any, count: Any, lanes: int, operands: Callable[[Any], list[Any]]
) -> list[Any]:
    """For each row of a tile, the rounded sum of left[row, index] * operands(index)[row]."""
    wide = ir.VectorType(_WORD, lanes)
    half = wide([1 << FRACTION_BITS - 1] * lanes)
    sums = [cgutils.alloca_once_value(builder, half) for _ in range(TILE_ROWS)]
    with cgutils.for_range(builder, count) as loop:
        for row, (summed, values) in enumerate(zip(sums, operands(loop.index), strict=True)):
            place = _place(builder, builder.add(top, _WORD(row)), loop.index)
            factor = builder.load(builder.bitcast(left(place, lanes=1), _HALF_WORD.as_pointer()))
            product = builder.mul(_repeated_wide(builder, factor, wide), builder.sext(values, wide))
            builder.store(builder.add(builder.load(summed), product), summed)
    return [_rounded(builder, builder.load(summed)) for summed in sums]


def _repeated_wide(builder: Any, value: Any, wide: Any) -> Any:
    """On x86 a widening product reads the lower half of each lane, so this takes one load."""
    doubled = builder.bitcast(repeat(builder, value, 2 * wide.count), wide)
    bits = wide([32] * wide.count)
    return builder.ashr(builder.shl(doubled, bits), bits)


def _rounded(builder: Any, sums: Any) -> Any:
    """As int32. Once they are clamped, the shift need not keep the sign."""
    lanes = sums.type.count
    limit = MAX_PRODUCT << FRACTION_BITS
    sums = pick(builder, "<", sums, sums.type([limit] * lanes))
    sums = pick(builder, ">", sums, sums.type([-limit] * lanes))
    shifted = builder.lshr(sums, sums.type([FRACTION_BITS] * lanes))
    return builder.trunc(shifted, ir.VectorType(_HALF_WORD, lanes))


def _place(builder: Any, row: Any, column: Any) -> Any:
    return builder.add(builder.mul(row, _WORD(STRIDE)), column)


def _load(builder: Any, matrix: Any, row: Any, column: Any, lanes: int) -> Any:
    return builder.load(matrix(_place(builder, row, column), lanes=lanes), align=4)


def _store(builder: Any, matrix: Any, row: Any, column: Any, values: Any) -> None:
    builder.store(values, matrix(_place(builder, row, column), lanes=values.type.count), align=4)
