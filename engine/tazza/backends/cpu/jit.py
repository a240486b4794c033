"""Compiling kernels with Numba, and keeping their machine code on disk.

Numba's own cache judges each function by its own file, so a caller keeps the old body of an edited helper, and the
suite would time code that no longer exists. Here the cache folder is named by a digest of every source file of this
backend, the compiler and the processor. It does not depend on paths, so checkouts of one commit share their kernels.
"""

import contextlib
import errno
import functools
import hashlib
import inspect
import logging
import os
import re
import tempfile
import threading
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import llvmlite
import llvmlite.binding as llvm
import numba
import platformdirs
from llvmlite import ir
from numba.core import cgutils

from tazza.backends.cpu import host
from tazza.errors import UsageError

Function = TypeVar("Function", bound=Callable[..., Any])

ENTRY = "kernel"
OPTIONS = {"error_model": "numpy", "_nrt": False}  # no exceptions and no allocation: the code needs no Python
CHECKSUM_BYTES = 32
DEFINITION = re.compile(r"^(define .*?)(?= !| \{$)", re.MULTILINE)  # up to where a function's attributes end

log = logging.getLogger("tazza.compile")
_compiling = threading.RLock()


def _source_digest() -> str:
    root = Path(__file__).parent
    sources = [(path.relative_to(root).as_posix(), path.read_bytes()) for path in sorted(root.rglob("*.py"))]
    tools = [numba.__version__, llvmlite.__version__, host.TRIPLE, host.CPU, host.FEATURES, str(numba.config.OPT)]
    return hashlib.sha256(repr([sources, tools]).encode()).hexdigest()[:20]


DIGEST = _source_digest()  # taken at import, so that it describes the code that this process has loaded


def cache_folder() -> Path:
    try:
        return Path(os.environ.get("TAZZA_CACHE_DIR") or platformdirs.user_cache_path("tazza")) / "kernels" / DIGEST
    except RuntimeError:  # as in a container that is run with a bare user id
        raise FileNotFoundError(errno.ENOENT, "this user has no home folder") from None


def inline(function: Function) -> Function:
    """A helper for kernels. It is compiled into each caller."""
    jitted: Function = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)(function)
    return jitted


class Compiled:
    """A C function whose machine code is made, or read from disk, on first use."""

    name: str

    def module(self) -> llvm.ModuleRef:
        raise NotImplementedError

    @functools.cached_property
    def address(self) -> int:
        with _compiling:
            code = _read(self.name)
            if code is None:
                log.info("compiling kernel %s", self.title)
                code = host.target_machine().emit_object(self.module())
                _write(self.name, code)
            for routine in Routine.known:
                if routine.symbol.encode() in code:
                    routine.publish()
            engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), host.target_machine())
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
        llvm.add_symbol(self.symbol, self.address)

    def call(self, builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> None:
        self.publish()
        builder.call(cgutils.get_or_insert_function(builder.module, self.type, self.symbol), arguments)

    def module(self) -> llvm.ModuleRef:
        """Variables go to registers, and otherwise the loops stay as they were written."""
        function = ir.Function(ir.Module(), self.type, ENTRY)
        function.module.triple = host.TRIPLE
        self.emit(ir.IRBuilder(function.append_basic_block()), *function.args)
        module, passes = llvm.parse_assembly(str(function.module)), llvm.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_instruction_combine_pass()
        passes.add_simplify_cfg_pass()
        passes.run(module, llvm.create_pass_builder(host.target_machine(), llvm.create_pipeline_tuning_options()))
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
        """Optimised LLVM code that exports the kernel and nothing else."""
        if numba.config.DISABLE_JIT:
            raise UsageError("kernels cannot be compiled while NUMBA_DISABLE_JIT is set; unset it")
        scalars = {int: numba.int64, float: numba.float64}
        signature = numba.void(*[scalars.get(each) or typing.get_args(each)[1] for each in self.annotations])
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
        passes.run(module, llvm.create_pass_builder(host.target_machine(), llvm.create_pipeline_tuning_options()))
        return module


def _read(name: str) -> bytes | None:
    with contextlib.suppress(OSError):
        stored = (cache_folder() / f"{name}.o").read_bytes()
        if _checksum(name, code := stored[CHECKSUM_BYTES:]) == stored[:CHECKSUM_BYTES]:
            return code
    return None


def _write(name: str, code: bytes) -> None:
    """Whole or not at all, so that processes need no lock to share the cache."""
    place = "the cache"
    try:
        place = str(folder := cache_folder())
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as drafts:
            draft = Path(drafts, "draft")
            draft.write_bytes(_checksum(name, code) + code)
            draft.replace(folder / f"{name}.o")
    except OSError as error:
        _warn_once(f"kernels cannot be kept in {place} ({error.strerror}); set TAZZA_CACHE_DIR to a writable folder")


def _checksum(name: str, code: bytes) -> bytes:
    """A sound file in the wrong place fails it too: another kernel's code would take the wrong arguments."""
    return hashlib.sha256(f"{DIGEST}/{name}".encode() + code).digest()


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)
