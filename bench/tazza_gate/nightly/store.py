"""One runner's part of asv's results folder: for each commit, a file of steady values and one of raw values."""

import contextlib
import dataclasses
import os
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from tazza_gate.history import Entry
from tazza_gate.history.calibration import is_calibration
from tazza_gate.history.entries import SECONDS, Missing
from tazza_gate.nightly import asv_internals, catalogue, hardware, state
from tazza_gate.nightly.asv_internals import AsvEnvironment, AsvMachine
from tazza_gate.nightly.catalogue import Tracked
from tazza_gate.nightly.damaged import move_aside
from tazza_gate.nightly.project import AsvProject
from tazza_gate.nightly.result_file import ResultFile, Value
from tazza_gate.saved import document, naming, steady
from tazza_gate.saved.naming import StoreName
from tazza_gate.saved.run_file import read_run
from tazza_gate.saved.steady import Usage
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_json


@dataclass
class Results:
    """What was found for one commit."""

    steady: dict[Tracked, Value | Missing] = field(default_factory=dict)
    raw: dict[Tracked, Value | Missing] = field(default_factory=dict)
    packages: dict[str, str] = field(default_factory=dict)  # the versions that the benchmarks loaded, and Python's
    usage: dict[str, Usage] = field(default_factory=dict)

    @property
    def has_values(self) -> bool:
        return any(isinstance(value, Value) for value in self.steady.values())


@dataclass(frozen=True)
class RunnerStore:
    """The results of this machine with one of asv's environments."""

    project: AsvProject
    machine: AsvMachine
    environment: AsvEnvironment

    @property
    def name(self) -> str:
        return f"{self.machine['machine']}/{self.environment.name}"

    @property
    def state_file(self) -> Path:
        return self.project.results_dir / f"{self.name}{state.SUFFIX}"

    def path(self, commit: str, suffix: str = steady.SUFFIX) -> Path:
        """The commit's file of steady values; or, without the suffix, that of its raw ones."""
        relative = asv_internals.result_file(str(self.machine["machine"]), commit, self.environment.name + suffix)
        return self.project.results_dir / relative

    def has(self, commit: str) -> bool:
        return os.path.lexists(self.path(commit))

    def among(self, commits: Iterable[str]) -> list[str]:
        """Those of some commits that have a file of steady values."""
        starts = {name.partition("-")[0] for name in os.listdir(self.state_file.parent)}
        return [commit for commit in commits if commit[:8] in starts and self.has(commit)]

    def read(self, commit: str) -> ResultFile | None:
        """The commit's steady values, if any. None stands for a damaged file, which the history names."""
        try:
            return ResultFile(self.path(commit))
        except BadInput:
            return None

    def entries(self, commit: str, calibration: Iterable[str] = ()) -> dict[str, Entry]:
        """Read the commit's steady results by the names of their series, without those that measure the machine."""
        try:
            entries = read_run(self.path(commit)).entries
        except BadInput:
            return {}
        return {naming.series(name): x for name, x in entries.items() if not is_calibration(name, [*calibration])}

    def add(self, commit: str, results: Results, notes: steady.Notes, is_newest: bool) -> None:
        """Store results beside those that the commit has. Its steady file comes last, and marks the work as done."""
        self._list(results.steady, is_newest)
        if not os.path.lexists(machine_json := self.path(commit).with_name(hardware.MACHINE_JSON)):
            write_json(machine_json, {**self.machine, **hardware.ASV_VERSION})
        python = ".".join(notes.packages.get("python", "").split(".")[:2])
        file, now = ResultFile(self.path(commit)), int(1000 * time.time())
        _add(file, results.steady, lambda _: now)
        with contextlib.suppress(BadInput):  # a file that is damaged, or in asv's first format, stays as it is
            raw = ResultFile(self.path(commit, suffix=""))
            if not notes.carried and self._is_this_hardware(raw):
                _add(raw, results.raw, file.started_at)  # the same time tells the history that both are of one run
                raw.save(self._heading(commit, python, suffix=""), {})
        file.save(self._heading(commit, python, steady.SUFFIX), {steady.KEY: dataclasses.asdict(notes)})

    def _is_this_hardware(self, file: ResultFile) -> bool:
        """Whether raw values of this machine belong in a file, which records only one."""
        recorded = {key: file.root.optional_text("params", key) for key in ("cpu", "gpu")}
        return all(hardware.is_same(key, model, self.machine.get(key)) for key, model in recorded.items())

    def _heading(self, commit: str, python: str, suffix: str) -> dict[str, object]:
        """What asv records of a run beside its results."""
        environment, python = self.environment, self.environment.python_version or python
        mark = {steady.PARAMETER: steady.MARK} if suffix else {}
        authored = self.project.repository.git("log", "-1", "--no-show-signature", "--format=%at", commit, "--")
        return {
            "commit_hash": commit,
            "env_name": environment.name + suffix,
            "date": 1000 * int(authored),
            "params": {**self.machine, "python": python, **environment.requirements, **mark},
            "python": python,
            "requirements": dict(environment.requirements),
            "env_vars": dict(environment.variables),
        }

    def _list(self, series: Iterable[Tracked], is_newest: bool) -> None:
        """Add series to asv's list of the benchmarks. Only the newest commit changes a version there."""
        file, listed = self.project.results_dir / catalogue.FILE, {}
        if os.path.exists(file):
            try:
                listed = document.load(file).members()
            except BadInput:  # it holds no result, and is made anew
                move_aside(file)

        def is_current(each: Tracked) -> bool:
            known = listed.get(each.stored.benchmark)
            return is_newest or not known or each.version in (None, known.optional_text("version"))

        content = {name: node.value for name, node in listed.items()}
        if (widened := catalogue.updated(content, filter(is_current, series))) != content:
            write_json(file, widened)


def _add(
    file: ResultFile, values: Mapping[Tracked, Value | Missing], started_at: Callable[[StoreName], object]
) -> None:
    for series, value in values.items():
        # A reader takes a whole file for damaged if it holds a time or a size that nothing can have.
        least = {"seconds": SECONDS[0], "bytes": 0}.get(series.unit)
        is_impossible = isinstance(value, Value) and least is not None and value.value < least
        file.add(series.stored, series.version, "skipped" if is_impossible else value, started_at(series.stored))
