"""The part of the pytest plugin that deals with a missing GPU: visible skips, or an error where one is required."""

import dataclasses
import functools

import pytest

from tazza_bench.core.options import is_gpu_required
from tazza_bench.core.target import Target
from tazza_gate.system.errors import BadInput

SKIPPED = "no GPU: "


class Gpu:
    """Knows whether a GPU can be used: the run's own if its target is one, and otherwise the default GPU."""

    def __init__(self, target: Target, is_required: bool = False) -> None:
        self.target = target if target.is_gpu else dataclasses.replace(target, backend="pytorch", device="cuda")
        if (is_gpu_required() or is_required) and self.absence:
            raise BadInput(f"a GPU is required, but {self.absence}")

    @functools.cached_property
    def absence(self) -> str | None:
        """Why there is no GPU, or None if there is one.

        It is found only when needed, since it imports torch. A wrong device number on a machine that has a GPU is an
        error, not an absence.
        """
        return self.target.missing_gpu() and dataclasses.replace(self.target, device="cuda").missing_gpu()

    def skip_if_absent(self) -> None:
        if self.absence:
            pytest.skip(SKIPPED + self.absence)

    @pytest.hookimpl(tryfirst=True)  # on a regression, pytest-benchmark's summary raises
    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        reports = terminalreporter.stats.get("skipped", [])
        texts = [each.longrepr[2] for each in reports if isinstance(each.longrepr, tuple)]
        if reasons := [text.partition(SKIPPED)[2] for text in texts if SKIPPED in text]:
            terminalreporter.line(f"tazza: warning: skipped {len(reasons)} GPU case(s): {reasons[0]}", yellow=True)
