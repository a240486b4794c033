"""Teaching Numba the kernels' language, and translating a kernel to LLVM code. Only compiling imports this."""

import functools
import inspect
import operator
import typing
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import llvmlite.binding as llvm
import numba
import numpy as np
from numba import types
from numba.extending import lower_builtin, lower_cast, models, register_model

from tazza.backends.cpu.compiler import primitives
from tazza.backends.cpu.compiler.pipeline_internals import AbstractTemplate, Translated, infer_global, signature
from tazza.backends.cpu.compiler.primitives import FLOAT_LANES, Builder, Emitted, Primitive, emit_splat
from tazza.errors import UsageError


class PointerType(types.CPointer):  # type: ignore[misc]
    """A pointer that also takes `+ count`."""

    def __init__(self, dtype: types.Type) -> None:
        super().__init__(dtype)
        self.name = f"pointer({dtype})"


class VectorType(types.Type):  # type: ignore[misc]
    """Numba's type for `LANES` floats in one register."""


register_model(PointerType)(models.PointerModel)
register_model(VectorType)(lambda manager, type: models.PrimitiveModel(manager, type, FLOAT_LANES))

VECTOR = VectorType("vector")
TYPES = {
    int: types.int64,
    float: types.float64,
    primitives.INT: types.int64,
    primitives.REAL: types.float32,
    primitives.VOID: types.void,
    primitives.VECTOR: VECTOR,
    primitives.FLOATS: PointerType(types.float32),
    primitives.BYTES: PointerType(types.uint8),
    primitives.INTS: PointerType(types.int64),
    primitives.INT32S: PointerType(types.int32),
}


def translate(kernel: Callable[..., None], annotations: Sequence[Any], entry: str) -> llvm.ModuleRef:
    """Return the LLVM code of a kernel and its helpers, not yet optimised. It is called as the C function `entry`."""
    if numba.config.DISABLE_JIT:
        raise UsageError("kernels cannot be compiled while NUMBA_DISABLE_JIT is set; unset it")
    while primitives.NEW_PRIMITIVES:
        _define_primitive(primitives.NEW_PRIMITIVES.pop())
    while primitives.NEW_HELPERS:
        _define_helper(*primitives.NEW_HELPERS.pop())
    given = tuple(TYPES[hint if hint in (int, float) else typing.get_args(hint)[1]] for hint in annotations)
    return _translated(kernel, given, is_inlined=True).with_entry(entry)


def _translated(function: Any, given: tuple[types.Type, ...], is_inlined: bool) -> Translated:
    """Translate a function that sees this module's builtins. Numba would compile its own, for each list of types."""
    names = {"min": _smallest, "max": _largest, "int": types.int64, "float": types.float64, **function.__globals__}
    return Translated(FunctionType(function.__code__, names, closure=function.__closure__), given, is_inlined)


def _define(key: Any, typer: Callable[..., Any], lower: Callable[..., Any], *pattern: Any) -> None:
    """Teach Numba `key`: `typer(*types)` gives its signature or None, and `lower` its code."""
    methods = {"key": key, "generic": lambda _, arguments, options: typer(*arguments, **options)}
    infer_global(key, types.Function(type("Template", (AbstractTemplate,), methods)))
    lower_builtin(key, *(pattern or [types.VarArg(types.Any)]))(lower)


def _lowering(emit: Callable[..., Any]) -> Callable[..., Any]:
    def lower(context: Any, builder: Builder, _: Any, arguments: list[Emitted]) -> Emitted:
        result = emit(builder, *arguments)
        return context.get_dummy_value() if result is None else result

    return lower


def _define_primitive(primitive: Primitive) -> None:
    def typer(*given: types.Type) -> Any:
        pairs = zip(primitive.parameters, given, strict=True)
        return signature(TYPES[primitive.result], *[TYPES[wanted] if wanted else type for wanted, type in pairs])

    _define(primitive.emit, typer, _lowering(primitive.emit))


def _define_helper(helper: Callable[..., Any], is_inlined: bool) -> None:
    """A helper is translated once for each list of types, whatever constants its callers pass."""
    translated = functools.cache(functools.partial(_translated, helper, is_inlined=is_inlined))

    def typer(*given: types.Type, **named: types.Type) -> Any:
        parameters = inspect.signature(helper)
        bound = parameters.bind(*given, **named).arguments
        found = [bound.get(name) or numba.typeof(each.default) for name, each in parameters.parameters.items()]
        return translated(tuple(map(types.unliteral, found))).signature.replace(pysig=parameters)

    _define(helper, typer, lambda context, builder, used, values: translated(used.args).call(context, builder, values))


def _extreme(comparison: str) -> Callable[..., Any]:
    """Define `min` or `max` of two or more numbers. As in Python, a later one wins only if `comparison` holds."""

    def key() -> None:
        raise NotImplementedError

    def typer(*given: types.Type) -> Any:
        if len(given) < 2 or not all(isinstance(each, types.Number | types.Boolean) for each in given):
            return None
        common = numba.from_dtype(np.result_type(*[str(types.unliteral(each)) for each in given]))
        return signature(common, *[common] * len(given))

    def lower(context: Any, builder: Builder, used: Any, values: list[Emitted]) -> Emitted:
        if isinstance(used.return_type, types.Float):
            compare = builder.fcmp_ordered
        else:
            compare = builder.icmp_signed if getattr(used.return_type, "signed", False) else builder.icmp_unsigned
        return functools.reduce(lambda best, x: builder.select(compare(comparison, x, best), x, best), values)

    _define(key, typer, lower)
    return key


def _define_arithmetic(instruction: str, *keys: Any) -> None:
    def typer(*given: types.Type) -> Any:
        return signature(VECTOR, VECTOR, VECTOR) if VECTOR in given else None

    def emit(builder: Builder, a: Emitted, b: Emitted) -> Emitted:
        return getattr(builder, instruction)(a, b, flags=["contract"])

    for key in keys:
        _define(key, typer, _lowering(emit), VectorType, VectorType)


def _offset_typer(pointer: types.Type, count: types.Type) -> Any:
    return signature(pointer, pointer, types.int64) if isinstance(pointer, PointerType) else None


def _offset(builder: Builder, pointer: Emitted, count: Emitted) -> Emitted:
    return builder.gep(pointer, [count])


@lower_cast(types.Number, VectorType)  # type: ignore[untyped-decorator]
def _number_to_vector(context: Any, builder: Builder, given: types.Type, _: types.Type, value: Emitted) -> Emitted:
    return emit_splat(builder, context.cast(builder, value, given, types.float32))


_smallest, _largest = _extreme("<"), _extreme(">")
_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub, operator.isub)
_define_arithmetic("fmul", operator.mul, operator.imul)
_define_arithmetic("fdiv", operator.truediv)
_define(operator.add, _offset_typer, _lowering(_offset), PointerType, types.int64)
