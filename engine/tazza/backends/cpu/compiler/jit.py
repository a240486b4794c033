"""Compiling kernels with Numba, and loading their machine code."""

import functools
import inspect
import logging
import re
import threading
import typing
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, TypeVar

import llvmlite.binding as llvm
import numba
from llvmlite import ir

from tazza.backends.cpu.compiler import cache, processor
from tazza.backends.cpu.compiler.numba_internals import INLINE_ONLY, WITHOUT_ALLOCATION, get_or_insert_function
from tazza.errors import UsageError

Function = TypeVar("Function", bound=Callable[..., Any])

ENTRY = "kernel"  # the one symbol that each object file exports
OPTIONS = {"error_model": "numpy", **WITHOUT_ALLOCATION}  # no exceptions either, so the code needs no Python
DEFINITION = re.compile(r"^(define .*?)(?= !| \{$)", re.MULTILINE)  # up to where a function's attributes end

log = logging.getLogger("tazza.compile")
_compiling = threading.RLock()


def inline(function: Function) -> Function:
    """Mark a helper of kernels, to be compiled into each caller."""
    jitted: Function = numba.njit(**INLINE_ONLY, **OPTIONS)(function)
    return jitted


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
                code = processor.target_machine().emit_object(self.module())
                cache.write(self.name, code)
            for routine in Routine.known:
                if routine.symbol.encode() in code:
                    routine.publish()
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), processor.target_machine())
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
        self.publish()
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
        passes.run(module, llvm.create_pass_builder(processor.target_machine(), llvm.create_pipeline_tuning_options()))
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
        if numba.config.DISABLE_JIT:
            raise UsageError("kernels cannot be compiled while NUMBA_DISABLE_JIT is set; unset it")
        scalars = {int: numba.int64, float: numba.float64}
        signature = numba.void(*[scalars.get(hint) or typing.get_args(hint)[1] for hint in self.annotations])
        compiled = numba.cfunc(signature, **OPTIONS)(self.function)
        # Without a frame pointer, LLVM spills vectors across cache lines, or not, as the stack happens to lie.
        module = llvm.parse_assembly(DEFINITION.sub(r'\1 "frame-pointer"="all"', compiled.inspect_llvm()))
        # Numba's wrapper reports exceptions through Python. Kernels raise none, so those calls become traps.
        python = [f.name for f in module.functions if f.is_declaration and f.name.startswith(("Py", "numba_"))]
        traps = [f"define void @{name}() {{ call void @llvm.trap() unreachable }}" for name in python]
        module.link_in(llvm.parse_assembly("\n".join(["declare void @llvm.trap()", *traps])))
        for symbol in [*module.functions, *module.global_variables]:
            if symbol.name == compiled.native_name:
                symbol.name = ENTRY
            elif not symbol.is_declaration:
                symbol.linkage = "internal"
        passes = llvm.create_new_module_pass_manager()
        passes.add_global_dead_code_eliminate_pass()
        passes.run(module, llvm.create_pass_builder(processor.target_machine(), llvm.create_pipeline_tuning_options()))
        return module
