"""Stands in for pytest-codspeed: its options, markers, fixtures and module. None of its instruments ever runs."""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import inspect
import sys
import types
from typing import Any, Callable, Mapping, Sequence

import pytest

from ..calls import Call
from ..messages import Counts, Limits

PACKAGE, MODULE = "pytest_codspeed", "pytest_codspeed.plugin"
VERSION = "5.1.0"  # the newest whose interface this follows
MARKERS = ("codspeed_benchmark", "benchmark")  # the first one wins
OPTIONS: dict[str, dict[str, Any]] = {
    "--codspeed": {"action": "store_true"},
    "--codspeed-mode": {},
    "--codspeed-warmup-time": {"type": float},
    "--codspeed-max-time": {"type": float},
    "--codspeed-max-rounds": {"type": int},
}
ROUND_SECONDS = 1e-3  # CodSpeed's default `min_time`: a million ticks of the clock
WARM_UP_CALLS = 1  # after the first. CodSpeed makes at least these two before it takes a time

HandOver = Callable[[Any, Call, "Counts | None"], Any]  # takes a fixture, its call and the counts of `pedantic`


class BenchmarkFixture:
    """CodSpeed's fixture, with those attributes of pytest-benchmark's that tests commonly set or ask for."""

    enabled, disabled = True, False

    def __init__(self, name: str, hand_over: HandOver) -> None:
        self.name, self.group, self.stats = name, None, None
        self.extra_info: dict[str, object] = {}
        self._hand_over, self._is_used = hand_over, False

    def __call__(self, target: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        return self._measure(Call(target, args, kwargs), None)

    def pedantic(
        self,
        target: Callable[..., Any],
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
        setup: Callable[..., Any] | None = None,
        teardown: Callable[..., object] | None = None,
        rounds: int = 1,
        warmup_rounds: int = 0,
        iterations: int = 1,
    ) -> Any:
        if rounds < 1 or iterations < 1 or warmup_rounds < 0:
            raise ValueError("`rounds` and `iterations` must be positive, and `warmup_rounds` must not be negative")
        if setup and iterations > 1:
            raise ValueError("`setup` cannot be used with several iterations; use several rounds")
        call = Call(target, args, kwargs or {}, setup, teardown)
        return self._measure(call, Counts(rounds, iterations, warmup_rounds))

    def _measure(self, call: Call, counts: Counts | None) -> Any:
        if self._is_used:  # only the first call would be timed
            raise RuntimeError("the benchmark fixture can be used only once in a test")
        self._is_used = True
        return self._hand_over(self, call, counts)


class CodSpeedFixture:
    """The plugin that gives `codspeed_benchmark`. It takes the names of pytest-codspeed's own."""

    is_codspeed_enabled = True  # for a conftest.py that asks pytest-codspeed's `get_plugin`

    def __init__(self, hand_over: HandOver) -> None:
        self.hand_over = hand_over

    def pytest_configure(self, config: Any) -> None:
        for name in MARKERS:
            config.addinivalue_line("markers", f"{name}: time the whole test, unless it takes a benchmark fixture")

    @pytest.fixture
    def codspeed_benchmark(self, request: Any) -> BenchmarkFixture:
        return BenchmarkFixture(request.node.name, self.hand_over)


class PlainFixture(CodSpeedFixture):
    """The plugin that gives `benchmark` too, where pytest-benchmark does not."""

    @pytest.fixture
    def benchmark(self, request: Any) -> BenchmarkFixture:
        return BenchmarkFixture(request.node.name, self.hand_over)


def provide_module() -> bool:
    """Let a suite import pytest-codspeed's names where that is not installed. Returns whether it is installed."""
    if importlib.util.find_spec(PACKAGE):
        return True
    for name in (PACKAGE, MODULE):
        module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, is_package=name == PACKAGE))
        vars(module).update(BenchmarkFixture=BenchmarkFixture, __version__=VERSION)
        sys.modules[name] = module
    vars(sys.modules[PACKAGE])["plugin"] = sys.modules[MODULE]
    return False


def add_missing_options(parser: Any) -> None:
    """Accept the options that no plugin or conftest.py has added. Old versions of pytest-codspeed have only one."""
    known = parser.parse_known_args([])
    for flag, how in OPTIONS.items():
        if not hasattr(known, flag[2:].replace("-", "_")):
            parser.addoption(flag, **how)


def replace_plugin(config: Any, hand_over: HandOver, has_pytest_benchmark: bool) -> None:
    """Take pytest-codspeed's plugin out before it is configured, which is when it sets up an instrument."""
    plugins = config.pluginmanager
    if (real := sys.modules.get(MODULE)) and plugins.is_registered(real):
        plugins.unregister(real)
    plugins.set_blocked(MODULE)
    plugins.register((CodSpeedFixture if has_pytest_benchmark else PlainFixture)(hand_over), "codspeed_plugin")
    plugins.register(types.ModuleType(PACKAGE), "codspeed")  # for `hasplugin`


def marker(item: Any) -> Any:
    """The marker that holds a test's options, or None."""
    return next(filter(None, map(item.get_closest_marker, MARKERS)), None)


def apply_rules(call: Call, counts: Counts | None, options: Mapping[str, Any], config: Any) -> None:
    """Make a call as CodSpeed would. `options` are its marker's, which overrule those of the command line."""
    seconds = options.get("max_time") or config.option.codspeed_max_time or Limits.seconds
    rounds = options.get("max_rounds") or config.option.codspeed_max_rounds
    if rounds:
        seconds = min(seconds, rounds * (options.get("min_time") or ROUND_SECONDS))
    least_rounds = min(rounds or 1, Limits.least_rounds)
    call.asked = counts or Limits(float(seconds), least_rounds, WARM_UP_CALLS, may_run_once=True)
    call.disable_gc = True


def bind_setup(call: Call) -> None:
    """Give `pedantic`'s setup the call's arguments if it takes them: CodSpeed passes them, pytest-benchmark none."""
    if call.setup and (call.args or call.kwargs):
        try:
            inspect.signature(call.setup).bind(*call.args, **call.kwargs)
        except (TypeError, ValueError):
            return
        call.setup = functools.partial(call.setup, *call.args, **call.kwargs)
