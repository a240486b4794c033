"""The pytest plugin: options, the `scenario` and `target` fixtures, compile progress and the table of results."""

import itertools
import logging
import statistics
from collections.abc import Callable, Generator
from typing import Any

import pytest

from tazza_bench import machine, timing
from tazza_bench.record import rate, record, scaled
from tazza_bench.scenario import SIZES, Scenario, Size, Target
from tazza_bench.scenarios import SCENARIOS

RESULTS = pytest.StashKey[list[tuple[dict[str, Any], str]]]()  # each case's record, and its relative spread

# Whoever gives one of these options is asking for pytest-benchmark's own table.
STOCK_TABLE_OPTIONS = ("compare", "compare_fail", "histogram", "columns", "cprofile", "time_unit", "verbose")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tazza")
    group.addoption("--size", choices=SIZES, help="which cases to run (default: pr with --benchmark-only, else smoke)")
    group.addoption("--backend", default=Target.backend, help="cpu (default) or reference")
    group.addoption("--device", default=Target.device, help="where the backend runs (default: cpu)")
    group.addoption("--threads", type=int, default=Target.threads, help="threads for the serial executor (default: 1)")


def pytest_configure(config: pytest.Config) -> None:
    import tazza

    config.stash[RESULTS] = []
    try:
        _target(config).workspace()
    except tazza.TazzaError as error:
        raise pytest.UsageError(str(error)) from None
    if config.getoption("benchmark_only"):
        log, handler = logging.getLogger("tazza"), _Progress(config)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        config.add_cleanup(lambda: log.removeHandler(handler))


def pytest_report_header(config: pytest.Config) -> str:
    target = _target(config)
    return f"tazza: size {_size(config)}, backend {target.backend}, {target.threads} thread(s), {machine.summary()}"


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A test named after a scenario gets that scenario's cases."""
    kind = SCENARIOS.get(metafunc.function.__name__.removeprefix("test_"))
    if kind and "scenario" in metafunc.fixturenames:
        metafunc.parametrize("case", [case.case_name for case in kind.cases(_size(metafunc.config))])


@pytest.fixture
def scenario(request: pytest.FixtureRequest, case: str) -> Scenario:
    cases = SCENARIOS[request.function.__name__.removeprefix("test_")].cases(_size(request.config))
    return next(each for each in cases if each.case_name == case)


@pytest.fixture
def target(pytestconfig: pytest.Config) -> Target:
    return _target(pytestconfig)


@pytest.fixture
def time_scenario(benchmark: Any, target: Target, pytestconfig: pytest.Config) -> Callable[[Scenario], None]:
    """Prepares a scenario, times it with `benchmark`, and checks its result."""
    seconds = timing.budget_seconds(_size(pytestconfig), float(pytestconfig.getoption("benchmark_max_time")))

    def sampler(step: timing.Step, rounds: int, calls: int) -> None:
        benchmark.pedantic(step, rounds=rounds, iterations=calls)

    def run(scenario: Scenario) -> None:
        workload = scenario.workload(target)
        benchmark.group = scenario.name
        if benchmark.disabled:
            benchmark(workload.step)
        else:
            timing.measure(workload.step, seconds, pytestconfig.getoption("benchmark_min_rounds"), sampler)
        try:
            workload.verify()
        except BaseException:
            benchmark.has_error = True  # or pytest-benchmark would save the timing of a wrong result
            raise
        if benchmark.stats:
            stats = benchmark.stats.stats
            benchmark.extra_info.update(record(scenario, target, workload, statistics.median(stats.data)))
            spread = f"{stats.iqr / stats.median:.1%}" if stats.rounds >= 4 else "-"  # fewer have no quartiles
            pytestconfig.stash[RESULTS].append((benchmark.extra_info, spread))

    return run


@pytest.hookimpl(wrapper=True)
def pytest_benchmark_group_stats(config: pytest.Config) -> Generator[None, Any, Any]:
    """The stock table rates each case against the quickest in its group, though they do different work."""
    groups = yield
    wanted = any(config.getoption(f"benchmark_{option}") for option in STOCK_TABLE_OPTIONS)
    return [(name, cases) for name, cases in groups if wanted or name not in SCENARIOS]


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    results = config.stash[RESULTS]
    if not results or config.getoption("benchmark_quiet"):
        return
    rows: list[list[str]] = []
    for name, group in itertools.groupby(sorted(results, key=_scenario_order), lambda each: each[0]["scenario"]):
        rows += [[], [name, "median", "IQR", "throughput", "GFLOP/s", "peak", "threads"]]
        rows += [_row(*each) for each in group]
    widths = [max(map(len, column)) for column in zip(*filter(None, rows), strict=True)]
    terminalreporter.section(f"tazza: time per step, {_size(config)} size")
    for previous, row in itertools.pairwise(rows):
        cells = [
            cell.rjust(width) if k else cell.ljust(width)
            for k, (cell, width) in enumerate(zip(row, widths, strict=False))
        ]
        terminalreporter.line("  ".join(cells), bold=not previous)


def _row(result: dict[str, Any], spread: str) -> list[str]:
    seconds, flops = result["median_seconds"], result["flops"]
    return [
        f"  {result['case']}",
        scaled(seconds, "s"),
        spread,
        rate(result["items_per_second"], result["unit"]),
        f"{flops / seconds / 1e9:.1f}" if flops else "-",
        scaled(result["peak_bytes"], "B"),
        str(result["threads"]),
    ]


def _scenario_order(result: tuple[dict[str, Any], str]) -> int:
    return list(SCENARIOS).index(result[0]["scenario"])


def _size(config: pytest.Config) -> Size:
    size: Size = config.getoption("size") or ("pr" if config.getoption("benchmark_only") else "smoke")
    return size


def _target(config: pytest.Config) -> Target:
    return Target(*map(config.getoption, ("backend", "device", "threads")))


class _Progress(logging.Handler):
    """Shows the engine's messages while pytest is capturing everything else."""

    def __init__(self, config: pytest.Config) -> None:
        super().__init__()
        self.plugins = config.pluginmanager

    def emit(self, record: logging.LogRecord) -> None:
        reporter, capture = self.plugins.get_plugin("terminalreporter"), self.plugins.get_plugin("capturemanager")
        if reporter and capture:
            with capture.global_and_fixture_disabled():
                reporter.write(f"\ntazza: {record.getMessage()} ", flush=True)
