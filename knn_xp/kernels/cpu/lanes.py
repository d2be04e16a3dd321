"""A SIMD vector type for kernels, in portable LLVM IR that any processor splits to its width.

Vectors take Python's operators and the functions of `core.exact`, and numbers broadcast against
them, so a formula that is given a panel of rows computes all their keys at once.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from knn_xp.core import exact
from knn_xp.kernels.scalars import implements

I1, I32, I64 = ir.IntType(1), ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Lanes({dtype}, {lanes})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def splat(builder: Any, value: Any, lanes: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, lanes)(ir.Undefined), value, I32(0))
    return shuffled(builder, first, first, [0] * lanes)


def shuffled(builder: Any, a: Any, b: Any, picks: Iterable[int]) -> Any:
    """The lanes at these positions in `a` followed by `b`."""
    picks = list(picks)
    return builder.shuffle_vector(a, b, ir.VectorType(I32, len(picks))(picks))


def call_llvm(builder: Any, name: str, *args: Any) -> Any:
    """An LLVM intrinsic whose result has the type of its first argument, a vector."""
    vector = args[0].type
    suffix = f"v{vector.count}{vector.element.intrinsic_name}"
    signature = ir.FunctionType(vector, [arg.type for arg in args])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.{suffix}"), args
    )


def _is_float(value: Any) -> bool:
    return not isinstance(value.type.element, ir.IntType)


def _define(function: Any, arity: int, emit: Callable[..., Any], result: Any = None) -> None:
    """Give `function` a meaning when an argument is a vector. Numbers take its element type."""

    def operand(kinds: Any) -> Lanes | None:
        vectors = [kind for kind in kinds if isinstance(kind, Lanes)]
        return next(
            (v for v in vectors if v.dtype != types.boolean), vectors[0] if vectors else None
        )

    def infer(*kinds: Any) -> Any:
        if (vector := operand(kinds)) is None:
            return None
        return Lanes(vector.dtype if result is None else result, vector.lanes)

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vector: Any = operand(signature.args)
        values = [
            value
            if isinstance(kind, Lanes)
            else splat(builder, context.cast(builder, value, kind, vector.dtype), vector.lanes)
            for value, kind in zip(args, signature.args, strict=True)
        ]
        return emit(builder, *values)

    typers = {1: lambda a: infer(a), 2: lambda a, b: infer(a, b), 3: lambda a, b, c: infer(a, b, c)}
    type_callable(function)(lambda context: typers[arity])
    lower_builtin(function, Lanes, *[types.Any] * (arity - 1))(lower)
    if arity == 2:
        for scalar in (types.Number, types.Boolean):
            lower_builtin(function, scalar, Lanes)(lower)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, f"f{name}" if _is_float(a) else name)(a, b)


def _compare(symbol: str) -> Callable[..., Any]:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        return (builder.fcmp_ordered if _is_float(a) else builder.icmp_signed)(symbol, a, b)

    return emit


def _extreme(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(_compare(symbol)(builder, a, b), a, b)


def _absolute(builder: Any, a: Any) -> Any:
    if _is_float(a):
        return call_llvm(builder, "fabs", a)
    return builder.select(
        builder.icmp_signed("<", a, a.type(None)), builder.sub(a.type(None), a), a
    )


def _indicator(builder: Any, mask: Any) -> Any:
    return builder.uitofp(mask, ir.VectorType(ir.DoubleType(), mask.type.count))


def fused(a: Any, b: Any, c: Any) -> Any:
    """a * b + c on vectors, rounded once or twice. It has no place in a key."""


_define(fused, 3, lambda builder, *args: call_llvm(builder, "fmuladd", *args))
_define(operator.add, 2, _arithmetic("add"))
_define(operator.sub, 2, _arithmetic("sub"))
_define(exact.multiply, 2, _arithmetic("mul"))
_define(exact.divide, 2, _arithmetic("div"))
_define(exact.maximum, 2, _extreme(">"))
_define(exact.minimum, 2, _extreme("<"))
_define(exact.power, 2, lambda builder, a, b: call_llvm(builder, "pow", a, b))
_define(exact.sqrt, 1, lambda builder, a: call_llvm(builder, "sqrt", a))
_define(exact.where, 3, lambda builder, mask, a, b: builder.select(mask, a, b))
_define(exact.indicator, 1, _indicator, types.float64)
_define(abs, 1, _absolute)
_define(operator.and_, 2, lambda builder, a, b: builder.and_(a, b))
_define(operator.or_, 2, lambda builder, a, b: builder.or_(a, b))
_define(operator.xor, 2, lambda builder, a, b: builder.xor(a, b))
for _name, _symbol in {"lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">"}.items():
    _define(getattr(operator, _name), 2, _compare(_symbol), types.boolean)


def address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, count: int) -> Any:
    """A pointer to `count` elements from a flat offset, checked if Numba checks bounds."""
    array = context.make_array(kind)(context, builder, array)
    if context.enable_boundscheck:
        for index in (offset, builder.add(offset, I64(count - 1))):
            cgutils.do_boundscheck(context, builder, index, array.nitems)
    element = context.get_data_type(kind.dtype)
    return builder.bitcast(
        builder.gep(array.data, [offset]), ir.VectorType(element, count).as_pointer()
    )


@intrinsic(prefer_literal=True)
def load(typing: Any, array: Any, offset: Any, lanes: Any) -> Any:
    """`lanes` elements of a contiguous array from a flat offset. `lanes` is a constant."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(address(context, builder, array, args[0], args[1], count), align=1)

    count = lanes.literal_value
    return Lanes(array.dtype, count)(array, types.int64, lanes), lower


@intrinsic
def store(typing: Any, array: Any, offset: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(
            args[2], address(context, builder, array, args[0], args[1], vector.lanes), align=1
        )

    return (types.void(array, types.int64, vector), lower) if array.dtype == vector.dtype else None


@intrinsic
def widened(typing: Any, vector: Any) -> Any:
    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if vector.dtype != types.float32:
            return args[0]
        return builder.fpext(args[0], ir.VectorType(ir.DoubleType(), vector.lanes))

    dtype = types.float64 if vector.dtype == types.float32 else vector.dtype
    return Lanes(dtype, vector.lanes)(vector), lower


@intrinsic
def low_bits(typing: Any, vector: Any) -> Any:
    """The lowest 16 bits of each float64, as int16."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        words = builder.bitcast(args[0], ir.VectorType(I64, vector.lanes))
        return builder.trunc(words, ir.VectorType(ir.IntType(16), vector.lanes))

    return Lanes(types.int16, vector.lanes)(vector), lower


@intrinsic
def bits(typing: Any, mask: Any) -> Any:
    """Up to 64 comparisons as an integer, the first in the lowest bit."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.zext(builder.bitcast(args[0], ir.IntType(mask.lanes)), I64)

    return types.int64(mask), lower


def _across(name: str) -> Any:
    """An intrinsic that reduces a vector of floats, none of them NaN, in any order."""

    def reduce(typing: Any, vector: Any) -> Any:
        def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            kind = args[0].type
            declared = cgutils.get_or_insert_function(
                builder.module,
                ir.FunctionType(kind.element, [kind]),
                f"llvm.vector.reduce.{name}.v{kind.count}{kind.element.intrinsic_name}",
            )
            return builder.call(declared, args, fastmath=("nnan", "nsz"))

        return vector.dtype(vector), lower

    return intrinsic(reduce)


lane_min, lane_max = _across("fmin"), _across("fmax")


@intrinsic
def lowest_bit(typing: Any, value: Any) -> Any:
    return types.uint64(types.int64), lambda _, builder, __, args: builder.cttz(args[0], I1(1))


@intrinsic
def bit_count(typing: Any, value: Any) -> Any:
    return types.int64(types.int64), lambda _, builder, __, args: builder.ctpop(args[0])


@intrinsic
def prefetch(typing: Any, array: Any, offset: Any) -> Any:
    """Start to bring an element of a contiguous array into the cache. Any offset is safe."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> None:
        data = context.make_array(array)(context, builder, args[0]).data
        pointer = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        hint = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, I32, I32, I32])
        function = cgutils.get_or_insert_function(builder.module, hint, "llvm.prefetch.p0")
        builder.call(function, [pointer, I32(0), I32(3), I32(1)])

    return types.void(array, types.int64), lower


@intrinsic(prefer_literal=True)
def stack_counters(typing: Any, count: Any) -> Any:
    """An uninitialised array, on the stack, of a constant number of uint32."""

    def lower(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array = context.make_array(signature.return_type)(context, builder)
        data = cgutils.alloca_once(builder, I32, size=count.literal_value)
        shape = [I64(count.literal_value)]
        context.populate_array(
            array, data=data, shape=shape, strides=[I64(4)], itemsize=I64(4), meminfo=None
        )
        return array._getvalue()

    return types.uint32[::1](count), lower


# A panel is a (features, rows) array: this many float rows, or this many int16 rows.
PANEL, COARSE_PANEL = 32, 64


@implements(exact.feature, "cpu")
def _panel_feature(points: Any, index: Any) -> Any:
    if getattr(points, "ndim", None) != 2:
        return None
    width = COARSE_PANEL if points.dtype == types.int16 else PANEL
    return lambda points, index: widened(load(points, index * width, width))
