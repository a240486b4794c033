"""A gate's temporary folder and processes, none of which outlives it.

A suspended process cannot notice that the gate was killed, and a killed gate cannot clean up. So this file is also run
as a watcher, in a session of its own, that waits for the gate's end of a pipe to close. It knows the gate's processes
by a mark in their environment, which also finds those that a benchmark has detached.
"""

import contextlib
import errno
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

MARK = "TAZZA_GATE"  # the variable that marks the gate's processes; it holds the scratch folder
MAX_LOG_BYTES = 4000  # holds a traceback's cause or a compiler's last error
LEAST_FREE_BYTES = 1 << 20  # a full disk may still show a few free blocks

# These would point a side at the user's repository, or make pytest believe that it is a worker.
WITHHELD = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "PYTEST_XDIST", "PYTEST_CURRENT_TEST")


def inherited() -> dict[str, str]:
    """The variables of the environment that child processes get."""
    return {name: value for name, value in os.environ.items() if not name.startswith(WITHHELD)}


class Scratch:
    """A temporary folder, and the way to start processes that end with it."""

    def __init__(self, folder: Path, variables: Mapping[str, str] = {}) -> None:
        self.folder, self.variables = folder, variables

    def start(
        self, command: Sequence[str | Path], log: Path, variables: Mapping[str, str] = {}, **options: Any
    ) -> subprocess.Popen[bytes]:
        """Start a process that leads a group of its own, reads nothing and writes to `log`."""
        with log.open("wb") as output:
            return subprocess.Popen(
                command,
                env={**inherited(), **self.variables, **variables, MARK: str(self.folder)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                **{"start_new_session": True, **options},
            )

    def run(self, command: Sequence[str | Path], seconds: float | None, **options: Any) -> tuple[bool, str]:
        """Run a command. Returns whether it succeeded in time, and the end of its output."""
        with tempfile.NamedTemporaryFile(dir=self.folder) as log:
            process = self.start(command, Path(log.name), **options)
            try:
                return process.wait(seconds) == 0, tail(Path(log.name))
            except subprocess.TimeoutExpired:
                return False, f"{tail(Path(log.name))}\nIt did not end within {seconds:g} s."
            finally:
                kill(process)


@contextlib.contextmanager
def scratch(variables: Mapping[str, str] = {}) -> Iterator[Scratch]:
    """Make a scratch folder, and start the watcher that removes it. Every process gets `variables`."""
    folder = Path(tempfile.mkdtemp(prefix="tazza-gate-")).resolve()
    with subprocess.Popen(
        [sys.executable, "-P", __file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        start_new_session=True,
    ):
        _require_free_space(folder)
        try:
            yield Scratch(folder, variables)
        finally:
            _require_free_space(folder)


def _require_free_space(folder: Path) -> None:
    """Raise if the disk is full. Builds and benchmarks then fail with empty logs, and would get the blame."""
    disk = shutil.disk_usage(folder.parent)
    if disk.total and disk.free < LEAST_FREE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(folder.parent))


def kill(process: subprocess.Popen[bytes]) -> None:
    """Kill a process with its whole group, and wait for it."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    process.wait()


def tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - MAX_LOG_BYTES, 0))
        return file.read(MAX_LOG_BYTES).decode(errors="replace").strip()


def _clean_up_after(folder: str) -> None:
    """Wait for the gate to end, then kill its processes and remove its folder."""
    import psutil

    gate = os.getpgid(os.getppid())
    sys.stdin.buffer.read()
    for _ in range(2):  # one may have been starting another
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error, OSError):
                if process.environ().get(MARK) == folder and (group := os.getpgid(process.pid)) != gate:
                    os.killpg(group, signal.SIGKILL)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _clean_up_after(sys.argv[1])
