"""Keeps a change of the installed versions, such as a new NumPy, from cancelling out of the paired ratios.

Both sides of a pair load the new version. So the last commit is measured with the old one against the new one, and
the anchors of the benchmarks that this has moved go to that commit, at the new level.
"""

import contextlib
import dataclasses
import math
from collections.abc import Collection

from tazza_gate.nightly.anchors import Anchors, Latest, Values, steady_values
from tazza_gate.nightly.measuring import among, grouped
from tazza_gate.nightly.pairing import Found, Pairing, Selected
from tazza_gate.nightly.result_file import Value
from tazza_gate.nightly.state import AlertState, EnvironmentChange, Estimate
from tazza_gate.paired import ratios
from tazza_gate.report import wording
from tazza_gate.saved import naming
from tazza_gate.system import figures
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.text import first_few

LEAST_MOVE = 0.01  # a smaller one is left out. Upgrades are many, and the errors of those that count add up


def follow(last: str, state: AlertState, pairing: Pairing, anchors: Anchors) -> None:
    """Find out whether the versions have changed since the commit `last` was measured, and record what that did."""
    pairing = dataclasses.replace(pairing, patterns=())  # no later night could tell for those that --bench leaves out
    try:
        found = pairing.compare_environments(last, state.installed, lambda each: each.id in state.anchors)
    except (BadInput, Broken) as error:
        cause = str(error).partition("\n")[0]
        return pairing.warn(f"{last[:10]} no longer runs, so a change of the environment may go unseen: {cause}")
    if not (changes := found.comparison.changes):
        return None
    if lost := [each for each in changes if each.name in found.comparison.lost]:
        problem = f"the environment has changed ({wording.dependencies(lost)}), and the old one cannot be had"
        pairing.warn(f"{problem}, so only the raw values show what that did")
    if unmeasured := [each.id for each, absence in found.absent.items() if absence.outcome == "failed"]:
        problem = f"{first_few(unmeasured)} did not run with both versions of {wording.dependencies(changes)}"
        pairing.warn(f"{problem}, so only the raw values show what that change did")

    known = state.environment_change
    change = known if known and known.after == last else EnvironmentChange(last, [], {})
    latest = anchors.latest([each for each in found.suite if each.id in state.anchors], last)
    moved = {each for each in latest if _apply(found, each, latest[each].values, change)}
    for benchmark in moved | _disagreeing({x: latest[x] for x in latest.keys() - moved}, pairing, anchors):
        anchors.move(benchmark, latest[benchmark])
    change.packages += changes
    state.environment_change = change
    for each in changes:
        state.installed.pop(each.name)
        state.installed |= {each.name: each.head} if each.head else {}
    return None


def forget_if_off_branch(state: AlertState, on_branch: Collection[str]) -> None:
    """Have the last change measured again if its commit has left the branch, and its anchors with it."""
    if (change := state.environment_change) and change.after not in on_branch:
        state.installed |= {each.name: each.base for each in reversed(change.packages) if each.base}
        state.environment_change = None


def described(change: EnvironmentChange) -> str:
    """Say what has changed, for as long as no commit's values show it."""
    sizes = [f"{naming.series(name)} {figures.change(each.ratio)}" for name, each in change.ratios.items()]
    effect = f", which moved {first_few(sizes)}" if sizes else ""
    packages = wording.dependencies(change.packages)
    return f"the environment has changed since {change.after[:10]} ({packages}){effect}; the next commit will show it"


def _apply(found: Found, benchmark: Selected, values: Values, change: EnvironmentChange) -> bool:
    """Multiply a benchmark's last values by the ratios that surely differ from 1, and say whether there was one."""
    own, has_moved = found.ratios.get(benchmark, {}), False
    for series in benchmark.series:
        ratio, value, name = own.get(series.measure), values.get(series.measure), str(series.stored)
        if ratio and value and _differ(Value(1, 1, 1), Value(ratio.ratio, ratio.low, ratio.high)):
            values[series.measure], has_moved = value._replace(value=value.value * ratio.ratio), True
            before = change.ratios.get(name, Estimate(1, 1, 1))
            change.ratios[name] = Estimate(*(old * new for old, new in zip(before, ratio[:3], strict=True)))
    return has_moved


def _disagreeing(latest: dict[Selected, Latest], pairing: Pairing, anchors: Anchors) -> set[Selected]:
    """Find the benchmarks whose anchor no longer gives their last values. The change has moved the anchor itself."""
    old = {each: anchor for each in latest if (anchor := anchors.at(each.id, latest[each].commit))}
    pairs = {each: (anchor.commit, latest[each].commit) for each, anchor in old.items()}
    doubtful = {each for each, (first, last) in pairs.items() if first != last}
    for commits, group in grouped({each: pairs[each] for each in doubtful}).items():
        with contextlib.suppress(BadInput, Broken):
            found = pairing.compare(*commits, among([each.id for each in group]), ratios.USUAL)
            for benchmark in found.ratios.keys() & group:
                now, before = steady_values(old[benchmark], found.ratios[benchmark]), latest[benchmark].values
                if not any(_differ(now[key], before[key]) for key in now.keys() & before.keys()):
                    doubtful.remove(benchmark)
    return doubtful


def _differ(one: Value, other: Value) -> bool:
    """Whether two values' intervals lie apart, and the values by `LEAST_MOVE` or more."""
    are_apart = one.high < other.low or other.high < one.low
    return are_apart and not math.isclose(one.value, other.value, rel_tol=LEAST_MOVE)
