"""Reads a history from asv's results folder, pytest-benchmark's storage, or a CSV file."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from tazza_gate.history import History
from tazza_gate.history.series import make_runners
from tazza_gate.saved import commit_order, result_folder
from tazza_gate.saved.csv_file.runs import read_runs
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.git import Repository

STORES = (".asv/results", "results", ".benchmarks")  # where a project keeps its results
WANTED = "name asv's results folder, pytest-benchmark's storage folder (.benchmarks), or a CSV file"


def read_history(
    path: Path,
    repository: Path | None = None,
    tips: Mapping[str, str] = {},
    progress: Callable[[str], None] = lambda _: None,
) -> History:
    """Read the runs at `path`, and sort their values into series.

    Commits are ordered by `repository`, or by the one around `path`, as far as it knows them. A runner in `tips`
    follows a branch, and keeps only the results that lead to that commit.
    """
    warnings: list[str] = []
    if os.path.isdir(path):
        if not (by_runner := result_folder.read_runs(store(path), warnings, progress)):
            raise BadInput("\n".join([f"{path} holds no readable results; {WANTED}", *warnings[:3]]))
        by_runner = commit_order.by_ancestry(by_runner, store(path), repository)
        clone = Repository(repository or path)
        for name in sorted(by_runner.keys() & tips.keys()):
            by_runner[name] = commit_order.on_branch(name, by_runner[name], clone, tips[name], warnings)
    elif path.suffix.lower() == ".json" and os.path.exists(path):
        raise BadInput(f"{path} is at most one run; {WANTED}")
    else:
        progress(f"reading {path}")
        by_runner = read_runs(path, warnings)
    runners = [each for name, runs in sorted(by_runner.items()) if runs for each in make_runners(name, runs, warnings)]
    if not any(runner.series for runner in runners):
        raise Broken(f"nothing was measured: every result in {path} failed, was skipped, or is not above zero")
    commit_order.add_tags((run for runner in runners for run in runner.runs), repository or path)
    return History(runners, warnings)


def store(path: Path) -> Path:
    """Return the folder of the results, if `path` is that of their project, and otherwise `path`."""
    return next((path / name for name in STORES if os.path.isdir(path / name)), path)
