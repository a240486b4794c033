"""Weighted, penalised least squares: describes a paired series as a sum of steps, ramps and spikes.

A term `(start, end)` is a move as in `fitting`, or a spike if the two are equal. Terms may overlap, so a step in the
middle of a ramp leaves it one ramp with one slope.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tazza_gate.history import fitting
from tazza_gate.history.fitting import SHORTEST_RAMP, Floats

Ints = NDArray[np.int_]

SPIKE_COST = 3.5**2  # in variances; normal noise goes so far once in 2,000 results
RAMP_END_COST = 2.5  # in variances, beyond a step's cost, for each end of a ramp that is not an end of the series
TIE = 1.0  # variances by which a spike costs less than a step at least, and a step than a ramp, so the simpler wins
JUMP_WIDTHS = (1, 2, 3, 5)  # results either side of a place; few are noisy, and over many a slope looks like a jump
GRID = 16  # places either side of a ramp's end that are tried at once; the work grows with its square
NEIGHBOURS = 3  # the terms nearest to a new one, which are placed again
MOST_CUTS = 4  # in a piece that is fitted at once, as the work grows with the square of its terms...
LONG = 64  # ...unless it has no more results than this
DEPENDENT = 1e-6  # of the least weight; a term of which the others leave less adds nothing to them


class Term(NamedTuple):
    start: int
    end: int


class Fitted(NamedTuple):
    """A term, with what the results say of it."""

    start: int
    end: int
    size: float
    error: float  # the standard error of the size, with the term where it is
    leeway: float  # the standard deviation that other places would add to that
    good: int  # noise leaves the place of a step in doubt between these two
    bad: int


def fit(y: Floats, errors: Floats, step_cost: float, plausible: float) -> tuple[Floats, list[Fitted]]:
    """Return the trend, without the spikes, and its terms in order. `errors` are the values' standard errors.

    A step must explain `step_cost` variances. Another place is in its range if it fits worse by under `plausible`.
    """
    trend, found = np.empty(len(y)), []
    weights = errors**-2.0
    cuts = fitting.partition(y, step_cost * float(np.median(errors)) ** 2, 1) if len(y) > LONG else []
    for first, last in _pieces(cuts, 0, len(y) - 1):
        part = slice(first, last + 1)
        piece = _Piece(y[part] - y[first], weights[part], step_cost)
        own = piece.best_terms()
        level, *sizes = piece.sizes(own)
        moves = (size * piece.shape(term) for term, size in zip(own, sizes, strict=True) if term.start < term.end)
        trend[part] = y[first] + level + sum(moves)
        found += [piece.describe(term, own, plausible, first) for term in sorted(own)]
    return trend, found


def _pieces(cuts: list[int], first: int, last: int) -> Iterator[tuple[int, int]]:
    """Split the positions from `first` to `last` in the middle of long levels. Neighbours share that position."""
    if len(cuts) <= MOST_CUTS or last - first < LONG:
        yield first, last
        return
    skipped = len(cuts) // 4
    k = skipped + int(np.diff(cuts[skipped:-skipped]).argmax()) + 1
    middle = (cuts[k - 1] + cuts[k] - 1) // 2
    yield from _pieces(cuts[:k], first, middle)
    yield from _pieces(cuts[k:], middle, last)


class _Piece:
    """A stretch of a series, and the search for its terms."""

    def __init__(self, y: Floats, weights: Floats, step_cost: float) -> None:
        self.y, self.weights, self.step_cost = y, weights, step_cost
        self.positions = np.arange(len(y))
        self.moments = [fitting.running_sums(weights * self.positions**power) for power in range(3)]

    def best_terms(self) -> list[Term]:
        """Search from the best levels and from nothing, and keep the better end.

        From nothing, several steps may be taken for ramps. From the best levels, a creep may stay a staircase.
        """
        penalty = self.step_cost / float(np.median(self.weights))
        moves = fitting.with_ramps(self.y, fitting.partition(self.y, penalty, 2), penalty)  # it needs two a level
        from_levels = [Term(*move) for move in moves]
        starts = [self._settled(from_levels, [])]
        if moves and len(self.y) <= LONG:  # in a longer piece, the levels are clear enough
            starts.append([])
        best = min(map(self._grown, starts), key=self._error)
        if any(each.end - each.start > 1 for each in best):  # steps close together fit a steep ramp and a fall as well
            stairs = [Term(cut - 1, cut) for cut in fitting.partition(self.y, penalty, 1)]
            best = self._grown(stairs) if self._error(stairs) < self._error(best) else best
        for term in [*best]:  # later terms may have left one nothing to explain
            best.remove(term)
            if _Rest(self, best).tried(*np.array([term]).T)[0][0] > DEPENDENT:
                best.append(term)
        return best

    def _error(self, terms: list[Term]) -> float:
        return _Rest(self, terms).penalised_error

    def _grown(self, terms: list[Term]) -> list[Term]:
        """Add the best term and place its neighbours again, for as long as that lowers the penalised error.

        A ramp bends to take in a step, which then seems to explain little. So beside ramps, the likeliest steps are
        tried even if they save nothing as things stand.
        """
        rest = _Rest(self, terms)
        while True:
            term, saving = rest.best_term()
            has_ramp = any(each.end - each.start > 1 for each in terms)
            for new in [term] if saving > 0 else rest.likely_steps() if has_ramp else []:
                by_distance = sorted(terms, key=lambda each: max(each.start - new.end, new.start - each.end))
                trial = self._settled([*by_distance[:NEIGHBOURS], new], by_distance[NEIGHBOURS:])
                if (after := _Rest(self, trial)).penalised_error < rest.penalised_error - DEPENDENT:
                    terms, rest = trial, after
                    break
            else:
                return terms

    def _settled(self, near: list[Term], far: list[Term]) -> list[Term]:
        """Replace each of the `near` terms by a better one, or drop it, until nothing improves. Return all."""
        unchanged = 0
        while unchanged < len(near):
            term = near.pop(0)
            rest = _Rest(self, near + far)
            own_saving, (other, saving) = rest.saving(term), rest.best_term()
            if own_saving > 0 and own_saving >= saving - DEPENDENT:
                near.append(term)
                unchanged += 1
            elif saving > 0:
                near.append(other)
                unchanged = 1
            else:
                unchanged = 0
        return near + far

    def describe(self, term: Term, terms: list[Term], plausible: float, offset: int) -> Fitted:
        """Measure one of the terms, and how far it could move. `offset` is added to each position."""
        rest, (start, end) = _Rest(self, [each for each in terms if each != term]), term
        (explained,), (size,) = rest.tried(np.array([start]), np.array([end]))
        good, bad, leeway = start, end, 0.0
        if start < end:
            starts = self.positions[:-1]
            starts, ends = (
                (starts, starts + 1) if end - start == 1 else self.ramps_near(term, (end - start) // GRID + 1)
            )
            gains, sizes = rest.tried(starts, ends)
            leeway = math.sqrt(np.average((sizes - size) ** 2, weights=np.exp((gains - gains.max()) / 2)))
            if end - start == 1:
                near = starts[(gains >= explained - plausible) & (sizes * size > 0)]
                good, bad = int(near[0]), int(near[-1]) + 1
        error = abs(size) / math.sqrt(explained)
        return Fitted(start + offset, end + offset, float(size), float(error), leeway, good + offset, bad + offset)

    def shape(self, term: Term) -> Floats:
        if term.start == term.end:
            return np.asarray(self.positions == term.start, float)
        return np.asarray(np.clip((self.positions - term.start) / (term.end - term.start), 0, 1))

    def design(self, terms: list[Term]) -> Floats:
        """Return a column for the first level and one for each term, with the rows weighted."""
        columns = np.column_stack([np.ones(len(self.y)), *map(self.shape, terms)])
        return np.asarray(columns * np.sqrt(self.weights)[:, None])

    def sizes(self, terms: list[Term]) -> Floats:
        """Return the first level, and then each term's size."""
        return np.asarray(np.linalg.lstsq(self.design(terms), self.y * np.sqrt(self.weights), rcond=None)[0], float)

    def costs(self, starts: Ints, ends: Ints) -> Floats:
        corners = (starts > 0).astype(int) + (ends < len(self.y) - 1)
        of_moves = self.step_cost + (ends - starts > 1) * (TIE + RAMP_END_COST * corners)
        return np.where(starts == ends, min(SPIKE_COST, self.step_cost - TIE), of_moves)

    def ramps_near(self, ramp: Term, stride: int) -> tuple[Ints, Ints]:
        """Return the starts and the ends of a grid of ramps."""
        offsets, last = np.arange(-GRID, GRID + 1) * stride, len(self.y) - 1
        starts, ends = (np.unique((each + offsets).clip(0, last)) for each in ramp)
        rows, columns = np.nonzero(starts[:, None] + SHORTEST_RAMP <= ends)
        return starts[rows], ends[columns]


class _Rest:
    """What some terms leave unexplained in a piece, and how much of it one more would explain."""

    def __init__(self, piece: _Piece, terms: list[Term]) -> None:
        self.piece = piece
        roots = np.sqrt(piece.weights)
        basis = np.linalg.qr(piece.design(terms))[0]
        residuals = piece.y * roots - basis @ (basis.T @ (piece.y * roots))
        self.penalised_error = float(residuals @ residuals + piece.costs(*np.array(terms, int).reshape(-1, 2).T).sum())
        # A term's products with the residuals and with the basis are differences of these sums.
        self.columns = np.column_stack([residuals, basis]) * roots[:, None]
        self.sums = self.columns[::-1].cumsum(axis=0)[::-1].cumsum(axis=0)

    def tried(self, starts: Ints, ends: Ints) -> tuple[Floats, Floats]:
        """Return the squares that each of these terms would explain, and its size."""
        piece, widths, is_spike = self.piece, np.maximum(ends - starts, 1), starts == ends
        products = (self.sums[ends] - self.sums[starts]) / widths[:, None]
        zeroth, first, second = (each[ends] - each[starts + 1] for each in piece.moments)
        squares = (second - 2 * starts * first + starts**2 * zeroth) / widths**2
        squares += piece.moments[0][-1] - piece.moments[0][ends]
        products[is_spike], squares[is_spike] = self.columns[starts[is_spike]], piece.weights[starts[is_spike]]
        left = squares - (products[:, 1:] ** 2).sum(axis=1)
        sizes = products[:, 0] / np.where(left > DEPENDENT * piece.weights.min(), left, np.inf)
        return sizes * products[:, 0], sizes

    def saving(self, term: Term) -> float:
        """Return by how much the term would lower the penalised error."""
        return self._best(np.array([term.start]), np.array([term.end]))[1]

    def best_step(self) -> tuple[Term, float]:
        return self._best(self.piece.positions[:-1], self.piece.positions[1:])

    def likely_steps(self) -> list[Term]:
        """List the best step, and those at which the residuals jump most."""
        residuals, steps = self.columns[:, 0], [self.best_step()[0]]
        for width in JUMP_WIDTHS:
            jumps = np.convolve(residuals, np.repeat([1, -1], width))[width : width + len(residuals) - 1]
            start = int(np.abs(jumps).argmax())
            steps.append(Term(start, start + 1))
        return list(dict.fromkeys(steps))

    def best_term(self) -> tuple[Term, float]:
        """Return the step, spike or ramp that saves most, and its saving. Ramps are sought on ever finer grids."""
        inner = self.piece.positions[1:-1]  # at either end, a spike is the same as a step
        options = [self.best_step(), self._best(inner, inner)]
        reach = len(self.piece.y) // 2
        ramp, stride = Term(reach, reach), 0
        while stride != 1:
            stride = math.ceil(reach / GRID)
            ramp, saving = self._best(*self.piece.ramps_near(ramp, stride))
            reach = 2 * stride
        return max([*options, (ramp, saving)], key=lambda option: option[1])

    def _best(self, starts: Ints, ends: Ints) -> tuple[Term, float]:
        if not len(starts):
            return Term(0, 0), -math.inf
        savings = self.tried(starts, ends)[0] - self.piece.costs(starts, ends)
        best = int(savings.argmax())
        return Term(int(starts[best]), int(ends[best])), float(savings[best])
