"""What asv's `track_`, `mem_` and `peakmem_` benchmarks give: a number, and no time."""

from __future__ import annotations

import copy
import gc
import math
import resource
import sys
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any, Container

from .. import procfs
from ..messages import Ending
from .asv_discovery import Benchmark
from .asv_endings import Ended, failure

ALIGNMENT = 8  # bytes, to which asv rounds each object's size up
SHARED = (type, ModuleType, FunctionType, BuiltinFunctionType)  # through these, an object would reach all the others


def unit_of(benchmark: Benchmark) -> str:
    return str(benchmark.setting("unit", "unit")) if benchmark.kind == "track" else "bytes"


def value_of(benchmark: Benchmark, arguments: tuple[Any, ...]) -> float:
    """Call a benchmark that has been set up."""
    result = benchmark.function(*arguments)
    if benchmark.kind == "track":
        return _number(result)
    return bytes_of_copy(result) if benchmark.kind == "mem" else _peak_bytes()


def bytes_of_copy(original: object) -> int:
    """What a shallow copy adds to an object, which is what asv means by its size."""
    duplicate = copy.copy(original)
    added = _reachable(duplicate, known=_reachable(original, known=()))
    return sum(-(-sys.getsizeof(each) // ALIGNMENT) * ALIGNMENT for each in added.values())


def _reachable(start: object, known: Container[int]) -> dict[int, object]:
    """The objects that one holds, directly or not, by their ids."""
    found: dict[int, object] = {}
    waiting = [start]
    while waiting:
        each = waiting.pop()
        if id(each) not in found and id(each) not in known and not isinstance(each, SHARED):
            found[id(each)] = each
            waiting += [getattr(each, "__dict__", None), *gc.get_referents(each)]
    return found


def _peak_bytes() -> int:
    """This process's. Linux's `getrusage` would count what the gate had when it started the process."""
    unit = 1 if sys.platform == "darwin" else 1024
    return procfs.status_bytes("VmHWM") or unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _number(result: Any) -> float:
    """As in asv, NaN is a skip and None a failure, and samples stand for their median."""
    if isinstance(result, dict) and result.get("samples") and "number" in result:
        import statistics

        result = statistics.median(result["samples"])
    if not hasattr(result, "__float__") or math.isinf(number := float(result)):
        raise Ended(failure(f"it returned {result!r:.60}, which is not a finite number"))
    if math.isnan(number):
        raise Ended(Ending("skipped", "it returned NaN"))
    return number
