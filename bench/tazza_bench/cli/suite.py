"""`tazza suite`: `pytest --benchmark-only` on the installed scenarios and the project's own scenarios and models."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tazza_bench.cli.parsing import BROKEN, REGRESSION, USAGE, Commands
from tazza_bench.core.scenario import SIZES
from tazza_bench.project import tracked
from tazza_gate.system.errors import Broken

STORAGE_OPTIONS = ("--benchmark-save", "--benchmark-autosave", "--benchmark-compare")


def register(commands: Commands) -> None:
    commands.add_parser("suite", help="time every scenario; further arguments go to pytest")


def run_suite(arguments: Sequence[str]) -> int:
    import pytest

    from tazza_bench.project import discovery
    from tazza_bench.pytest_support import collectors

    package = Path(__file__).parents[1]
    # The settings and conftest files of whatever project is in the current folder do not apply to this suite.
    isolated = ["-c", os.devnull, "--noconftest", f"--rootdir={package}", "-p", "no:cacheprovider"]
    suite = ["-p", "tazza_bench.plugin", "--benchmark-only", str(package / "test_scenarios.py")]
    project = tracked.project_file(Path.cwd())
    if any(tracked.cases(project, size) for size in SIZES):
        suite.append(str(project))
    own = discovery.load(tracked.project_root(Path.cwd()))
    own.require_whole()
    suite += dict.fromkeys(str(kind.file) for kind in own.kinds.values())
    with tempfile.TemporaryDirectory() as unused:
        # pytest-benchmark makes its storage folder even when it has nothing to keep there.
        stores = any(argument.startswith(STORAGE_OPTIONS) for argument in arguments)
        storage = [] if stores else [f"--benchmark-storage={unused}"]
        try:
            plugins = [outcomes := _Outcomes(), collectors.OnlyScenarios(own)]
            outcome = pytest.main([*isolated, *suite, *storage, *arguments], plugins)
        except Exception as error:
            # Imported late: pytest warns about a plugin that was imported before it started.
            from pytest_benchmark.session import PerformanceRegression

            if isinstance(error, PerformanceRegression):  # pytest-benchmark has listed the cases
                return REGRESSION
            raise
    if outcome == pytest.ExitCode.OK and outcomes.skipped and not outcomes.passed:
        raise Broken("every case was skipped, so nothing was measured")
    return {pytest.ExitCode.OK: 0, pytest.ExitCode.USAGE_ERROR: USAGE}.get(pytest.ExitCode(outcome), BROKEN)


class _Outcomes:
    passed = skipped = False

    def pytest_runtest_logreport(self, report: Any) -> None:
        self.passed |= report.passed and report.when == "call"
        self.skipped |= report.skipped
