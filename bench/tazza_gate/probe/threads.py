"""Where this process's threads run, and how much processor time they get."""

from __future__ import annotations

import contextlib
import os
import resource
import threading
from time import clock_gettime, perf_counter, process_time, thread_time
from typing import Callable, NamedTuple

from . import procfs
from .messages import ThreadUse, Timing

BUSY_SHARE = 0.05  # of the elapsed time. A thread that ran for less only woke up, as a pool's idle ones do


class Pinning:
    def __init__(self) -> None:
        self.allowed: set[int] = set()  # the cores before any pinning

    def place(self, core: int | None, hold: bool) -> bool:
        """Move this thread to `core` and the others off it, or free them all. Returns whether the system allows it."""
        try:
            self.allowed = self.allowed or os.sched_getaffinity(0)
            for thread in seconds_by_thread():
                with contextlib.suppress(ProcessLookupError):
                    os.sched_setaffinity(thread, self.allowed - {core} or self.allowed)
            if core is not None:
                os.sched_setaffinity(0, {core})
                os.sched_setaffinity(0, {core} if hold else self.allowed)
        except (AttributeError, OSError):
            return False
        return True

    def release(self) -> None:
        if self.allowed:
            self.place(None, hold=False)
        self.allowed = set()


class _Clocks(NamedTuple):
    wall: float
    running: float
    waiting: float  # for a core
    sleeps: int  # 0 where the system does not count them: this thread has slept for each order


class Stopwatch:
    def __init__(self) -> None:
        self.start = _read_clocks()

    def stop(self) -> tuple[float, float]:
        """The wall time, and how much of it this thread lost to other programs or to a virtual machine's host.

        If the thread never slept, that is all but its processor time. If it did, only its waits for a core are known.
        """
        start, end = self.start, _read_clocks()
        elapsed, never_slept = end.wall - start.wall, 0 < start.sleeps == end.sleeps
        lost = elapsed - (end.running - start.running) if never_slept else end.waiting - start.waiting
        return elapsed, max(lost, 0)


def watch(calls: Callable[[], Timing], clock: Callable[[], float] = perf_counter) -> ThreadUse:
    """Make some calls, and find out who does their work."""
    before, used_before, start = seconds_by_thread(), _processor_seconds(), clock()
    timing = calls()
    spent = {thread: now - before.get(thread, 0) for thread, now in seconds_by_thread().items()}
    transient, elapsed = _processor_seconds() - used_before - sum(spent.values()), clock() - start
    calling = spent.pop(threading.get_native_id(), 0) + timing.lost
    helpers = sum(seconds > BUSY_SHARE * elapsed for seconds in spent.values())
    return ThreadUse(timing.elapsed, calling / elapsed, helpers, transient / elapsed)


def _read_clocks(wall: Callable[[], float] = perf_counter, running: Callable[[], float] = thread_time) -> _Clocks:
    scheduled = procfs.read("/proc/thread-self/schedstat").split()
    sleeps = resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw if scheduled else 0
    return _Clocks(wall(), running(), int(scheduled[1]) / 1e9 if scheduled else 0, sleeps)


def seconds_by_thread() -> dict[int, float]:
    """The processor time of each of this process's threads, where the system lists them."""
    seconds = {}
    for thread in map(int, os.listdir("/proc/self/task") if os.path.isdir("/proc/self/task") else ()):
        with contextlib.suppress(OSError):
            seconds[thread] = clock_gettime(~thread << 3 | 6)  # how Linux numbers a thread's clock
    return seconds


def _processor_seconds() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return process_time() + children.ru_utime + children.ru_stime
