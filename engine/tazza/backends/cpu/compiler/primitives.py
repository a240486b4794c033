"""The language that kernels are written in: Numba, plus raw pointers and a vector of `LANES` floats.

Vectors take + - * / with each other and with numbers. A product and a sum may contract to one multiply-add.
"""

import enum
import math
from collections.abc import Callable
from typing import Annotated, Any, NamedTuple, TypeAlias

from llvmlite import ir

from tazza.backends.cpu.compiler.numba_internals import alloca_once, get_or_insert_function, memset, raw_memcpy
from tazza.backends.cpu.compiler.processor import LANES

Builder: TypeAlias = ir.IRBuilder
Emitted: TypeAlias = ir.Value

I8, I32, I64, F32 = ir.IntType(8), ir.IntType(32), ir.IntType(64), ir.FloatType()
FLOAT_LANES, INT_LANES = ir.VectorType(F32, LANES), ir.VectorType(I32, LANES)

# The types that primitives take and give. `frontend.py` has Numba's for each, so cached kernels run without Numba.
Type = enum.Enum("Type", "INT REAL VOID VECTOR FLOATS BYTES INTS INT32S")
INT, REAL, VOID, VECTOR, FLOATS, BYTES, INTS, INT32S = Type

Floats = Annotated[Any, FLOATS]
Bytes = Annotated[Any, BYTES]
Ints = Annotated[Any, INTS]
Int32s = Annotated[Any, INT32S]
Vector = Annotated[Any, VECTOR]


class Primitive(NamedTuple):
    emit: Callable[..., Any]
    result: Type
    parameters: tuple[Type | None, ...]


class Helper(NamedTuple):
    function: Callable[..., Any]
    is_inlined: bool


# What kernels may call. The front end takes these out as it teaches them to Numba.
NEW_PRIMITIVES: list[Primitive] = []
NEW_HELPERS: list[Helper] = []


def primitive(result: Type, *parameters: Type | None) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Turn `emit(builder, *values)` into a function for kernels. Arguments are cast; None takes any type as it is."""

    def define(emit: Callable[..., Any]) -> Callable[..., Any]:
        NEW_PRIMITIVES.append(Primitive(emit, result, parameters))
        return emit

    return define


def call(builder: Builder, name: str, result: ir.Type, *arguments: Emitted) -> Emitted:
    """Call an LLVM intrinsic or a function of the C library."""
    type = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(get_or_insert_function(builder.module, type, name), arguments)


def emit_splat(builder: Builder, scalar: Emitted) -> Emitted:
    undefined = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return builder.shuffle_vector(builder.insert_element(undefined, scalar, I32(0)), undefined, INT_LANES(None))


def _pointer_from(type: Type, element: ir.Type) -> Callable[..., Any]:
    return primitive(type, INT)(lambda builder, address: builder.inttoptr(address, element.as_pointer()))


floats_at, ints_at, int32s_at = _pointer_from(FLOATS, F32), _pointer_from(INTS, I64), _pointer_from(INT32S, I32)


@primitive(INT, None)
def address_of(builder: Builder, pointer: Emitted) -> Emitted:
    return builder.ptrtoint(pointer, I64)


@primitive(VECTOR, VECTOR)
def splat(builder: Builder, value: Emitted) -> Emitted:
    """Put a number in every lane."""
    return value


def _as_lanes(builder: Builder, pointer: Emitted) -> Emitted:
    return builder.bitcast(pointer, FLOAT_LANES.as_pointer())


def _first_lanes(builder: Builder, count: Emitted) -> Emitted:
    return builder.icmp_signed("<", INT_LANES(list(range(LANES))), emit_splat(builder, builder.trunc(count, I32)))


@primitive(VECTOR, FLOATS)
def load(builder: Builder, pointer: Emitted) -> Emitted:
    return builder.load(_as_lanes(builder, pointer), align=4)


@primitive(VOID, FLOATS, VECTOR)
def store(builder: Builder, pointer: Emitted, value: Emitted) -> None:
    builder.store(value, _as_lanes(builder, pointer), align=4)


# Masked moves are slow on some processors and emulated on others, so both of these branch around them when they can.
@primitive(VECTOR, FLOATS, INT)
def load_first(builder: Builder, pointer: Emitted, count: Emitted) -> Emitted:
    """Load up to `count` floats, then zeros. Memory past them is not touched."""
    result = alloca_once(builder, FLOAT_LANES)
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (whole, partial):
        with whole:
            builder.store(load(builder, pointer), result)
        with partial:
            arguments = _as_lanes(builder, pointer), I32(4), _first_lanes(builder, count), FLOAT_LANES(None)
            builder.store(call(builder, f"llvm.masked.load.v{LANES}f32.p0", FLOAT_LANES, *arguments), result)
    return builder.load(result)


@primitive(VOID, FLOATS, VECTOR, INT)
def store_first(builder: Builder, pointer: Emitted, value: Emitted, count: Emitted) -> None:
    """Store up to `count` floats. Memory past them is not touched."""
    with builder.if_else(builder.icmp_signed(">=", count, I64(LANES)), likely=True) as (whole, partial):
        with whole:
            store(builder, pointer, value)
        with partial:
            arguments = value, _as_lanes(builder, pointer), I32(4), _first_lanes(builder, count)
            call(builder, f"llvm.masked.store.v{LANES}f32.p0", ir.VoidType(), *arguments)


@primitive(VECTOR, INT, VECTOR, VECTOR)
def if_first(builder: Builder, count: Emitted, then: Emitted, otherwise: Emitted) -> Emitted:
    """Take `then` in the first `count` lanes, and `otherwise` in the rest. `count` is at most `LANES`."""
    return builder.select(_first_lanes(builder, count), then, otherwise)


@primitive(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
def if_less(builder: Builder, a: Emitted, b: Emitted, then: Emitted, otherwise: Emitted) -> Emitted:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@primitive(VECTOR, VECTOR, VECTOR, VECTOR, VECTOR)
def if_equal(builder: Builder, a: Emitted, b: Emitted, then: Emitted, otherwise: Emitted) -> Emitted:
    return builder.select(builder.fcmp_ordered("==", a, b), then, otherwise)


@primitive(VECTOR, VECTOR, VECTOR, VECTOR)
def if_zero(builder: Builder, a: Emitted, then: Emitted, otherwise: Emitted) -> Emitted:
    return if_equal(builder, a, FLOAT_LANES(None), then, otherwise)


@primitive(VECTOR, VECTOR, VECTOR)
def maximum(builder: Builder, x: Emitted, bound: Emitted) -> Emitted:
    """The larger value in each lane. A NaN in `x` stays."""
    return if_less(builder, x, bound, bound, x)


@primitive(VECTOR, VECTOR, VECTOR)
def minimum(builder: Builder, x: Emitted, bound: Emitted) -> Emitted:
    return if_less(builder, bound, x, bound, x)


def _intrinsic(name: str, arity: int = 1) -> Callable[..., Any]:
    return primitive(VECTOR, *[VECTOR] * arity)(
        lambda builder, *xs: call(builder, f"llvm.{name}.v{LANES}f32", FLOAT_LANES, *xs)
    )


sqrt, floor, absolute = _intrinsic("sqrt"), _intrinsic("floor"), _intrinsic("fabs")


@primitive(VECTOR, VECTOR)
def inverse_sqrt(builder: Builder, x: Emitted) -> Emitted:
    """`1 / sqrt(x)`. On x86 it is a refined estimate, which spares the divider but is NaN at 0 and infinity.

    Those two therefore get their values apart.
    """
    root = call(builder, f"llvm.sqrt.v{LANES}f32", FLOAT_LANES, x)
    root.fastmath.add("afn")
    refined = builder.fdiv(FLOAT_LANES([1.0] * LANES), root, flags=["afn", "arcp", "contract"])
    infinity = FLOAT_LANES([math.inf] * LANES)
    at_zero = call(builder, f"llvm.copysign.v{LANES}f32", FLOAT_LANES, infinity, x)
    return if_zero(builder, x, at_zero, if_equal(builder, x, infinity, FLOAT_LANES(None), refined))


# These call the C library once for each lane. No model spends much of its time in them.
logarithm, sin, cos, power = _intrinsic("log"), _intrinsic("sin"), _intrinsic("cos"), _intrinsic("pow", 2)


def _across_lanes(builder: Builder, x: Emitted, combine: Callable[[Emitted, Emitted], Emitted]) -> Emitted:
    for step in range(LANES.bit_length() - 1):
        x = combine(x, builder.shuffle_vector(x, x, INT_LANES([lane ^ 1 << step for lane in range(LANES)])))
    return builder.extract_element(x, I32(0))


@primitive(REAL, VECTOR)
def lane_sum(builder: Builder, x: Emitted) -> Emitted:
    return _across_lanes(builder, x, builder.fadd)


@primitive(REAL, VECTOR)
def lane_max(builder: Builder, x: Emitted) -> Emitted:
    return _across_lanes(builder, x, lambda a, b: maximum(builder, a, b))


@primitive(VECTOR, VECTOR, VECTOR)
def add_pairs(builder: Builder, a: Emitted, b: Emitted) -> Emitted:
    """The sums of neighbouring lanes: those of `a`, then those of `b`."""
    return builder.fadd(*[builder.shuffle_vector(a, b, INT_LANES(list(range(k, 2 * LANES, 2)))) for k in range(2)])


@primitive(VECTOR, VECTOR)
def shift_to_exponent(builder: Builder, x: Emitted) -> Emitted:
    """The floats whose exponent field is the lowest bits of `x`."""
    return builder.bitcast(builder.shl(builder.bitcast(x, INT_LANES), INT_LANES([23] * LANES)), FLOAT_LANES)


@primitive(VECTOR, VECTOR, VECTOR)
def negate_if_odd(builder: Builder, x: Emitted, parity: Emitted) -> Emitted:
    """`-x` where the lowest bit of `parity` is set."""
    sign = builder.shl(builder.bitcast(parity, INT_LANES), INT_LANES([31] * LANES))
    return builder.bitcast(builder.xor(builder.bitcast(x, INT_LANES), sign), FLOAT_LANES)


@primitive(VECTOR, INT32S, INT)
def wrapped_products(builder: Builder, pointer: Emitted, factor: Emitted) -> Emitted:
    """`LANES` integers times `factor`, modulo 2 ** 32, as signed floats."""
    integers = builder.load(builder.bitcast(pointer, INT_LANES.as_pointer()), align=4)
    return builder.sitofp(builder.mul(integers, emit_splat(builder, builder.trunc(factor, I32))), FLOAT_LANES)


@primitive(VOID, None)
def prefetch(builder: Builder, pointer: Emitted) -> None:
    """Fetch a line into the second-level cache. Any address will do."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, I8.as_pointer()), I32(0), I32(2), I32(1))


def prefetch_near(builder: Builder, pointer: Emitted) -> None:
    """Fetch a line as if for the first-level cache. From memory, it then comes sooner than one for the second."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, I8.as_pointer()), I32(0), I32(3), I32(1))


@primitive(VOID, None)
def prefetch_to_write(builder: Builder, pointer: Emitted) -> None:
    """Fetch a line into the first-level cache. Stores wait for their lines one after another, and loads do not."""
    call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.bitcast(pointer, I8.as_pointer()), I32(1), I32(3), I32(1))


@primitive(VOID, None, None, INT)
def copy_bytes(builder: Builder, target: Emitted, source: Emitted, count: Emitted) -> None:
    raw_memcpy(builder, target, source, count, 1)


@primitive(VOID, None, INT)
def zero_bytes(builder: Builder, target: Emitted, count: Emitted) -> None:
    memset(builder, target, count, 0)
