"""Makes pytest-benchmark's files whole or absent. By itself it writes in place, and a full disk leaves half a file."""

import functools
from collections.abc import Generator
from pathlib import Path

import pytest

from tazza_bench.pytest_support.internals import of_benchmark
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_text


class Saving:
    """The part of the plugin that writes those files, and fails the run if it cannot."""

    def __init__(self) -> None:
        self.failures: list[str] = []

    def pytest_sessionstart(self, session: pytest.Session) -> None:
        of_benchmark.require_supported(session.config)

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # pytest-benchmark saves at the start of its own wrapper
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        of_benchmark.replace_writing(session.config, self._write, functools.partial(self._write, is_saved_run=True))
        yield
        if self.failures:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    @pytest.hookimpl(tryfirst=True)  # on a regression, pytest-benchmark's summary raises
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for failure in self.failures:
            terminalreporter.line(f"tazza: error: {failure}", red=True)

    def _write(self, file: Path, text: str, is_saved_run: bool = False) -> bool:
        try:
            write_text(file, text)
        except BadInput as error:
            self.failures.append(f"cannot save the run in {file.parent}: {error}" if is_saved_run else str(error))
            return False
        return True
