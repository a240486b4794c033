"""Finds the benchmarks that a project keeps outside its `testpaths`."""

from __future__ import annotations

import fnmatch
import glob
import os
from pathlib import Path
from typing import Any, Sequence

from .pytest_sources import has_benchmarks

FOLDERS = ("bench", "benches", "benchmark", "benchmarks", "benchmarking", "perf", "performance")
PARENTS = ("", "test", "tests")  # any deeper, such a folder may be an example's or a vendored library's


def is_test_file(file: Path, patterns: Sequence[str]) -> bool:
    """Whether a file matches pytest's `python_files`."""
    return any(fnmatch.fnmatch(str(file), f"*/{x}") if "/" in x else fnmatch.fnmatch(file.name, x) for x in patterns)


def extend_testpaths(config: Any) -> list[Path]:
    """Add the folders of benchmarks that `testpaths` leaves out, and return them. Given paths still overrule it."""
    root, options = config.rootpath, config.known_args_namespace
    if config.invocation_params.dir != root:  # pytest then disregards `testpaths`
        return []
    entries, patterns = config.getini("testpaths"), config.getini("python_files")
    covered = [Path(os.path.abspath(path)) for entry in entries for path in glob.glob(entry, recursive=True)]
    if not covered and not (entries and options.pyargs):  # pytest then searches the whole folder
        return []
    ignored = {Path(os.path.abspath(each)) for each in options.ignore or ()}
    added = []
    for folder in (root / parent / name for parent in PARENTS for name in FOLDERS):
        around = {folder, *folder.parents}
        if not folder.is_dir() or around & ignored or around.intersection(covered):
            continue
        if any(folder in each.parents for each in covered):  # the project has chosen a part of it
            continue
        files = list(folder.rglob("*.py"))  # a test may get the fixture through another, or inherit its function
        if any(is_test_file(file, patterns) for file in files) and any(map(has_benchmarks, files)):
            config.addinivalue_line("testpaths", str(folder.relative_to(root)))
            added.append(folder)
    return added
