"""Takes one commit's results with asv, and moves them into the store whole.

asv rewrites its files in place, so a kill would leave half of one. Here it writes to a scratch folder instead.
"""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tazza_gate import results
from tazza_gate.errors import BadInput, Broken
from tazza_gate.history.changes import CALIBRATION
from tazza_gate.nightly import ledger
from tazza_gate.nightly.project import Environment, Project
from tazza_gate.output import write_json, write_text
from tazza_gate.results import Entry, document
from tazza_gate.scratch import Scratch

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
        wanted = "|".join(f"(?:{each})" for each in patterns)
        selection = f"(?i:{CALIBRATION})|^{'' if is_newest else f'(?!{ONCE_A_NIGHT[:-1]}[.])'}.*(?:{wanted})"
        words = [f"{commit}^!", f"--machine={self.machine['machine']}", f"--environment={self.environment.name}"]
        with tempfile.TemporaryDirectory(dir=self.room.folder) as folder, self._working():
            staged = Path(folder)
            _, log = self.project.asv(
                self.room, self.machine, "run", *words, f"--bench={selection}", "--show-stderr", results_dir=staged
            )
            file = self.file(commit, staged)
            entries = _of_the_code(file) if file.exists() else {}
            if not entries and (staged / CATALOGUE).exists():
                if is_newest:
                    raise BadInput("no benchmark but calibration was selected; check --bench and asv's benchmark_dir")
                return
            if not entries or ({each.value for each in entries.values()} - {"skipped"}) == {"failed"}:
                raise Broken(log)
            self._keep(staged, commit)

    def _keep(self, staged: Path, commit: str) -> None:
        store = self.project.results
        catalogue = {}
        with contextlib.suppress(BadInput):  # it holds no result, and is made anew
            catalogue = {name: node.value for name, node in document.load(store / CATALOGUE).members().items()}
        # Another runner may have benchmarks that this one lacks, and asv draws only those in the catalogue.
        write_json(store / CATALOGUE, catalogue | document.load(staged / CATALOGUE).value)
        write_json(self.file(commit).with_name("machine.json"), {**self.machine, "version": 1})
        if not os.path.lexists(self.file(commit)):
            write_text(self.file(commit), self.file(commit, staged).read_text("utf-8"))

    @contextlib.contextmanager
    def _working(self) -> Iterator[None]:
        """A run that was killed may have left a package half installed, so its environment is built again."""
        folder = self.environment.folder
        mark = folder.with_name(f"{folder.name}.in-use")
        if mark.exists():
            shutil.rmtree(folder, ignore_errors=True)
        mark.touch()
        try:
            yield
        except (BadInput, Broken):
            mark.unlink()
            raise
        mark.unlink()


def _of_the_code(file: Path) -> dict[str, Entry]:
    return {name: entry for name, entry in results.read(file).entries.items() if CALIBRATION not in name.lower()}
