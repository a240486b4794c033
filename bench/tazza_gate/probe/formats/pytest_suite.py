"""The adapter for tests that use pytest-benchmark's fixture. It is a pytest plugin."""

from __future__ import annotations

import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator

import pytest

from ..calls import Call
from ..messages import NOT_COLLECTED, Counts, Ending, Limits, Listed, Listing, Setup
from ..session import Session
from . import pytest_benchmark_internals as internals

SHORT_SECONDS = 0.05  # a suite that warms up by itself does so in proportion to pytest-benchmark's time, and need not

# A project's own options must not share out, store, limit or instrument the run.
OPTIONS: dict[str, Any] = {
    **dict.fromkeys(["benchmark_only", "benchmark_enable"], True),
    **dict.fromkeys(["benchmark_skip", "benchmark_disable", "usepdb", "lf", "stepwise", "collectonly"], False),
    **dict.fromkeys(["benchmark_json", "benchmark_save", "benchmark_autosave", "benchmark_cprofile", "xmlpath"]),
    **dict.fromkeys(["maxfail", "numprocesses", "timeout", "reruns"], 0),
    **{"benchmark_compare": [], "benchmark_compare_fail": None, "benchmark_histogram": [], "tx": [], "dist": "no"},
    "benchmark_max_time": str(SHORT_SECONDS),
    "tbstyle": "short",
}
MODELS_FILE = "pyproject.toml"
MODEL_PATHS = (".", MODELS_FILE, "benchmarks", "perf")  # with any of these, tazza's plugin collects the models
MAX_MESSAGE, MAX_DETAILS = 300, 4000  # characters: a few lines of a report, and a screen of traceback


def run(setup: Setup, session: Session) -> Ending:
    sys.argv[:] = ["pytest", *setup.arguments]
    try:
        code = pytest.main([*setup.arguments, "-s", "-p", "no:randomly"], plugins=[Plugin(setup, session)])
    except internals.Unsupported as error:
        return Ending("failed", str(error), is_lost=True)
    usage_error = _usage_error(setup.log) if code == pytest.ExitCode.USAGE_ERROR else ""
    return Ending("failed", f"pytest stopped with exit code {int(code)}", is_lost=True, usage_error=usage_error)


class Plugin:
    def __init__(self, setup: Setup, session: Session) -> None:
        self.setup, self.session = setup, session
        self.wanted_files = {name.partition("::")[0] for name in setup.wanted or ()}
        self.max_seconds = Limits().seconds  # as the project has set it
        self.sees_models = False
        self.uncollected: dict[str, Ending] = {}
        self.mishap: Ending | None = None  # the current test's failure or skip

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any) -> Iterator[None]:
        early_config.known_args_namespace.cov_source = []
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        def plain(fixture: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
            return self.hand_over(fixture, Call(function, args, kwargs), None)

        def pedantic(fixture: Any, function: Any, args: Any = (), kwargs: Any = None, **given: Any) -> Any:
            call = Call(function, args, kwargs or {}, given.get("setup"), given.get("teardown"))
            return self.hand_over(fixture, call, Counts(given["rounds"], given["iterations"], given["warmup_rounds"]))

        internals.replace_timing(plain, pedantic)
        self.max_seconds = float(getattr(config.option, "benchmark_max_time", self.max_seconds))
        vars(config.option).update({name: value for name, value in OPTIONS.items() if hasattr(config.option, name)})
        config.option.benchmark_storage = os.path.join(os.environ["TMPDIR"], "storage")
        if self.setup.skip_missing_paths:
            config.args[:] = [each for each in config.args if os.path.exists(each.split("::")[0])] or config.args
        yield

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Iterator[None]:
        path = self.relative(collector.path)
        self.sees_models |= collector.path.name == MODELS_FILE
        is_module = isinstance(collector, pytest.Module) and not isinstance(collector, pytest.Package)  # as in pytest 7
        if is_module and os.path.isfile(collector.path) and self.wanted_files and path not in self.wanted_files:
            vars(collector)["collect"] = list  # importing a large suite's other tests would slow every start
        report = (yield).get_result()  # type: ignore[attr-defined]
        if not report.passed:
            self.uncollected[path] = _ending(report)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, session: Any, items: list[Any]) -> Iterator[None]:
        """Where models were not collected, add a stand-in for each, to see whether `-k` and `-m` would select it."""
        if self.setup.wanted is None and not self.sees_models:
            file = _ModelsFile.from_parent(session, path=Path(self.setup.project, MODELS_FILE))
            items += [_Model.from_parent(file, name=f"test_inference[{path}]") for path in self.setup.models]
        yield

    def pytest_runtestloop(self, session: Any) -> bool:
        items = {self.name(item): item for item in session.items if "benchmark" in getattr(item, "fixturenames", ())}
        waiting = [items[name] for name in reversed(self.setup.wanted or []) if name in items]

        def run_test(name: str) -> Ending | None:
            if name not in items:
                return self.absence(name)
            item, self.mishap = waiting.pop(), None
            item.ihook.pytest_runtest_protocol(item=item, nextitem=waiting[-1] if waiting else None)
            return self.mishap

        listing = Listing(uncollected=self.uncollected)
        if self.setup.wanted is None:
            listing.benchmarks = {name: Listed(self.relative(x.path), _fingerprint(x)) for name, x in items.items()}
            if any(isinstance(item, _Model) for item in session.items):
                listing.unseen_models = "inside the paths" if self.has_model_path(session) else "outside the paths"
        self.session.serve(listing, run_test)
        return True

    def pytest_runtest_logreport(self, report: Any) -> None:
        has_failed = self.mishap and self.mishap.outcome == "failed"
        if not report.passed and not has_failed:
            self.mishap = _ending(report)

    def hand_over(self, fixture: Any, call: Call, counts: Counts | None) -> Any:
        known = internals.Fixture(fixture)
        seconds = self.max_seconds if known.max_seconds == SHORT_SECONDS else known.max_seconds  # or a marker's
        if getattr(fixture, "tazza_is_warm", False):  # its counts follow from SHORT_SECONDS, and are no limit
            call.asked = Limits(seconds, known.least_rounds, is_warm=True)
        else:
            call.asked = counts or Limits(seconds, known.least_rounds, known.warm_up_calls)
        call.disable_gc, call.on_round = known.disables_gc, known.record
        call.parts = getattr(fixture, "tazza_parts", None)
        call.counts = getattr(fixture, "tazza_counts", {})
        call.gpu_bytes = getattr(fixture, "tazza_gpu_bytes", None)
        return self.session.measure(call)

    def absence(self, name: str) -> Ending:
        """Why a wanted benchmark is not in this process."""
        for path, ending in self.uncollected.items():
            if name.startswith((f"{path}::", f"{path}/")):
                return replace(ending, is_absent=True)
        return Ending("failed", NOT_COLLECTED, is_absent=True)

    def has_model_path(self, session: Any) -> bool:
        named = {Path(each).resolve() for each in session.config.option.file_or_dir or ["."]}
        return not named.isdisjoint(Path(self.setup.project, each).resolve() for each in MODEL_PATHS)

    def name(self, item: Any) -> str:
        """A test's id: like pytest's own, but independent of its root folder and of where this side lies."""
        return f"{self.relative(item.path)}::{item.nodeid.partition('::')[2]}".replace(self.setup.root + os.sep, "")

    def relative(self, path: Any) -> str:
        return str(path).replace(self.setup.root + os.sep, "", 1)


class _ModelsFile(pytest.File):
    def collect(self) -> list[Any]:
        return []


class _Model(pytest.Item):
    def runtest(self) -> None:
        raise NotImplementedError("it is only ever selected or deselected")


def _usage_error(log: str) -> str:
    """pytest's complaint about its arguments, which it only prints."""
    sys.stderr.flush()
    output = Path(log).read_text(errors="replace")
    found = re.search(r"^(?:ERROR: (?!usage)|\S+: error: )(.*)", output, re.M)
    return f"pytest refused its arguments: {found[1]}" if found else ""


def _ending(report: Any) -> Ending:
    """What pytest's report of a skip or a failure says."""
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
        return Ending("skipped", reason.replace("Skipped: ", "", 1)[:MAX_MESSAGE])
    text = str(report.longrepr)
    last_exception = text.rpartition("\n\nDuring handling")[2]
    marked = "\n".join(line[1:].strip() for line in last_exception.splitlines() if line.startswith("E "))
    message = getattr(getattr(report.longrepr, "reprcrash", None), "message", None) or marked or text
    return Ending("failed", message.strip().partition("\n")[0][:MAX_MESSAGE], text[-MAX_DETAILS:])


def _fingerprint(item: Any) -> str:
    """Text that is the same for a benchmark that was only renamed or moved."""
    code = getattr(getattr(item, "function", None), "__code__", None)
    if code is None:
        return str(item.nodeid)
    return repr([_outline(code), item.name.partition("[")[2]])


def _outline(code: Any) -> list[Any]:
    """The names and constants of a function, and of those inside it."""
    constants = [_outline(x) if hasattr(x, "co_code") else x for x in code.co_consts if ".<locals>." not in repr(x)]
    return [code.co_names, code.co_varnames, constants]
