"""A worker times its cases on its own cores, and sends the samples with each test's last report."""

import json
import math
from collections.abc import Generator
from typing import Any

import pytest

from tazza_bench.core.target import Target
from tazza_bench.machine import description, quota
from tazza_bench.pytest_support.internals import of_benchmark, of_pytest, of_xdist
from tazza_bench.pytest_support.parallel import KEY, MARKER, Instructions, checked_out
from tazza_bench.pytest_support.parallel.core_share import CoreShare
from tazza_bench.pytest_support.stash import MESSAGES
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.system import affinity
from tazza_gate.system.errors import BadInput

SLOW_TESTS = tuple(f"test_{name}[" for name, kind in SCENARIOS.items() if kind.is_slow)


class Worker:
    """The part of the plugin that runs in a worker."""

    runs = 0  # in this process, which a socket server keeps

    def __init__(self, config: pytest.Config, target: Target) -> None:
        instructions = Instructions(*of_xdist.received(config, KEY))
        self.config, self.target, self.commit = config, target, instructions.commit
        self.name, self.share = of_xdist.received(config, "workerid"), CoreShare(instructions.run)
        self.positions: dict[pytest.Item, int] = {}  # of the tests, in a serial run
        self.sharing: dict[str, object] = {}  # how the current test shares the machine, as its result records that
        self.machine = description.describe()  # before pinning hides the other cores
        config.add_cleanup(self.share.close)
        of_benchmark.disable_saving_and_comparing(config)
        if instructions.paths:
            of_pytest.replace_paths(config, instructions.paths)
        Worker.runs += 1

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """Refuse stale code, and order the tests.

        Those that run alone come first, while no worker is busy. Quick ones come last, and even out the finish.
        """
        if Worker.runs > 1:
            raise pytest.UsageError(f"{self.name} would time the code that it loaded for an earlier run; restart it")
        if self.commit and (own := checked_out()) not in (None, self.commit):
            raise pytest.UsageError(f"{self.name} is at commit {own!s:.10}; check out {self.commit:.10} there")
        yield
        self.positions = {item: position for position, item in enumerate(items)}
        items.sort(key=lambda item: (not item.get_closest_marker(MARKER), not item.name.startswith(SLOW_TESTS)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        """Run a test on this worker's cores, or alone on all of them."""
        try:
            cores, workers = self.share.own_cores(), self.share.worker_count()
        except BadInput as error:
            raise pytest.UsageError(f"{self.name}: {error}") from None
        most_threads = min(len(cores), (quota.cpu_quota() or math.inf) / workers)
        alone = bool(item.get_closest_marker(MARKER)) or self.target.threads > most_threads or self.target.is_gpu
        cores = affinity.cores() if alone else cores
        self.sharing = {
            "worker": self.name,
            "workers": workers,
            "cores": cores if affinity.CAN_PIN else None,
            "alone": alone or workers == 1,
        }
        with self.share.running_test(alone), affinity.pinned(cores):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown":
            timed = of_benchmark.timings(self.config)
            sent = {"position": self.positions[item], "benchmarks": [self._packed(each) for each in timed if each]}
            sent["has_compiled"] = MESSAGES in self.config.stash and self.config.stash[MESSAGES].kernels > 0
            setattr(report, KEY, json.dumps(sent, default=lambda value: f"UNSERIALIZABLE[{value!r}]"))
            timed.clear()
        return report

    def _packed(self, timed: of_benchmark.Timing) -> dict[str, Any]:
        timed.extra_info.setdefault("machine", self.machine)
        timed.extra_info["sharing"] = self.sharing
        return of_benchmark.packed(timed)
