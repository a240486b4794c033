"""The top of the page: the lists of changes, and how far each runner has come."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tazza_gate.history import Change, History, Runner
from tazza_gate.report.history_wording import weight

ROWS = 10  # that a list of changes shows before it folds, which about fill a screen
ROWS_OF_A_COMMIT = 3  # so that one commit that slows everything does not hide the others


class Listed(NamedTuple):
    shown: list[Change]
    folded: list[Change]


def largest_first(changes: Iterable[Change]) -> Listed:
    """List changes by what remains of them."""
    return _folded(sorted(changes, key=weight, reverse=True))


def newest_first(changes: Iterable[Change]) -> Listed:
    return _folded(sorted(changes, key=lambda each: (each.date or "", each.run, weight(each)), reverse=True))


def _folded(changes: list[Change]) -> Listed:
    listed, rows = Listed([], []), Counter[str]()
    for change in changes:
        rows[change.commit] += 1
        has_room = len(listed.shown) < ROWS and (rows[change.commit] <= ROWS_OF_A_COMMIT or len(changes) <= ROWS)
        (listed.shown if has_room else listed.folded).append(change)
    return listed


def behind(runner: Runner, history: History) -> int:
    """Count the later commits that another runner has measured."""
    last, own, most = runner.runs[-1], {run.commit for run in runner.runs}, 0
    for other in history.runners:
        commits = [run.commit for run in other.runs]
        if last.commit in commits:
            later = commits[commits.index(last.commit) :]
        else:
            later = [run.commit for run in other.runs if last.date and run.date and run.date > last.date]
        most = max(most, len(set(later) - own))
    return most
