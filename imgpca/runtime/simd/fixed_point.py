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

        turned = _transposed_fours(builder, _sums(builder, cosines, top, half, lanes, operands))
        for lane in range(lanes):
            four, place = divmod(lane, TILE_ROWS)
            order = list(range(TILE_ROWS * four, TILE_ROWS * (four + 1)))
            own = shuffle(builder, turned[place], turned[place], order)
            _store(builder, product, builder.add(column, _WORD(lane)), top, own)

    _for_each_tile(builder, rows, columns, tile)


def _transposed_fours(builder: Any, rows: list[Any]) -> list[Any]:
    """Four vectors with each square of 4 x 4 transposed, which takes only the quick shuffles."""
    lanes = rows[0].type.count

    def mixed(first: Any, second: Any, order: tuple[int, ...]) -> Any:
        """In each four, the `order` counts through those of the first and then of the second."""
        places = [place if place < 4 else place - 4 + lanes for place in order]
        return shuffle(builder, first, second, [n + p for n in range(0, lanes, 4) for p in places])

    turned = []
    for half in ((0, 4, 1, 5), (2, 6, 3, 7)):
        upper = mixed(rows[0], rows[1], half)
        lower = mixed(rows[2], rows[3], half)
        turned += [mixed(upper, lower, (0, 1, 4, 5)), mixed(upper, lower, (2, 3, 6, 7))]
    return turned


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
    wide = ir.VectorType(_WORD, lanes // 2)
    half = wide([1 << FRACTION_BITS - 1] * wide.count)
    sums = [[cgutils.alloca_once_value(builder, half) for _ in range(2)] for _ in range(TILE_ROWS)]
    with cgutils.for_range(builder, count) as loop:
        for row, values in enumerate(operands(loop.index)):
            place = _place(builder, builder.add(top, _WORD(row)), loop.index)
            factor = builder.load(builder.bitcast(left(place, lanes=1), _HALF_WORD.as_pointer()))
            factors, _ = _even_and_odd(builder, repeat(builder, factor, lanes))
            for summed, own in zip(sums[row], _even_and_odd(builder, values), strict=True):
                builder.store(builder.add(builder.load(summed), builder.mul(factors, own)), summed)
    return [_rounded(builder, builder.load(even), builder.load(odd)) for even, odd in sums]


def _even_and_odd(builder: Any, values: Any) -> tuple[Any, Any]:
    """The lanes as int64, without a move across the register. A pair of them is one word."""
    wide = ir.VectorType(_WORD, values.type.count // 2)
    pairs = builder.bitcast(values, wide)
    bits = wide([32] * wide.count)
    return builder.ashr(builder.shl(pairs, bits), bits), builder.ashr(pairs, bits)


def _rounded(builder: Any, even: Any, odd: Any) -> Any:
    """As one vector of int32. Once they are clamped, the shifts need not keep the sign."""
    wide = even.type

    def clamped(sums: Any) -> Any:
        limit = MAX_PRODUCT << FRACTION_BITS
        lowered = pick(builder, "<", sums, wide([limit] * wide.count))
        return pick(builder, ">", lowered, wide([-limit] * wide.count))

    lanes = 2 * wide.count
    narrow = ir.VectorType(_HALF_WORD, lanes)
    even = builder.lshr(clamped(even), wide([FRACTION_BITS] * wide.count))
    odd = builder.shl(clamped(odd), wide([32 - FRACTION_BITS] * wide.count))
    order = [lane + lane % 2 * lanes for lane in range(lanes)]
    return shuffle(builder, builder.bitcast(even, narrow), builder.bitcast(odd, narrow), order)


def _place(builder: Any, row: Any, column: Any) -> Any:
    return builder.add(builder.mul(row, _WORD(STRIDE)), column)


def _load(builder: Any, matrix: Any, row: Any, column: Any, lanes: int) -> Any:
    return builder.load(matrix(_place(builder, row, column), lanes=lanes), align=4)


def _store(builder: Any, matrix: Any, row: Any, column: Any, values: Any) -> None:
    builder.store(values, matrix(_place(builder, row, column), lanes=values.type.count), align=4)
