"""Tells a process that has hung from one that compiles."""

import contextlib
import os
import signal
import time
from collections.abc import Callable
from pathlib import Path

from tazza_gate.probe.compiler_internals import is_compiling

LOOKS = 4  # at a silent process's stacks, within one timeout
COMPILE_TIMEOUTS = 10  # that a compilation may take. Dynamo never ends if it traces an endless loop
LEAST_COMPILE_SECONDS = 300.0  # a short timeout is meant for the calls
DUMP_SECONDS = 0.25  # for a process to write its stacks


class Silence:
    """The wait for one reply. Its timeout starts anew whenever the process is seen to compile."""

    def __init__(self, timeout: float, stacks: Callable[[], str], clock: Callable[[], float] = time.monotonic) -> None:
        self.timeout, self.stacks, self.clock = timeout, stacks, clock
        self.start = self.last_look = self.last_compiling = clock()

    def problem(self, source: str) -> str:
        """Why to wait no longer, if that is so. `source` says where the timeout comes from."""
        now, most = self.clock(), max(COMPILE_TIMEOUTS * self.timeout, LEAST_COMPILE_SECONDS)
        if now < min(self.last_look + self.timeout / LOOKS, self.last_compiling + self.timeout):
            return ""
        self.last_look = now
        if is_compiling(self.stacks()):
            self.last_compiling = now
            return f"it hung: still compiling after {most:g} s ({source})" * (now >= self.start + most)
        return f"it hung: no answer within {self.timeout:g} s ({source})" * (now >= self.last_compiling + self.timeout)


def dump_stacks(group: int, file: Path) -> str:
    """Have a probe and its forks append their stacks to `file`. Other programs ignore that signal."""
    file.write_bytes(b"")
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGURG)
    time.sleep(DUMP_SECONDS)
    return file.read_text(errors="replace")
