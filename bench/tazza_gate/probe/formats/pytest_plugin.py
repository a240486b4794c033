"""The pytest plugin that lists a suite's benchmarks, and runs each when the session asks for it."""

from __future__ import annotations

import os
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any, Iterator

import pytest

from ..messages import NOT_COLLECTED, Ending, Listed, Listing, Searched, Setup
from ..session import Session
from . import codspeed, pytest_paths, pytest_reports, pytest_scenarios
from . import pytest_benchmark_internals as internals
from .pytest_timing import SHORT_SECONDS, Timer, may_be_benchmark
from .pytest_wanted import OnlyWanted

# A project's own options must not share out, store, limit or instrument the run. Doctests are no benchmarks.
OPTIONS: dict[str, Any] = {
    **dict.fromkeys(["benchmark_skip", "benchmark_disable", "usepdb", "lf", "stepwise", "collectonly"], False),
    **dict.fromkeys(["benchmark_json", "benchmark_save", "benchmark_autosave", "benchmark_cprofile", "xmlpath"]),
    **dict.fromkeys(["maxfail", "numprocesses", "timeout", "reruns"], 0),
    **{"benchmark_compare": [], "benchmark_compare_fail": None, "benchmark_histogram": [], "tx": [], "dist": "no"},
    "benchmark_enable": True,
    "benchmark_max_time": str(SHORT_SECONDS),
    "doctestmodules": False,
    "tbstyle": "short",
}
MODELS_FILE = "pyproject.toml"
MODEL_PATHS = (".", MODELS_FILE, "benchmarks", "benchmark", "perf")  # with these, tazza's plugin collects the models


class Plugin:
    timer: Timer

    def __init__(self, setup: Setup, session: Session) -> None:
        self.setup, self.session = setup, session
        self.has_codspeed = codspeed.provide_module()
        self.added_folders: list[Path] = []  # to `testpaths`
        self.sees_models = False
        self.searched = Searched()
        self.bystanders: set[Any] = set()
        self.uncollected: dict[str, Ending] = {}
        self.mishap: Ending | None = None  # the current test's failure or skip

    @pytest.hookimpl(hookwrapper=True)
    def pytest_load_initial_conftests(self, early_config: Any, parser: Any) -> Iterator[None]:
        early_config.known_args_namespace.cov_source = []
        self.added_folders = pytest_paths.extend_testpaths(early_config)
        yield
        codspeed.add_missing_options(parser)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_cmdline_main(self, config: Any) -> Iterator[None]:
        self.timer = Timer(self.session, config, self.has_codspeed)
        vars(config.option).update({name: value for name, value in OPTIONS.items() if hasattr(config.option, name)})
        config.option.benchmark_only = config.option.codspeed = True  # a conftest.py may skip benchmarks without them
        config.option.benchmark_storage = os.path.join(os.environ["TMPDIR"], "storage")
        if self.setup.skip_missing_paths:
            config.args[:] = [each for each in config.args if os.path.exists(each.split("::")[0])] or config.args
        if self.setup.wanted:
            config.pluginmanager.register(OnlyWanted(self.setup.wanted, self.name))
        yield

    def pytest_sessionstart(self, session: Any) -> None:
        if self.timer.has_pytest_benchmark:
            internals.keep_other_tests(session.config)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Iterator[None]:
        path = self.relative(collector.path)
        self.sees_models |= collector.path.name == MODELS_FILE
        if isinstance(collector, pytest.Module):
            self.searched.files.append(path)
            self.free_module_name(collector.path)
        report = (yield).get_result()  # type: ignore[attr-defined]
        if not report.passed:
            self.uncollected[path] = pytest_reports.ending(report)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_collection_modifyitems(self, session: Any, items: list[Any]) -> Iterator[None]:
        """Where models were not collected, add a stand-in for each, to see whether `-k` and `-m` would select it."""
        if self.setup.wanted is None:
            self.searched.tests, self.bystanders = len(items), self.timer.bystanders(items)
            if not self.sees_models:
                file = _ModelsFile.from_parent(session, path=Path(self.setup.project, MODELS_FILE))
                items += [_Model.from_parent(file, name=f"test_inference[{path}]") for path in self.setup.models]
        yield

    def pytest_deselected(self, items: list[Any]) -> None:
        self.searched.deselected_tests += sum(not isinstance(each, _Model) for each in items)
        self.searched.deselected_benchmarks += sum(map(self.is_benchmark, items))

    def pytest_runtestloop(self, session: Any) -> bool:
        items = {self.name(item): item for item in session.items if self.is_benchmark(item)}
        waiting = [items[name] for name in reversed(self.setup.wanted or []) if name in items]

        def run_test(name: str) -> Ending | None:
            if name not in items:
                return self.absence(name)
            item, self.mishap = waiting.pop(), None
            self.timer.prepare(item)
            item.ihook.pytest_runtest_protocol(item=item, nextitem=waiting[-1] if waiting else None)
            return self.mishap

        is_listing = self.setup.wanted is None
        self.session.serve(self.listing(session, items) if is_listing else Listing({}, self.uncollected), run_test)
        return True

    def pytest_runtest_logreport(self, report: Any) -> None:
        has_failed = self.mishap and self.mishap.outcome == "failed"
        if not report.passed and not has_failed:
            self.mishap = pytest_reports.ending(report)

    def is_benchmark(self, item: Any) -> bool:
        return may_be_benchmark(item) and item not in self.bystanders

    def listing(self, session: Any, items: dict[str, Any]) -> Listing:
        config, searched = session.config, self.searched
        searched.paths = [os.path.relpath(each) if os.path.isabs(each) else each for each in config.args]
        searched.file_patterns = list(config.getini("python_files"))
        filters = {"-k": config.option.keyword, "-m": config.option.markexpr}
        searched.filters = {flag: expression for flag, expression in filters.items() if expression}
        searched.bystanders = [self.name(item) for item in session.items if item in self.bystanders]
        benchmarks = {
            name: Listed(
                self.relative(item.path), pytest_reports.fingerprint(item), None, pytest_scenarios.describe(item)
            )
            for name, item in items.items()
        }
        listing = Listing(benchmarks, self.uncollected, searched=searched)
        if any(isinstance(item, _Model) for item in session.items):
            listing.unseen_models = "inside the paths" if self.has_model_path(session) else "outside the paths"
        return listing

    def free_module_name(self, file: Path) -> None:
        """Let a file in an added folder have the name of a test module: the project never runs the two together."""
        if any(folder in file.parents for folder in self.added_folders):
            other = self.relative(getattr(sys.modules.get(file.stem), "__file__", ""))
            if other != self.relative(file) and other in self.searched.files:
                del sys.modules[file.stem]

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
