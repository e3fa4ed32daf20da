"""What float and integer vectors share: their numba type, and how their operations compile."""

from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.typing.templates import AbstractTemplate, infer, infer_global
from numba.extending import lower_builtin, models, register_model

LANES = 16
# Without AVX-512 a vector takes several registers, so kernels hold fewer at once. Only the speed
# depends on this, never a result.
REGISTER_LANES = 16 if "+avx512f" in get_host_cpu_features() else 8
LANE_INDEX = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, element: Any) -> None:
        self.element = element
        super().__init__(name=f"{element}x{LANES}")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        lanes = ir.VectorType(manager.lookup(vector.element).get_value_type(), LANES)
        super().__init__(manager, vector, lanes)  # type: ignore[no-untyped-call]


def compiles(result: Any, *kinds: Any, of: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Make the decorated code an operation for kernels, or the compiled form `of` a function.

    It gets a builder and the arguments: numbers converted to their `kinds`, and in place of an
    array, its `_address` function. The last kind may be a `types.VarArg`.
    """

    def register(emit: Callable[..., Any]) -> Any:
        @infer
        class Typing(AbstractTemplate):
            key = of or emit

            def generic(self, given: Any, named: Any) -> Any:
                return None if named else _signature(result, list(kinds), given)

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            values = list(arguments)
            for index, kind in enumerate(signature.args):
                if isinstance(kind, types.Array):
                    values[index] = partial(_address, context, builder, kind, values[index])
            return emit(builder, *values) or context.get_dummy_value()

        infer_global(Typing.key, types.Function(Typing))
        lower_builtin(Typing.key, *kinds)(generate)
        return emit

    return register


def _signature(result: Any, kinds: list[Any], given: Any) -> Any:
    """None if the `given` types do not suit, as for most callers of + and abs."""
    if isinstance(kinds[-1], types.VarArg):
        kinds[-1:] = [kinds[-1].dtype] * (len(given) - len(kinds) + 1)
    if len(given) != len(kinds) or not all(map(_suits, given, kinds)):
        return None
    pairs = zip(given, kinds, strict=True)
    return result(*(own if kind is types.Array else kind for own, kind in pairs))


def _suits(given: Any, kind: Any) -> bool:
    if kind is types.Array:
        is_contiguous = isinstance(given, types.Array) and given.layout == "C"
        return is_contiguous and given.dtype in (types.float32, *types.signed_domain)
    if isinstance(kind, Vector):
        return bool(given == kind)
    return isinstance(given, types.Integer if kind == types.int64 else types.Number)


def _address(
    context: Any, builder: Any, kind: Any, value: Any, *index: Any, lanes: int = LANES
) -> Any:
    """A pointer to the `lanes` elements at a flat offset, or at a row and a column."""
    array = context.make_array(kind)(context, builder, value)
    lengths = [array.nitems] if len(index) == 1 else cgutils.unpack_tuple(builder, array.shape)
    assert len(index) == len(lengths)
    if context.enable_boundscheck:
        last = builder.add(index[-1], index[-1].type(lanes - 1))
        for at, length in (*zip(index, lengths, strict=True), (last, lengths[-1])):
            cgutils.do_boundscheck(context, builder, at, length)
    offset = index[-1]
    if len(index) == 2:
        offset = builder.add(builder.mul(index[0], lengths[1]), offset)
    vector = ir.VectorType(context.get_data_type(kind.dtype), lanes)
    return builder.bitcast(builder.gep(array.data, [offset], inbounds=True), vector.as_pointer())


def first_lane(builder: Any, vector: Any) -> Any:
    return builder.extract_element(vector, LANE_INDEX(0))


def shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(LANE_INDEX, len(order))(order))


def repeat(builder: Any, value: Any, lanes: int = LANES) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, LANE_INDEX(0))
    return shuffle(builder, vector, vector, [0] * lanes)
