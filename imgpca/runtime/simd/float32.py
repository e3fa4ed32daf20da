"""A SIMD vector of sixteen float32 lanes, for kernels only.

numba vectorises simple loops, but cannot keep a tile of a matrix product in registers. These
functions emit LLVM's portable vector operations, which each processor runs at its own width.
Vectors support +, - and *. Every array here is 2-D, C-contiguous and float32.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from imgpca.arrays import Array

LANES = 16

_INDEX = ir.IntType(32)
_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_FUSABLE = ("contract",)  # a product and a sum may fuse; nothing is reordered


class Float32x16(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Float32x16")


_FLOAT32X16 = Float32x16()


@register_model(Float32x16)
class _FloatVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)  # type: ignore[no-untyped-call]


def aligned_matrix(rows: int, columns: int) -> Array:
    """Zeros, with both sides rounded up to whole vectors and every row starting a cache line."""
    rows, columns = (-(-side // LANES) * LANES for side in (rows, columns))
    memory = np.zeros(rows * columns + LANES, np.float32)
    start = -memory.ctypes.data // memory.itemsize % LANES
    return memory[start : start + rows * columns].reshape(rows, columns)


def _is_matrix(array: Any) -> bool:
    return (array.dtype, array.ndim, array.layout) == (types.float32, 2, "C")


def _address(context: Any, builder: Any, array_type: Any, arguments: Any, count: int) -> Any:
    array = context.make_array(array_type)(context, builder, arguments[0])
    row, column = arguments[1:3]
    height, width = cgutils.unpack_tuple(builder, array.shape)
    if context.enable_boundscheck:
        last = builder.add(column, column.type(count - 1))
        for index, length in ((row, height), (column, width), (last, width)):
            cgutils.do_boundscheck(context, builder, index, length)
    return builder.gep(array.data, [builder.add(builder.mul(row, width), column)], inbounds=True)


def _read(builder: Any, address: Any) -> Any:
    return builder.load(builder.bitcast(address, _VECTOR.as_pointer()), align=4)


def _write(builder: Any, address: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(address, _VECTOR.as_pointer()), align=4)


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_INDEX, LANES)(order))


def _repeat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(_VECTOR(None), value, _INDEX(0))
    return _shuffle(builder, vector, vector, [0] * LANES)


def _function(definition: Callable[..., Any]) -> Any:
    """numba passes a typing context first and callers do not, so a caller sees any signature."""
    return intrinsic(definition)


@_function
def load(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column : column + LANES]"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _read(builder, _address(context, builder, matrix, arguments, LANES))

    return (_is_matrix(matrix) and (_FLOAT32X16(matrix, types.intp, types.intp), generate)) or None


@_function
def store(_: Any, matrix: Any, row: Any, column: Any, *values: Any) -> Any:
    """matrix[row, column : column + LANES] = values[0], and any more in the rows below"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, top, left, vectors = arguments
        for offset, vector in enumerate(cgutils.unpack_tuple(builder, vectors)):
            place = array, builder.add(top, top.type(offset)), left
            _write(builder, _address(context, builder, matrix, place, LANES), vector)

    signature = types.none(matrix, types.intp, types.intp, types.StarArgTuple.from_types(values))
    return (_is_matrix(matrix) and (signature, generate)) or None


@_function
def splat_at(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """matrix[row, column] in every lane"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, builder.load(_address(context, builder, matrix, arguments, 1)))

    return (_is_matrix(matrix) and (_FLOAT32X16(matrix, types.intp, types.intp), generate)) or None


@_function
def splat(_: Any, value: Any) -> Any:
    """`value` in every lane"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _repeat(builder, arguments[0])

    return _FLOAT32X16(types.float32), generate


@_function
def total(_: Any, values: Any) -> Any:
    """The sum of the lanes"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for distance in (8, 4, 2, 1):
            partners = [lane ^ distance for lane in range(LANES)]
            vector = builder.fadd(vector, _shuffle(builder, vector, vector, partners))
        return builder.extract_element(vector, _INDEX(0))

    return types.float32(_FLOAT32X16), generate


@_function
def less_mask(_: Any, values: Any, limits: Any) -> Any:
    """An integer whose bit i says whether lane i is under its limit"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered("<", *arguments), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(_FLOAT32X16, _FLOAT32X16), generate


@_function
def popcount(_: Any, bits: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


@_function
def transpose_block(_: Any, source: Any, row: Any, column: Any, target: Any) -> Any:
    """Copy the LANES x LANES block at (row, column) to (column, row) in `target`, transposed"""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        source_array, top, left, target_array = arguments

        def address(array_type: Any, array: Any, first: Any, offset: int, start: Any) -> Any:
            place = array, builder.add(first, first.type(offset)), start
            return _address(context, builder, array_type, place, LANES)

        rows = [_read(builder, address(source, source_array, top, i, left)) for i in range(LANES)]
        half = LANES // 2
        zips = [[start + i // 2 + i % 2 * LANES for i in range(LANES)] for start in (0, half)]
        for _ in range(4):  # four perfect shuffles of the rows transpose them
            rows = [
                _shuffle(builder, rows[i], rows[i + half], z) for i in range(half) for z in zips
            ]
        for i, vector in enumerate(rows):
            _write(builder, address(target, target_array, left, i, top), vector)

    signature = types.none(source, types.intp, types.intp, target)
    return (_is_matrix(source) and _is_matrix(target) and (signature, generate)) or None


def _define_operator(instruction: str, *operators: Callable[[Any, Any], Any]) -> None:
    @_function
    def operate(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return getattr(builder, instruction)(*arguments, flags=_FUSABLE)

        return _FLOAT32X16(_FLOAT32X16, _FLOAT32X16), generate

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares the signatures
        return (lambda left, right: operate(left, right)) if left == right == _FLOAT32X16 else None

    for python_operator in operators:
        overload(python_operator)(choose)


_define_operator("fadd", operator.add, operator.iadd)
_define_operator("fsub", operator.sub, operator.isub)
_define_operator("fmul", operator.mul, operator.imul)
