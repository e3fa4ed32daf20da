"""A SIMD vector of sixteen float32 lanes, for kernels only.

numba vectorises simple loops, but cannot keep a tile of a matrix product in registers. These
functions emit LLVM's portable vector operations, which each processor runs at its own width.
Vectors support +, - and *. Kernels call the operations without their `builder`.
Every array here is 2-D, C-contiguous and float32.
"""

import operator
from functools import partial
from itertools import product
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from imgpca.arrays import Array
from imgpca.runtime.simd.vector import LANES as LANES
from imgpca.runtime.simd.vector import REGISTER_LANES as REGISTER_LANES
from imgpca.runtime.simd.vector import Vector, compiles, first_lane, repeat, shuffle

_FLOATS = Vector(types.float32)
_PLACE = types.Array, types.int64, types.int64  # a matrix, a row and a column
_FUSABLE = ("contract",)  # a product and a sum may fuse; nothing is reordered


def aligned_matrix(rows: int, columns: int) -> Array:
    """Zeros, with both sides rounded up to whole vectors and every row starting a cache line."""
    rows, columns = (-(-side // LANES) * LANES for side in (rows, columns))
    memory = np.zeros(rows * columns + LANES, np.float32)
    start = -memory.ctypes.data // memory.itemsize % LANES
    return memory[start : start + rows * columns].reshape(rows, columns)


@compiles(_FLOATS, *_PLACE)
def load(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + LANES]"""
    return builder.load(matrix(row, column), align=4)


@compiles(types.none, *_PLACE, types.VarArg(_FLOATS))
def store(builder: Any, matrix: Any, row: Any, column: Any, *values: Any) -> None:
    """matrix[row, column : column + LANES] = values[0], and any more in the rows below"""
    for offset, vector in enumerate(values):
        builder.store(vector, matrix(builder.add(row, row.type(offset)), column), align=4)


@compiles(_FLOATS, *_PLACE)
def splat_at(builder: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column] in every lane"""
    # A scalar load fuses with the broadcast. Loading a vector of one lane is slower.
    address = builder.bitcast(matrix(row, column, lanes=1), ir.FloatType().as_pointer())
    return repeat(builder, builder.load(address))


@compiles(_FLOATS, types.float32)
def splat(builder: Any, value: Any) -> Any:
    """`value` in every lane"""
    return repeat(builder, value)


@compiles(types.float32, _FLOATS)
def total(builder: Any, values: Any) -> Any:
    """The sum of the lanes"""
    for distance in (8, 4, 2, 1):
        partners = [lane ^ distance for lane in range(LANES)]
        values = builder.fadd(values, shuffle(builder, values, values, partners))
    return first_lane(builder, values)


@compiles(types.int64, _FLOATS, _FLOATS)
def less_mask(builder: Any, values: Any, limits: Any) -> Any:
    """An integer whose bit i says whether lane i is under its limit"""
    bits = builder.bitcast(builder.fcmp_ordered("<", values, limits), ir.IntType(LANES))
    return builder.zext(bits, ir.IntType(64))


@compiles(types.int64, types.int64)
def popcount(builder: Any, bits: Any) -> Any:
    return builder.ctpop(bits)


@compiles(types.none, *_PLACE, types.Array)
def transpose_block(builder: Any, source: Any, row: Any, column: Any, target: Any) -> None:
    """Copy the LANES x LANES block at (row, column) to (column, row) in `target`, transposed"""
    side = REGISTER_LANES  # in parts that fit the registers
    for top, left in product(range(0, LANES, side), repeat=2):
        ys = [builder.add(row, row.type(top + i)) for i in range(side)]
        xs = [builder.add(column, row.type(left + i)) for i in range(side)]
        rows = [builder.load(source(y, xs[0], lanes=side), align=4) for y in ys]
        for x, vector in zip(xs, _transposed(builder, rows), strict=True):
            builder.store(vector, target(x, ys[0], lanes=side), align=4)


def _transposed(builder: Any, rows: list[Any]) -> list[Any]:
    """Swap the quarters off the diagonal, then those within each quarter, and so on."""
    side = len(rows)
    for bit in (side >> level for level in range(1, side.bit_length())):
        upper = [side + lane - bit if lane & bit else lane for lane in range(side)]
        lower = [side + lane if lane & bit else lane + bit for lane in range(side)]
        rows = [
            shuffle(builder, rows[i & ~bit], rows[i | bit], lower if i & bit else upper)
            for i in range(side)
        ]
    return rows


for _operators, _instruction in (
    ((operator.add, operator.iadd), ir.IRBuilder.fadd),
    ((operator.sub, operator.isub), ir.IRBuilder.fsub),
    ((operator.mul, operator.imul), ir.IRBuilder.fmul),
):
    for _operator in _operators:
        compiles(_FLOATS, _FLOATS, _FLOATS, of=_operator)(partial(_instruction, flags=_FUSABLE))
