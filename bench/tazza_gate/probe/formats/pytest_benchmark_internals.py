"""All that the probe uses of pytest-benchmark's internals."""

from __future__ import annotations

from typing import Any, Callable

SUPPORTED = "3.4 to 5"
METHODS = ("_raw", "_raw_pedantic", "_make_stats")
ATTRIBUTES = ("_disable_gc", "_max_time", "_min_rounds", "_warmup", "stats")


class Unsupported(Exception):
    def __init__(self, name: str) -> None:
        from pytest_benchmark import __version__

        super().__init__(f"pytest-benchmark {__version__} lacks `{name}`; the gate supports versions {SUPPORTED}")


def is_loaded(config: Any) -> bool:
    return hasattr(config.option, "benchmark_calibration_precision")  # a conftest.py may add the better known options


def keep_other_tests(config: Any) -> None:
    """Keep `--benchmark-only`, which a conftest.py may ask for, from skipping the tests without the fixture."""
    _require(config, ("_benchmarksession",))
    _require(config._benchmarksession, ("only",))
    config._benchmarksession.only = False


def replace_timing(plain: Callable[..., Any], pedantic: Callable[..., Any]) -> None:
    """Make `benchmark(...)` and `benchmark.pedantic(...)` call these, with the fixture first."""
    from pytest_benchmark.fixture import BenchmarkFixture

    _require(BenchmarkFixture, METHODS)
    BenchmarkFixture._raw = lambda *args, **kwargs: plain(*args, **kwargs)  # a function, so that it gets the fixture
    BenchmarkFixture._raw_pedantic = lambda *args, **kwargs: pedantic(*args, **kwargs)


class Fixture:
    def __init__(self, fixture: Any) -> None:
        _require(fixture, ATTRIBUTES)
        self.fixture = fixture
        self.disables_gc = bool(fixture._disable_gc)
        self.max_seconds, self.least_rounds = float(fixture._max_time), int(fixture._min_rounds)
        self.warm_up_calls = int(fixture._warmup or 0)

    def record(self, calls: int, seconds: float) -> None:
        """Add a round to the fixture's statistics, for a test that reads them afterwards."""
        (self.fixture.stats or self.fixture._make_stats(calls)).stats.update(seconds / calls)


def _require(owner: object, names: tuple[str, ...]) -> None:
    for name in names:
        if not hasattr(owner, name):
            raise Unsupported(name)
