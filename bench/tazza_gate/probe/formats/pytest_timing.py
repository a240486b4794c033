"""Decides which tests are benchmarks and by whose rules each is called, and hands their calls to the session."""

from __future__ import annotations

from typing import Any, Iterable, Mapping

import pytest

from ..calls import Call
from ..messages import Counts, Limits
from ..session import Session
from . import codspeed, whole_test
from . import pytest_benchmark_internals as internals
from .pytest_sources import FIXTURES

SHORT_SECONDS = 0.05  # a suite that warms up by itself does so in proportion to pytest-benchmark's time, and need not
WARM_UP_CALLS = 100_000  # pytest-benchmark's default `warmup_iterations`


def takes_fixture(item: Any) -> bool:
    return not FIXTURES.isdisjoint(getattr(item, "fixturenames", ()))


def may_be_benchmark(item: Any) -> bool:
    return takes_fixture(item) or (isinstance(item, pytest.Function) and codspeed.marker(item) is not None)


class Timer:
    def __init__(self, session: Session, config: Any, has_codspeed: bool) -> None:
        """Take the timing over from both plugins. pytest has parsed its options, and not yet configured them."""
        self.session, self.config = session, config
        self.has_pytest_benchmark = internals.is_loaded(config)
        self.is_codspeed_asked = bool(config.option.codspeed)
        self.is_codspeed_suite = self.is_codspeed_asked or has_codspeed
        self.max_seconds = float(getattr(config.option, "benchmark_max_time", Limits.seconds))  # the project's own
        self.item: Any = None  # the current test
        self.options: Mapping[str, Any] = {}  # of its marker
        codspeed.replace_plugin(config, self.hand_over, self.has_pytest_benchmark)
        if self.has_pytest_benchmark:
            internals.replace_timing(self.plain, self.pedantic)

    def bystanders(self, items: Iterable[Any]) -> set[Any]:
        """The plain tests in a class or module whose `benchmark` marker is there to configure pytest-benchmark."""
        if self.is_codspeed_suite or not self.has_pytest_benchmark:
            return set()
        configuring, inheriting = set(), {}
        for item in items:
            holders = [node for node, _ in item.iter_markers_with_node("benchmark")]
            if takes_fixture(item):
                configuring.update(holders)
            elif holders and not item.get_closest_marker("codspeed_benchmark"):
                inheriting[item] = holders[0]
        return {item for item, holder in inheriting.items() if holder in configuring}

    def prepare(self, item: Any) -> None:
        """Get a benchmark ready to be run by pytest."""
        marker = codspeed.marker(item)
        self.item, self.options = item, marker.kwargs if marker else {}
        if (shared := item.get_closest_marker("benchmark")) and "max_rounds" in shared.kwargs:
            known = {name: value for name, value in shared.kwargs.items() if name != "max_rounds"}
            item.add_marker(pytest.mark.benchmark(**known), append=False)  # pytest-benchmark refuses that option
        if not takes_fixture(item):
            whole_test.time_function(item, lambda call: self.hand_over(None, call, None))

    def plain(self, fixture: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return self.hand_over(fixture, Call(function, args, kwargs), None)

    def pedantic(self, fixture: Any, function: Any, args: Any = (), kwargs: Any = None, **given: Any) -> Any:
        call = Call(function, args, kwargs or {}, given.get("setup"), given.get("teardown"))
        return self.hand_over(fixture, call, Counts(given["rounds"], given["iterations"], given["warmup_rounds"]))

    def hand_over(self, fixture: Any, call: Call, counts: Counts | None) -> Any:
        """Have a call timed, and return a result of it. A whole test has no fixture."""
        if fixture is None or isinstance(fixture, codspeed.BenchmarkFixture):
            is_codspeeds = self.is_codspeed_suite or "benchmark" not in self.item.fixturenames
            codspeed.bind_setup(call)
            self._apply_marker(call, counts)
        else:
            is_codspeeds = self.is_codspeed_asked and not hasattr(fixture, "tazza_is_warm")
            if is_codspeeds:
                codspeed.bind_setup(call)
            self._apply_fixture(fixture, call, counts)
        if is_codspeeds:
            codspeed.apply_rules(call, counts, self.options, self.config)
        call.parts = getattr(fixture, "tazza_parts", None)
        call.counts = getattr(fixture, "tazza_counts", {})
        call.gpu_bytes = getattr(fixture, "tazza_gpu_bytes", None)
        result = self.session.measure(call)
        if fixture is not None:
            fixture.tazza_is_checked = self.session.is_checked
        return result

    def _apply_fixture(self, fixture: Any, call: Call, counts: Counts | None) -> None:
        """Make a call as pytest-benchmark's fixture would."""
        known = internals.Fixture(fixture)
        seconds = self.max_seconds if known.max_seconds == SHORT_SECONDS else known.max_seconds  # or a marker's
        if getattr(fixture, "tazza_is_warm", False):  # its counts follow from SHORT_SECONDS, and are no limit
            call.asked = Limits(seconds, known.least_rounds, is_warm=True)
        else:
            call.asked = counts or Limits(seconds, known.least_rounds, known.warm_up_calls)
        call.disable_gc, call.on_round = known.disables_gc, known.record

    def _apply_marker(self, call: Call, counts: Counts | None) -> None:
        """Make a call as pytest-benchmark would, where it is not there to read the marker."""
        option = self.options.get
        warm_up_calls = int(option("warmup_iterations", WARM_UP_CALLS)) if option("warmup") else 0
        seconds, rounds = option("max_time") or Limits.seconds, option("min_rounds") or Limits.least_rounds
        call.asked = counts or Limits(float(seconds), int(rounds), warm_up_calls)
        call.disable_gc = bool(option("disable_gc"))
