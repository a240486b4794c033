"""Takes one commit's results with asv, and moves them into the store whole.

asv rewrites its files in place, so a kill would leave half of one. Here it writes to a scratch folder instead.
"""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tazza_gate.history import Entry
from tazza_gate.history.calibration import ASV_PATTERN, SUPPLIED, is_calibration
from tazza_gate.nightly import asv_internals, hardware, state
from tazza_gate.nightly.asv_internals import AsvEnvironment, AsvMachine
from tazza_gate.nightly.damaged import move_aside
from tazza_gate.nightly.project import AsvProject
from tazza_gate.saved import document
from tazza_gate.saved.asv import case_names
from tazza_gate.saved.run_file import read_run
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.files import write_json, write_text
from tazza_gate.system.scratch import Scratch

CATALOGUE = "benchmarks.json"  # asv's list of the benchmarks
ONCE_A_NIGHT = "nightly."  # benchmarks in a module of this name are measured only on the newest commit


@dataclass(frozen=True)
class LocalRunner:
    """This machine with one of asv's environments."""

    project: AsvProject
    machine: AsvMachine
    environment: AsvEnvironment
    scratch: Scratch
    patterns: Sequence[str] = ()  # select benchmarks, as asv's --bench does
    calibration: Sequence[str] = ()  # parts of the names that measure the machine, in place of the documented ones

    @property
    def name(self) -> str:
        return f"{self.machine['machine']}/{self.environment.name}"

    @property
    def state_file(self) -> Path:
        return self.project.results_dir / f"{self.name}{state.SUFFIX}"

    def result_file(self, commit: str, results_dir: Path | None = None) -> Path:
        relative = asv_internals.result_file(str(self.machine["machine"]), commit, self.environment.name)
        return (results_dir or self.project.results_dir) / relative

    def entries(self, commit: str) -> dict[str, Entry]:
        """Read the commit's stored results, without calibration. A damaged file has none; the history names it."""
        try:
            return self._read(self.result_file(commit))
        except BadInput:
            return {}

    def units(self, commit: str) -> dict[str, str | None]:
        """List the benchmarks that have a value for the commit, each with its unit."""
        return {name: entry.unit for name, entry in _with_values(self.entries(commit)).items()}

    def measure(self, commit: str, is_newest: bool) -> None:
        """Measure the commit and store its results.

        If everything fails, raise Broken and store nothing, since the machine may be to blame and be mended tomorrow.
        """
        with self._staging() as staged:
            entries, log = self._run_asv(commit, [self._selection(is_newest)], staged)
            if not entries and (staged / CATALOGUE).exists():
                if is_newest:
                    raise BadInput("no benchmark but calibration was selected; check --bench and asv's benchmark_dir")
                return
            if not entries or ({entry.value for entry in entries.values()} - {"skipped"}) == {"failed"}:
                raise Broken(log)
            if not os.path.lexists(self.result_file(commit)):
                self._store(staged, commit)

    def missing_cases(self, commit: str) -> list[str]:
        """List the selected cases without a value in the commit's file: they failed, or another run chose others."""
        try:
            stored = document.load(self.result_file(commit))
            recorded = {key: stored.optional_text("params", key) for key in ("cpu", "gpu")}
            if not all(hardware.is_same(key, model, self.machine.get(key)) for key, model in recorded.items()):
                return []  # a file records one machine
            cases = [*case_names(document.load(self.project.results_dir / CATALOGUE))]
            done = _with_values(self._read(self.result_file(commit)))
        except BadInput:
            return []
        return [name for name in cases if name not in done and self.selects(name)]

    def selects(self, name: str) -> bool:
        """Whether the benchmark is one of the code's, and is measured on the newest commit."""
        return not is_calibration(name, self.calibration) and bool(re.search(self._selection(is_newest=True), name))

    def complete(self, commit: str, cases: Sequence[str]) -> bool:
        """Measure these cases into the commit's file, and say whether it gained a value.

        asv drops a benchmark's stored values if its version or parameters have changed. The file then stays as it is.
        """
        before = {name: entry.value for name, entry in _with_values(self.entries(commit)).items()}
        # asv records the machine anew, and another spelling would move the file's values to other graphs.
        recorded = document.load(self.result_file(commit))["params"].value
        machine = {**recorded, "machine": self.machine["machine"]} if isinstance(recorded, dict) else self.machine
        with self._staging() as staged:
            self.result_file(commit, staged).parent.mkdir()
            shutil.copy(self.result_file(commit), self.result_file(commit, staged))
            entries, _ = replace(self, machine=machine)._run_asv(
                commit, [f"^{re.escape(name)}$" for name in cases], staged
            )
            after = {name: entry.value for name, entry in _with_values(entries).items()}
            if has_gained := after.items() > before.items():
                self._store(staged, commit)
            return has_gained

    def _selection(self, is_newest: bool) -> str:
        """Write the regular expression for asv's --bench: the calibration, and what the user's patterns select."""
        wanted = "|".join(f"(?:{pattern})" for pattern in self.patterns)
        left_out = "" if is_newest else f"(?!{re.escape(ONCE_A_NIGHT)})"
        listed = [f"(?i:{re.escape(part)})" for part in self.calibration]
        calibration = [*listed, *(f"^{re.escape(name)}$" for name in sorted(SUPPLIED))] if listed else [ASV_PATTERN]
        return "|".join([*calibration, f"^{left_out}.*(?:{wanted})"])

    def _read(self, file: Path) -> dict[str, Entry]:
        entries = read_run(file).entries
        return {name: entry for name, entry in entries.items() if not is_calibration(name, self.calibration)}

    def _run_asv(self, commit: str, selections: Sequence[str], staged: Path) -> tuple[dict[str, Entry], str]:
        """Measure into the folder `staged`. Return the results and the end of asv's output."""
        words = [f"{commit}^!", f"--machine={self.machine['machine']}", f"--environment={self.environment.name}"]
        words += [f"--bench={selection}" for selection in selections]
        _, log = self.project.asv(self.scratch, self.machine, "run", *words, "--show-stderr", results_dir=staged)
        file = self.result_file(commit, staged)
        return self._read(file) if file.exists() else {}, log

    def _store(self, staged: Path, commit: str) -> None:
        """Copy the commit's file from `staged` into the store, after the two files that asv needs to read it."""
        catalogue_file, listed = self.project.results_dir / CATALOGUE, {}
        if os.path.exists(catalogue_file):
            try:
                listed = {name: node.value for name, node in document.load(catalogue_file).members().items()}
            except BadInput:  # it holds no result, and is made anew
                move_aside(catalogue_file)
        # Another runner may have benchmarks that this one lacks, and asv draws only those in the catalogue.
        write_json(catalogue_file, listed | document.load(staged / CATALOGUE).value)
        if not os.path.lexists(machine_json := self.result_file(commit).with_name(hardware.MACHINE_JSON)):
            write_json(machine_json, {**self.machine, **hardware.ASV_VERSION})
        write_text(self.result_file(commit), self.result_file(commit, staged).read_text("utf-8"))

    @contextlib.contextmanager
    def _staging(self) -> Iterator[Path]:
        """Give asv an empty folder for its results, and mark the environment as in use meanwhile.

        A run that was killed leaves the mark, and maybe a package half installed, so its environment is built again.
        """
        folder = self.environment.folder
        mark = folder.with_name(f"{folder.name}.in-use")
        if mark.exists():
            shutil.rmtree(folder, ignore_errors=True)
        mark.touch()
        try:
            with tempfile.TemporaryDirectory(dir=self.scratch.folder) as staged:
                yield Path(staged)
        except (BadInput, Broken):
            mark.unlink()
            raise
        mark.unlink()


def _with_values(entries: Mapping[str, Entry]) -> dict[str, Entry]:
    """Leave out the benchmarks that failed or were skipped."""
    return {name: entry for name, entry in entries.items() if not isinstance(entry.value, str)}
