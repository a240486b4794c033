"""The cores that a process may run on, and how several processes share them out."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tazza_gate.system.errors import BadInput

CAN_PIN = hasattr(os, "sched_setaffinity")


def cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if CAN_PIN else list(range(os.cpu_count() or 1))


def physical(core: int) -> str:
    """A name that the hardware threads of one core have in common."""
    try:
        return Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(core)


def divide(allowed: Sequence[Sequence[int]], unit: Callable[[int], object] = physical) -> list[list[int]]:
    """Give each worker its own share of the cores that it is allowed: whole physical ones, if there are enough."""
    for name in (unit, int):
        shares: list[list[int]] = [[] for _ in allowed]
        taken, names = set(), {core: name(core) for core in set().union(*allowed)}
        turns = sorted(range(len(allowed)), key=lambda worker: len(allowed[worker]))
        for worker in turns * len(names):
            if free := [core for core in allowed[worker] if names[core] not in taken]:
                shares[worker] += [core for core in free if names[core] == names[free[0]]]
                taken.add(names[free[0]])
        if all(shares):
            return shares
    raise BadInput(
        f"{len(allowed)} workers cannot each have their own core on a machine that allows them {len(names)}; "
        "start fewer, or use -n auto"
    )


@contextlib.contextmanager
def pinned(allowed: Sequence[int]) -> Iterator[None]:
    """Confine every thread of this process to some cores. New threads inherit that."""

    def confine(chosen: Sequence[int]) -> None:
        for thread in os.listdir("/proc/self/task") if CAN_PIN else ():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), chosen)

    before = cores()
    confine(allowed)
    try:
        yield
    finally:
        confine(before)
