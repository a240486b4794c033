"""How the workers on one machine share it. They agree through file locks, which a worker's death releases."""

import contextlib
import fcntl
import hashlib
import itertools
import json
import platform
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from tazza_gate.system import affinity
from tazza_gate.system.files import write_json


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
        write_json(self.folder / f"{self.number}.json", affinity.cores())

    def share(self) -> tuple[list[int], int]:
        """This worker's cores, and the number of workers. xdist starts no test before all of them are seated."""
        count = len(list(self.folder.glob("*.json")))
        allowed = [json.loads((self.folder / f"{number}.json").read_text()) for number in range(count)]
        return affinity.divide(allowed)[self.number], count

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
