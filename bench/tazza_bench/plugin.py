"""The pytest plugin: options, fixtures, a project's own models, compile progress and the summary."""

import importlib.util
import logging
import math
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from tazza_bench import baselines, machine, options, parallel, peers, table, timing, tracked
from tazza_bench.gpu import Gpu
from tazza_bench.parallel import seats
from tazza_bench.record import record, where
from tazza_bench.scenario import SIZES, Scenario, Size, Target, Workload
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.errors import BadInput
from tazza_gate.output import require_writable

SAVED_RUNS = pytest.StashKey[list[dict[str, Any]]]()  # those that --benchmark-compare names
TARGET = pytest.StashKey[Target]()
PEER = pytest.StashKey[peers.Peer | None]()
GPU = pytest.StashKey[Gpu]()
SMOKE_SECONDS = 0.02  # smoke cases are there to be checked

# Whoever gives one of these options is asking for pytest-benchmark's own table.
STOCK_TABLE_OPTIONS = ("compare", "compare_fail", "histogram", "columns", "cprofile", "time_unit", "verbose")


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("tazza")
    sizes = "which cases to run (TAZZA_SIZE, or pr with --benchmark-only, or smoke)"
    group.addoption("--size", choices=SIZES, help=sizes)
    options.add_target_flags(group.addoption, action="store_true")
    others = f"time one of {', '.join(peers.PEERS)} in the engine's place (TAZZA_PEER)"
    group.addoption("--peer", metavar="NAME", help=others)
    required = "without a GPU, fail, and do not skip its cases (TAZZA_REQUIRE_GPU)"
    group.addoption("--require-gpu", "--require_gpu", action="store_true", help=required)


def pytest_configure(config: pytest.Config) -> None:
    import tazza

    try:
        config.stash[TARGET] = options.chosen_target(config.option)
        config.stash[PEER] = peers.tracked(config.option.peer, _target(config))
        config.option.size = config.option.size or options.size_from_environment()
        parallel.configure(config)
        config.stash[GPU] = Gpu(config, _target(config))
        config.pluginmanager.register(config.stash[GPU])
        if not _lacks_gpu(config):
            _target(config).workspace()
        _check_options(config)
        project = tracked.project_file(config.invocation_params.dir)
        if tracked.cases(project, _size(config)) and config.args_source == pytest.Config.ArgsSource.TESTPATHS:
            config.args.append(str(project))
    except (tazza.TazzaError, BadInput) as error:
        raise pytest.UsageError(str(error)) from None
    if config.getoption("benchmark_only"):
        log, handler = logging.getLogger("tazza"), _Progress(config)
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        config.add_cleanup(lambda: log.removeHandler(handler))


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config: pytest.Config) -> int | None:
    """xdist would count cores that this process may not use."""
    name = str if config.getoption("numprocesses") == "logical" else seats.physical
    return len(set(map(name, seats.allowed_cores()))) if parallel.wants_timings(config) else None


def pytest_report_header(config: pytest.Config) -> list[str]:
    target = _target(config)
    place = where(target, None if target.is_gpu else target.threads)
    hardware = "no GPU" if _lacks_gpu(config) else machine.summary(target)
    notes = [f"tazza: note: {note}" for note in target.notes()]
    if peer := config.stash[PEER]:
        return [f"tazza: size {_size(config)}, {peer.title} {peer.version}, {target.threads} thread(s), {hardware}"]
    return [f"tazza: size {_size(config)}, backend {place}, {hardware}", *notes]


def pytest_benchmark_update_machine_info(config: pytest.Config, machine_info: dict[str, Any]) -> None:
    if _target(config).is_gpu and not _lacks_gpu(config):
        machine_info["gpu"] = machine.describe(_target(config))["gpu"]


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """A test named after a scenario gets that scenario's cases."""
    kind = SCENARIOS.get(metafunc.function.__name__.removeprefix("test_"))
    if kind and "scenario" in metafunc.fixturenames:
        cases = kind.cases(_size(metafunc.config))
        metafunc.parametrize("case", [pytest.param(case.case_name, marks=_marks(case)) for case in cases])


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    config = parent.config
    if file_path.name != tracked.FILE or not (
        parent.session.isinitpath(file_path) or file_path == tracked.project_file(config.invocation_params.dir)
    ):
        return None
    name = None if file_path.is_relative_to(config.rootpath) else tracked.FILE  # `tazza suite` has its root elsewhere
    return _TrackedModels.from_parent(parent, path=file_path, nodeid=name)


@pytest.fixture
def scenario(request: pytest.FixtureRequest, case: str) -> Scenario:
    cases = SCENARIOS[request.function.__name__.removeprefix("test_")].cases(_size(request.config))
    return next(each for each in cases if each.case_name == case)


@pytest.fixture
def target(pytestconfig: pytest.Config) -> Target:
    if _target(pytestconfig).is_gpu:
        pytestconfig.stash[GPU].skip_if_absent()
    return _target(pytestconfig)


@pytest.fixture
def time_scenario(benchmark: Any, target: Target, pytestconfig: pytest.Config) -> Iterator[Callable[[Scenario], None]]:
    """Prepares a scenario, times it with `benchmark`, and checks its result."""
    budget = _budget(pytestconfig)

    def sampler(step: timing.Step, rounds: int, calls: int) -> None:
        benchmark.pedantic(step, rounds=rounds, iterations=calls)

    def run(scenario: Scenario) -> None:
        if obstacle := scenario.obstacle(target):
            pytest.skip(obstacle)
        with peers.workload(pytestconfig.stash[PEER], scenario, target, budget) as workload:
            time_workload(scenario, workload)

    def time_workload(scenario: Scenario, workload: Workload) -> None:
        benchmark.group = scenario.name
        benchmark.tazza_counts = workload.counts()  # `tazza gate` explains a change with these two
        benchmark.tazza_parts = workload.operator_seconds if workload.programs else None
        benchmark.tazza_gpu_bytes = workload.peak_bytes if target.is_gpu and workload.programs else None
        if benchmark.disabled:
            benchmark(workload.step)
        else:
            timing.measure(workload.step, budget, sampler)
        try:
            workload.verify()
        except BaseException:
            benchmark.has_error = True  # or pytest-benchmark would save the timing of a wrong result
            raise
        if benchmark.stats:
            stats, info = benchmark.stats.stats, benchmark.extra_info
            info.update(record(scenario, target, workload, stats.median))
            benchmark.stats.fullname = baselines.full_name(info)
            benchmark.stats.name += f"@{workload.peer['name']}" if workload.peer else ""
            benchmark.stats.options.update(warmup=True, max_time=budget.seconds, min_time=budget.round_seconds)

    def run_within_limits(scenario: Scenario) -> None:
        import tazza

        try:
            return run(scenario)
        except peers.Unsuited as error:
            pytest.skip(str(error))
        except tazza.LimitError as error:
            reason, benchmark.has_error = str(error), True
        pytest.fail(reason, pytrace=False)  # from outside the handler, whose frames hold the case's memory

    yield run_within_limits
    benchmark.tazza_parts = None  # pytest-benchmark keeps the fixture, which would keep every case's memory


@pytest.hookimpl(wrapper=True)
def pytest_benchmark_group_stats(config: pytest.Config) -> Generator[None, Any, Any]:
    """The stock table rates each case against the quickest in its group, though they do different work."""
    groups = yield
    wanted = any(config.getoption(f"benchmark_{option}") for option in STOCK_TABLE_OPTIONS)
    return [(name, cases) for name, cases in groups if wanted or name not in SCENARIOS]


def pytest_benchmark_compare_machine_info(config: pytest.Config, compared_benchmark: dict[str, Any]) -> None:
    config.stash.setdefault(SAVED_RUNS, []).append(compared_benchmark)


@pytest.hookimpl(wrapper=True, tryfirst=True)  # pytest-benchmark compares at the start of its own wrapper
def pytest_sessionfinish(session: pytest.Session) -> Generator[None]:
    """A case saved with other settings is not compared. A limit that was checked against nothing is not met."""
    config, records = session.config, [result.record for result in _results(session.config)]
    stock, is_met = parallel.benchmark_session(config), False
    for saved, cases in zip(config.stash.get(SAVED_RUNS, []), stock.compared_mapping.values(), strict=True):
        comparable = baselines.comparable(records, saved)
        is_met |= bool(comparable)
        for name in set(map(baselines.full_name, records)) - comparable:
            cases.pop(name, None)
    yield
    if (records or _lacks_gpu(config)) and stock.compared_mapping and stock.compare_fail and not is_met:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(tryfirst=True)  # on a regression, pytest-benchmark's summary raises
def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter, config: pytest.Config) -> None:
    results = _results(config)
    if results and not config.getoption("benchmark_quiet"):
        place = f", on {where(_target(config))}" * (_target(config).backend == "pytorch")
        if peer := config.stash[PEER]:
            place = f", in {peer.title} {peer.version} and not the engine"
        terminalreporter.section(f"tazza: time per step, {_size(config)} size{place}")
        for line, is_heading in table.lines(results):
            terminalreporter.line(line, bold=is_heading)
    skips = terminalreporter.stats.get("skipped", []) if config.stash[PEER] else []
    for reason, count in Counter(str(each.longrepr[2]).removeprefix("Skipped: ") for each in skips).items():
        terminalreporter.line(f"tazza: warning: skipped {count} case(s): {reason}", yellow=True)
    for saved in config.stash.get(SAVED_RUNS, []):
        for objection in baselines.objections([result.record for result in results], saved):
            terminalreporter.line(f"tazza: warning: {objection}", yellow=True)


def _results(config: pytest.Config) -> list[table.Result]:
    """The scenarios' timings, whichever process took them."""
    return [
        table.Result(each.extra_info, each.stats.iqr / each.stats.median if each.stats.rounds > 3 else None)
        for each in parallel.benchmark_session(config).benchmarks
        if each.extra_info.keys() >= {"scenario", "case"} and each.fullname == baselines.full_name(each.extra_info)
    ]


def _marks(case: Scenario) -> list[pytest.MarkDecorator]:
    """A pool's threads wait for each other, so a neighbour that delays one of them delays the step."""
    executors = {getattr(case, name, None) for name in ("net_type", "proto_type")}
    is_pooled = getattr(case, "is_pooled", False) or not executors <= {None, "serial"}
    return [getattr(pytest.mark, parallel.MARKER)] if is_pooled else []


def _check_options(config: pytest.Config) -> None:
    """pytest-benchmark would stumble over these only after the whole run."""
    if not 0 <= _budget(config).seconds + _budget(config).round_seconds < math.inf:
        raise BadInput("--benchmark-max-time and --benchmark-min-time must be finite, and not negative")
    if isinstance(path := config.getoption("benchmark_json"), str | Path):
        require_writable(Path(path))
    if config.getoption("benchmark_histogram") and not importlib.util.find_spec("pygal"):
        raise BadInput("--benchmark-histogram needs pygal; run: pip install 'pytest-benchmark[histogram]'")


def _budget(config: pytest.Config) -> timing.Budget:
    seconds, least = (float(config.getoption(f"benchmark_{which}_time")) for which in ("max", "min"))
    return timing.Budget(
        min(seconds, SMOKE_SECONDS) if _size(config) == "smoke" else seconds,
        config.getoption("benchmark_min_rounds"),
        max(least, timing.Budget().round_seconds),
    )


def _size(config: pytest.Config) -> Size:
    size: Size = config.getoption("size") or ("pr" if config.getoption("benchmark_only") else "smoke")
    return size


def _target(config: pytest.Config) -> Target:
    return config.stash[TARGET]


def _lacks_gpu(config: pytest.Config) -> bool:
    return _target(config).is_gpu and bool(config.stash[GPU].absence)


class _TrackedModels(pytest.File):
    """The models that a pyproject.toml lists, as benchmarks of the `inference` scenario."""

    def collect(self) -> Iterator[pytest.Function]:
        try:
            cases = tracked.cases(self.path, _size(self.config))
        except BadInput as error:
            raise self.CollectError(str(error)) from None
        for case in cases:
            item = pytest.Function.from_parent(self, name=f"test_inference[{case.case_name}]", callobj=self._test(case))
            for mark in _marks(case):
                item.add_marker(mark)
            yield item

    def _test(self, case: Scenario) -> Callable[..., None]:
        import tazza

        def test(benchmark: object, time_scenario: Callable[[Scenario], None], monkeypatch: pytest.MonkeyPatch) -> None:
            monkeypatch.chdir(self.path.parent)
            try:
                time_scenario(case)
            except (tazza.TazzaError, BadInput) as error:
                raise pytest.fail.Exception(str(error), pytrace=False) from None

        return test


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
