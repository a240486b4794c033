"""Tells benchmark code from the code that it measures, and gives both sides the same version of it."""

import filecmp
import os
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path

from tazza_gate.checkout.build import place
from tazza_gate.checkout.side import Side
from tazza_gate.system.errors import Broken

SUITE_FOLDERS = {"test", "tests", "bench", "benches", "benchmark", "benchmarks", "benchmarking", "perf", "performance"}
PYTEST_FILES = {"conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", "pyproject.toml", "tox.ini", "setup.cfg"}


def differing(base: Side, head: Side) -> list[str]:
    shared = set(base.files) & set(head.files)
    changed = {file for file in shared if not _same(base.tree / file, head.tree / file)}
    return sorted(changed | (set(base.files) ^ set(head.files)))


def benchmark_code(
    files: Collection[str], holders: Collection[str], project: Path, declared: Sequence[str] | None
) -> list[str]:
    """Of `files`: the `holders` of benchmarks, what configures pytest for them, and the rest of the suite's folders."""
    above = {folder for holder in holders for folder in Path(holder).parents}
    named = [each for each in above.difference(project.parents) if each.name.lower() in SUITE_FOLDERS]
    folders = named if declared is None else [project / each for each in declared]
    return [
        file
        for file in files
        if file in holders
        or ((path := Path(file)).name in PYTEST_FILES and path.parent in above)
        or any(map(path.is_relative_to, folders))
    ]


def is_data(file: str) -> bool:
    """Which of such files a benchmark reads cannot be known."""
    return Path(file).name not in PYTEST_FILES and Path(file).suffix not in (".py", ".md", ".rst")


def set_aside(files: Collection[str], side: Side) -> Path:
    """A folder with this side's own version of the files."""
    for file in set(files).intersection(side.files):
        place(side.tree / file, side.folder / "suite" / file)
    return side.folder / "suite"


def lay(files: Collection[str], version: Path, side: Side) -> None:
    """Give a side the version of the files that was set aside. A file that it lacks is removed."""
    for file in files:
        path = side.tree / file
        if not path.parent.resolve().is_relative_to(side.tree):
            raise Broken(f"{file} is behind a link that leads out of the repository, so the sides cannot share it")
        for stale in path.parent.glob("__pycache__/*"):  # Python dates its caches only to the second
            stale.unlink()
        if os.path.lexists(path):
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
        if os.path.lexists(version / file):
            place(version / file, path)


def _same(one: Path, other: Path) -> bool:
    if one.is_symlink() or other.is_symlink():
        return one.is_symlink() and other.is_symlink() and one.readlink() == other.readlink()
    return filecmp.cmp(one, other, shallow=False)
