"""Timing under pytest-xdist, which pytest-benchmark refuses by itself. docs/scenarios.md says what users see."""

from pathlib import Path
from typing import Any

import pytest

from tazza_bench.core.target import Target
from tazza_gate.system.errors import BadInput

MARKER = "whole_machine"
KEY = "tazza"  # in xdist's `workerinput`, and on the reports that workers send
ASKING = ("only", "enable", "json", "save", "autosave", "compare")  # pytest-benchmark's options that ask for timings


def configure(config: pytest.Config, target: Target) -> None:
    """Must come before the plugins of pytest-benchmark and xdist are configured."""
    if KEY in getattr(config, "workerinput", ()):
        from tazza_bench.pytest_support.parallel.worker import Worker

        config.pluginmanager.register(Worker(config, target))
    elif config.getoption("tx", None) and wants_timings(config):
        if not config.getoption("collectonly"):
            from tazza_bench.pytest_support.parallel.controller import Controller

            config.pluginmanager.register(Controller(config))
    else:
        return
    config.pluginmanager.register(_Permit(config))


def wants_timings(config: pytest.Config) -> bool:
    def given(name: str) -> bool:
        return bool(config.getoption(f"benchmark_{name}"))

    is_off = (given("disable") and not given("enable")) or (given("skip") and not given("only"))
    return any(map(given, ASKING)) and not is_off


def benchmark_session(config: pytest.Config) -> Any:
    return config.pluginmanager.get_plugin("pytest-benchmark")


def checked_out() -> str | None:
    """The commit that pytest-benchmark would save with results from this folder."""
    from tazza_gate.system.git import Repository

    try:
        return Repository(Path.cwd()).find("HEAD")
    except BadInput:
        return None


class _Permit:
    """pytest-benchmark turns itself off under xdist, then objects to --benchmark-only. So it learns of that late."""

    def __init__(self, config: pytest.Config) -> None:
        self.only, config.option.benchmark_only = config.option.benchmark_only, False

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        stock = benchmark_session(session.config)
        stock.only = session.config.option.benchmark_only = self.only
        stock.disabled = stock.skip = stock.xdist_warning = False
