"""Compiling kernels with Numba, and loading their machine code."""

import contextlib
import functools
import gc
import inspect
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import llvmlite.binding as llvm
from llvmlite import ir

from tazza.backends.cpu.compiler import cache, processor
from tazza.backends.cpu.compiler.numba_internals import get_or_insert_function
from tazza.backends.cpu.compiler.primitives import NEW_HELPERS, Helper

Function = TypeVar("Function", bound=Callable[..., Any])

ENTRY = "kernel"  # the one symbol that each object file exports

log = logging.getLogger("tazza.compile")
_compiling = threading.RLock()


def inline(function: Function) -> Function:
    """Mark a helper of kernels, to be compiled into each caller."""
    NEW_HELPERS.append(Helper(function, is_inlined=True))
    return function


def not_inline(function: Function) -> Function:
    """Mark a helper that stays a function of its own, so that its constants take none of its callers' registers."""
    NEW_HELPERS.append(Helper(function, is_inlined=False))
    return function


@contextlib.contextmanager
def _without_collection() -> Iterator[None]:
    """Pause the garbage collector, which would search the compiler's many objects again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Compiled:
    """A C function whose machine code is made, or read from disk, on first use."""

    name: str

    def module(self) -> llvm.ModuleRef:
        raise NotImplementedError

    @functools.cached_property
    def address(self) -> int:
        """The address of the machine code, which is compiled if the cache lacks it."""
        with _compiling:
            code = cache.read(self.name)
            if code is None:
                log.info("compiling kernel %s", self.title)
                with _without_collection():
                    code = processor.target_machine().emit_object(self.module())
                cache.write(self.name, code)
                log.debug("compiled kernel %s", self.title)
            for routine in Routine.known:
                if routine.symbol.encode() in code:
                    routine.publish()
            engine = llvm.create_mcjit_compiler(empty := llvm.parse_assembly(""), processor.target_machine())
            engine.remove_module(empty)  # or the code generator would be loaded for it
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            address = int(engine.get_function_address(ENTRY))
            engine.detach()  # never freed: a helper thread may be in this code while the interpreter exits
            return address

    @property
    def title(self) -> str:
        return self.name


class Routine(Compiled):
    """A long function that is compiled once for all the kernels that call it. `emit(builder, *values)` writes it."""

    known: ClassVar[list["Routine"]] = []

    def __init__(self, name: str, parameters: Sequence[ir.Type], emit: Callable[..., None]) -> None:
        self.name, self.symbol, self.emit = name, f"tazza_{name}", emit
        self.type = ir.FunctionType(ir.VoidType(), parameters)
        self.known.append(self)

    def publish(self) -> None:
        """Load the routine, and make its symbol known to the kernels that are loaded after it."""
        llvm.add_symbol(self.symbol, self.address)

    def call(self, builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> None:
        """Emit a call to the routine."""
        builder.call(get_or_insert_function(builder.module, self.type, self.symbol), arguments)

    def module(self) -> llvm.ModuleRef:
        """Build the LLVM code. Variables go to registers, and otherwise the loops stay as they were written."""
        function = ir.Function(ir.Module(), self.type, ENTRY)
        function.module.triple = processor.TRIPLE
        self.emit(ir.IRBuilder(function.append_basic_block()), *function.args)
        module, passes = llvm.parse_assembly(str(function.module)), llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, _pass_builder())
        return module


class Kernel(Compiled):
    """A Python function that Numba compiles. Its arguments are `int`, `float` or pointers."""

    def __init__(self, function: Callable[..., None], name: str | None = None) -> None:
        self.function, self.name = function, name or function.__name__
        self.annotations = [parameter.annotation for parameter in inspect.signature(function).parameters.values()]

    @property
    def title(self) -> str:
        return self.function.__name__

    def module(self) -> llvm.ModuleRef:
        """Build optimised LLVM code that exports the kernel and nothing else."""
        from tazza.backends.cpu.compiler import frontend  # Numba takes half a second and 40 MB to import

        module = frontend.translate(self.function, self.annotations, ENTRY)
        for symbol in [*module.functions, *module.global_variables]:
            if symbol.name != ENTRY and not symbol.is_declaration:
                symbol.linkage = "internal"
        inlining = llvm.create_new_module_pass_manager()
        inlining.add_always_inliner_pass()
        inlining.add_global_dead_code_eliminate_pass()
        inlining.run(module, _pass_builder())
        # One round leaves tests in loops that a second, which is part of the full optimisation, can move out.
        for function in [each for each in module.functions if not each.is_declaration]:
            (builder := _pass_builder()).getFunctionPassManager().run(function, builder)
        (builder := _pass_builder()).getModulePassManager().run(module, builder)
        return module


def _pass_builder() -> llvm.PassBuilder:
    options = llvm.create_pipeline_tuning_options(speed_level=3)
    options.loop_vectorization, options.slp_vectorization = True, False
    return llvm.create_pass_builder(processor.target_machine(), options)
