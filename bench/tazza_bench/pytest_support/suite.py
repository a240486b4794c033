"""Runs pytest on the installed scenarios and on a project's own scenarios and models, for `tazza suite`."""

import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import pytest

from tazza_bench.core.scenario import SIZES
from tazza_bench.project import discovery, tracked
from tazza_bench.pytest_support import collectors
from tazza_bench.pytest_support.internals import of_benchmark
from tazza_gate.system.errors import Broken

PACKAGE = Path(__file__).parents[1]
STORAGE_OPTIONS = ("--benchmark-save", "--benchmark-autosave", "--benchmark-compare")
# The settings and conftest files of whatever project is in the current folder do not apply to this suite.
ISOLATED = ("-c", os.devnull, "--noconftest", f"--rootdir={PACKAGE}", "-p", "no:cacheprovider")

Outcome = Literal["pass", "regression", "usage", "broken"]


def run(arguments: Sequence[str], own: discovery.Found) -> Outcome:
    """Time every case, with further `arguments` for pytest. `own` holds the scenarios of the current project."""
    own.require_whole()
    selection = ["-p", "tazza_bench.plugin", "--benchmark-only", *_files(own)]
    tests = _Outcomes()
    with tempfile.TemporaryDirectory() as unused:
        # pytest-benchmark makes its storage folder even when it has nothing to keep there.
        stores = any(argument.startswith(STORAGE_OPTIONS) for argument in arguments)
        storage = [] if stores else [f"--benchmark-storage={unused}"]
        try:
            code = pytest.main([*ISOLATED, *selection, *storage, *arguments], [tests, collectors.OnlyScenarios(own)])
        except Exception as error:
            if of_benchmark.is_regression(error):  # pytest-benchmark has listed the cases
                return "regression"
            raise
    if code != pytest.ExitCode.OK:
        return "usage" if code == pytest.ExitCode.USAGE_ERROR else "broken"
    if tests.skipped and not tests.passed:
        raise Broken("every case was skipped, so nothing was measured")
    return "pass"


def _files(own: discovery.Found) -> list[str]:
    project = tracked.project_file(Path.cwd())
    models = [project] if any(tracked.cases(project, size) for size in SIZES) else []
    scenarios = dict.fromkeys(kind.file for kind in own.kinds.values())
    return [str(file) for file in (PACKAGE / "test_scenarios.py", *models, *scenarios)]


class _Outcomes:
    """A plugin that notes whether any test passed, and whether any was skipped."""

    passed = skipped = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.passed |= report.passed and report.when == "call"
        self.skipped |= report.skipped
