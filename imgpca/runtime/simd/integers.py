"""SIMD vectors of sixteen int64 or int32 lanes, which support +, -, *, >> and abs.

Those of int32 take half the registers, and without AVX-512 far fewer instructions.

Each function is written in numpy, which is what runs when kernels are not compiled, and again as
LLVM vector operations for kernels. An offset counts elements of a C-contiguous signed array.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from imgpca.arrays import Array
from imgpca.runtime.simd.vector import LANES as LANES
from imgpca.runtime.simd.vector import Vector, compiles, first_lane, repeat

# In a kernel `int` keeps a narrow type narrow.
widen = cast(Callable[[Any], int], np.int64)


def load(array: Array, offset: int) -> Array:
    return _lanes_at(array, offset).astype(np.int64)


def load32(array: Array, offset: int) -> Array:
    return _lanes_at(array, offset).astype(np.int32)


def store(array: Array, offset: int, values: Array) -> None:
    _lanes_at(array, offset)[:] = values


def item(array: Array, offset: int) -> int:
    """One element, without the test for a negative index that numba puts before each."""
    if offset < 0:
        raise IndexError(offset)
    return int(array.reshape(-1)[offset])


def splat(value: int) -> Array:
    return np.full(LANES, value, np.int64)


def splat32(value: int) -> Array:
    return np.full(LANES, value, np.int32)


def clamp(values: Array, lowest: int, highest: int) -> Array:
    return np.clip(values, lowest, highest)


def total(values: Array) -> int:
    return int(values.sum())


def bit_length(value: int) -> int:
    """`int.bit_length` for kernels. The value must not be negative."""
    return int(value).bit_length()


def _lanes_at(array: Array, offset: int) -> Array:
    if not 0 <= offset <= array.size - LANES:
        raise IndexError(offset)
    return array.reshape(-1)[offset : offset + LANES]


_WORD = ir.IntType(64)


@compiles(types.int64, types.Array, types.int64, of=item)
def _item(builder: Any, array: Any, offset: Any) -> Any:
    return builder.sext(first_lane(builder, builder.load(array(offset, lanes=1), align=1)), _WORD)


@compiles(types.int64, types.int64, of=bit_length)
def _bit_length(builder: Any, value: Any) -> Any:
    return builder.sub(_WORD(64), builder.ctlz(value, ir.IntType(1)(0)))


def _load(lane: Any, builder: Any, array: Any, offset: Any) -> Any:
    return builder.sext(builder.load(array(offset), align=1), ir.VectorType(lane, LANES))


def _splat(lane: Any, builder: Any, value: Any) -> Any:
    return repeat(builder, builder.trunc(value, lane))


def _store(builder: Any, array: Any, offset: Any, values: Any) -> None:
    pointer = array(offset)
    builder.store(builder.trunc(values, pointer.type.pointee), pointer, align=1)


def pick(builder: Any, comparison: str, first: Any, second: Any) -> Any:
    return builder.select(builder.icmp_signed(comparison, first, second), first, second)


def _clamp(builder: Any, values: Any, lowest: Any, highest: Any) -> Any:
    lane = values.type.element
    raised = pick(builder, ">", values, _splat(lane, builder, lowest))
    return pick(builder, "<", raised, _splat(lane, builder, highest))


def _total(builder: Any, values: Any) -> Any:
    lane = values.type.element
    kind = ir.FunctionType(lane, [values.type])
    name = f"llvm.vector.reduce.add.v{LANES}{lane}"
    summed = builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [values])
    return builder.sext(summed, _WORD)


def _shift(builder: Any, values: Any, bits: Any) -> Any:
    return builder.ashr(values, _splat(values.type.element, builder, bits))


def _absolute(builder: Any, values: Any) -> Any:
    return pick(builder, ">", values, builder.sub(values.type(None), values))


def _register(element: Any, loading: Any, splatting: Any) -> None:
    vector = Vector(element)
    lane = ir.IntType(element.bitwidth)
    number = types.int64
    compiles(vector, types.Array, number, of=loading)(partial(_load, lane))
    compiles(vector, number, of=splatting)(partial(_splat, lane))
    compiles(types.none, types.Array, number, vector, of=store)(_store)
    compiles(vector, vector, number, number, of=clamp)(_clamp)
    compiles(number, vector, of=total)(_total)
    compiles(vector, vector, number, of=operator.rshift)(_shift)
    compiles(vector, vector, of=abs)(_absolute)
    for operation, instruction in (
        (operator.add, ir.IRBuilder.add),
        (operator.iadd, ir.IRBuilder.add),
        (operator.sub, ir.IRBuilder.sub),
        (operator.mul, ir.IRBuilder.mul),
    ):
        compiles(vector, vector, vector, of=operation)(instruction)


_register(types.int64, load, splat)
_register(types.int32, load32, splat32)
