"""What a result must say about the machine to be comparable. It holds no host name."""

import functools
import importlib.metadata
import os
import platform
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tazza_bench.machine import quota
from tazza_gate.system import affinity

if TYPE_CHECKING:
    from tazza_bench.core.target import Target


def usable_cores(root: Path = Path("/")) -> int:
    """How many threads can run without a pause, within this process's affinity and its container's quota."""
    allowed = len(affinity.cores())
    return max(int(min(allowed, quota.cpu_quota(root) or allowed)), 1)


def describe(target: "Target | None" = None) -> dict[str, Any]:
    """With a target on the pytorch backend, also its libraries and its GPU."""
    if not target or target.backend != "pytorch":
        return _host()
    from tazza.backends import pytorch

    return _host() | pytorch.describe(target.device)


def summary(target: "Target | None" = None) -> str:
    found = describe(target)
    if "gpu" in found:
        return "{gpu} (torch {torch}, CUDA {cuda}, cuDNN {cudnn}), {cpu}".format(**found)
    if "torch" in found:
        return "{cpu} (torch {torch}), {cores} cores".format(**found)
    return "{cpu} ({kernel_target}, {vector_instructions}), {cores} cores".format(**found)


def basics() -> dict[str, Any]:
    """What can be said even if the compiler does not load."""
    import psutil

    return {
        "cpu": _cpu_model(),
        "architecture": platform.machine(),
        "cores": usable_cores(),
        "memory_bytes": psutil.virtual_memory().total,
        "system": platform.system(),
        "python": platform.python_version(),
        **{package: importlib.metadata.version(package) for package in ("numpy", "numba", "tazza")},
    }


@functools.cache
def _host() -> dict[str, Any]:
    from tazza.backends.cpu import host

    return basics() | {"kernel_target": host.CPU, "vector_instructions": host.INSTRUCTIONS}


def _cpu_model() -> str:
    if os.path.exists("/proc/cpuinfo"):
        with open("/proc/cpuinfo", encoding="utf-8", errors="replace") as lines:
            for line in lines:
                if line.startswith("model name"):
                    return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
