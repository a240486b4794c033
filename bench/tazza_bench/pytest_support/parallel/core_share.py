"""Shares one machine's cores among the xdist workers that run on it.

The workers have no connection to each other, so they agree through files in one temporary folder:

- `N.lock` is held by the worker with the number N for as long as it lives.
- `N.json` lists the cores that worker N may use.
- `machine.lock` is held while a test runs: shared by ordinary tests, and exclusively by one that must run alone.
- `queue.lock` is held while waiting for `machine.lock`.
"""

import contextlib
import hashlib
import json
import platform
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from tazza_gate.system import affinity
from tazza_gate.system.files import write_json
from tazza_gate.system.locks import locked, locked_at_once


class CoreShare:
    """One worker's part of the machine."""

    def __init__(self, run: str) -> None:
        name = hashlib.sha256(f"{run} {platform.node()}".encode()).hexdigest()[:24]
        self._folder = Path(tempfile.gettempdir(), f"tazza-workers-{name}")
        self._folder.mkdir(mode=0o700, exist_ok=True)
        self._number_lock = contextlib.ExitStack()
        self._number = self._take_free_number()
        write_json(self._folder / f"{self._number}.json", affinity.cores())

    def worker_count(self) -> int:
        """The number of workers on this machine. xdist starts no test before all of them have been set up."""
        return len(list(self._folder.glob("*.json")))

    def own_cores(self) -> list[int]:
        """This worker's cores. Every worker divides the same lists in the same way, so no two get the same core."""
        files = [self._folder / f"{number}.json" for number in range(self.worker_count())]
        return affinity.divide([json.loads(file.read_text()) for file in files])[self._number]

    @contextlib.contextmanager
    def running_test(self, alone: bool) -> Iterator[None]:
        """Wait until a test may run: until no other test runs if it must be `alone`, or else until none runs alone."""
        with contextlib.ExitStack() as while_running:
            # Without the queue, overlapping shared locks could keep an exclusive one waiting for ever.
            with locked(self._folder / "queue.lock"):
                while_running.enter_context(locked(self._folder / "machine.lock", shared=not alone))
            yield

    def close(self) -> None:
        """Give up this worker's number, and remove the folder if no other worker is left."""
        self._number_lock.close()
        with contextlib.suppress(OSError):  # another worker still holds its number, or has removed the folder
            for lock in self._folder.glob("[0-9]*.lock"):
                with locked_at_once(lock, shared=True):
                    pass
            shutil.rmtree(self._folder)

    def _take_free_number(self) -> int:
        """Lock the lowest number that no living worker has, so that a lost worker's replacement gets its cores."""
        number = 0
        while True:
            try:
                self._number_lock.enter_context(locked_at_once(self._folder / f"{number}.lock"))
            except BlockingIOError:
                number += 1
            else:
                return number
