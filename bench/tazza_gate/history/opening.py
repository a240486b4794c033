"""Decides which slowdowns are still open, and what remains of each."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from tazza_gate.history.data import Change, Runner


class Slowdown(NamedTuple):
    change: Change
    remaining: float  # of its harm


def judged_together(runner: Runner, changes: Iterable[Change]) -> list[list[Change]]:
    """Group a runner's changes so that those in a group can undo each other, and leave out those that are not judged.

    A group is one series' changes, except that a paired series shares one with the raw values that it carries on.
    """
    groups: dict[object, list[Change]] = defaultdict(list)
    for change in changes:
        if (series := runner.series[change.series]).can_be_open:
            groups[(series.benchmark, series.unit) if series.paired or series.continued else change.series].append(
                change
            )
    return list(groups.values())


def mark_open(changes: list[Change], threshold: float) -> None:
    """Mark the slowdowns among one series' changes that no later speedup has undone, and what remains of each."""
    for change in changes:
        change.remaining = None
    for change, remaining in standing(changes, threshold):
        change.open = True
        change.remaining = change.ratio ** (remaining / change.harm)


def standing(changes: list[Change], threshold: float) -> list[Slowdown]:
    """Return what later speedups have left of the slowdowns. A fall in a rate is a slowdown.

    A speedup first undoes a slowdown of its own size, if there is one, and otherwise the latest ones.
    """
    least = math.log1p(threshold)
    slowdowns: list[Slowdown] = []
    for change in changes:
        if (harm := change.harm) > 0:
            slowdowns.append(Slowdown(change, harm))
            continue
        gain = -harm
        slowdowns.sort(key=lambda each: (abs(each.remaining - gain) < least, each.change.run))
        while slowdowns and gain > 0:
            slowdown = slowdowns.pop()
            if slowdown.remaining - gain >= least:
                slowdowns.append(Slowdown(slowdown.change, slowdown.remaining - gain))
            gain -= slowdown.remaining
    return slowdowns


def undone_gain(change: Change, earlier: list[Change], threshold: float) -> Change | None:
    """Find the latest earlier gain that a change for the worse only takes back, to the level before that gain."""
    harm, least = change.harm, math.log1p(threshold)
    from_its_level = (gain for gain in reversed(earlier) if abs(math.log(change.after / gain.before)) < least)
    return next((gain for gain in from_its_level if gain.harm < 0 < harm and abs(gain.harm + harm) < least), None)
