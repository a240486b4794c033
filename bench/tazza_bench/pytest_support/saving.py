"""Makes pytest-benchmark's files whole or absent. By itself it writes in place, and a full disk leaves half a file."""

import functools
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

from tazza_bench.pytest_support import parallel
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_text


class Saving:
    def __init__(self) -> None:
        self.failures: list[str] = []

    @pytest.hookimpl(wrapper=True, tryfirst=True)  # pytest-benchmark saves at the start of its own wrapper
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        from pytest_benchmark.storage.file import FileStorage

        stock = parallel.benchmark_session(session.config)
        stock.save_json = functools.partial(self._write_json, stock)
        if isinstance(stock.storage, FileStorage):
            stock.storage.save = functools.partial(self._store, stock.storage, stock.storage.save)
        yield
        if self.failures:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR

    @pytest.hookimpl(tryfirst=True)  # on a regression, pytest-benchmark's summary raises
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        for failure in self.failures:
            terminalreporter.line(f"tazza: error: {failure}", red=True)

    def _write_json(self, stock: Any, content: Any) -> None:
        from pytest_benchmark.utils import safe_dumps

        try:
            write_text(Path(stock.json), safe_dumps(content, ensure_ascii=True, indent=4))
        except BadInput as error:
            self.failures.append(str(error))
        else:
            stock.logger.info(f"Wrote benchmark data in: {stock.json}", purple=True)

    def _store(self, storage: Any, save: Callable[[Any, str], None], content: Any, name: str) -> None:
        """It always takes a new name, so only that file is at stake."""
        before = set(storage.query())
        try:
            save(content, name)
        except OSError as error:
            for partial in set(storage.query()) - before:
                partial.unlink()
            self.failures.append(f"cannot save the run in {storage}: {error.strerror}")
