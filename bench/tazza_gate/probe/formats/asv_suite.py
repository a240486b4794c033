"""The adapter for asv's suites. It needs nothing of asv. docs/reference/asv-suites.md has the rules."""

from __future__ import annotations

import contextlib
import importlib
import os
import pkgutil
import shutil
import sys
import tempfile
from dataclasses import replace
from types import ModuleType
from typing import Any, Iterator

from ..calls import Call
from ..messages import NOT_COLLECTED, AsvAddress, AsvSetup, Description, Ending, Listed, Listing, Running, Setup
from ..session import Session
from . import asv_cache, asv_discovery, asv_imports, asv_timing, asv_values
from .asv_discovery import Benchmark
from .asv_endings import Ended, ending_of, skip


def run(setup: Setup, session: Session) -> Ending:
    assert setup.asv
    suite = Suite(setup, setup.asv, session)
    if setup.wanted is None:
        listing = suite.listing()
    else:
        listing = Listing()
        suite.preload([address.module for address in setup.asv.addresses.values()])
    session.serve(listing, suite.run_test, forks=setup.asv.forks)
    return Ending("failed", "the asv suite has no more benchmarks to run", is_lost=True)


class Suite:
    """Its modules have their names within its folder. That of the folder itself is empty."""

    def __init__(self, setup: Setup, asv: AsvSetup, session: Session) -> None:
        self.setup, self.asv, self.session, self.root = setup, asv, session, setup.root
        self.folder = os.path.normpath(os.path.join(setup.root, asv.folder))
        self.package = asv_imports.prepare(self.folder)
        self.modules: dict[str, ModuleType | Ending] = {}
        os.environ.update(asv.variables, **_asv_variables(setup.root, asv.config))

    def preload(self, names: list[str]) -> None:
        """Import the wanted modules alone. If one fails, it may rely on the others, all of which asv imports first."""
        loaded = [self.load(name) for name in names]
        if any(isinstance(each, Ending) for each in loaded):
            self.modules.clear()
            for name, file in self._walk("", self.folder):
                if file not in self.asv.left_out:
                    self.load(name)

    def load(self, name: str) -> ModuleType | Ending:
        """Import a module, or say why that failed."""
        if name not in self.modules:
            self._allow(None)  # for each module, since many build their inputs as they are imported
            try:
                self.modules[name] = importlib.import_module(f"{self.package}.{name}" if name else self.package)
            except BaseException as error:
                self.modules[name] = replace(ending_of(error, self.root), is_absent=True)
        return self.modules[name]

    def listing(self) -> Listing:
        listing = Listing()
        for name, file in self._walk("", self.folder) if os.path.isdir(self.folder) else ():
            try:
                listing.benchmarks.update(self._list_module(name, file))
            except BaseException as error:
                listing.uncollected[file] = ending_of(error, self.root)
        return listing

    def run_test(self, name: str) -> Ending | None:
        folder = tempfile.mkdtemp()
        try:
            os.chdir(folder)
            return self._run(self.asv.addresses[name])
        except BaseException as error:
            return ending_of(error, self.root)
        finally:
            os.chdir(self.root)
            shutil.rmtree(folder, ignore_errors=True)

    def _walk(self, package: str, folder: str) -> Iterator[tuple[str, str]]:
        """A package and all the modules in it, each with its file."""
        yield package, os.path.relpath(os.path.join(folder, "__init__.py"), self.root)
        for found in pkgutil.iter_modules([folder]):
            name, path = f"{package}.{found.name}".lstrip("."), os.path.join(folder, found.name)
            if found.ispkg:
                yield from self._walk(name, path)
            else:
                yield name, os.path.relpath(f"{path}.py", self.root)

    def _list_module(self, name: str, file: str) -> Iterator[tuple[str, Listed]]:
        if file in self.asv.left_out:
            return
        if isinstance(module := self.load(name), Ending):
            raise Ended(module)
        for benchmark in asv_discovery.benchmarks_of(module):
            code, description = benchmark.fingerprint(), _describe(benchmark)
            for index, case in enumerate(benchmark.cases(self.root)):
                address = AsvAddress(name, benchmark.attribute, benchmark.method, case.name, index, benchmark.kind)
                described = replace(description, labels=list(case.labels))
                yield case.name, Listed(file, code + repr(case.labels), address, described)

    def _run(self, address: AsvAddress) -> Ending | None:
        if isinstance(module := self.load(address.module), Ending):
            return module
        self._allow(None)
        benchmark = asv_discovery.find(module, address.attribute, address.method)
        if not benchmark or not (case := benchmark.case(address.name, address.index, self.root)):
            return Ending("failed", NOT_COLLECTED, is_absent=True)
        if case.arguments in benchmark.setting("skip_params", ()):
            return Ending("skipped", "its parameters are in `skip_params`")
        arguments, timeout = case.arguments, benchmark.setting("timeout", self.asv.timeout)
        if setup_cache := benchmark.setting("setup_cache"):
            self._allow(getattr(setup_cache, "timeout", None) or benchmark.setting("setup_cache_timeout", timeout))
            if (cached := asv_cache.enter(benchmark, self.root, self.asv.forks)) is not None:
                arguments = (cached, *arguments)
        self._allow(timeout)
        hooks = Hooks(benchmark, arguments)
        try:
            hooks.set_up()
            ending = self._measure(benchmark, arguments, hooks)
        except BaseException:
            hooks.tear_down_quietly()
            raise
        hooks.tear_down()
        return ending

    def _measure(self, benchmark: Benchmark, arguments: tuple[Any, ...], hooks: Hooks) -> Ending | None:
        if benchmark.kind == "time":
            self.session.measure(asv_timing.timed_call(benchmark, arguments, hooks.before_call))
        elif benchmark.kind == "timeraw":
            self.session.measure(asv_timing.raw_call(benchmark, arguments))
        else:
            values: list[float] = []
            call = Call(lambda: values.append(asv_values.value_of(benchmark, arguments)), ignores_result=True)
            self.session.measure(call)
            assert self.session.measured
            return replace(self.session.measured, value=values[0], unit=asv_values.unit_of(benchmark))
        return None

    def _allow(self, seconds: float | None) -> None:
        """Tell the gate how long the next steps may take. Watching slows the code, so a survey gets longer."""
        is_own = seconds and not (self.setup.watch and seconds < self.setup.timeout)
        self.session.channel.send(Running(os.getpid(), float(seconds) if seconds and is_own else None))


def _describe(benchmark: Benchmark) -> Description:
    """Describe all of a benchmark but the labels of a case."""
    count, version = len(benchmark.axes), benchmark.setting("version")
    names = [str(name) for name in benchmark.setting("param_names", ())][:count]
    names += [f"param{number + 1}" for number in range(len(names), count)]
    unit = "seconds" if benchmark.kind in ("time", "timeraw") else asv_values.unit_of(benchmark)
    return Description(benchmark.name, [], names, None if version is None else str(version), unit)


def _asv_variables(root: str, config: str) -> dict[str, str]:
    """What asv tells a benchmark. Its environment's folder has the programs in `bin` and the checkout in `project`."""
    environment = os.path.join(os.environ["TMPDIR"], "asv")
    os.makedirs(environment, exist_ok=True)
    for name, target in (("bin", os.path.dirname(sys.executable)), ("project", root)):
        with contextlib.suppress(FileExistsError):
            os.symlink(target, os.path.join(environment, name))
    with open(os.path.join(root, ".git", "HEAD")) as head:
        commit = head.read().strip()
    return {
        "ASV": "true",
        "ASV_BUILD_DIR": root,
        "ASV_COMMIT": commit,
        "ASV_CONF_DIR": os.path.dirname(os.path.join(root, config)),
        "ASV_ENV_DIR": environment,
    }


class Hooks:
    """A benchmark's setups, from the module's to the function's, and its teardowns in the other order."""

    def __init__(self, benchmark: Benchmark, arguments: tuple[Any, ...]) -> None:
        self.setups, self.teardowns = benchmark.hooks("setup")[::-1], benchmark.hooks("teardown")
        self.arguments, self.is_unused = arguments, True

    def set_up(self) -> None:
        try:
            for setup in self.setups:
                setup(*self.arguments)
        except NotImplementedError as error:
            raise Ended(skip(error)) from None

    def before_call(self) -> None:
        if not self.is_unused:
            self.tear_down()
            self.set_up()
        self.is_unused = False

    def tear_down(self) -> None:
        for teardown in self.teardowns:
            teardown(*self.arguments)

    def tear_down_quietly(self) -> None:
        """After a skip or a failure, a teardown may miss what the setup has not made. That must not hide the cause."""
        with contextlib.suppress(Exception):
            self.tear_down()
