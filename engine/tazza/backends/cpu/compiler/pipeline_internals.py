"""Numba's compiler, cut down to a translator from Python to LLVM code. Importing this checks each private name.

Left to itself, Numba optimises every function twice and makes machine code for it, each small helper included. A
kernel needs that once, after its helpers are linked in.
"""

from collections.abc import Callable, Sequence
from typing import Any

import llvmlite.binding as llvm
from llvmlite import ir

from tazza.backends.cpu.compiler.numba_internals import find

AbstractTemplate = find("numba.core.typing.templates.AbstractTemplate")
infer_global = find("numba.core.typing.templates.infer_global")
signature = find("numba.core.typing.templates.signature")

_target = find("numba.core.registry.cpu_target")
_lock = find("numba.core.compiler_lock.global_compiler_lock")
_compiler = find("numba.core.compiler")
_OPTIONS = {
    "error_model": "numpy",  # no exceptions and no allocation, so the code needs no Python
    "nrt": False,
    "no_compile": True,
    "no_cpython_wrapper": True,
    "no_cfunc_wrapper": True,
}
# These serve arrays, generators and inlining at Numba's own level.
_NEEDLESS_PASSES = {"NopythonRewrites", "InlineOverloads", "NoPythonSupportedFeatureValidation", "AnnotateTypes"}

for _name in ("compile_extra", "CompilerBase", "DefaultPassBuilder", *[f"Flags.{option}" for option in _OPTIONS]):
    find(f"numba.core.compiler.{_name}")
_CONTEXT_METHODS = "cast get_dummy_value get_value_type call_internal call_internal_no_propagate add_linking_libs"
for _name in _CONTEXT_METHODS.split():
    find(f"numba.core.base.BaseContext.{_name}")
for _name in ("add_ir_module", "_optimize_final_module", "_finalize_final_module", "_get_module_for_linking"):
    find(f"numba.core.codegen.CPUCodeLibrary.{_name}")


def _parsed(module: ir.Module, attribute: str = "") -> llvm.ModuleRef:
    """Hand a module to LLVM, with an attribute on each function that it defines."""
    # Without a frame pointer, LLVM spills vectors across cache lines, or not, as the stack happens to lie.
    parsed = llvm.parse_assembly(str(module).replace("\n{\n", f' {attribute} "frame-pointer"="all"\n{{\n'))
    parsed.verify()
    return parsed


class _Library(find("numba.core.codegen.CPUCodeLibrary")):  # type: ignore[misc]
    """A function's LLVM code, which is linked with its callees' and nothing more."""

    attribute = "alwaysinline"

    def add_ir_module(self, module: ir.Module) -> None:
        self._final_module.link_in(_parsed(module, self.attribute))

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _Pipeline(_compiler.CompilerBase):  # type: ignore[misc, name-defined]
    def define_pipelines(self) -> list[Any]:
        pipeline = _compiler.DefaultPassBuilder.define_nopython_pipeline(self.state)
        pipeline.passes = [each for each in pipeline.passes if each[0].__name__ not in _NEEDLESS_PASSES]
        pipeline.finalize()
        return [pipeline]


class Translated:
    """A Python function as LLVM code, for arguments of these types."""

    def __init__(self, function: Callable[..., Any], types: Sequence[Any], is_inlined: bool) -> None:
        with _lock:
            typing, target = _target.typing_context, _target.target_context
            library, flags = _Library(target.codegen(), function.__name__), _compiler.Flags()
            library.attribute = "alwaysinline" if is_inlined else "noinline"
            for option, value in _OPTIONS.items():
                setattr(flags, option, value)
            self._result = _compiler.compile_extra(typing, target, function, types, None, flags, {}, library, _Pipeline)
        self.signature = self._result.signature

    def call(self, context: Any, builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        """Emit a call from another function that is being translated."""
        context.add_linking_libs([self._result.library])
        return context.call_internal(builder, self._result.fndesc, self.signature, arguments)

    def with_entry(self, name: str) -> llvm.ModuleRef:
        """Return the code with a C function that calls it. An exception, which no kernel should raise, is a trap."""
        context, types = self._result.target_context, self.signature.args
        entry_type = ir.FunctionType(ir.VoidType(), list(map(context.get_value_type, types)))
        entry = ir.Function(context.create_module(name), entry_type, name)
        builder = ir.IRBuilder(entry.append_basic_block())
        status, _ = context.call_internal_no_propagate(builder, self._result.fndesc, self.signature, entry.args)
        with builder.if_then(status.is_error, likely=False):
            builder.call(ir.Function(entry.module, ir.FunctionType(ir.VoidType(), []), "llvm.trap"), [])
        builder.ret_void()
        module = _parsed(entry.module)
        with _lock:
            module.link_in(self._result.library._get_module_for_linking())
        return module
