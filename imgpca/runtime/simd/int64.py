"""A SIMD vector of sixteen int64 lanes, which supports +, -, *, >> and abs.

Each function is written in numpy, which is what runs when kernels are not compiled, and again as
LLVM vector operations for kernels. An offset counts elements of a C-contiguous signed array.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from imgpca.arrays import Array

LANES = 16

# In a kernel `int` keeps a narrow type narrow.
widen = cast(Callable[[Any], int], np.int64)


def load(array: Array, offset: int) -> Array:
    return _lanes_at(array, offset).astype(np.int64)


def store(array: Array, offset: int, values: Array) -> None:
    _lanes_at(array, offset)[:] = values


def item(array: Array, offset: int) -> int:
    """One element, without the test for a negative index that numba puts before each."""
    if offset < 0:
        raise IndexError(offset)
    return int(array.reshape(-1)[offset])


def splat(value: int) -> Array:
    return np.full(LANES, value, np.int64)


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


_WORD, _LANE = ir.IntType(64), ir.IntType(32)
_VECTOR = ir.VectorType(_WORD, LANES)


class Int64x16(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Int64x16")


_INT64X16 = Int64x16()


@register_model(Int64x16)
class _IntVectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)  # type: ignore[no-untyped-call]


def _compiles(
    function: Any, result: Any, *kinds: type, lanes: int = LANES
) -> Callable[[Callable[..., Any]], None]:
    """Register the decorated code as the compiled form of `function` for these kinds of argument.

    It gets a builder and the arguments: numbers widened to 64 bits, and in place of an array and
    its offset, a pointer to the vector there.
    """

    def choose(*given: Any) -> Any:
        return result if all(map(isinstance, given, kinds)) else None

    typers: dict[int, Any] = {
        1: lambda first: choose(first),
        2: lambda first, second: choose(first, second),
        3: lambda first, second, third: choose(first, second, third),
    }

    def register(emit: Callable[..., Any]) -> None:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = [
                context.cast(builder, value, kind, types.int64)
                if isinstance(kind, types.Integer)
                else value
                for kind, value in zip(signature.args, arguments, strict=True)
            ]
            if kinds[0] is types.Array:
                values[:2] = [
                    _pointer(context, builder, signature.args[0], values[0], values[1], lanes)
                ]
            return emit(builder, *values) or context.get_dummy_value()

        type_callable(function)(lambda _: typers[len(kinds)])
        lower_builtin(function, *kinds)(generate)

    return register


def _pointer(
    context: Any, builder: Any, array_type: Any, value: Any, offset: Any, lanes: int
) -> Any:
    assert array_type.layout == "C" and array_type.dtype.signed
    array = context.make_array(array_type)(context, builder, value)
    if context.enable_boundscheck:
        for index in (offset, builder.add(offset, _WORD(lanes - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    vector = ir.VectorType(ir.IntType(array_type.dtype.bitwidth), lanes)
    return builder.bitcast(builder.gep(array.data, [offset], inbounds=True), vector.as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_LANE, LANES)(order))


def _repeat(builder: Any, value: Any) -> Any:
    return _shuffle(builder, builder.insert_element(_VECTOR(None), value, _LANE(0)), [0] * LANES)


def _pick(builder: Any, comparison: str, first: Any, second: Any) -> Any:
    return builder.select(builder.icmp_signed(comparison, first, second), first, second)


@_compiles(load, _INT64X16, types.Array, types.Integer)
def _load(builder: Any, pointer: Any) -> Any:
    return builder.sext(builder.load(pointer, align=1), _VECTOR)


@_compiles(item, types.int64, types.Array, types.Integer, lanes=1)
def _item(builder: Any, pointer: Any) -> Any:
    return builder.sext(builder.extract_element(builder.load(pointer, align=1), _LANE(0)), _WORD)


@_compiles(store, types.none, types.Array, types.Integer, Int64x16)
def _store(builder: Any, pointer: Any, values: Any) -> None:
    builder.store(builder.trunc(values, pointer.type.pointee), pointer, align=1)


@_compiles(clamp, _INT64X16, Int64x16, types.Integer, types.Integer)
def _clamp(builder: Any, values: Any, lowest: Any, highest: Any) -> Any:
    raised = _pick(builder, ">", values, _repeat(builder, lowest))
    return _pick(builder, "<", raised, _repeat(builder, highest))


@_compiles(total, types.int64, Int64x16)
def _total(builder: Any, values: Any) -> Any:
    name, kind = f"llvm.vector.reduce.add.v{LANES}i64", ir.FunctionType(_WORD, [_VECTOR])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), [values])


@_compiles(bit_length, types.int64, types.Integer)
def _bit_length(builder: Any, value: Any) -> Any:
    return builder.sub(_WORD(64), builder.ctlz(value, ir.IntType(1)(0)))


@_compiles(operator.rshift, _INT64X16, Int64x16, types.Integer)
def _shift(builder: Any, values: Any, bits: Any) -> Any:
    return builder.ashr(values, _repeat(builder, bits))


@_compiles(abs, _INT64X16, Int64x16)
def _absolute(builder: Any, values: Any) -> Any:
    return _pick(builder, ">", values, builder.sub(_VECTOR(None), values))


_compiles(splat, _INT64X16, types.Integer)(_repeat)
for _operator, _instruction in (
    (operator.add, ir.IRBuilder.add),
    (operator.iadd, ir.IRBuilder.add),
    (operator.sub, ir.IRBuilder.sub),
    (operator.mul, ir.IRBuilder.mul),
):
    _compiles(_operator, _INT64X16, Int64x16, Int64x16)(_instruction)
