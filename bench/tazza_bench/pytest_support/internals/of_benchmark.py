"""All that the plugin uses of pytest-benchmark's private names.

Its modules are imported only when they are needed: pytest warns about a plugin that was imported before it started.
"""

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pytest

from tazza_bench.core import libraries

LIBRARY = dataclasses.replace(libraries.PYTEST_BENCHMARK, error=pytest.UsageError)
SESSION_NAMES = (
    "benchmarks", "compare_fail", "compared_mapping", "disabled", "handle_loading", "json", "logger.info", "only",
    "save_json", "skip", "storage", "xdist_warning",
)  # fmt: skip
FILE_STORAGE_NAMES = ("get", "_next_num", "save")
TIMING_NAMES = ("_raw", "_raw_pedantic")

Timing = Any  # pytest-benchmark's `Metadata`: one benchmark's names, samples and `extra_info`
Write = Callable[[Path, str], bool]  # writes a text to a file, and says whether it could


def require_supported(config: pytest.Config) -> None:
    """Check the names that the end of a run needs, so that a missing one does not waste the run."""
    if storage := _file_storage(config):
        LIBRARY.require(type(storage), *FILE_STORAGE_NAMES)
    _imported("utils", "safe_dumps")


def timings(config: pytest.Config) -> list[Timing]:
    """The list that pytest-benchmark saves and compares. Changing it changes those."""
    found: list[Timing] = _session(config).benchmarks
    return found


def load_saved_runs(config: pytest.Config) -> None:
    """Read the runs that --benchmark-compare names, and call the hook for each."""
    _session(config).handle_loading()


def saved_cases(config: pytest.Config) -> list[dict[str, object]]:
    """For each run that --benchmark-compare names, its cases by full name. A case that is removed is not compared."""
    return list(_session(config).compared_mapping.values())


def is_saving(config: pytest.Config) -> bool:
    return any(config.getoption(f"benchmark_{name}") for name in ("json", "save", "autosave"))


def fails_on_regression(config: pytest.Config) -> bool:
    return bool(_session(config).compare_fail)


def is_regression(error: Exception) -> bool:
    """Whether this is what --benchmark-compare-fail raises out of `pytest.main`."""
    return isinstance(error, _imported("session", "PerformanceRegression"))


def mark_failed(fixture: object) -> None:
    """Keep a benchmark's timing from being shown or saved."""
    LIBRARY.patch(fixture, has_error=True)


def samples(timing: Timing) -> list[float]:
    return list(LIBRARY.get(timing, "stats.data"))


def replace_samples(timing: Timing, seconds: Sequence[float]) -> None:
    """Give a timing other samples, from which its statistics are then computed."""
    stats = _imported("stats", "Stats")()
    LIBRARY.patch(stats, data=list(seconds))
    LIBRARY.patch(timing, stats=stats)


def is_own(fixture: Any) -> bool:
    """Whether this is pytest-benchmark's fixture with its own timing loop. The gate replaces that."""
    return getattr(getattr(fixture, "_raw", None), "__module__", None) == "pytest_benchmark.fixture"


def will_time(fixture: Any) -> bool:
    """Whether the fixture will time a call in pytest-benchmark's usual way."""
    return is_own(fixture) and LIBRARY.get(fixture, "enabled") and not LIBRARY.get(fixture, "cprofile")


def watch(fixture: Any, last_call: Callable[[Callable[[], Any]], Any], at_end: Callable[[object], None]) -> None:
    """Have `last_call` make the untimed call that gives a test its result, and tell `at_end` what the calls held.

    `pedantic` makes such a call only with several iterations. The timed calls stay as they are.
    """
    make_runner = LIBRARY.get(fixture, "_make_runner")

    def watched(method: Callable[..., Any], function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        def untimed(*given: Any, **named: Any) -> Any:
            return last_call(functools.partial(function, *given, **named))

        LIBRARY.patch(fixture, _make_runner=lambda _, *arguments: make_runner(function, *arguments))
        try:
            result = method(untimed, *args, **kwargs)
        finally:
            del fixture._make_runner  # the fixture outlives the test, and would keep its model
        at_end((function, args, kwargs, result))
        return result

    LIBRARY.patch(fixture, **{name: functools.partial(watched, LIBRARY.get(fixture, name)) for name in TIMING_NAMES})


def relabel(timing: Timing, full_name: str, suffix: str, options: Mapping[str, object]) -> None:
    """Set the name by which saved runs are matched, extend the one that is shown, and record how it was timed."""
    LIBRARY.patch(timing, fullname=full_name, name=LIBRARY.get(timing, "name") + suffix)
    LIBRARY.get(timing, "options").update(options)


def replace_writing(config: pytest.Config, write_report: Write, write_saved_run: Write) -> None:
    """Send the file of --benchmark-json, and the one that a run adds to the storage, through these functions."""
    session, storage = _session(config), _file_storage(config)

    def text(content: object) -> str:
        return str(_imported("utils", "safe_dumps")(content, ensure_ascii=True, indent=4))

    def save_json(content: object) -> None:
        if write_report(Path(session.json), text(content)):
            session.logger.info(f"Wrote benchmark data in: {session.json}", purple=True)

    def save(content: object, name: str) -> None:
        if write_saved_run(file := storage.get(f"{storage._next_num}_{name}.json"), text(content)):
            session.logger.info(f"Saved benchmark data in: {file}")

    LIBRARY.patch(session, save_json=save_json)
    if storage:
        LIBRARY.patch(storage, save=save)


def hide_benchmark_only(config: pytest.Config) -> bool:
    """Unset --benchmark-only, which pytest-benchmark refuses under xdist, and say whether it was given."""
    was_given = bool(config.getoption("benchmark_only"))
    LIBRARY.patch(config.option, benchmark_only=False)
    return was_given


def enable_under_xdist(config: pytest.Config, is_benchmark_only: bool) -> None:
    LIBRARY.patch(config.option, benchmark_only=is_benchmark_only)
    LIBRARY.patch(_session(config), only=is_benchmark_only, disabled=False, skip=False, xdist_warning=False)


def disable_saving_and_comparing(config: pytest.Config) -> None:
    """For a worker, whose controller does those. It must be called before pytest-benchmark is configured."""
    unset = dict.fromkeys(["benchmark_json", "benchmark_save", "benchmark_autosave", "benchmark_compare_fail"])
    LIBRARY.patch(config.option, **unset, benchmark_compare=[], benchmark_histogram=[])


def packed(timing: Timing) -> dict[str, Any]:
    """A timing with all its samples, as JSON's types."""
    LIBRARY.require(timing, "as_dict", "stats.data", "iterations", "has_error")
    samples = {"data": timing.stats.data, "iterations": timing.iterations, "has_error": timing.has_error}
    return {**timing.as_dict(stats=False), **samples}


def unpacked(fields: dict[str, Any]) -> Timing:
    """The inverse of `packed`."""
    fixture = SimpleNamespace(**fields, cprofile_stats=None)
    timing = _imported("stats", "Metadata")(fixture, fields["iterations"], fields["options"])
    add_sample = LIBRARY.get(timing, "stats.update")
    for seconds in fields["data"]:
        add_sample(seconds)
    return timing


def _session(config: pytest.Config) -> Any:
    if not (session := config.pluginmanager.get_plugin("pytest-benchmark")):
        raise LIBRARY.lacks("plugin named pytest-benchmark")
    LIBRARY.require(session, *SESSION_NAMES)
    return session


def _file_storage(config: pytest.Config) -> Any:
    """The run's storage if it is a folder, and None if it is a database."""
    storage = _session(config).storage
    return storage if isinstance(storage, _imported("storage.file", "FileStorage")) else None


def _imported(module: str, name: str) -> Any:
    return LIBRARY.get(LIBRARY.module(f"pytest_benchmark.{module}"), name)
