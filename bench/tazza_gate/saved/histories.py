"""Reads a history from asv's results folder, pytest-benchmark's storage, or a CSV file."""

import itertools
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tazza_gate.history import series
from tazza_gate.history.data import History, Run
from tazza_gate.history.entries import RunEntries
from tazza_gate.saved import branch, cells, document, pytest_benchmark, sheet
from tazza_gate.saved.asv_folder import AsvReader, started
from tazza_gate.saved.document import Node
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.git import Repository
from tazza_gate.system.text import first_few

MAX_FILES = 100_000
DEPTH = 2  # of result files, below the folder that holds them all
STORES = (".asv/results", "results", ".benchmarks")  # where a project keeps that folder
SETUP = ("machine.json", "benchmarks.json", "asv.conf.json")
WANTED = "name asv's results folder, pytest-benchmark's storage folder (.benchmarks), or a CSV file"


@dataclass(frozen=True)
class _Saved:
    runner: str
    order: tuple[str, str]
    record: RunEntries


def read_history(path: Path, repository: Path | None = None, tips: Mapping[str, str] = {}) -> History:
    """Commits are ordered by `repository`, or by the one around `path`, as far as it knows them.

    A runner in `tips` follows a branch, and keeps only the results that lead to that commit.
    """
    warnings: list[str] = []
    if os.path.isdir(path):
        groups = _folder(path, repository, warnings)
        for name in sorted(groups.keys() & tips.keys()):
            groups[name] = _followed(name, groups[name], Repository(repository or path), tips[name], warnings)
        groups = {name: records for name, records in groups.items() if records}
    elif path.suffix.lower() == ".json" and os.path.exists(path):
        raise BadInput(f"{path} is at most one run; {WANTED}")
    else:
        groups = {"": sheet.read(path, warnings)}
    runners = [each for name, records in sorted(groups.items()) for each in series.runners(name, records, warnings)]
    if not any(runner.series for runner in runners):
        raise Broken(f"nothing was measured: every result in {path} failed, was skipped, or is not above zero")
    return History(runners, warnings)


def store(path: Path) -> Path:
    """The folder of the results, if `path` is that of their project."""
    return next((path / name for name in STORES if os.path.isdir(path / name)), path)


def is_report(path: Path) -> bool:
    """Whether `tazza history --json` wrote the file."""
    try:
        return document.load(path)["runners"].value is not None
    except BadInput:
        return False


def _folder(path: Path, repository: Path | None, warnings: list[str]) -> dict[str, list[RunEntries]]:
    folder = store(path)
    files = sorted(_files(folder, DEPTH, warnings))
    readers: dict[Path, AsvReader] = {}
    saved = []
    for file in files:
        if file.parent not in readers:
            readers[file.parent] = AsvReader(file.parent, warnings)
        try:
            saved.append(_saved(document.load(file), readers[file.parent], folder))
        except BadInput as error:
            if not is_report(file):
                warnings.append(f"skipped: {error}")
    if not saved:
        raise BadInput("\n".join([f"{path} holds no readable results; {WANTED}", *warnings[:3]]))
    saved.sort(key=lambda each: each.order)
    ranks = _ranks(folder, repository, {each.record.run.commit for each in saved})
    groups = defaultdict(list)
    for each in saved:
        groups[each.runner].append(each.record)
    return {name: _by_ancestry(records, ranks) for name, records in groups.items()}


def _followed(
    name: str, records: list[RunEntries], repository: Repository, tip: str, warnings: list[str]
) -> list[RunEntries]:
    """Only the latest of the others are worth a warning, since someone may be looking for them."""
    if (line := branch.commits_leading_to(repository, tip, {each.run.commit for each in records})) is None:
        return records
    if latest := [*itertools.takewhile(lambda commit: commit not in line, (each.run.commit for each in records[::-1]))]:
        shown = first_few([commit[:10] for commit in latest])
        warnings.append(f"{name}: {len(latest):,} result(s) do not lead to {tip[:10]}, and were left out: {shown}")
    return [each for each in records if each.run.commit in line]


def _files(folder: Path, depth: int, warnings: list[str]) -> Iterator[Path]:
    try:
        names = [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError as error:
        warnings.append(f"skipped: cannot read {folder}: {error.strerror}")
        return
    if len(names) > MAX_FILES:
        raise BadInput(f"{folder} has over {MAX_FILES:,} files, which is the limit; keep the latest ones")
    for name in names:
        if os.path.isdir(path := folder / name):
            yield from _files(path, depth - 1, warnings) if depth else ()
        elif name.endswith(".json") and name not in SETUP and (os.path.isfile(path) or not os.path.exists(path)):
            yield path


def _saved(root: Node, reader: AsvReader, folder: Path) -> _Saved:
    keys = root.value.keys() if isinstance(root.value, dict) else set()
    if "benchmarks" in keys and "context" not in keys:
        run = pytest_benchmark.parse(root)
        runner = "/".join(root.path.parent.relative_to(folder).parts) or folder.resolve().name
        date = cells.moment(root.optional_text("datetime") or "")
        commit = run.commit if run.commit not in (None, "unversioned", "unknown") else None
        extra = {"gpu": root.optional_text("machine_info", "gpu")}
    elif "results" in keys and "commit_hash" in keys:
        run = reader.parse(root)
        machine = root.optional_text("params", "machine") or root.path.resolve().parent.name
        runner = f"{machine}/{root.optional_text('env_name') or root.path.stem.partition('-')[2]}".rstrip("/")
        date, commit = cells.moment(root.optional_text("date") or ""), run.commit
        extra = {"gpu": root.optional_text("params", "gpu"), "ram": _memory(root.optional_text("params", "ram"))}
    else:
        raise BadInput(f"{root.path} is JSON, but not a saved run")
    hardware = {key: value for key, value in {**vars(run.machine), **extra}.items() if value}
    record = RunEntries(Run(commit or root.path.stem, date, hardware), run.entries)
    return _Saved(runner, (date or "", started(root) or root.path.name), record)


def _memory(text: str | None) -> str | None:
    """asv's figure, in kilobytes or bytes, differs a little from boot to boot."""
    return f"{float(f'{float(text):.2g}'):.0f}" if text and text.isdecimal() else text


def _ranks(folder: Path, repository: Path | None, commits: set[str]) -> dict[str, int]:
    """Parents come first. asv's dates are the authors', which a rebase leaves out of order."""
    listing = ("rev-list", "--all", "--date-order", "--reverse")
    if repository and not os.path.isdir(repository):
        raise BadInput(f"{repository} is not a folder; give --repo a clone of the measured project")
    try:
        known = Repository(repository or folder).git(*listing).split()
    except BadInput:
        if repository:
            raise
        return {}
    ranks = {commit: rank for rank, commit in enumerate(known) if commit in commits}
    if repository and not ranks:
        raise BadInput(f"{repository} has none of the measured commits; give --repo a clone of the measured project")
    return ranks


def _by_ancestry(records: list[RunEntries], ranks: dict[str, int]) -> list[RunEntries]:
    """A commit that git does not know keeps its place."""
    known = iter(sorted((each for each in records if each.run.commit in ranks), key=lambda r: ranks[r.run.commit]))
    return [next(known) if each.run.commit in ranks else each for each in records]
