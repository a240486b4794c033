"""Lets asv's own commands measure any suite that the gate takes, in the gate's environment, under the nightly's names.

asv asks an environment to run its script that lists or times benchmarks. This one answers in that script's place. As
always in asv, the benchmarks are the work tree's, and the code is each commit's.
"""

import dataclasses
import itertools
import json
import math
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from asv import commands, environment, util

from tazza_gate.nightly import catalogue, environments, project
from tazza_gate.nightly.asv_internals import AsvEnvironment
from tazza_gate.nightly.catalogue import Tracked
from tazza_gate.paired import estimating, matching, ratios
from tazza_gate.system.errors import BadInput, Broken


class GatesEnvironment(environment.Environment):  # type: ignore[misc]
    variables: Mapping[str, str] = {}  # of the measured processes, unless the matrix sets them
    matches_python_fallback = False

    def __init__(self, conf: Any, python: str, requirements: dict[str, str], variables: Mapping[Any, str]) -> None:
        if requirements:
            raise util.UserError("tazza's environment installs nothing, so its `matrix` can have only variables")
        self._python, self._requirements = python, requirements
        super().__init__(conf, python, requirements, variables)
        conf.benchmark_dir = os.path.dirname(__file__)  # asv wants a package there, and only this class would read it
        self.commit: str | None = None
        self.series: dict[str, list[Tracked]] = {}  # by asv's benchmark
        self.measured: dict[tuple[str | None, str], ratios.Ratios] = {}  # by commit and id

    @classmethod
    def matches(cls, python: str) -> bool:
        return True

    @property
    def name(self) -> str:
        """It names no Python, so that a series goes on across interpreters."""
        return str(super().name).replace(f"-py{self._python}", "", 1)

    @property
    def installed_commit_hash(self) -> str | None:
        return self.commit

    def create(self) -> None:
        """There is nothing to make."""

    def install_project(self, conf: Any, repo: Any, commit_hash: str) -> None:
        """The gate builds the commit when it measures it."""
        self.commit = commit_hash

    def run(self, arguments: Sequence[str], **options: Any) -> tuple[str, str, int]:
        """Do what asv's script would. Return its output, its errors and its exit code."""
        match arguments[1:]:
            case ["discover", _, file]:
                Path(file).write_text(json.dumps(self._discover()))
            case ["run", _, case, _, "None", file]:
                try:
                    Path(file).write_text(json.dumps(self._value(case)))
                except (BadInput, Broken) as error:
                    return str(error), "", 1
            case ["check", _]:
                pass
            case _:
                raise util.UserError("tazza's environment can only list and time benchmarks; try `tazza profile`")
        return "", "", 0

    def _discover(self) -> list[object]:
        try:
            listing = self._compare("HEAD", ()).listing
        except (BadInput, Broken) as error:
            raise util.UserError(str(error)) from None
        series = catalogue.tracked(listing)
        self.series.update(catalogue.by_benchmark(series))
        return [entry for name, entry in catalogue.updated({}, series).items() if name != "version"]

    def _value(self, case: str) -> float:
        """Measure a case, given as `BENCHMARK-INDEX`. It is NaN if it is skipped, and raises if it fails."""
        benchmark, _, index = case.partition("-")
        if not self.series:  # asv has listed the benchmarks in another environment
            self._discover()
        cases = {each.stored.labels: each for each in self.series[benchmark]}
        if not (tracked := cases.get(list(itertools.product(*catalogue.axes(cases.values())))[int(index or 0)])):
            return math.nan
        if (self.commit, tracked.id) not in self.measured:
            ids = {tracked.id, *self._selected_ids()}
            try:
                found = self._compare(self.commit, ids).ratios
            except (BadInput, Broken) as error:  # such as a build that fails, which need not be tried for each case
                found = ratios.Ratios(absent=dict.fromkeys(ids, ratios.Absence("failed", True, str(error))))
            self.measured |= {(self.commit, each): found for each in ids}
        return _value_in(self.measured[self.commit, tracked.id], tracked)

    def _selected_ids(self) -> set[str]:
        """The benchmarks that asv is going to ask for. To measure them together saves starting processes for each."""
        patterns = getattr(commands.make_argparser()[0].parse_args(), "bench", None) or [""]
        every = (each for cases in self.series.values() for each in cases)
        return {each.id for each in every if any(re.search(pattern, str(each.stored)) for pattern in patterns)}

    def _compare(self, commit: str | None, ids: Collection[str]) -> estimating.Comparison:
        """List the work tree's benchmarks, and measure some with the commit as base."""
        given = commands.make_argparser()[0].parse_args().config  # asv has moved to that file's folder
        loaded = project.load(Path.cwd(), given and Path(Path(given).name))
        request = environments.request(loaded, AsvEnvironment(self.name, None, self.env_vars), self.variables)
        against_work_tree = dataclasses.replace(request, base=commit)
        return estimating.commits(against_work_tree, lambda _: ids, ratios.ROUGH, False, lambda _: None)


def _value_in(found: ratios.Ratios, tracked: Tracked) -> float:
    """Base's amount. A benchmark that needs newer code than the commit has is skipped."""
    if absence := found.absent.get(tracked.id):
        if absence.outcome == "skipped" or (not absence.is_heads and matching.LACKING.match(absence.message)):
            return math.nan
        raise Broken(absence.message)
    if tracked.measure == "tensors":
        return found.counts[tracked.id].base.get(catalogue.TENSORS_COUNT, math.nan)
    ratio = {"time": found.times, "memory": found.memory, "value": found.values}[tracked.measure].get(tracked.id)
    return ratio.base if ratio else math.nan
