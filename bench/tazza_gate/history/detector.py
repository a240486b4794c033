"""Finds the lasting steps and the creep in one series of positive values. All sizes here are logarithms."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from tazza_gate.history import fitting, speeds
from tazza_gate.history.fitting import Floats, Move

# docs/reference/history.md gives the rates of misses and false alarms that these values lead to.
LASTING = 3  # the fewest results that make a level; with two, a machine's bad weekend would be a step
FEWEST = 2 * LASTING  # a level on either side
SPIKE = 3.5  # in standard deviations; normal noise goes so far once in 2,000 results
ONE_DEVIATION = 0.68  # the share of normal noise within it
PENALTY = 3  # for a step, in variances times log(results); Schwarz's criterion gives 2, which lets too much noise in
FALSE_ALARM = 0.001  # for a series, so that a suite of a few hundred seldom has one
TURN = 30  # noise has about this many more ways to make a bump, with two ends to choose, than a step
PLAUSIBLE = 7.35  # in variances: another place for a step that fits worse by less is within its 95% range
LEAST_NOISE = 1 / 20  # of the threshold; otherwise every wrinkle in exact figures, such as bytes, would be a level
DISTINCT = 6  # standard deviations between two levels, beyond which no result can be taken for the other level's
MOST_LIKENESS = 0.8  # of neighbouring results; nearer to 1, the correction for it would grow without bound
MANY_MOVES = 32  # beyond which to drop them one by one would take time that grows with the square of the length
APART = 3  # moves, beyond which dropping one hardly changes the evidence for another


@dataclass(frozen=True)
class Shift:
    """A step or a creep, by positions in the series."""

    gradual: bool
    first: int  # the position of the first value affected
    last: int  # ...and of the first at the new level
    good: int  # noise leaves the place in doubt between these two
    bad: int
    before: float
    after: float
    error: float  # the standard error of the size
    margin: float  # half the width of its 95% interval
    chance: float  # that noise makes so clear a shift somewhere in the series
    mix: speeds.Mix | None = None  # if the results land on several speeds, and those stayed where they were

    @property
    def size(self) -> float:
        return self.after - self.before

    def at(self, places: Sequence[int]) -> "Shift":
        """Return the shift with each of its positions replaced by the place that `places` has there."""
        return replace(
            self, first=places[self.first], last=places[self.last], good=places[self.good], bad=places[self.bad]
        )


@dataclass(frozen=True)
class Fit:
    """What the detector makes of a series."""

    shifts: list[Shift]
    noise: float
    corners: list[tuple[int, float]]
    spikes: list[int]
    minor: list[Shift] = field(default_factory=list)  # sure moves that are under the threshold, but over half of it


def detect(values: Sequence[float], threshold: float, false_alarm: float = FALSE_ALARM) -> Fit:
    """Fit a trend to `FEWEST` values or more, and find its shifts of at least `threshold`, such as 0.05."""
    logs, least = np.log(np.asarray(values, float)), math.log1p(threshold)
    fit = _one_fit(logs, least, false_alarm)
    # Among several speeds, the levels follow the commonest one, and can miss a step or mix it up with a change of mix.
    step = speeds.clearest_step(logs, least, false_alarm) if speeds.are_several(logs, least) else None
    if not step:
        return fit
    creeps = [each for each in fit.shifts if each.gradual and each.good < step.first <= each.bad]
    beside = [each for side in speeds.around(logs, step.first) for each in _one_fit(side, least, false_alarm).shifts]
    if not all(each.mix for each in creeps + beside):  # what looked like several speeds were successive levels
        return fit
    # Scattered spikes give any result a like, at any size. So a step between levels stands if it fits as well.
    steps = (each for each in fit.shifts if not each.gradual and FEWEST <= each.first <= len(logs) - FEWEST)
    known = next((each for each in steps if speeds.fits_as_well(logs, each.first, each.size, step, least)), None)
    first = (known or step).first
    earlier, later = (detect(side, threshold, false_alarm) for side in (values[:first], values[first:]))
    return _joined(earlier, replace(known, mix=None) if known else _as_shift(step, earlier), later)


def least_step(noise: float, results: int, more_freedom: int = 0) -> float:
    """Return the size of step that is found about half of the time in the middle of a series, where that is easiest."""
    return -float(stdtrit(results - 3 + more_freedom, FALSE_ALARM / (2 * results))) * 2 * noise / math.sqrt(results)


def _one_fit(logs: Floats, least: float, false_alarm: float) -> Fit:
    """Fit levels to the series, and test each of their shifts for a change in the mix of speeds."""
    floor = LEAST_NOISE * least
    noise = max(neighbours_noise(logs), floor)
    spiky, model = _segmented(logs, noise, floor, false_alarm)
    if model.moves and model.variance > (1.05 * noise) ** 2:  # neighbours were more alike than the rest
        spiky, model = _segmented(logs, math.sqrt(model.variance), floor, false_alarm)
    at, noise = np.flatnonzero(~spiky).tolist(), math.sqrt(model.variance)
    shifts = [each.at(at) for each in model.shifts(least)]
    shifts = [replace(each, mix=_mix(logs, shifts, k, noise, least)) for k, each in enumerate(shifts)]
    places = [0, *(at[end] for move in model.moves for end in move), len(logs) - 1]
    corners = dict(zip(places, np.repeat(model.levels, 2).tolist(), strict=True))
    return Fit(shifts, noise, list(corners.items()), np.flatnonzero(spiky).tolist())


def _mix(logs: Floats, shifts: list[Shift], k: int, noise: float, least: float) -> speeds.Mix | None:
    """Test shift `k` for a change in the mix of speeds, on the results up to its neighbours, spikes included."""
    shift = shifts[k]
    if shift.gradual and not speeds.are_several(logs, least):  # the noise about a slope reaches both of its levels
        return None
    start, stop = shifts[k - 1].last if k else 0, shifts[k + 1].first if k + 1 < len(shifts) else len(logs)
    windows = [(start, stop)]
    if is_distinct := abs(shift.size) > DISTINCT * noise:  # its neighbours may be luck in one mix, so look past them
        windows += [(max(shift.good - n, 0), shift.bad + n) for n in (speeds.WINDOW, 2 * speeds.WINDOW)]
    lent = (shift.last - shift.first) // 4  # a creep may fill the series, so its ends count as the levels beside it
    sides = [(logs[start : shift.good + 1 + lent], logs[shift.bad - lent : stop]) for start, stop in windows]
    mixes = {speeds.changed_mix(a, b, shift.size, shift.margin, is_distinct) for a, b in sides if len(a) and len(b)}
    return "same speeds" if "same speeds" in mixes else "other speeds" if "other speeds" in mixes else None


def _as_shift(step: speeds.Step, earlier: Fit) -> Shift:
    """Describe a step of all the speeds as a shift from the level at which the earlier fit ends."""
    first, level, margin = step.first, earlier.corners[-1][1], 2 * step.error
    return Shift(False, first, first, step.good, step.bad, level, level + step.size, step.error, margin, step.chance)


def _joined(earlier: Fit, between: Shift, later: Fit) -> Fit:
    """Join the fits on either side of a step."""
    first = between.first
    positions = range(first, first + later.corners[-1][0] + 1)
    return Fit(
        [*earlier.shifts, between, *(each.at(positions) for each in later.shifts)],
        max(earlier.noise, later.noise),
        earlier.corners + [(first + position, level) for position, level in later.corners],
        earlier.spikes + [first + position for position in later.spikes],
    )


def _segmented(logs: Floats, noise: float, floor: float, false_alarm: float) -> tuple[NDArray[np.bool_], "_Model"]:
    """Find the spikes, and fit a model to the other values. Its weakest moves are dropped until all are sure."""
    spiky, lasting = _spikes(logs, noise)
    penalty = PENALTY * math.log(len(logs)) * noise**2
    for last_pass in (False, True):
        y = logs[~spiky]
        cuts = fitting.partition(y, penalty, lasting)
        model = _Model(y, fitting.with_ramps(y, cuts, penalty), floor)
        while model.moves and (chances := model.chances(lasting)).max() > false_alarm:
            model = model.without(_weakest(chances, false_alarm))
        distances = np.abs(model.residuals)  # spikes that lie close together carry the running median with them
        missed = distances > SPIKE * max(noise, float(np.quantile(distances, ONE_DEVIATION)))
        missed[_excursions(y, cuts, lasting + 1)] = True
        if last_pass or not missed.any() or (~missed).sum() < lasting:
            break
        spiky[~spiky] = missed
    return spiky, model


def _weakest(chances: Floats, false_alarm: float) -> list[int]:
    """Choose the moves to drop next: the weakest, or among many, each unsure one that is the weakest around it."""
    if len(chances) <= MANY_MOVES:
        return [int(chances.argmax())]
    is_weakest = sliding_window_view(np.pad(chances, APART), 2 * APART + 1).argmax(axis=1) == APART
    return [int(k) for k in np.flatnonzero(is_weakest & (chances > false_alarm))]


def neighbours_noise(y: Floats) -> float:
    """Estimate the noise from neighbours' differences, of which a step spoils one, a spike two, and a slope none."""
    differences = np.abs(np.diff(y) - np.median(np.diff(y)))
    spread = float(np.quantile(differences, ONE_DEVIATION, method="lower"))
    for _ in range(2):
        spread = math.sqrt(np.mean(differences[differences <= SPIKE * spread] ** 2))
    return spread / math.sqrt(2)


def _spikes(y: Floats, noise: float) -> tuple[NDArray[np.bool_], int]:
    """Find the values far from the running median, and how many results make a level.

    Where spikes are common, three in a row are no news, so a level must outlast any run that chance would give.
    """
    spiky = _outlying(y, noise, LASTING)
    rate = min(float(spiky.mean()), 0.5)
    lasting = math.ceil(math.log(0.1 / len(y)) / math.log(rate)) if spiky.sum() > 3 else LASTING
    lasting = max(LASTING, min(lasting, len(y) // 4))
    return spiky if lasting == LASTING else _outlying(y, noise, lasting), lasting


def _outlying(y: Floats, noise: float, lasting: int) -> NDArray[np.bool_]:
    """Mark the values far from the median of the results around them."""
    width, side = 2 * lasting - 1, lasting - 1
    medians = np.pad(np.sort(sliding_window_view(y, width))[:, side], side, "edge")
    allowed = np.full(len(y), SPIKE * noise)
    for end in (slice(None), slice(None, None, -1)):  # the last window's median lags behind a slope
        allowed[end][:side] += abs(np.median(np.diff(y[end][: width + 1]))) * np.arange(side, 0, -1)
    far = np.asarray(np.abs(y - medians) > allowed)
    return far if (~far).sum() >= lasting else np.zeros_like(far)  # spikes need a level to stand out from


def _excursions(y: Floats, cuts: list[int], longest: int) -> list[int]:
    """List the positions in short levels after which the series is back where it was: spikes of several nights."""
    parts = np.split(y, cuts)
    jumps = np.diff([part.mean() for part in parts])
    return [
        position
        for k, (there, back) in enumerate(itertools.pairwise(jumps))
        if len(parts[k + 1]) <= longest and abs(there + back) < min(abs(there), abs(back))
        for position in range(cuts[k], cuts[k + 1])
    ]


class _Model:
    """Levels fitted between given moves, and the evidence for each move."""

    def __init__(self, y: Floats, moves: list[Move], floor: float) -> None:
        self.y, self.moves, self.floor = y, moves, floor
        self.levels, self.covariance, residuals = fitting.levels(y, moves)
        self.residuals = residuals
        self.starts = np.array([0, *(end for _, end in moves)])  # of the levels
        self.stops = np.array([*(start + 1 for start, _ in moves), len(y)])
        self.freedom = max(len(y) - 2 * len(moves) - 1, 1)
        self.squares = np.concatenate(([0], np.cumsum(residuals**2)))
        self.variance = max(float(self.squares[-1]) / self.freedom, floor**2)
        # Results that resemble their neighbours, as in a busy week, tell less than independent ones.
        likeness = float(residuals[1:] @ residuals[:-1]) / (self.variance * self.freedom) - 1 / math.sqrt(len(y))
        self.inflation = 2 / (1 - min(max(likeness, 0), MOST_LIKENESS)) - 1

    def evidence(self, i: NDArray[np.int_], j: NDArray[np.int_]) -> tuple[Floats, Floats]:
        """Return the standard errors of the way from levels `i` to levels `j`, and the chances that noise made it."""
        local = (self.squares[self.stops[j]] - self.squares[self.starts[i]]) / (self.stops[j] - self.starts[i])
        spread = self.covariance[i, i] + self.covariance[j, j] - 2 * self.covariance[i, j]
        error = np.sqrt(spread * np.maximum(local, self.variance) * self.inflation)
        return error, 2 * len(self.y) * stdtr(self.freedom, -np.abs(self.levels[j] - self.levels[i]) / error)

    def chances(self, lasting: int) -> Floats:
        """Return for each move the chance that noise made it, or over 1 if a level beside it has too few results."""
        each = np.arange(len(self.moves))
        chances, sizes = self.evidence(each, each + 1)[1], np.diff(self.levels)
        turns = sizes[1:] * sizes[:-1] < 0
        chances[np.r_[turns, False] | np.r_[False, turns]] *= TURN
        for k in np.flatnonzero(self.stops - self.starts < 4 * lasting).tolist():  # one value can carry a short level
            for move, other in ((k - 1, k - 1), (k, k + 1)):
                if 0 <= move < len(self.moves) and self._is_step(move) and self._support(k, other) < lasting:
                    chances[move] += 1
        return chances

    def _is_step(self, k: int) -> bool:
        return self.moves[k][1] - self.moves[k][0] == 1

    def _support(self, k: int, other: int) -> int:
        """Count the values about level `k`, with its ramps, that lie nearer to it than to the other."""
        values = self.y[self.stops[k - 1] if k else 0 : self.starts[k + 1] if k < len(self.moves) else None]
        return int((np.abs(values - self.levels[k]) < np.abs(values - self.levels[other])).sum())

    def without(self, dropped: list[int]) -> "_Model":
        """Fit the model again without those moves. The steps on either side move to where they then fit best."""
        moves = list(self.moves)
        for k in reversed(dropped):
            del moves[k]
        for i in (k - earlier + side for earlier, k in enumerate(dropped) for side in (-1, 0)):
            if 0 <= i < len(moves) and moves[i][1] - moves[i][0] == 1:
                low, high = moves[i - 1][1] if i else 0, moves[i + 1][0] + 1 if i + 1 < len(moves) else len(self.y)
                start = low + int(fitting.step_gains(self.y[low:high]).argmax())
                moves[i] = (start, start + 1)
        return _Model(self.y, moves, self.floor)

    def shifts(self, least: float) -> Iterator[Shift]:
        """Group moves into shifts. A step of the least size stands alone; ramps and smaller steps add up to creep."""
        sizes = np.diff(self.levels)
        tall = [self._is_step(k) and abs(size) >= least for k, size in enumerate(sizes)]
        for alone, group in itertools.groupby(range(len(sizes)), tall.__getitem__):
            members = list(group)
            spans = [(k, k + 1) for k in members] if alone else legs(self.levels, members[0], members[-1] + 1, least)
            yield from itertools.starmap(self._shift, spans)

    def _shift(self, i: int, j: int) -> Shift:
        """Describe the way from level `i` to level `j`."""
        (error,), (chance,) = (each.tolist() for each in self.evidence(np.array([i]), np.array([j])))
        good, bad = self.moves[i][0], self.moves[j - 1][1]
        first, last = good + 1, bad
        if first == last:
            gains = fitting.step_gains(self.y[self.starts[i] : self.stops[j]])
            near = self.starts[i] + np.flatnonzero(gains >= gains.max() - PLAUSIBLE * self.variance)
            good, bad = min(good, int(near[0])), max(bad, int(near[-1]) + 1)
        before, after = float(self.levels[i]), float(self.levels[j])
        error = math.sqrt(error**2 + sum(self._ramp_variance(k) for k in {i, j - 1} if not self._is_step(k)))
        margin = error * float(stdtrit(self.freedom, 0.975))
        return Shift(first != last, first, last, good, bad, before, after, error, margin, min(chance, 1))

    def _ramp_variance(self, k: int) -> float:
        (start, end), low, size = self.moves[k], int(self.starts[k]), self.levels[k + 1] - self.levels[k]
        window = self.y[low : self.stops[k + 1]]
        return fitting.ramp_variance(window, (start - low, end - low), size, self.variance * self.inflation)


def legs(levels: Floats, first: int, last: int, least: float) -> list[tuple[int, int]]:
    """Find the climbs and descents of the least size among `levels[first : last + 1]`; a smaller setback ends none."""
    found: list[tuple[int, int]] = []
    lowest = highest = first
    for k in range(first + 1, last + 1):
        if found:
            start, end = found[-1]
            onward = (levels[k] - levels[end]) * np.sign(levels[end] - levels[start])
            if onward > 0:
                found[-1] = (start, k)
            elif -onward >= least:
                found.append((end, k))
        else:
            lowest, highest = min(k, lowest, key=levels.__getitem__), max(k, highest, key=levels.__getitem__)
            if levels[highest] - levels[lowest] >= least:
                found.append((min(lowest, highest), k))
    return found
