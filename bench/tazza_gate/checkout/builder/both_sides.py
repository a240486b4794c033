"""Builds the sides at once and with the same kind of tools, and takes from the cache each step that it has."""

import dataclasses
import json
import shutil
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from packaging.requirements import Requirement

from tazza_gate.checkout.builder import inputs
from tazza_gate.checkout.builder.backend import Backend
from tazza_gate.checkout.builder.output import Export
from tazza_gate.checkout.builder.tools import Failure, Installer, Tools
from tazza_gate.checkout.side import Side
from tazza_gate.system.cache import Cache, key_of
from tazza_gate.system.errors import Broken

FIX = "If the benchmarks run from the sources alone, set `build = false` in [tool.tazza.gate], or give --no-build."

Value = TypeVar("Value")


class NotBuilt(Broken):
    def __init__(self, side: Side, reason: Failure) -> None:
        super().__init__(f"{side.name} did not build. {FIX}\n{reason}")


class Steps:
    """Runs each step once for both sides, and not at all if the cache has its result."""

    def __init__(self, folder: Path, cache: Cache, may_run: bool) -> None:
        self.folder, self.cache, self.may_run = folder, cache, may_run
        self.locks: dict[str, threading.Lock] = {}

    def result(self, key: str, fill: Callable[[Path], object]) -> Path:
        """The folder that `fill` makes from the inputs that `key` stands for."""
        folder = self.folder / key
        with self.locks.setdefault(key, threading.Lock()):
            if folder.exists() or self.cache.get(key, folder):
                return folder
            if not self.may_run:
                raise Failure("the cache has no build of it")
            folder.mkdir(parents=True)
            try:
                fill(folder)
            except Failure:
                shutil.rmtree(folder)
                raise
            self.cache.put(key, folder)
        return folder


class Project:
    """One side's project, on its way to being built."""

    def __init__(self, side: Side, surroundings: str, steps: Steps) -> None:
        try:
            self.backend = Backend(side)
        except Failure as failure:
            raise NotBuilt(side, failure) from None
        self.side, self.steps, self.export = side, steps, Export(side)
        self.inputs = key_of(inputs.of_sources(side), surroundings)
        self.last_tools: Tools | None = None  # that ran in the export
        self.output: Path | None = None
        self.failure = Failure()

    def further_requirements(self, tools: Tools) -> list[Requirement]:
        def ask(folder: Path) -> None:
            self._take_up(tools)
            (folder / "requirements.json").write_text(json.dumps(self.backend.further_requirements(tools)))

        folder = self.steps.result(key_of("requirements", self.inputs, tools.key), ask)
        return self.backend.parse(json.loads((folder / "requirements.json").read_text()))

    def build(self, tools: Tools) -> None:
        def make(folder: Path) -> None:
            self._take_up(tools)
            self.export.save(self.backend.build_wheel(tools), folder)

        editable = tools.edited_in_place(self.backend.requirements)
        self.output = self.steps.result(key_of("build", self.inputs, tools.key, editable), make)

    def _take_up(self, tools: Tools) -> None:
        if tools != self.last_tools:
            self.export.reset()
        if not tools.folder:  # other tools get their turn if those at hand fail
            self.export.back_up()
        self.last_tools = tools


Choice = Callable[[Sequence[Project]], dict[Project, Tools]]  # it leaves out a project that cannot have its tools


def build(sides: Sequence[Side], only_from_cache: bool = False) -> None:
    """Build each side's project into its `site`.

    The tools at hand come first if they suit all sides, since that needs no network. A side gets other tools than the
    rest only if it cannot be built with theirs, or else the tools' difference would be taken for the code's.
    """
    cache, scratch = Cache.of_builds(), sides[0].scratch
    steps = Steps(scratch.folder / "builds", cache, may_run=not only_from_cache)
    installer = Installer(scratch, cache, may_install=not only_from_cache)
    by_python = {side.python.program: side for side in sides}
    surroundings = {python: inputs.of_surroundings(side) for python, side in by_python.items()}
    projects = [Project(side, surroundings[side.python.program], steps) for side in sides]
    choices: list[Choice] = [_at_hand, lambda chosen: _installed(chosen, installer)]
    if any(Tools(each.side.python).lacks(each.backend.requirements) for each in projects):
        choices.reverse()
    choices.append(lambda chosen: _completed(chosen, installer))

    for choose in choices:
        tools, built = choose(projects), [each for each in projects if each.output]
        _build([each for each in projects if each not in built], tools)
        if not (unbuilt := [each for each in projects if not each.output]):
            _build(built, tools)
            break
    else:
        raise NotBuilt(unbuilt[0].side, unbuilt[0].failure)
    installer.keep()
    for each in projects:
        assert each.output
        each.export.restore(each.output)


def _build(projects: Sequence[Project], tools: dict[Project, Tools]) -> None:
    _attempt(lambda each: each.build(tools[each]), [each for each in projects if each in tools])


def _at_hand(projects: Sequence[Project]) -> dict[Project, Tools]:
    """The packages of the measured environment, for each project that needs no others."""

    def suit(project: Project) -> bool:
        own = tools[project.side.python.program]
        return not (own.lacks(project.backend.requirements) or own.lacks(project.further_requirements(own)))

    tools = {each.side.python.program: Tools(each.side.python) for each in projects}
    return {each: tools[each.side.python.program] for each, is_met in _attempt(suit, projects).items() if is_met}


def _installed(projects: Sequence[Project], installer: Installer) -> dict[Project, Tools]:
    """Tools that pip installs.

    An earlier gate's serve only if all sides share them. Two sets from different hours could differ by a release.
    """

    def needs(project: Project) -> list[Requirement]:
        declared = project.backend.requirements
        tools = installer.get(declared, project.side.python)
        further = project.further_requirements(tools)
        return [*declared, *further] if tools.lacks(further) else declared

    needed = _attempt(needs, projects)
    are_shared = len({(each.side.python.program, frozenset(needed[each])) for each in needed}) == 1
    return _attempt(lambda each: installer.get(needed[each], each.side.python, are_shared), list(needed))


def _completed(projects: Sequence[Project], installer: Installer) -> dict[Project, Tools]:
    """The packages of the measured environment, with those that the backend asks for beyond them.

    They serve a setup.py that imports a package which it does not declare, and names others in `setup_requires`.
    """

    def complete(project: Project) -> Tools | None:
        own = Tools(project.side.python)
        if own.lacks(project.backend.requirements) or not (lacking := own.lacks(project.further_requirements(own))):
            return None
        return dataclasses.replace(installer.get(lacking, own.python, may_reuse=False), is_isolated=False)

    return {each: tools for each, tools in _attempt(complete, projects).items() if tools}


def _attempt(work: Callable[[Project], Value], projects: Sequence[Project]) -> dict[Project, Value]:
    """Do some work on all projects at once. One on which it fails notes why, and is left out of the results."""
    workers, results = ThreadPoolExecutor(), {}
    try:
        for project, future in [(each, workers.submit(work, each)) for each in projects]:
            try:
                results[project] = future.result()
            except Failure as failure:
                project.failure = failure
    finally:
        workers.shutdown(wait=False)  # an interrupt must not wait for a compiler
    return results
