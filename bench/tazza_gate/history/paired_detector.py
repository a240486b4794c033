"""Finds the steps and the creep in one series of paired values. All sizes here are logarithms.

Such values differ from raw ones in that no machine moves them, and that each has an interval. So there are no speeds
to tell apart, and a clear step needs no further results to count.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

from tazza_gate.history import detector, paired_fitting
from tazza_gate.history.detector import FALSE_ALARM, FEWEST, LEAST_NOISE, PLAUSIBLE, Fit, Shift
from tazza_gate.history.fitting import Floats
from tazza_gate.history.paired_fitting import Fitted

# docs/reference/history.md gives the rates of misses and false alarms that these values lead to.
FEWEST_PAIRED = 2  # values with intervals, which need no others to show their noise
IN_TREND = 0.01  # the chance of noise below which a move is fitted; enough for a step in a creep, which is sure to move
FREEDOM = 10  # the intervals tell as much of the noise as the scatter of so many results would
REACH = 3  # standard errors by which a move may fall short of the threshold, or half of those of its size would be lost
REFIT = 1.1  # times the noise that a fit leaves, beyond which the first estimate of it was too high to keep


def detect(values: Floats, errors: Floats, threshold: float) -> Fit:
    """Fit a trend to independent values, and find its shifts. `errors` are the standard errors of their logarithms."""
    logs, least = np.log(values), math.log1p(threshold)
    if len(logs) == 1:
        return Fit([], max(float(errors[0]), LEAST_NOISE * least), [(0, float(logs[0]))], [])
    # An interval from a few pairs is often narrow by luck, so only one that is wider than most changes a weight.
    usual = max(float(np.quantile(errors, 0.5, method="higher")), LEAST_NOISE * least)
    stated = np.maximum(errors, usual)

    def pooled(scatter: float, freedom: float) -> float:
        """The scatter, or if that is under what the intervals say, a mean of the two."""
        mean = math.sqrt((FREEDOM * usual**2 + freedom * scatter**2) / (FREEDOM + freedom))
        return max(scatter, mean, LEAST_NOISE * least)

    noise = pooled(detector.neighbours_noise(logs), len(logs) / 2) if len(logs) >= FEWEST else usual
    model = _Model.of(logs, stated, noise, least)
    if noise > REFIT * (left := pooled(noise * model.misfit, model.freedom - FREEDOM)):
        model = _Model.of(logs, stated, left, least)
    return model.as_fit()


@dataclass
class _Model:
    """A fitted trend, and the evidence for its moves."""

    trend: Floats
    moves: list[Fitted]
    spikes: list[int]
    noise: float
    misfit: float  # the residuals' size, in units of the noise that the fit assumed
    freedom: int
    least: float

    @classmethod
    def of(cls, logs: Floats, stated: Floats, noise: float, least: float) -> "_Model":
        """Fit the series. A value with the usual stated error gets the error `noise`, and others keep what they add."""
        errors = np.sqrt(stated**2 - stated.min() ** 2 + noise**2)
        step_cost = float(ndtri(IN_TREND / (2 * len(logs)))) ** 2
        trend, terms = paired_fitting.fit(logs, errors, step_cost, PLAUSIBLE)
        moves, spikes = (
            [each for each in terms if each.start < each.end],
            [each for each in terms if each.start == each.end],
        )
        positions = [each.start for each in spikes]
        if moves and moves[-1].start == len(logs) - 2 and not _counts_at_once(moves[-1], spikes, least):
            trend[-1] -= moves.pop().size
            positions.append(len(logs) - 1)
        freedom = max(len(logs) - len(positions) - 2 * len(moves) - 1, 0)
        squares = float((np.delete((logs - trend) / errors, positions) ** 2).sum())
        misfit = math.sqrt(squares / freedom) if freedom else 1.0
        return cls(trend, _without_pauses(moves, trend), positions, noise, misfit, freedom + FREEDOM, least)

    def as_fit(self) -> Fit:
        places = sorted({0, len(self.trend) - 1, *(end for move in self.moves for end in (move.start, move.end))})
        shifts = sorted(self._shifts(), key=lambda shift: shift.first)
        corners = [(place, float(self.trend[place])) for place in places]
        steps = (self._shift([each]) for each in self.moves if abs(each.size) >= self.least / 2)
        apart = (step for step in steps if not any(each.first <= step.first <= each.last for each in shifts))
        minor = [step for step in apart if step.chance <= FALSE_ALARM]
        return Fit(shifts, self.noise * max(self.misfit, 1), corners, self.spikes, minor)

    def _shifts(self) -> Iterator[Shift]:
        """Group the moves into shifts. A tall step stands alone; ramps and smaller steps add up to creep."""
        ramps = [each for each in self.moves if each.end - each.start > 1]
        tall = {each for each in self.moves if each.end - each.start == 1 and self._is_large(each)}
        on_ramps = {step for ramp in ramps for step in tall if ramp.start <= step.end and step.start <= ramp.end}
        yield from (self._shift([step]) for step in on_ramps)
        for alone, group in itertools.groupby((each for each in self.moves if each not in on_ramps), tall.__contains__):
            members = list(group)
            for moves in ([each] for each in members) if alone else self._creeps(members):
                if (shift := self._shift(moves)).chance <= FALSE_ALARM:
                    yield shift

    def _creeps(self, moves: list[Fitted]) -> list[list[Fitted]]:
        """Group small steps and ramps into the climbs and descents that are large enough to count."""
        levels = np.cumsum([0, *(each.size for each in moves)])
        legs = [moves[first:last] for first, last in detector.legs(levels, 0, len(moves), self.least)]
        taken = set(itertools.chain(*legs))
        return legs + [[each] for each in moves if each not in taken and self._is_large(each)]

    def _is_large(self, move: Fitted) -> bool:
        """Say whether the move may be as large as the threshold, and is at least half of it."""
        return abs(move.size) >= max(self.least / 2, self.least - REACH * move.error * max(self.misfit, 1))

    def _shift(self, moves: list[Fitted]) -> Shift:
        """Describe the sum of some moves. Neighbours' errors partly cancel, so taking them as independent is safe."""
        start, end, size = moves[0].start, max(each.end for each in moves), sum(each.size for each in moves)
        error = math.hypot(*(each.error for each in moves)) * max(self.misfit, 1)
        chance = 2 * len(self.trend) * float(stdtr(self.freedom, -abs(size) / error))
        error = math.hypot(error, *(each.leeway for each in moves))
        good, bad, before = min(each.good for each in moves), max(each.bad for each in moves), float(self.trend[start])
        margin = error * float(stdtrit(self.freedom, 0.975))
        return Shift(end - start > 1, start + 1, end, good, bad, before, before + size, error, margin, min(chance, 1))


def _without_pauses(moves: list[Fitted], trend: Floats) -> list[Fitted]:
    """Split up the moves that cancel each other, so that a pause in a steep climb is no speedup, nor the reverse.

    The fit describes such a pause as a move the other way, which the trend does not make at even half its slope.
    """

    def slope(move: Fitted) -> float:
        return move.size / (move.end - move.start)

    def piece(start: int, end: int) -> Fitted:
        shares = [(x, (end - start) / (x.end - x.start)) for x in tangled if x.start <= start and end <= x.end]
        size, error = sum(x.size * share for x, share in shares), math.hypot(*(x.error * share for x, share in shares))
        return Fitted(start, end, size, error, 0, start, end)

    pauses = [x for x in moves if (np.diff(trend[x.start : x.end + 1]) / slope(x)).max() < 0.5]
    tangled = [x for x in moves if any(x.start < pause.end and pause.start < x.end for pause in pauses)]
    corners = sorted({end for move in tangled for end in (move.start, move.end)})
    pieces = [each for ends in itertools.pairwise(corners) if (each := piece(*ends)).error]
    return sorted([*(each for each in moves if each not in tangled), *pieces])


def _counts_at_once(step: Fitted, spikes: list[Fitted], least: float) -> bool:
    """Say whether a step to the last value is surely over the threshold, and taller than any spike has been."""
    return abs(step.size) - 2 * step.error >= max([least, *(abs(each.size) for each in spikes)])
