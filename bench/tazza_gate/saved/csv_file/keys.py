"""Finds the columns that tell one commit's rows apart: its hosts, its benchmarks and their parameters."""

import itertools
from collections import defaultdict
from collections.abc import Sequence

from tazza_gate.saved.csv_file.columns import Column

Key = tuple[str, ...]

SHARED_COMMITS = 2  # that several machines measured, to make them runners; one is how a replacement is checked
RECURRING = 0.5  # of successive commits have the very same values of a parameter; measurements seldom recur so


def row_keys(columns: Sequence[Column], rows: int) -> list[Key]:
    """Give each row its labels in the columns."""
    return list(zip(*(column.labels for column in columns), strict=True)) if columns else [()] * rows


def parts_machines(column: Column, commits: Sequence[str], known: Sequence[Column]) -> bool:
    """Say whether a column of hardware tells rows of the same commits apart, where the known keys do not."""
    groups = (labels for by_commit in _labels(column, commits, known) for labels in by_commit)
    return sum(len(set(labels) - {""}) > 1 for labels in groups) >= min(SHARED_COMMITS, len(set(commits)))


def is_parameter(column: Column, commits: Sequence[str], known: Sequence[Column]) -> bool:
    """Say whether the column tells rows apart that the known keys do not, with the same values commit after commit."""
    pairs = [
        (earlier, later)
        for by_commit in _labels(column, commits, known)
        for earlier, later in itertools.pairwise(by_commit)
        if len(earlier) > 1 or len(later) > 1
    ]
    if column.is_numeric:  # a coarse measurement has few values too, but not equally often in each commit
        recurring = sum(sorted(a) == sorted(b) and len(set(a)) > 1 for a, b in pairs)
    else:
        recurring = sum(len(set(a) & set(b)) > 1 for a, b in pairs)
    return bool(pairs) and recurring >= RECURRING * len(pairs)


def _labels(column: Column, commits: Sequence[str], known: Sequence[Column]) -> list[list[list[str]]]:
    """Gather the column's labels for each combination of the known keys, and within that for each commit."""
    found: dict[Key, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for key, commit, label in zip(row_keys(known, len(commits)), commits, column.labels, strict=True):
        found[key][commit].append(label)
    return [list(by_commit.values()) for by_commit in found.values()]
