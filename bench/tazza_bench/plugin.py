"""The pytest plugin: its options, a project's own scenarios and models, and the fixture that times them.

No entry point loads it, since pytest would then rewrite all of tazza's modules, and meet it in every run. The
conftest.py that `tazza init` writes does, or `-p`, or else the first file with a scenario, during collection.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from tazza_bench.machine import description
from tazza_bench.project.declared import is_declared
from tazza_bench.pytest_support import collectors, configuring, options, stash
from tazza_bench.pytest_support.internals import of_pytest
from tazza_bench.pytest_support.parallel import start
from tazza_bench.pytest_support.timer import Timer


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    if not of_pytest.has_session_started(pluginmanager):
        options.add_to(parser)


def pytest_configure(config: pytest.Config) -> None:
    configuring.configure(config)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    return start.worker_count(config) if start.wants_timings(config) else None


def pytest_report_header(config: pytest.Config) -> list[str]:
    return configuring.header(config)


def pytest_benchmark_update_machine_info(config: pytest.Config, machine_info: dict[str, Any]) -> None:
    if (target := config.stash[stash.TARGET]).is_gpu and not stash.lacks_gpu(config):
        machine_info["gpu"] = description.describe(target)["gpu"]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return collectors.models_collector(file_path, parent)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, obj: Any) -> list[pytest.Function] | None:
    return collectors.items(collector, obj) if is_declared(obj) else None


@pytest.fixture
def tazza_timer(benchmark: object, pytestconfig: pytest.Config) -> Iterator[Timer]:
    """Prepares a scenario, times it with `benchmark`, and checks its result."""
    with contextlib.closing(Timer(benchmark, pytestconfig)) as timer:
        yield timer
