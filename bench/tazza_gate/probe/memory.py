"""The peaks of a benchmark's memory."""

from __future__ import annotations

import contextlib
import os
import resource
from typing import Any, ContextManager

from . import procfs
from .calls import Caller
from .gpus import Gpus
from .messages import Peaks, Trace
from .pytorch import counting
from .pytorch.dynamo_internals import DynamoCounts


class ResidentPeak:
    """The process at rest, plus the most that one test added. What earlier tests left behind is not this one's."""

    def __init__(self) -> None:
        self.at_rest = self.before_test = 0

    def note_rest(self) -> None:
        self.at_rest = _restart_peak()

    def restart(self) -> None:
        self.before_test = _restart_peak()

    def peak_bytes(self) -> int | None:
        return self.at_rest + max(procfs.status_bytes("VmHWM") - self.before_test, 0) if self.before_test else None


class Children:
    """Tells whether child processes have run since it was made."""

    def __init__(self) -> None:
        self.ended = resource.getrusage(resource.RUSAGE_CHILDREN)

    def have_run(self) -> bool:
        with contextlib.suppress(ChildProcessError, AttributeError):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)  # it raises unless there is one now
            return True
        return resource.getrusage(resource.RUSAGE_CHILDREN) != self.ended

    def largest_bytes(self) -> int:
        """The peak of the largest that has ended. It starts at the parent's, so a smaller one is unknown."""
        own = procfs.status_bytes("VmHWM")
        before, now = (1024 * usage.ru_maxrss for usage in (self.ended, resource.getrusage(resource.RUSAGE_CHILDREN)))
        return now if own and now > max(before, own) else 0


def trace(caller: Caller, order: Trace, dynamo: DynamoCounts) -> Peaks:
    """The peaks of what some calls allocate. Unlike resident memory, they hold pages that are not touched yet."""
    import tracemalloc

    children, call, peaks = Children(), caller.call, Peaks(0, 0, 0)

    def traced_calls(around: ContextManager[Any]) -> None:
        caller.gpus.restart_peak()
        if order.allocations:
            tracemalloc.start()
        try:
            for _ in range(order.calls):
                caller.round(1, around=around)
            _, peaks.allocated_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        peaks.gpu_bytes, peaks.child_bytes = int(call.gpu_bytes or Gpus().peak_bytes()), children.largest_bytes()

    holder = counting.holder_of(call)
    if order.counted_calls == 0:
        peaks.counted = counting.count(traced_calls, 1, holder)
    else:
        traced_calls(contextlib.nullcontext())
    if order.counted_calls:
        peaks.counted = counting.count(lambda around: caller.round(1, around=around), order.counted_calls, holder)
    if peaks.counted.devices:
        peaks.counted.counts = {**dynamo.counts(), **peaks.counted.counts}
    return peaks


def _restart_peak() -> int:
    """Make the system forget the peak so far. Returns the resident bytes, or 0 where that cannot be done."""
    with contextlib.suppress(Exception):  # freed heap would hide the next benchmark's growth
        __import__("ctypes").CDLL(None).malloc_trim(0)
    return procfs.restart_peak()
