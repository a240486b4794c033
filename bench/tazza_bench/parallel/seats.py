"""How the workers on one machine share it. They agree through file locks, which a worker's death releases."""

import contextlib
import fcntl
import hashlib
import itertools
import json
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from tazza_gate.errors import BadInput
from tazza_gate.output import write_json

CAN_PIN = hasattr(os, "sched_setaffinity")


def allowed_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0)) if CAN_PIN else list(range(os.cpu_count() or 1))


def physical(core: int) -> str:
    """A name that the hardware threads of one core have in common."""
    try:
        return Path(f"/sys/devices/system/cpu/cpu{core}/topology/thread_siblings_list").read_text()
    except OSError:
        return str(core)


def divide(allowed: Sequence[Sequence[int]], unit: Callable[[int], object] = physical) -> list[list[int]]:
    """Disjoint shares of what each worker is allowed: whole physical cores, if there are enough to go round."""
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
def pinned(cores: Sequence[int]) -> Iterator[None]:
    """Confines every thread of this process. New threads inherit that."""

    def confine(chosen: Sequence[int]) -> None:
        for thread in os.listdir("/proc/self/task") if CAN_PIN else ():
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), chosen)

    before = allowed_cores()
    confine(cores)
    try:
        yield
    finally:
        confine(before)


class Seat:
    """A worker's place on its machine. One that replaces a lost worker gets the place that it left."""

    def __init__(self, run: str) -> None:
        name = hashlib.sha256(f"{run} {platform.node()}".encode()).hexdigest()[:24]
        self.folder = Path(tempfile.gettempdir(), f"tazza-workers-{name}")
        self.folder.mkdir(mode=0o700, exist_ok=True)
        for number in itertools.count():
            with contextlib.suppress(BlockingIOError):
                self.number, self.lock = number, self._lock(f"{number}.seat", fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
        write_json(self.folder / f"{self.number}.json", allowed_cores())

    def share(self) -> tuple[list[int], int]:
        """This worker's cores, and the number of workers. xdist starts no test before all of them are seated."""
        count = len(list(self.folder.glob("*.json")))
        allowed = [json.loads((self.folder / f"{number}.json").read_text()) for number in range(count)]
        return divide(allowed)[self.number], count

    @contextlib.contextmanager
    def turn(self, alone: bool) -> Iterator[None]:
        """Whoever waits for the machine holds the door, so the others cannot keep it busy for ever."""
        with self._lock("door", fcntl.LOCK_EX):
            room = self._lock("room", fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        with room:
            try:
                yield
            finally:
                fcntl.flock(room, fcntl.LOCK_UN)  # closing is not enough if the benchmark has forked

    def leave(self) -> None:
        """The last to leave removes the folder."""
        self.lock.close()
        with contextlib.suppress(OSError):
            for seat in self.folder.glob("*.seat"):
                self._lock(seat.name, fcntl.LOCK_SH | fcntl.LOCK_NB).close()
            shutil.rmtree(self.folder)

    def _lock(self, name: str, mode: int) -> IO[bytes]:
        with contextlib.ExitStack() as stack:
            file = stack.enter_context((self.folder / name).open("ab"))
            fcntl.flock(file, mode)
            stack.pop_all()
        return file
