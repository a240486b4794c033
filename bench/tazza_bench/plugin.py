"""The pytest plugin: its options, a project's own scenarios and models, and the fixture that times them.

No entry point loads it, since pytest would then rewrite all of tazza's modules, and meet it in every run. The
conftest.py that `tazza init` writes does, or `-p`, or else the first file with a scenario, during collection.
"""

import argparse
import importlib.util
import logging
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from tazza_bench.core import options, timing
from tazza_bench.core.record import record, where
from tazza_bench.core.scenario import SIZES, Scenario, Size, Workload
from tazza_bench.core.target import Target
from tazza_bench.machine import description, quota
from tazza_bench.project import discovery, tracked
from tazza_bench.project.declared import is_declared
from tazza_bench.pytest_support import baselines, collectors, parallel
from tazza_bench.pytest_support.gpu import Gpu
from tazza_bench.pytest_support.saving import Saving
from tazza_bench.pytest_support.summary import Summary
from tazza_bench.versus.peers import registry, tracking
from tazza_gate.system import affinity
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import require_writable

TARGET = pytest.StashKey[Target]()
PEER = pytest.StashKey[registry.Peer | None]()
GPU = pytest.StashKey[Gpu]()
IS_LATE = pytest.StashKey[bool]()
PREFIX = "tazza_"  # keeps its options' values apart from the project's
SMOKE_SECONDS = 0.02  # smoke cases are there to be checked


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    def add(*names: str, **settings: Any) -> None:
        if not any(_is_taken(parser, name) for name in names):
            parser.getgroup("tazza").addoption(*names, dest=PREFIX + names[0][2:].replace("-", "_"), **settings)

    if not _is_late(pluginmanager):
        _add_options(add)


def pytest_configure(config: pytest.Config) -> None:
    import tazza

    is_late = config.stash[IS_LATE] = _is_late(config.pluginmanager)
    given = argparse.Namespace(**{name: config.getoption(PREFIX + name, each) for name, each in _defaults().items()})
    config.addinivalue_line("markers", f"{parallel.MARKER}: under xdist, run this benchmark alone, on every core")
    try:
        config.stash[TARGET] = options.chosen_target(given)
        config.stash[PEER] = registry.tracked(given.peer, _target(config))
        usual: Size = "pr" if config.getoption("benchmark_only") else "smoke"
        config.stash[collectors.SIZE] = given.size or options.size_from_environment() or usual
        if not is_late:
            parallel.configure(config, _target(config))
        config.stash[GPU] = Gpu(_target(config), given.require_gpu)
        summary = Summary(config, _target(config), config.stash[PEER], _lacks_gpu(config))
        for each in (config.stash[GPU], summary, Saving()):
            config.pluginmanager.register(each)
        _check_options(config)
        if is_late:
            parallel.benchmark_session(config).handle_loading()  # again, so that the summary notes the saved runs
        else:
            if not _lacks_gpu(config):
                _target(config).workspace()
            config.args += _unnamed(config)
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
    count = min(len(set(map(name, affinity.cores()))), quota.usable_cores())
    return count if parallel.wants_timings(config) else None


def pytest_report_header(config: pytest.Config) -> list[str]:
    target = _target(config)
    place = where(target, None if target.is_gpu else target.threads)
    hardware = "no GPU" if _lacks_gpu(config) else description.summary(target)
    notes = [f"tazza: note: {note}" for note in target.notes()]
    for name in _defaults():
        if PREFIX + name not in config.option:
            notes.append(f"tazza: note: --{name} belongs to another plugin here, and does not reach tazza")
    if peer := config.stash[PEER]:
        return [f"tazza: size {_size(config)}, {peer.title} {peer.version}, {target.threads} thread(s), {hardware}"]
    return [f"tazza: size {_size(config)}, backend {place}, {hardware}", *notes]


def pytest_benchmark_update_machine_info(config: pytest.Config, machine_info: dict[str, Any]) -> None:
    if _target(config).is_gpu and not _lacks_gpu(config):
        machine_info["gpu"] = description.describe(_target(config))["gpu"]


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    config = parent.config
    if file_path.name not in (tracked.FILE, "conftest.py"):
        return None
    project = tracked.project_file(config.invocation_params.dir)
    if project and config.stash[IS_LATE] and file_path.parent in tracked.folders(project.parent):
        file_path = project  # pytest had passed that file before this conftest.py loaded the plugin
    if file_path.name != tracked.FILE or not (file_path == project or parent.session.isinitpath(file_path)):
        return None
    name = None if file_path.is_relative_to(config.rootpath) else str(file_path)  # `tazza suite` has its root elsewhere
    return collectors.Models.from_parent(parent, path=file_path, nodeid=name)


@pytest.hookimpl(tryfirst=True)
def pytest_pycollect_makeitem(collector: pytest.Collector, obj: Any) -> list[pytest.Function] | None:
    return collectors.items(collector, obj) if is_declared(obj) else None


@pytest.fixture
def tazza_timer(benchmark: Any, pytestconfig: pytest.Config) -> Iterator[Callable[[Scenario], None]]:
    """Prepares a scenario, times it with `benchmark`, and checks its result."""
    target, budget = _target(pytestconfig), _budget(pytestconfig)
    if target.is_gpu:
        pytestconfig.stash[GPU].skip_if_absent()

    def sampler(step: timing.Step, rounds: int, calls: int) -> None:
        benchmark.pedantic(step, rounds=rounds, iterations=calls)

    def run(scenario: Scenario) -> None:
        if obstacle := scenario.obstacle(target):
            pytest.skip(obstacle)
        with tracking.workload(pytestconfig.stash[PEER], scenario, target, budget) as workload:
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
            info.update(record(scenario, target, workload, stats.median, description.describe(target)))
            benchmark.stats.fullname = baselines.full_name(info)
            benchmark.stats.name += f"@{workload.peer.name}" if workload.peer else ""
            benchmark.stats.options.update(warmup=True, max_time=budget.seconds, min_time=budget.round_seconds)

    def run_within_limits(scenario: Scenario) -> None:
        import tazza

        try:
            return run(scenario)
        except registry.Unsuited as error:
            pytest.skip(str(error))
        except tazza.LimitError as error:
            reason, benchmark.has_error = str(error), True
        pytest.fail(reason, pytrace=False)  # from outside the handler, whose frames hold the case's memory

    yield run_within_limits
    benchmark.tazza_parts = None  # pytest-benchmark keeps the fixture, which would keep every case's memory


def _is_late(plugins: pytest.PytestPluginManager) -> bool:
    """Whether the command line has been read without this plugin's options."""
    return plugins.has_plugin("funcmanage")  # which comes with the start of the session


def _is_taken(parser: pytest.Parser, name: str) -> bool:
    """By the project or another plugin, as `--device` often is. That one keeps it."""
    try:
        return not parser.parse_known_and_unknown_args([f"{name}=1"])[1]
    except pytest.UsageError:
        return True


def _defaults() -> dict[str, Any]:
    _add_options((parser := argparse.ArgumentParser()).add_argument)
    return vars(parser.parse_args([]))


def _add_options(add: Callable[..., object]) -> None:
    add("--size", choices=SIZES, help="which cases to run (TAZZA_SIZE, or pr with --benchmark-only, or smoke)")
    options.add_target_flags(add, action="store_true")
    add("--peer", metavar="NAME", help=f"time one of {', '.join(registry.PEERS)} in the engine's place (TAZZA_PEER)")
    required = "without a GPU, fail, and do not skip its cases (TAZZA_REQUIRE_GPU)"
    add("--require-gpu", "--require_gpu", action="store_true", help=required)


def _unnamed(config: pytest.Config) -> list[str]:
    """The project's models and scenarios that `testpaths` leaves out. Its models also go with its `benchmarks/`."""
    folder = config.invocation_params.dir
    project, root = tracked.project_file(folder), tracked.project_root(folder)
    named = {(folder / each).resolve() for each in config.args}
    is_default, wanted = config.args_source == pytest.Config.ArgsSource.TESTPATHS, []
    if tracked.cases(project, _size(config)) and project and (is_default or named & tracked.folders(root)):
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


def _lacks_gpu(config: pytest.Config) -> bool:
    return _target(config).is_gpu and bool(config.stash[GPU].absence)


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
