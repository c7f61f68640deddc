"""An eight-lane vector type for numba, so that a kernel's arithmetic is SIMD code by construction.

Numba has no such type, and LLVM does not vectorize a loop that reads texels at computed indices.
These are LLVM's portable vectors, which it lowers to AVX, NEON or scalar code. `+ - * < >` take
vectors or scalars on either side. Everything here works only inside compiled functions.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8
Lanes = Any

_INDEX_TYPE = ir.IntType(32)
_FAST_MATH_FLAGS = ("contract",)


class _LanesType(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, value_type: _LanesType) -> None:
        element = manager.lookup(value_type.dtype).get_value_type()
        super().__init__(manager, value_type, ir.VectorType(element, LANES))


def _shuffle(builder: Any, first: Any, second: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_INDEX_TYPE, len(order)), order)
    return builder.shuffle_vector(first, second, mask)


def _broadcast(builder: Any, scalar: Any) -> Any:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return _shuffle(
        builder, builder.insert_element(empty, scalar, _INDEX_TYPE(0)), empty, [0] * LANES
    )


def _find_lanes_type(value_types: Any) -> Any:
    """Returns the first non-boolean vector type among `value_types`, or None."""
    matches = (k for k in value_types if isinstance(k, _LanesType) and k.dtype != types.boolean)
    return next(matches, None)


def _as_lanes(context: Any, builder: Any, value_types: Any, values: Any) -> list[Any]:
    """Broadcasts scalars in the vectors' precision, so that a Python float does not widen float32."""
    dtype = _find_lanes_type(value_types).dtype
    return [
        value
        if isinstance(value_type, _LanesType)
        else _broadcast(builder, context.cast(builder, value, value_type, dtype))
        for value_type, value in zip(value_types, values, strict=True)
    ]


def _define_operator(
    operations: list[Any], emit: Callable[..., Any], is_comparison: bool = False
) -> None:
    def typer(left: Any, right: Any) -> Any:
        value_type = _find_lanes_type([left, right])
        return _LanesType(types.boolean) if value_type and is_comparison else value_type

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit(builder, *_as_lanes(context, builder, signature.args, values))

    for operation in operations:
        type_callable(operation)(lambda context: typer)
        for value_types in (
            (_LanesType,) * 2,
            (_LanesType, types.Number),
            (types.Number, _LanesType),
        ):
            lower_builtin(operation, *value_types)(lower)


_define_operator(
    [operator.add, operator.iadd], lambda b, x, y: b.fadd(x, y, flags=_FAST_MATH_FLAGS)
)
_define_operator([operator.sub], lambda b, x, y: b.fsub(x, y, flags=_FAST_MATH_FLAGS))
_define_operator(
    [operator.mul, operator.imul], lambda b, x, y: b.fmul(x, y, flags=_FAST_MATH_FLAGS)
)
_define_operator([operator.lt], lambda b, x, y: b.fcmp_ordered("<", x, y), is_comparison=True)
_define_operator([operator.gt], lambda b, x, y: b.fcmp_ordered(">", x, y), is_comparison=True)


def _call_intrinsic(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    value_type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, value_type, name), arguments)


def _get_type_suffix(lanes: Any) -> str:
    return f"v{LANES}{lanes.element.intrinsic_name}"


@intrinsic
def arange_like(typer: Any, like: Any) -> Any:
    """Returns 0 to 7, in the dtype of the array `like`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        return ir.Constant(vector, [float(lane) for lane in range(LANES)])

    return _LanesType(like.dtype)(like), emit


@intrinsic
def where(typer: Any, mask: Any, if_true: Any, if_false: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(*_as_lanes(context, builder, signature.args, values))

    return _find_lanes_type([if_true, if_false])(mask, if_true, if_false), emit


@intrinsic
def any_true(typer: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return cgutils.is_not_null(builder, builder.bitcast(values[0], ir.IntType(LANES)))

    return types.boolean(mask), emit


@intrinsic
def floor(typer: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call_intrinsic(
            builder, f"llvm.floor.{_get_type_suffix(values[0].type)}", values[0].type, *values
        )

    return lanes(lanes), emit


@intrinsic
def reduce_sum(typer: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (sums,) = values
        for distance in (4, 2, 1):
            partners = _shuffle(builder, sums, sums, [lane ^ distance for lane in range(LANES)])
            sums = builder.fadd(sums, partners)
        return builder.extract_element(sums, _INDEX_TYPE(0))

    return lanes.dtype(lanes), emit


def _get_vector_pointer(
    context: Any, builder: Any, value_type: Any, array: Any, start: Any, count: int
) -> Any:
    """Returns a pointer to `count` elements of a contiguous array, from the flat index `start`."""
    assert value_type.layout == "C", "lanes need a contiguous array"
    data = context.make_array(value_type)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(value_type.dtype), count)
    return builder.bitcast(builder.gep(data, [start]), vector.as_pointer())


@intrinsic
def load(typer: Any, array: Any, start: Any) -> Any:
    """Loads eight elements from the flat index `start`, with no bounds check."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(
            _get_vector_pointer(context, builder, array, values[0], values[1], LANES), align=4
        )

    return _LanesType(array.dtype)(array, types.intp), emit


@intrinsic
def store(typer: Any, array: Any, start: Any, lanes: Any) -> Any:
    """Stores eight elements at the flat index `start`. An integer array gets truncated values."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _get_vector_pointer(context, builder, array, values[0], values[1], LANES)
        stored = values[2]
        if isinstance(array.dtype, types.Integer) and isinstance(lanes.dtype, types.Float):
            stored = builder.fptosi(stored, context.get_value_type(_LanesType(array.dtype)))
        builder.store(stored, pointer, align=4)

    return types.none(array, types.intp, lanes), emit


def _transpose(builder: Any, rows: list[Any]) -> list[Any]:
    """Transposes the 4 x 4 blocks in the low and the high half of four vectors."""

    def interleave(first: Any, second: Any, *lane_order: int) -> Any:
        return _shuffle(
            builder, first, second, [half + lane for half in (0, 4) for lane in lane_order]
        )

    interleaved = [
        [interleave(*pair, *lane_order) for pair in (rows[:2], rows[2:])]
        for lane_order in ((0, 8, 1, 9), (2, 10, 3, 11))
    ]
    return [
        interleave(*pair, *lane_order)
        for pair in interleaved
        for lane_order in ((0, 1, 8, 9), (2, 3, 10, 11))
    ]


def _get_quad_pointers(context: Any, builder: Any, value_types: Any, values: Any) -> list[Any]:
    array, offset, step, indices, start = values[:5]
    index_data = context.make_array(value_types[3])(context, builder, indices).data
    pointers = []
    for lane in range(LANES):
        cell_index = builder.load(builder.gep(index_data, [builder.add(start, start.type(lane))]))
        index = builder.add(offset, builder.mul(step, builder.sext(cell_index, step.type)))
        pointers.append(_get_vector_pointer(context, builder, value_types[0], array, index, 4))
    return pointers


@intrinsic
def gather_four(typer: Any, array: Any, offset: Any, step: Any, indices: Any, start: Any) -> Any:
    """Returns four vectors, whose lane n holds the elements from `offset + step * indices[start + n]`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = _get_quad_pointers(context, builder, signature.args, values)
        quads = [builder.load(pointer, align=4) for pointer in pointers]
        rows = [_shuffle(builder, quads[n], quads[n + 4], list(range(LANES))) for n in range(4)]
        return context.make_tuple(builder, signature.return_type, _transpose(builder, rows))

    return types.UniTuple(_LanesType(array.dtype), 4)(
        array, types.intp, types.intp, indices, types.intp
    ), emit


@intrinsic
def scatter_four(
    typer: Any, array: Any, offset: Any, step: Any, indices: Any, start: Any, vectors: Any
) -> Any:
    """Adds `vectors` to the elements that `gather_four` would read. Indices may repeat."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = _transpose(builder, cgutils.unpack_tuple(builder, values[5]))
        for lane, pointer in enumerate(
            _get_quad_pointers(context, builder, signature.args, values)
        ):
            row, first = rows[lane % 4], lane // 4 * 4
            quad = _shuffle(builder, row, row, list(range(first, first + 4)))
            builder.store(builder.fadd(builder.load(pointer, align=4), quad), pointer, align=4)

    return types.none(array, types.intp, types.intp, indices, types.intp, vectors), emit
