"""Describes the machine and the libraries, as every saved result does. The description holds no host name."""

import functools
import importlib.metadata
import importlib.util
import platform
from typing import Any

from tazza_bench.core.target import Target
from tazza_bench.machine.quota import usable_cores
from tazza_gate.system import machine


def describe(target: Target | None = None) -> dict[str, Any]:
    """The `machine` object of a result's JSON. On the pytorch backend, it also names torch's libraries and the GPU."""
    if not target or target.backend != "pytorch":
        return _host()
    from tazza.backends import pytorch

    return _host() | pytorch.describe(target.device)


def summary(target: Target | None = None) -> str:
    """The description in a few words, for a heading."""
    found = describe(target)
    if "gpu" in found:
        return "{gpu} (torch {torch}, CUDA {cuda}, cuDNN {cudnn}), {cpu}".format(**found)
    if "torch" in found:
        return "{cpu} (torch {torch}), {cores} cores".format(**found)
    if not found["numba"]:
        return "{cpu}, {cores} cores".format(**found)
    return "{cpu} ({kernel_target}, {vector_instructions}), {cores} cores".format(**found)


def basics() -> dict[str, Any]:
    """The part of the description that can be had even if the compiler does not load."""
    host = machine.describe()
    return {
        "cpu": host.processor,
        "architecture": host.architecture,
        "cores": usable_cores(),
        "memory_bytes": host.memory_bytes,
        "system": host.system,
        "python": platform.python_version(),
        **{package: importlib.metadata.version(package) for package in ("numpy", "tazza")},
        "numba": importlib.metadata.version("numba") if has_compiler() else None,
    }


def has_compiler() -> bool:
    """A measured environment lacks Numba if none of its benchmarks runs on the engine."""
    return importlib.util.find_spec("numba") is not None


@functools.cache
def _host() -> dict[str, Any]:
    if not has_compiler():
        return basics() | {"kernel_target": None, "vector_instructions": None}
    from tazza.backends.cpu.compiler import processor

    return basics() | {"kernel_target": processor.CPU, "vector_instructions": processor.INSTRUCTIONS}
