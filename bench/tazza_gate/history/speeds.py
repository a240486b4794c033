"""Tests for a series whose results land on several speeds, as they do on a pool of unlike runners.

Slower code moves all the speeds. If they stay where they were and only their shares change, the series' level moves
too, but that says nothing of the code. So these tests ask of each result on one side of a place whether it has its
like on the other side, and not how many. All values and sizes are logarithms.
"""

import math
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tazza_gate.history.fitting import Floats

# "same speeds": each side has the other's. "other speeds": one came or went, as it also would with erratic code.
Mix = Literal["same speeds", "other speeds"]

WINDOW = 40  # results on each side, in which a speed that has a tenth of them nearly always shows
SHORTEST_SIDE = 8  # results; fewer often miss a common speed by chance
JUMP = 12  # times the differences that a fifth of neighbours stay within; for normal noise, 3 deviations
OFTEN = 0.15  # of neighbours jump, at least; a speed with a tenth of the results gives 18%, and a few spikes less
NEAR = 1 / 3  # of a shift's size: results this close are of one speed, and none is near both of its levels
MIX_CHANCE = 0.02  # at most, that a true shift leaves so many results at the other side's speeds
RECURRING = 0.045  # visits to the other side's level for each result; spikes and real noise make fewer
VISITS = 3  # separate ones to the other side's speeds; a revert that was applied again makes one
STRAYS = 0.15  # of a side's results may fit no explanation, since real series have spikes and rare speeds
PLACES_TRIED = 8  # for a step; the places with the most unmatched results may be those where a speed came or went
SIZES_TRIED = 9  # across a shift's interval, since its size is known only so well


class Step(NamedTuple):
    """A move of all the speeds."""

    first: int  # the position of the first result after it
    good: int  # the results leave its place in doubt between these two
    bad: int
    size: float
    error: float  # the standard error of the size
    chance: float  # that results fall so by luck somewhere in the series


class _Side(NamedTuple):
    """Where the results on one side of a place have their like on the other."""

    in_place: NDArray[np.bool_]  # at their own speed
    shifted: NDArray[np.bool_]  # at the speed that a shift would take them to

    @property
    def stayed(self) -> int:
        """How many results have a like only in place."""
        return int((self.in_place & ~self.shifted).sum())

    @property
    def moved(self) -> int:
        """How many more results have a like shifted than in place."""
        return max(int(self.shifted.sum() - self.in_place.sum()), 0)

    @property
    def visits(self) -> int:
        """How many separate times the results are at a speed that only staying explains. Spikes do not part them."""
        return _stretches(~self.shifted[self.in_place | self.shifted])


def are_several(logs: Floats, least: float) -> bool:
    """Say whether neighbouring results are often far apart, and often very close."""
    jumps = np.abs(np.diff(logs))
    far = jumps > max(least, JUMP * float(np.quantile(jumps, 0.2)))
    return bool(far.sum() >= max(2 * VISITS, OFTEN * len(jumps)))


def changed_mix(before: Floats, after: Floats, size: float, margin: float, is_distinct: bool) -> Mix | None:
    """Say how the results on either side of a shift differ in their mix of speeds, or None if the speeds moved.

    `is_distinct` says that noise alone never takes a result from one of the shift's levels to the other.
    """
    reach = NEAR * abs(size)
    if not _visits_other_level(before, after, reach / 2):
        return None
    size = _best_size(before, after, size + np.linspace(-1, 1, SIZES_TRIED) * min(margin, reach), reach)
    old, new = _side(before, after, size, reach), _side(after, before, -size, reach)
    kept = [side.in_place.mean() >= 1 - STRAYS for side in (old, new)]
    if not any(kept) or old.visits + new.visits < VISITS:
        return None
    if _chance(before, after, old.stayed, new.stayed) <= MIX_CHANCE:
        return "same speeds" if all(kept) and min(old.visits, new.visits) >= VISITS else "other speeds"
    return "other speeds" if all(kept) or (is_distinct and old.stayed and new.stayed) else None


def clearest_step(logs: Floats, least: float, false_alarm: float) -> Step | None:
    """Find the place where all the speeds most clearly moved, by `least` or more, whatever their mix did."""
    places = np.arange(SHORTEST_SIDE, len(logs) - SHORTEST_SIDE + 1)
    unmatched = np.array([_unmatched(*around(logs, place), least / 2) for place in places.tolist()])
    untried = unmatched.copy()
    for _ in range(PLACES_TRIED):
        if not untried.any():
            break
        first = int(places[untried.argmax()])
        if (step := _step_at(logs, first, least)) and step.chance <= false_alarm:
            rivals = places[(unmatched >= (1 - STRAYS) * untried.max()) & (np.abs(places - first) < WINDOW)]
            return step._replace(good=int(rivals[0]) - 1, bad=int(rivals[-1]))
        untried[np.abs(places - first) < VISITS] = 0
    return None


def fits_as_well(logs: Floats, first: int, size: float, step: Step, least: float) -> bool:
    """Say whether a shift of `size` before position `first` matches the results as well as the step, but for strays."""
    before, after = around(logs, first)
    rival_before, rival_after = around(logs, step.first)
    more = _unmatched(before + size, after, least / 2) - _unmatched(rival_before + step.size, rival_after, least / 2)
    return abs(first - step.first) < WINDOW / 2 and more <= STRAYS * (len(before) + len(after))


def _step_at(logs: Floats, first: int, least: float) -> Step | None:
    """Measure the step before position `first`, if one shift of `least` or more matches most results around it."""
    before, after = around(logs, first)
    differences, reach = (after[:, None] - before).ravel(), least / 2
    rough = _best_size(before, after, np.unique(np.round(differences / reach)) * reach, reach)
    alike = differences[np.abs(differences - rough) <= 2 * reach]
    size = float(np.median(alike))
    old, new = _side(before, after, size, reach), _side(after, before, -size, reach)
    if abs(size) < least or any(side.shifted.mean() < 1 - 2 * STRAYS or side.moved < VISITS for side in (old, new)):
        return None
    error = float(alike.std()) * math.sqrt(1 / len(before) + 1 / len(after))
    return Step(first, first - 1, first, size, error, len(logs) * _chance(before, after, old.moved, new.moved))


def around(logs: Floats, place: int) -> tuple[Floats, Floats]:
    """Return the results that are compared on either side of a place."""
    return logs[max(place - WINDOW, 0) : place], logs[place : place + WINDOW]


def _visits_other_level(before: Floats, after: Floats, reach: float) -> bool:
    """Say whether the results near a shift come within reach of the other side's median again and again."""
    before, after = before[-2 * WINDOW :], after[: 2 * WINDOW]
    is_there = np.abs(np.r_[before - np.median(after), after - np.median(before)]) < reach
    return _stretches(is_there) >= max(VISITS, RECURRING * len(is_there))


def _stretches(marks: NDArray[np.bool_]) -> int:
    """Count the unbroken stretches of marked results."""
    return int((np.diff(marks.astype(int), prepend=0) == 1).sum())


def _chance(before: Floats, after: Floats, in_before: int, in_after: int) -> float:
    """Return the chance that so many results without a like all fall on their own sides, if either were as likely."""
    share = len(before) / (len(before) + len(after))
    return float(share**in_before * (1 - share) ** in_after)


def _best_size(before: Floats, after: Floats, sizes: Floats, reach: float) -> float:
    """Choose the shift that leaves the fewest results without a like."""
    return float(min(sizes, key=lambda size: _unmatched(before + size, after, reach)))


def _unmatched(before: Floats, after: Floats, reach: float) -> int:
    return int((~_has_like(before, after, reach)).sum() + (~_has_like(after, before, reach)).sum())


def _side(own: Floats, other: Floats, size: float, reach: float) -> _Side:
    return _Side(_has_like(own, other, reach), _has_like(own + size, other, reach))


def _has_like(values: Floats, others: Floats, reach: float) -> NDArray[np.bool_]:
    """Mark the values that have one of the others within reach."""
    others = np.sort(others)
    return np.asarray(np.searchsorted(others, values - reach) < np.searchsorted(others, values + reach))
