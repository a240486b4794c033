"""Reads every result file in asv's results folder or pytest-benchmark's storage."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tazza_gate.history import Run
from tazza_gate.history.entries import Entry, RunEntries, Steady
from tazza_gate.saved import asv, document, naming, pytest_benchmark, steady
from tazza_gate.saved.dates import iso_date
from tazza_gate.saved.document import Node
from tazza_gate.saved.run import SavedRun
from tazza_gate.system.errors import BadInput
from tazza_gate.system.text import line

MAX_FILES = 100_000  # in one folder, which is five runners with the most runs each
DEPTH = 2  # of folders: one for each machine, and one to spare for a store that was copied into another folder
NO_COMMIT = (None, "unversioned", "unknown")  # what pytest-benchmark saves outside a repository

_series_name = functools.lru_cache(maxsize=document.MAX_BENCHMARKS)(naming.series)  # every file repeats the names


class _ResultFile(NamedTuple):
    runner: str
    order: tuple[str, str]  # the date, and what decides between files of one date
    content: RunEntries
    notes: steady.Notes | None = None  # if its entries are steady ones


def read_runs(folder: Path, warnings: list[str], progress: Callable[[str], None]) -> dict[str, list[RunEntries]]:
    """Return each runner's runs, by date. A damaged file is named in `warnings` and skipped."""

    @functools.cache
    def catalogue(machine_folder: Path) -> Node:
        try:
            return asv.load_catalogue(machine_folder)
        except BadInput as error:  # the benchmarks' names then give their units
            warnings.append(f"skipped: {error}")
            return Node(None, machine_folder)

    files, paths = [], sorted(_json_files(folder, DEPTH, warnings), key=lambda path: path.parts)
    for number, path in enumerate(paths, 1):
        progress(f"reading file {number:,} of {len(paths):,}")
        try:
            root = document.load(path)
            if pytest_benchmark.is_result(root):
                files.append(_from_pytest_benchmark(root, folder))
            elif root.has("results") and root.has("commit_hash"):
                files.append(_from_asv(root, catalogue(path.parent)))
            elif not root.has("runners"):
                raise BadInput(f"{path} is JSON, but not a saved run")
        except BadInput as error:
            warnings.append(f"skipped: {error}")
    by_runner = defaultdict(list)
    for file in sorted(_joined(files), key=lambda file: file.order):
        by_runner[file.runner].append(file.content)
    return dict(by_runner)


def is_report(path: Path) -> bool:
    """Say whether `tazza history --json` wrote the file."""
    try:
        return document.load(path).has("runners")
    except BadInput:
        return False


def _json_files(folder: Path, depth: int, warnings: list[str]) -> Iterator[Path]:
    """List the files that may hold results. A dangling link is among them, so that it gets a warning."""
    try:
        names = [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError as error:
        warnings.append(f"skipped: cannot read {folder}: {error.strerror}")
        return
    if len(names) > MAX_FILES:
        raise BadInput(f"{folder} has over {MAX_FILES:,} files, which is the limit; keep the latest ones")
    for name in names:
        if os.path.isdir(path := folder / name):
            yield from _json_files(path, depth - 1, warnings) if depth else ()
        elif os.path.exists(path) and not os.path.isfile(path):
            continue  # reading a pipe would never end
        elif name.endswith(".json") and name not in asv.SETUP_FILES:
            yield path


def _from_pytest_benchmark(root: Node, store: Path) -> _ResultFile:
    saved = pytest_benchmark.parse(root)
    runner = "/".join(root.path.parent.relative_to(store).parts) or store.resolve().name
    date = iso_date(root.optional_text("datetime") or "")
    commit = None if saved.commit in NO_COMMIT else saved.commit
    run = Run(commit or root.path.stem, date, _hardware(saved, gpu=root.optional_text("machine_info", "gpu")))
    return _ResultFile(runner, (date or "", root.path.name), RunEntries(run, saved.entries))


def _from_asv(root: Node, catalogue: Node) -> _ResultFile:
    saved, param = asv.parse(root, catalogue, with_spread=False), root["params"].optional_text
    machine = param("machine") or root.path.resolve().parent.name
    environment = root.optional_text("env_name") or root.path.stem.partition("-")[2]
    date = iso_date(root.optional_text("date") or "")
    run = Run(saved.commit or root.path.stem, date, _hardware(saved, gpu=param("gpu"), ram=_rounded(param("ram"))))
    order = (date or "", asv.started_at(root) or root.path.name)
    notes = steady.notes(root) if steady.is_steady(root) else None
    environment = environment.removesuffix(steady.SUFFIX) if notes else environment
    entries = {_series_name(name): entry for name, entry in saved.entries.items()}
    return _ResultFile(f"{machine}/{environment}".rstrip("/"), order, RunEntries(run, entries), notes)


def _joined(files: list[_ResultFile]) -> Iterator[_ResultFile]:
    """Make one run of each steady file and the raw file of its runner and commit."""
    raw = {(file.runner, file.content.run.commit): file for file in files if not file.notes}
    joined = set()
    for file in files:
        if file.notes:
            sibling = raw.pop((file.runner, file.content.run.commit), None)
            joined.add(id(sibling))
            yield file._replace(
                content=_steady_run(file.content, file.notes, sibling.content.entries if sibling else {})
            )
    yield from (file for file in files if not file.notes and id(file) not in joined)


def _steady_run(content: RunEntries, notes: steady.Notes, raw: Mapping[str, Entry]) -> RunEntries:
    """Put the raw values beside the steady ones. One that the pairs did not measure also stays an entry of its own."""
    effects = {_series_name(name): effect for name, effect in notes.environment.items()}
    values, others = {}, dict(raw)
    for name, entry in content.entries.items():
        beside = raw.get(name)
        value = beside.value if beside and beside.unit == entry.unit else "skipped"
        values[name] = Steady(entry, None if isinstance(value, str) else value, notes.carried)
        if entry.value == "skipped":
            del values[name]
        elif beside and beside.started == entry.started:
            del others[name]
    changes = [f"{each.name} {each.base or 'absent'} to {each.head or 'absent'}" for each in notes.environment_changes]
    packages = {line(name): line(version) for name, version in notes.packages.items()}
    return RunEntries(
        replace(content.run, packages=packages, environment_changes=[*map(line, changes)]), others, values, effects
    )


def _hardware(saved: SavedRun, **more: str | None) -> dict[str, str]:
    return {key: value for key, value in (vars(saved.machine) | more).items() if value}


def _rounded(ram: str | None) -> str | None:
    """Round asv's figure for the memory, which differs a little from boot to boot, to two digits."""
    return f"{float(f'{float(ram):.2g}'):.0f}" if ram and ram.isdecimal() else ram
