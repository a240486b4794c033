"""Runs work in a copy of this process, so that what it changes or allocates is gone afterwards."""

from __future__ import annotations

import os
import signal
from typing import Callable

DONE = 113  # the copy's exit code. It is not 0, since the work may end the process with that before it is done


def run_in_fork(work: Callable[[], object]) -> str:
    """Wait for a fork that does `work`. Returns how it died, or nothing if the work was done."""
    if not (child := os.fork()):
        code = 1
        try:
            work()
            code = DONE
        finally:
            os._exit(code)
    _, status = os.waitpid(child, 0)
    if os.WIFSIGNALED(status):
        return f"it crashed: {signal.strsignal(os.WTERMSIG(status))}"
    return "" if os.WEXITSTATUS(status) == DONE else f"it exited with code {os.WEXITSTATUS(status)}"
