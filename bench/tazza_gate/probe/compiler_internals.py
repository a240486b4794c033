"""Tells when a library compiles, by its private names. The tests check those of the installed PyTorch."""

from __future__ import annotations

import contextlib
import re
import sys

RECORDS = ("compilation_time_metrics", "compilation_metrics")  # in torch._dynamo.utils; the second is PyTorch 2.0's
WORKER = "torch/_inductor/compile_worker"  # in the command of the process that forks inductor's workers

# Functions that run only during a compilation, by their files.
COMPILERS = {
    "torch/_dynamo/convert_frame.py": "_compile",
    "torch/_inductor/compile_fx.py": "compile_fx_inner",  # a backward graph is compiled without Dynamo
    "torch/_inductor/async_compile.py": "wait",
    "torch/_inductor/runtime/triton_heuristics.py": "autotune_to_one_config",
    "torch/utils/cpp_extension.py": "_jit_compile",
    "triton/compiler/compiler.py": "compile",
    "triton/runtime/autotuner.py": "_bench",
    "jax/_src/compiler.py": "compile_or_get_cached",
    "numba/core/dispatcher.py": "compile",
}


def compilation_mark() -> int:
    """A number that changes whenever torch.compile compiles, or loads from its caches. It starts at 0."""
    with contextlib.suppress(Exception):  # there may be no PyTorch, or a stand-in for it
        names = vars(sys.modules["torch._dynamo.utils"])
        return sum(map(len, next(names[each] for each in RECORDS if each in names).values()))
    return 0


def is_compiling(stacks: str) -> bool:
    """Whether a thread is in a compiler, going by what `faulthandler` wrote.

    That leaves out all but a thread's innermost 100 frames. Only its compiler goes so deep in PyTorch.
    """
    frames = re.findall(r'(?m)^  File "(.*)", line \S+ in (.*)$', stacks)
    if any(file.endswith(f"/{path}") and name == COMPILERS[path] for file, name in frames for path in COMPILERS):
        return True
    return any("/torch/_" in thread and "\n  ...\n" in f"{thread}\n" for thread in stacks.split("\n\n"))
