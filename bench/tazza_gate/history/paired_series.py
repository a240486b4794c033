"""Fits a paired series, without its carried values and its changes of environment, and joins it to the raw one."""

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from tazza_gate.history import paired_detector
from tazza_gate.history.data import Change, Runner, Series
from tazza_gate.history.detector import Fit, Shift

DEVIATIONS = 2 * 1.96  # in the width of a 95% interval


def measured(series: Series) -> list[int]:
    """List the positions of the values that were measured, and not carried over from the run before."""
    carried = set(series.carried)
    return [position for position, run in enumerate(series.runs) if run not in carried]


def fit(series: Series, threshold: float) -> Fit:
    """Fit the measured values as they would be in the first environment. Positions are among all the values."""
    firsts = measured(series)
    lasts = [position - 1 for position in firsts[1:]] + [len(series.values) - 1]  # to which each value is carried
    effects = {each.run: math.log(each.ratio) for each in series.environment}
    offsets = np.cumsum([effects.get(run, 0.0) for run in series.runs])
    errors = np.log(np.divide(series.highs or series.values, series.lows or series.values)) / DEVIATIONS
    found = paired_detector.detect((series.values / np.exp(offsets))[firsts], errors[firsts], threshold)

    def placed(shift: Shift) -> Shift:
        """A change lies after the last commit that a value was carried to, since those changed nothing."""
        shift, good = shift.at(firsts), lasts[shift.good]
        offset = float(offsets[shift.first])
        return dataclasses.replace(shift, good=good, before=shift.before + offset, after=shift.after + offset)

    corners = {each[position]: level for position, level in found.corners for each in (firsts, lasts)}
    entering = [position for position, run in enumerate(series.runs) if run in effects]
    places = sorted({*corners, *entering, *(max(position - 1, 0) for position in entering)})
    levels = np.interp(places, list(corners), list(corners.values())) + offsets[places]
    return Fit(
        [*map(placed, found.shifts)],
        found.noise,
        list(zip(places, levels.tolist(), strict=True)),
        [position for spike in found.spikes for position in range(firsts[spike], lasts[spike] + 1)],
        [*map(placed, found.minor)],
    )


def once(runner: Runner, changes: list[Change], threshold: float) -> list[Change]:
    """Drop the changes that a benchmark's raw and paired series both show, or its raw series on two kinds of hardware.

    Where there are paired values, they decide. A raw change stands in for a paired step of its size only if it has
    the narrower range, as between backfilled tags.
    """
    groups: dict[tuple[str, str | None], list[Change]] = defaultdict(list)
    for change in changes:
        series = runner.series[change.series]
        if (series.continued or (series.paired and series.can_be_open)) and change.kind != "environment":
            groups[change.benchmark, change.unit].append(change)
    firsts = {(each.benchmark, each.unit): each.runs[0] for each in runner.series if each.paired and each.can_be_open}
    runs = {run.commit: index for index, run in enumerate(runner.runs)}
    dropped = {
        id(change)
        for key, group in groups.items()
        if key in firsts
        for change in _repeats(runner, group, firsts[key], runs, threshold)
    }
    return [change for change in changes if id(change) not in dropped]


def _repeats(
    runner: Runner, changes: list[Change], first_paired: int, runs: dict[str, int], threshold: float
) -> Iterator[Change]:
    """Yield those of one benchmark's changes that another says better. `runs` has each commit's index."""

    def is_paired(change: Change) -> bool:
        return runner.series[change.series].paired

    def vagueness(change: Change) -> tuple[int, bool]:
        is_paired_creep = is_paired(change) and change.kind == "creep"
        return 0 if is_paired_creep else runs[change.bad] - runs[change.good], not is_paired(change)

    def are_twins(one: Change, other: Change) -> bool:
        return (
            one.series != other.series
            and max(runs[one.good], runs[other.good]) < min(runs[one.bad], runs[other.bad])
            and one.is_of_code == other.is_of_code
            and abs(math.log(one.ratio / other.ratio)) < math.log1p(threshold)
        )

    if all(map(is_paired, changes)):
        return
    kept: list[Change] = []
    for change in sorted(changes, key=vagueness):
        is_decided = not is_paired(change) and first_paired <= runs[change.good]
        is_borne_out = any(is_paired(each) and are_twins(change, each) for each in changes)
        if (is_decided and not is_borne_out) or any(are_twins(change, each) for each in kept):
            yield change
        else:
            kept.append(change)
