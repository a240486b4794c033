"""A worker times its cases on its own cores, and sends the samples with each test's last report."""

import json
import math
from collections.abc import Generator
from typing import Any

import pytest

from tazza_bench.core.target import Target
from tazza_bench.machine import description, quota
from tazza_bench.pytest_support.parallel import KEY, MARKER, benchmark_session, checked_out, seats
from tazza_gate.system import affinity
from tazza_gate.system.errors import BadInput

SLOWEST = ("test_resnet_train[", "test_inference[", "test_net_construct[")
CONTROLLERS_OPTIONS: dict[str, Any] = {
    **dict.fromkeys(["benchmark_json", "benchmark_save", "benchmark_autosave", "benchmark_compare_fail"]),
    **{"benchmark_compare": [], "benchmark_histogram": []},
}


class Worker:
    runs = 0  # in this process, which a socket server keeps

    def __init__(self, config: pytest.Config, target: Target) -> None:
        given, self.target = vars(config)["workerinput"], target
        self.config, self.name, self.seat = config, given["workerid"], seats.Seat(given[KEY]["run"])
        self.places: dict[pytest.Item, int] = {}
        self.sharing: dict[str, Any] = {}
        self.commit = given[KEY]["commit"]
        self.machine = description.describe()  # before pinning hides the other cores
        config.add_cleanup(self.seat.leave)
        vars(config.option).update(CONTROLLERS_OPTIONS)
        if paths := given[KEY]["paths"]:
            config.args, config.args_source = paths, pytest.Config.ArgsSource.ARGS
        Worker.runs += 1

    @pytest.hookimpl(wrapper=True)
    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> Generator[None]:
        """Those that run alone come first, while nobody is busy. Quick ones come last, and even out the finish."""
        if Worker.runs > 1:
            raise pytest.UsageError(f"{self.name} would time the code that it loaded for an earlier run; restart it")
        if self.commit and (own := checked_out()) not in (None, self.commit):
            raise pytest.UsageError(f"{self.name} is at commit {own!s:.10}; check out {self.commit:.10} there")
        yield
        self.places = {item: place for place, item in enumerate(items)}
        items.sort(key=lambda item: (not item.get_closest_marker(MARKER), not item.name.startswith(SLOWEST)))

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            cores, workers = self.seat.share()
        except BadInput as error:
            raise pytest.UsageError(f"{self.name}: {error}") from None
        share = min(len(cores), (quota.cpu_quota() or math.inf) / workers)
        alone = bool(item.get_closest_marker(MARKER)) or self.target.threads > share or self.target.is_gpu
        cores = affinity.cores() if alone else cores
        self.sharing = {
            "worker": self.name,
            "workers": workers,
            "cores": cores if affinity.CAN_PIN else None,
            "alone": alone or workers == 1,
        }
        with self.seat.turn(alone), affinity.pinned(cores):
            return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if report.when == "teardown":
            timed = benchmark_session(self.config).benchmarks
            sent = {"place": self.places[item], "benchmarks": [self._packed(each) for each in timed if each]}
            setattr(report, KEY, json.dumps(sent, default=lambda value: f"UNSERIALIZABLE[{value!r}]"))
            timed.clear()
        return report

    def _packed(self, timed: Any) -> dict[str, Any]:
        timed.extra_info.setdefault("machine", self.machine)
        timed.extra_info["sharing"] = self.sharing
        samples = {"data": timed.stats.data, "iterations": timed.iterations, "has_error": timed.has_error}
        return {**timed.as_dict(stats=False), **samples}
