"""Sets the plugin up for one run of pytest, and describes that run in pytest's header."""

import contextlib
import sys

import pytest

from tazza_bench.core.messages import EngineMessages
from tazza_bench.core.options import chosen_target, size_from_environment
from tazza_bench.core.record import where
from tazza_bench.core.scenario import Size
from tazza_bench.machine import description
from tazza_bench.pytest_support import collectors, options
from tazza_bench.pytest_support.gpu import Gpu
from tazza_bench.pytest_support.internals import of_benchmark, of_pytest
from tazza_bench.pytest_support.parallel import MARKER, start
from tazza_bench.pytest_support.plain_tests import PlainTests
from tazza_bench.pytest_support.saving import Saving
from tazza_bench.pytest_support.stash import GPU, IS_LATE, MESSAGES, PEER, SIZE, TARGET, lacks_gpu
from tazza_bench.pytest_support.summary import Summary
from tazza_bench.runtimes import loading
from tazza_bench.versus.peers import registry
from tazza_gate.system.errors import BadInput


def configure(config: pytest.Config) -> None:
    """Read the options, register the plugin's parts, and refuse a run that could not work."""
    import tazza

    loading.disable_telemetry()  # a suite's own modules may import ONNX Runtime
    config.addinivalue_line("markers", f"{MARKER}: under xdist, run this benchmark alone, on every core")
    if config.getoption("benchmark_only"):
        _show_engine_messages(config)
    try:
        _read_options(config)
        _register_parts(config)
    except (tazza.TazzaError, BadInput) as error:
        raise pytest.UsageError(str(error)) from None


def header(config: pytest.Config) -> list[str]:
    """The lines that say which cases run, and on what."""
    target, size = config.stash[TARGET], config.stash[SIZE]
    hardware = "no GPU" if lacks_gpu(config) else description.summary(target)
    if peer := config.stash[PEER]:
        return [f"tazza: size {size}, {peer.title} {peer.version}, {target.threads} thread(s), {hardware}"]
    taken = [f"--{name} belongs to another plugin here, and does not reach tazza" for name in options.not_added(config)]
    notes = [f"tazza: note: {note}" for note in (*target.notes(), *taken)]
    place = where(target, None if target.is_gpu else target.threads)
    return [f"tazza: size {size}, backend {place}, {hardware}", *notes]


def _read_options(config: pytest.Config) -> None:
    given = options.given(config)
    usual_size: Size = "pr" if config.getoption("benchmark_only") else "smoke"
    config.stash[IS_LATE] = of_pytest.has_session_started(config.pluginmanager)
    config.stash[TARGET] = target = chosen_target(given)
    config.stash[PEER] = registry.tracked(given.peer, target)
    config.stash[SIZE] = given.size or size_from_environment() or usual_size
    config.stash[GPU] = Gpu(target, given.require_gpu)
    options.require_usable(config)


def _register_parts(config: pytest.Config) -> None:
    for part in (config.stash[GPU], Summary(config), Saving()):
        config.pluginmanager.register(part)
    if of_benchmark.is_saving(config) or hasattr(config, "workerinput"):  # a worker's controller may be saving
        config.pluginmanager.register(PlainTests())
    if config.stash[IS_LATE]:
        of_benchmark.require_supported(config)
        of_benchmark.load_saved_runs(config)  # again, so that the summary sees them
        return
    start.configure(config, config.stash[TARGET])
    if not lacks_gpu(config) and (config.stash[TARGET].backend != "cpu" or description.has_compiler()):
        config.stash[TARGET].workspace()  # fails now if the backend or the device is missing
    config.args += collectors.implied_paths(config)


def _show_engine_messages(config: pytest.Config) -> None:
    """Show the engine's messages, such as that it compiles, while pytest is capturing everything else."""
    plugins = config.pluginmanager

    def write(text: str) -> None:
        if reporter := plugins.get_plugin("terminalreporter"):
            with of_pytest.capture_disabled(plugins):
                reporter.write(text, flush=True)

    def is_terminal() -> bool:
        with of_pytest.capture_disabled(plugins):
            return sys.stdout.isatty()

    config.stash[MESSAGES] = EngineMessages(write, is_terminal, "\ntazza: {} ")
    showing = contextlib.ExitStack()
    showing.enter_context(config.stash[MESSAGES].shown())
    config.add_cleanup(showing.close)
