"""The profile of a pytest benchmark. The gate's own adapter runs the test, so the same call is measured."""

import contextlib
import dataclasses
import io
import os
import sys
import tempfile
from types import SimpleNamespace
from typing import Any, cast
from unittest import mock

import pytest

from tazza_bench import profiling
from tazza_bench.core.checks import WrongResult
from tazza_bench.core.scenario import RunLength
from tazza_bench.profiling.profile import MOST_STEPS, Profile
from tazza_gate.probe.calls import Call, Caller
from tazza_gate.probe.formats.pytest_plugin import Plugin
from tazza_gate.probe.messages import Setup
from tazza_gate.probe.session import Session
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.text import first_few

LENGTH = RunLength(3, MOST_STEPS, 1)


class _Profiler:
    """Stands in for the probe's session."""

    is_checked = False

    def __init__(self, with_slices: bool) -> None:
        self.with_slices = with_slices
        self.profile: Profile | None = None

    def measure(self, call: Call) -> Any:
        caller = Caller(call, profiling.PATIENCE)
        profile = profiling.of_calls(caller, LENGTH)
        slices = list(profile.slices()) if self.with_slices else []  # while the test's fixtures last
        self.profile = dataclasses.replace(profile, slices=lambda: slices)
        return caller.result()


class _OneTest(Plugin):
    """Runs the one benchmark that was collected, if there is only one."""

    names: list[str] | None = None

    def pytest_runtestloop(self, session: Any) -> bool:
        items = list(filter(self.is_benchmark, session.items))
        self.names = list(map(self.name, items))
        if len(items) == 1:
            self.timer.prepare(items[0])
            items[0].ihook.pytest_runtest_protocol(item=items[0], nextitem=None)
        return True


def measure(test: str, with_slices: bool) -> tuple[str, Profile]:
    """Run the test of an id in this process. It gives the test's whole id, and the profile of its call."""
    if not os.path.isfile(file := test.partition("::")[0]):
        raise BadInput(
            f"there is no file {file}; give a test's id as pytest takes it, such as test_model.py::test_train"
        )
    here, profiler, output = os.getcwd(), _Profiler(with_slices), io.StringIO()
    setup = SimpleNamespace(root=here, project=here, wanted=None, skip_missing_paths=False, models=[])
    plugin = _OneTest(cast(Setup, setup), cast(Session, profiler))
    sys.path.insert(0, here)  # as under `python -m pytest`
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, TMPDIR=folder),
        contextlib.redirect_stdout(output),
        contextlib.redirect_stderr(output),
    ):
        code = pytest.main([test, "-s", "-o", f"cache_dir={folder}"], plugins=[plugin])
    if code == pytest.ExitCode.INTERRUPTED and not plugin.uncollected:
        raise KeyboardInterrupt
    for ending in plugin.uncollected.values():
        raise BadInput(
            f"{file} {'is skipped' if ending.outcome == 'skipped' else 'cannot be imported'}: {ending.message}"
        )
    if plugin.names is None:
        errors = [
            line for line in output.getvalue().splitlines() if line.startswith(("ERROR: ", "E  ", "INTERNALERROR"))
        ]
        raise BadInput(
            f"pytest cannot run {test}: {errors[-1].removeprefix('ERROR: ') if errors else f'exit code {code}'}"
        )
    if not plugin.names:
        raise BadInput(f"{test} has no benchmark; a test must take the `benchmark` fixture, or have CodSpeed's marker")
    if len(plugin.names) > 1:
        raise BadInput(f"{test} has {len(plugin.names):,} benchmarks; choose one: {first_few(plugin.names)}")
    (name,), mishap = plugin.names, plugin.mishap
    if mishap and mishap.outcome == "failed":
        message = f"{name} failed: {mishap.message}\nFor the traceback: pytest {name}"
        raise WrongResult(message) if profiler.profile else Broken(message)
    if mishap or not profiler.profile:
        raise Broken(f"{name} measured nothing: {mishap.message if mishap else 'it never calls `benchmark`'}")
    return name, profiler.profile
