"""The top of the page: changes by commit, and how far each runner has come."""

from collections import defaultdict
from collections.abc import Iterable

from tazza_gate.history import Change, History, Runner
from tazza_gate.report.history_wording import weight


def by_commit(changes: Iterable[Change]) -> list[list[Change]]:
    """Group changes by commit, newest first. Under each, what was confirmed comes first, and then the largest."""
    groups = defaultdict(list)
    for change in sorted(changes, key=lambda each: (each.paired != "confirmed", -weight(each))):
        groups[change.commit].append(change)
    return sorted(groups.values(), key=lambda group: (group[0].date or "", group[0].run), reverse=True)


def largest_first(changes: Iterable[Change]) -> list[list[Change]]:
    """Group changes as `by_commit` does, but begin with the commit whose change is largest."""
    return sorted(by_commit(changes), key=lambda group: max(map(weight, group)), reverse=True)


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
