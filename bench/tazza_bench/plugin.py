"""The pytest plugin: options, fixtures, a project's own scenarios and models, compile progress and the summary.

No entry point loads it. A project names it with `-p`, or else the first file with a scenario does, during collection.
"""

import argparse
import importlib.util
import logging
import math
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from tazza_bench import baselines, collectors, discovery, machine, options, parallel, peers, table, timing, tracked
from tazza_bench.declared import is_declared
from tazza_bench.gpu import Gpu
from tazza_bench.record import record, where
from tazza_bench.scenario import SIZES, Scenario, Size, Target, Workload
from tazza_bench.scenarios import SCENARIOS
from tazza_gate import affinity
from tazza_gate.errors import BadInput
from tazza_gate.output import require_writable

SAVED_RUNS = pytest.StashKey[list[dict[str, Any]]]()  # those that --benchmark-compare names
TARGET = pytest.StashKey[Target]()
PEER = pytest.StashKey[peers.Peer | None]()
GPU = pytest.StashKey[Gpu]()
SMOKE_SECONDS = 0.02  # smoke cases are there to be checked

# Whoever gives one of these options is asking for pytest-benchmark's own table.
STOCK_TABLE_OPTIONS = ("compare", "compare_fail", "histogram", "columns", "cprofile", "time_unit", "verbose")


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    if not _is_late(pluginmanager):
        _add_options(parser.getgroup("tazza").addoption)


def pytest_configure(config: pytest.Config) -> None:
    import tazza

    is_late, given = _is_late(config.pluginmanager), config.option
    if is_late:  # an option such as --device is then the project's own
        _add_options((parser := argparse.ArgumentParser()).add_argument)
        given = parser.parse_args([])
    try:
        config.stash[TARGET] = options.chosen_target(given)
        config.stash[PEER] = peers.tracked(given.peer, _target(config))
        usual: Size = "pr" if config.getoption("benchmark_only") else "smoke"
        config.stash[collectors.SIZE] = given.size or options.size_from_environment() or usual
        if not is_late:
            parallel.configure(config)
        if not is_late or _target(config).is_gpu:  # the project may have a marker `gpu` of its own
            config.stash[GPU] = Gpu(config, _target(config), given.require_gpu)
            config.pluginmanager.register(config.stash[GPU])
        _check_options(config)
        if is_late:
            parallel.benchmark_session(config).handle_loading()  # again, for the hook below that notes the saved runs
        else:
            if not _lacks_gpu(config):
                _target(config).workspace()
            config.args += _unnamed(config)
            config.pluginmanager.register(_Fixtures())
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
    name = str if config.getoption("numprocesses") == "logical" else affinity.physical
    count = min(len(set(map(name, affinity.cores()))), machine.usable_cores())
    return count if parallel.wants_timings(config) else None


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


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    config = parent.config
    if file_path.name != tracked.FILE or not (
        parent.session.isinitpath(file_path) or file_path == tracked.project_file(config.invocation_params.dir)
    ):
        return None
    name = None if file_path.is_relative_to(config.rootpath) else str(file_path)  # `tazza suite` has its root elsewhere
    return collectors.Models.from_parent(parent, path=file_path, nodeid=name)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, obj: Any) -> list[pytest.Function] | None:
    return collectors.items(collector, obj) if is_declared(obj) else None


@pytest.fixture
def tazza_timer(benchmark: Any, pytestconfig: pytest.Config) -> Iterator[Callable[[Scenario], None]]:
    """Prepares a scenario, times it with `benchmark`, and checks its result."""
    target, budget = _usable_target(pytestconfig), _budget(pytestconfig)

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
    ours = {
        *SCENARIOS,
        *config.stash.get(collectors.DECLARED, ()),
        *(each.record["scenario"] for each in _results(config)),
    }
    return [(name, cases) for name, cases in groups if wanted or name not in ours]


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


def _is_late(plugins: pytest.PytestPluginManager) -> bool:
    """Whether the command line has been read without this plugin's options."""
    return plugins.has_plugin("funcmanage")  # which comes with the start of the session


def _add_options(add: Callable[..., object]) -> None:
    add("--size", choices=SIZES, help="which cases to run (TAZZA_SIZE, or pr with --benchmark-only, or smoke)")
    options.add_target_flags(add, action="store_true")
    add("--peer", metavar="NAME", help=f"time one of {', '.join(peers.PEERS)} in the engine's place (TAZZA_PEER)")
    required = "without a GPU, fail, and do not skip its cases (TAZZA_REQUIRE_GPU)"
    add("--require-gpu", "--require_gpu", action="store_true", help=required)


def _unnamed(config: pytest.Config) -> list[str]:
    """The project's models and scenarios that `testpaths` leaves out. Its models also go with its `benchmarks/`."""
    folder = config.invocation_params.dir
    project, root = tracked.project_file(folder), tracked.project_root(folder)
    named = {(folder / each).resolve() for each in config.args}
    is_default, wanted = config.args_source == pytest.Config.ArgsSource.TESTPATHS, []
    if tracked.cases(project, _size(config)) and project and (is_default or root / "benchmarks" in named):
        wanted.append(project)
    if is_default and config.getoption("benchmark_only"):
        wanted += [file for file in discovery.files(root) if named.isdisjoint(file.parents)]
    return [str(file) for file in wanted if file not in named]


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
    return config.stash[collectors.SIZE]


def _target(config: pytest.Config) -> Target:
    return config.stash[TARGET]


def _usable_target(config: pytest.Config) -> Target:
    if _target(config).is_gpu:
        config.stash[GPU].skip_if_absent()
    return _target(config)


def _lacks_gpu(config: pytest.Config) -> bool:
    return _target(config).is_gpu and bool(config.stash[GPU].absence)


class _Fixtures:
    """Only for a project that names the plugin. Loaded later, they would hide the project's own of these names."""

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        """A test named after a scenario gets that scenario's cases."""
        kind = SCENARIOS.get(metafunc.function.__name__.removeprefix("test_"))
        if kind and "scenario" in metafunc.fixturenames:
            cases = kind.cases(_size(metafunc.config))
            metafunc.parametrize("case", [pytest.param(case.case_name, marks=collectors.marks(case)) for case in cases])

    @pytest.fixture
    def scenario(self, request: pytest.FixtureRequest, case: str) -> Scenario:
        cases = SCENARIOS[request.function.__name__.removeprefix("test_")].cases(_size(request.config))
        return next(each for each in cases if each.case_name == case)

    @pytest.fixture
    def target(self, pytestconfig: pytest.Config) -> Target:
        return _usable_target(pytestconfig)

    @pytest.fixture
    def time_scenario(self, tazza_timer: Callable[[Scenario], None]) -> Callable[[Scenario], None]:
        return tazza_timer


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
