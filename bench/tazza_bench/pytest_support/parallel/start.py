"""Decides whether a run times its cases under xdist, and registers the controller's or the worker's part if so."""

import pytest

from tazza_bench.core.target import Target
from tazza_bench.machine import quota
from tazza_bench.pytest_support.internals import of_benchmark, of_xdist
from tazza_bench.pytest_support.parallel import KEY
from tazza_bench.pytest_support.parallel.controller import Controller
from tazza_bench.pytest_support.parallel.worker import Worker
from tazza_gate.system import affinity

ASKING = ("only", "enable", "json", "save", "autosave", "compare")  # pytest-benchmark's options that ask for timings


def configure(config: pytest.Config, target: Target) -> None:
    """Register this process's part. It must be called before pytest-benchmark and xdist are configured."""
    if of_xdist.received(config, KEY):
        config.pluginmanager.register(Worker(config, target))
    elif config.getoption("tx", None) and wants_timings(config):
        if not config.getoption("collectonly"):
            config.pluginmanager.register(Controller(config))
    else:
        return
    config.pluginmanager.register(_EnableTiming(config))


def wants_timings(config: pytest.Config) -> bool:
    """Whether the options ask for timings, and do not also turn them off."""

    def given(name: str) -> bool:
        return bool(config.getoption(f"benchmark_{name}"))

    is_off = (given("disable") and not given("enable")) or (given("skip") and not given("only"))
    return any(map(given, ASKING)) and not is_off


def worker_count(config: pytest.Config) -> int:
    """The number for `-n auto` or `-n logical`. xdist's own would count cores that this process may not use."""
    name = str if config.getoption("numprocesses") == "logical" else affinity.physical
    return min(len(set(map(name, affinity.cores()))), quota.usable_cores())


class _EnableTiming:
    """Turns pytest-benchmark back on. Under xdist it turns itself off, and then refuses --benchmark-only."""

    def __init__(self, config: pytest.Config) -> None:
        self.is_benchmark_only = of_benchmark.hide_benchmark_only(config)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        of_benchmark.enable_under_xdist(session.config, self.is_benchmark_only)
