"""Tells benchmark code from the code that it measures, and gives both sides the same version of it."""

import contextlib
import filecmp
import os
import shutil
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from tazza_gate.checkout import models
from tazza_gate.checkout.asv_config import AsvSuite
from tazza_gate.checkout.build import place
from tazza_gate.checkout.side import Side
from tazza_gate.checkout.workload import asv_folder
from tazza_gate.checkout.workload.sources import SuiteSources
from tazza_gate.probe.messages import SETUP_CACHES
from tazza_gate.system.errors import Broken
from tazza_gate.system.text import first_few

SUITE_FOLDERS = {"test", "tests", "bench", "benches", "benchmark", "benchmarks", "benchmarking", "perf", "performance"}
PYTEST_FILES = {"conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg"}
PROSE = (".md", ".rst")


def differing(base: Side, head: Side) -> list[str]:
    on_both = set(base.files) & set(head.files)
    changed = {file for file in on_both if not _same(base.tree / file, head.tree / file)}
    return sorted(changed | (set(base.files) ^ set(head.files)))


class BenchmarkCode:
    """The files of the suite that differ between the sides.

    `shared` are benchmark code: both sides run one version of them. `kept` lie beside the benchmarks, but may be the
    measured code, so each side keeps its own.
    """

    def __init__(
        self,
        base: Side,
        head: Side,
        holders: Collection[str],
        declared: Sequence[str] | None,
        asv_suites: Sequence[AsvSuite] = (),
    ) -> None:
        """Sort the files, once both suites have been listed.

        `holders` are the files that hold benchmarks, and `declared` is the setting `benchmark_paths`.
        """
        self.base, self.head = base, head
        base.end_listing()
        head.end_listing()
        _forget_setup_caches(base, head)
        project = head.project.relative_to(head.tree)
        above = {folder for holder in holders for folder in Path(holder).parents}
        named = [each for each in above.difference(project.parents) if each.name.lower() in SUITE_FOLDERS]
        folders = named if declared is None else [project / each for each in declared]
        pytest_files = {(folder / name).as_posix() for folder in above for name in PYTEST_FILES}
        certain = {*holders, *pytest_files, *(suite.config for suite in asv_suites)}.intersection(head.differing)
        asv_folders = [Path(each.folder) for each in asv_suites if not project.is_relative_to(each.folder)]
        if declared is None:
            certain |= _only_for_asv((base, head), holders, asv_folders)
            folders = [*folders, *asv_folders]
        beside = {file for file in head.differing if any(map(Path(file).is_relative_to, folders))} - certain
        self.kept = sorted(_may_be_measured(beside, (base, head), holders, folders)) if declared is None else []
        self.shared = sorted(certain | beside.difference(self.kept))

    @contextlib.contextmanager
    def version_of(self, owner: Side, with_kept: bool = False) -> Iterator[None]:
        """Give the other side `owner`'s version of the benchmark code, for as long as the context lasts."""
        other = self.head if owner is self.base else self.base
        files = [*self.shared, *self.kept] if with_kept else self.shared
        backup = other.folder / "own benchmark code"
        for file in set(files).intersection(other.files):
            place(other.tree / file, backup / file)
        _replace(files, owner.tree, other.tree)
        _forget_setup_caches(other)
        try:
            yield
        finally:
            _replace(files, backup, other.tree)

    def may_hide_a_slowdown(self) -> bool:
        """Whether a kept file could have made the workload smaller, while something else got slower."""
        others = [file for file in self.head.differing if file not in self.shared and file not in self.kept]
        differs_elsewhere = self.base.python != self.head.python or not all(file.endswith(PROSE) for file in others)
        return differs_elsewhere and bool(self._used(self.kept))

    def warnings(self, has_slower: bool) -> Iterator[str]:
        if used := self._used(self.shared):
            yield f"both sides ran the same benchmark code, so the changes in {first_few(used)} were not measured"
        if has_slower and (used := self._used(self.kept)):
            fix = "if that only sets a workload, list it in `benchmark_paths`"
            yield f"each side ran its own {first_few(used)}, which may be measured code; {fix}"

    def _used(self, files: Collection[str]) -> list[str]:
        """Those files that a side has imported, and all data, since it cannot be known which of that was read."""
        loaded = self.base.loaded | self.head.loaded
        return [file for file in files if (file in loaded or is_data(file)) and "__pycache__/" not in file]


def _only_for_asv(sides: Sequence[Side], holders: Collection[str], folders: Sequence[Path]) -> set[str]:
    """The differing files in asv's folders that are no measured code on either side."""
    found = set()
    for folder in folders:
        inside = {file for file in sides[0].differing if Path(file).is_relative_to(folder)}
        for side in sides if inside.difference(holders) else ():
            inside -= asv_folder.may_be_measured(side.tree, side.files, holders, folder, side.own_modules)
        found |= inside
    return found


def _forget_setup_caches(*sides: Side) -> None:
    """What asv's `setup_cache` has made is void once the code that made it changes."""
    for side in sides:
        shutil.rmtree(side.folder / "temporary" / SETUP_CACHES, ignore_errors=True)


def _may_be_measured(
    files: set[str], sides: Sequence[Side], holders: Collection[str], folders: Collection[Path]
) -> set[str]:
    """Those files in the suite's folders of which a side's sources do not show that they only make the workload."""
    found = set()
    for side in sides if files else ():
        sources = SuiteSources(side.tree, side.files, holders, folders, side.own_modules)
        found |= {file for file in files.intersection(side.files) if not sources.only_makes_workload(file)}
        found |= models.among(files - found, side)
    return found


def is_data(file: str) -> bool:
    return Path(file).name not in PYTEST_FILES and not file.endswith((".py", *PROSE))


def _replace(files: Collection[str], source: Path, tree: Path) -> None:
    """Replace files in a side's tree with those in `source`. One that `source` lacks is removed."""
    for file in files:
        path = tree / file
        if not path.parent.resolve().is_relative_to(tree):
            raise Broken(f"{file} is behind a link that leads out of the repository, so the sides cannot share it")
        for stale in path.parent.glob("__pycache__/*"):  # Python dates its caches only to the second
            stale.unlink()
        if os.path.lexists(path):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    for file in files:
        if (source / file).is_symlink() or (source / file).is_file():
            place(source / file, tree / file)


def _same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return filecmp.cmp(one, other, shallow=False)
