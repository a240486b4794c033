"""Shows the engine's log messages, with one line for all the kernels that it compiles."""

import contextlib
import logging
import os
from collections.abc import Callable, Iterator

COMPILING = "tazza.compile"  # the logger that has INFO before each kernel, and DEBUG after it
NOTICE = "compiling kernels, which later runs find in the cache"

# Puts text on the line below, cut at the screen's edge, and leaves the cursor where it was. ERASE removes it again.
BELOW = "\x1bD\x1b[A\x1b7\x1b[E\x1b[?7l{}\x1b[?7h\x1b8"
ERASE = "\x1b[J"


class EngineMessages(logging.Handler):
    """Gives `write` each message, in the form of `pattern`.

    A log gets one line, at the first kernel. In a terminal that line counts the kernels, and is there only meanwhile.
    """

    def __init__(self, write: Callable[[str], object], is_terminal: Callable[[], bool], pattern: str) -> None:
        super().__init__()
        self._output, self._is_terminal, self._pattern = write, is_terminal, pattern
        self._has_announced = self._shows_count = False
        self.kernels = 0

    @contextlib.contextmanager
    def shown(self) -> Iterator[None]:
        log, compiling = logging.getLogger("tazza"), logging.getLogger(COMPILING)
        level = compiling.level
        log.setLevel(logging.INFO)
        compiling.setLevel(logging.DEBUG)
        log.addHandler(self)
        try:
            yield
        finally:
            log.removeHandler(self)
            compiling.setLevel(level)
            self._erase()

    def emit(self, record: logging.LogRecord) -> None:
        self._erase()
        if record.name != COMPILING or record.levelno > logging.INFO:
            self._write(self._pattern.format(record.getMessage()))
        elif record.levelno == logging.INFO:
            self.kernels += 1
            self._shows_count = self._is_terminal() and os.environ.get("TERM") != "dumb"
            if self._shows_count:
                self._write(BELOW.format(f"tazza: {NOTICE}: {self.kernels} so far"))
            else:
                self.announce()

    def announce(self) -> None:
        """Say that kernels are being compiled, unless that has been said."""
        if not self._has_announced:
            self._has_announced = True
            self._write(self._pattern.format(NOTICE))

    def _write(self, text: str) -> None:
        with contextlib.suppress(OSError):  # a closed pipe is no reason for the engine to fail
            self._output(text)

    def _erase(self) -> None:
        if self._shows_count:
            self._shows_count = False
            self._write(ERASE)
