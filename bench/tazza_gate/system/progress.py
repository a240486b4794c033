"""Shows what a command is doing. There is no spinner, since its thread would run during the timings."""

import contextlib
import math
import time
from typing import TextIO

TERMINAL_SECONDS = 0.1  # between updates: as often as anyone can read
LOG_SECONDS = 10.0  # between lines: shows life in CI without filling the log


class Progress:
    """One line that is rewritten on a terminal. In a log: a line for each stage, and one every few seconds."""

    def __init__(self, stream: TextIO, quiet_seconds: float = 0) -> None:
        self.stream, self.is_terminal = stream, stream.isatty()
        self.quiet_seconds = quiet_seconds  # at the start, in which nothing is shown
        self.started, self.shown_at, self.stage, self.width = time.monotonic(), -math.inf, "", 0

    def __call__(self, doing: str) -> None:
        now, stage = time.monotonic(), doing.partition(" ")[0]
        if now - self.started < self.quiet_seconds:
            return
        if stage != self.stage or now - self.shown_at > (TERMINAL_SECONDS if self.is_terminal else LOG_SECONDS):
            self.shown_at, self.stage = now, stage
            self._write(f"tazza: {now - self.started:3.0f} s  {doing}")

    def close(self) -> None:
        if self.is_terminal:
            self._write("")

    def _write(self, line: str) -> None:
        with contextlib.suppress(OSError):  # the verdict matters more than a reader that has left
            self.stream.write(f"\r{' ' * self.width}\r{line}" if self.is_terminal else f"{line}\n")
            self.stream.flush()
        self.width = len(line)
