"""Takes one commit's results with asv, and moves them into the store whole.

asv rewrites its files in place, so a kill would leave half of one. Here it writes to a scratch folder instead.
"""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tazza_gate.history import Entry
from tazza_gate.history.calibration import ASV_PATTERN, is_calibration
from tazza_gate.nightly import ledger
from tazza_gate.nightly.project import Environment, Project
from tazza_gate.saved import document
from tazza_gate.saved.asv import case_names
from tazza_gate.saved.run_file import read_run
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.files import write_json, write_text
from tazza_gate.system.scratch import Scratch

CATALOGUE = "benchmarks.json"
ONCE_A_NIGHT = "nightly."  # benchmarks in a module of this name are measured only on the newest commit


@dataclass(frozen=True)
class Station:
    """One machine with one environment, which the history calls a runner."""

    project: Project
    machine: Mapping[str, str]
    environment: Environment
    room: Scratch

    @property
    def name(self) -> str:
        return f"{self.machine['machine']}/{self.environment.name}"

    @property
    def ledger(self) -> Path:
        return self.project.results / f"{self.name}{ledger.SUFFIX}"

    def file(self, commit: str, store: Path | None = None) -> Path:
        from asv.results import get_filename

        name: str = get_filename(self.machine["machine"], commit, self.environment.name)
        return (store or self.project.results) / name

    def entries(self, commit: str) -> dict[str, Entry]:
        """What the store has for the commit. The history names a damaged file."""
        try:
            return _of_the_code(self.file(commit))
        except BadInput:
            return {}

    def units(self, commit: str) -> dict[str, str | None]:
        """Of the benchmarks that have a value for the commit."""
        return {name: each.unit for name, each in self.entries(commit).items() if not isinstance(each.value, str)}

    def measure(self, commit: str, patterns: Sequence[str], is_newest: bool) -> None:
        """Nothing is stored if everything fails, since that may be the machine's fault, and be mended by tomorrow."""
        with self._staged() as staged:
            entries, log = self._run(commit, [_selection(patterns, is_newest)], staged)
            if not entries and (staged / CATALOGUE).exists():
                if is_newest:
                    raise BadInput("no benchmark but calibration was selected; check --bench and asv's benchmark_dir")
                return
            if not entries or ({each.value for each in entries.values()} - {"skipped"}) == {"failed"}:
                raise Broken(log)
            if not os.path.lexists(self.file(commit)):
                self._keep(staged, commit)

    def lacking(self, commit: str, patterns: Sequence[str]) -> list[str]:
        """The selected cases without a value in the commit's file: they failed, or another run chose others."""
        try:
            stored = document.load(self.file(commit))
            if any(stored.optional_text("params", key) not in (None, self.machine[key]) for key in ("cpu", "gpu")):
                return []  # a file records one machine
            cases = [*case_names(document.load(self.project.results / CATALOGUE))]
            done = {name for name, entry in _of_the_code(self.file(commit)).items() if not isinstance(entry.value, str)}
        except BadInput:
            return []
        wanted = re.compile(_selection(patterns, True))
        return [name for name in cases if name not in done and not is_calibration(name) and wanted.search(name)]

    def complete(self, commit: str, cases: Sequence[str]) -> bool:
        """Whether any of them now has a value. asv keeps the values of the cases that it does not run."""
        with self._staged() as staged:
            self.file(commit, staged).parent.mkdir()
            shutil.copy(self.file(commit), self.file(commit, staged))
            entries, _ = self._run(commit, [f"^{re.escape(name)}$" for name in cases], staged)
            if gained := any(name in entries and not isinstance(entries[name].value, str) for name in cases):
                self._keep(staged, commit)
            return gained

    def _run(self, commit: str, selections: Sequence[str], staged: Path) -> tuple[dict[str, Entry], str]:
        words = [f"{commit}^!", f"--machine={self.machine['machine']}", f"--environment={self.environment.name}"]
        words += [f"--bench={each}" for each in selections]
        _, log = self.project.asv(self.room, self.machine, "run", *words, "--show-stderr", results_dir=staged)
        file = self.file(commit, staged)
        return _of_the_code(file) if file.exists() else {}, log

    def _keep(self, staged: Path, commit: str) -> None:
        store = self.project.results
        catalogue = {}
        with contextlib.suppress(BadInput):  # it holds no result, and is made anew
            catalogue = {name: node.value for name, node in document.load(store / CATALOGUE).members().items()}
        # Another runner may have benchmarks that this one lacks, and asv draws only those in the catalogue.
        write_json(store / CATALOGUE, catalogue | document.load(staged / CATALOGUE).value)
        write_json(self.file(commit).with_name("machine.json"), {**self.machine, "version": 1})
        write_text(self.file(commit), self.file(commit, staged).read_text("utf-8"))

    @contextlib.contextmanager
    def _staged(self) -> Iterator[Path]:
        """A run that was killed may have left a package half installed, so its environment is built again."""
        folder = self.environment.folder
        mark = folder.with_name(f"{folder.name}.in-use")
        if mark.exists():
            shutil.rmtree(folder, ignore_errors=True)
        mark.touch()
        try:
            with tempfile.TemporaryDirectory(dir=self.room.folder) as staged:
                yield Path(staged)
        except (BadInput, Broken):
            mark.unlink()
            raise
        mark.unlink()


def _selection(patterns: Sequence[str], is_newest: bool) -> str:
    wanted = "|".join(f"(?:{each})" for each in patterns)
    return f"{ASV_PATTERN}|^{'' if is_newest else f'(?!{ONCE_A_NIGHT[:-1]}[.])'}.*(?:{wanted})"


def _of_the_code(file: Path) -> dict[str, Entry]:
    return {name: entry for name, entry in read_run(file).entries.items() if not is_calibration(name)}
