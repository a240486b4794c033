"""Penalised least squares: cuts a series into levels, joined by steps or ramps.

A move `(start, end)` leaves one level after position `start` and reaches the next at `end`. A step has them adjacent.
"""

import functools
import itertools
import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Move = tuple[int, int]

RAMP_COST = 1.25  # in penalties; a step costs one, and a ramp has a second end to place
RAMP_LEAD = 0.9  # ...and by how many a ramp must beat the best single step
OPEN_END = 0.4  # ...and how many it saves at an end of the series, where it has no corner to place
SHORTEST_RAMP = 4  # results; a shorter one cannot be told from a step with noise beside it
GRID = 24  # places either side of a ramp's end that are tried at once; the work grows with its square
BLOCK = 64  # ends of levels that are costed in one array, which spares Python's loop and keeps the array small


def partition(y: Floats, penalty: float, shortest: int) -> list[int]:
    """Return where new levels begin, such that the squared error plus `penalty` for each is least.

    This is optimal partitioning (Jackson et al., 2005), whose answer PELT also gives. It stays exact and takes linear
    time, because it forgets each start of the last level that can never be the best again.
    """
    n, sums = len(y), running_sums(y - y.mean())
    best, previous = np.full(n + 1, np.inf), np.zeros(n + 1, int)
    best[0] = 0
    starts = np.array([0])
    for first in range(shortest, n + 1, BLOCK):
        if len(starts) > BLOCK + shortest:
            is_ready = starts <= first - shortest
            starts = np.r_[_contenders(starts[is_ready], best, sums), starts[~is_ready]]
        ends = np.arange(first, min(first + BLOCK, n + 1))
        starts = np.r_[starts, ends]
        lengths = ends[:, None] - starts
        explained = (sums[ends, None] - sums[starts]) ** 2 / np.maximum(lengths, 1)
        explained[lengths < shortest] = -np.inf
        while True:  # each round allows one more level to begin within the block
            costs = best[starts] - explained
            chosen = costs.argmin(axis=1)
            least = costs[ends - first, chosen] + penalty
            if np.array_equal(least, best[ends]):
                break
            best[ends] = least
        previous[ends] = starts[chosen]
    cuts = [n]
    while cuts[-1]:
        cuts.append(int(previous[cuts[-1]]))
    return cuts[-2:0:-1]


def _contenders(starts: NDArray[np.int_], best: Floats, sums: Floats) -> NDArray[np.int_]:
    """Keep the starts of the last level that may be the best for some height of it, whatever values follow.

    One start is no worse than a later one for an interval of heights. It is dropped if these intervals have no
    height in common, or only heights at which one earlier start is better. PELT drops none while a series is flat.
    """
    is_later = starts[:, None] < starts
    lengths = np.maximum(starts - starts[:, None], 1)
    means = (sums[starts] - sums[starts, None]) / lengths
    leads = means**2 + (best[starts] - best[starts, None]) / lengths
    reaches = np.where(leads < 0, -np.inf, np.sqrt(np.abs(leads)))
    lows, highs = means - reaches, means + reaches
    low, high = np.where(is_later, lows, -np.inf).max(axis=1), np.where(is_later, highs, np.inf).min(axis=1)
    is_covered = (is_later & (lows <= low) & (high <= highs)).any(axis=0)
    return np.asarray(starts[(low <= high) & ~is_covered])


def with_ramps(y: Floats, cuts: list[int], penalty: float) -> list[Move]:
    """Turn cuts into moves, with a ramp in place of each sequence of steps that it describes more cheaply."""
    edges = [0, *cuts, len(y)]
    jumps = np.diff([y[a:b].mean() for a, b in itertools.pairwise(edges)])

    @functools.cache
    def cheapest(first: int, last: int, low: int, high: int) -> tuple[float, list[Move]]:
        """Return what can be saved on `cuts[first:last]` within `y[low:high]`, and by which moves."""
        if first == last:
            return 0, []
        steps = [(cut - 1, cut) for cut in cuts[first:last]]
        options = [(0.0, steps)]
        window = y[low:high] - y[low:high].mean()
        saving = OPEN_END * penalty
        explained, (start, end) = _best_ramp(window, saving * (low == 0), saving * (high == len(y)))
        if end - start >= SHORTEST_RAMP and explained - step_gains(window).max() > RAMP_LEAD * penalty:
            by_steps = sum(part.sum() ** 2 / len(part) for part in np.split(window, [cut - low for _, cut in steps]))
            options.append((explained - by_steps + (len(steps) - RAMP_COST) * penalty, [(low + start, low + end)]))
        if len(steps) > 1:  # the tallest step may be a true one, and a long level may part two ramps
            k = first + int(np.abs(jumps[first:last]).argmax())
            left, right = cheapest(first, k, low, cuts[k]), cheapest(k + 1, last, cuts[k], high)
            options.append((left[0] + right[0], [*left[1], steps[k - first], *right[1]]))
            lengths = np.diff(cuts[first:last])
            if len(steps) <= 4 or lengths.max() > 2 * np.median(lengths):
                k = first + 1 + int(lengths.argmax())
                middle = (cuts[k - 1] + cuts[k]) // 2
                left, right = cheapest(first, k, low, middle), cheapest(k, last, middle, high)
                options.append((left[0] + right[0], left[1] + right[1]))
        return max(options, key=lambda option: option[0])

    moves: list[Move] = []
    for _, same_way in itertools.groupby(range(len(cuts)), lambda k: jumps[k] > 0):
        members = list(same_way)
        first, last = members[0], members[-1] + 1
        moves += cheapest(first, last, moves[-1][1] if moves else 0, edges[last + 1])[1]
    return moves


def _best_ramp(y: Floats, at_start: float, at_end: float) -> tuple[float, Move]:
    """Find the move that explains most of a series of mean zero, with its saving for reaching either end.

    Return that sum of squares and the move. Its ends are sought on ever finer grids.
    """
    start = end = reach = len(y) // 2
    while True:
        stride = math.ceil(reach / GRID)
        starts, ends, _, explained = _moves_near(y, (start, end), stride)
        explained += at_start * (starts == 0) + at_end * (ends == len(y) - 1)
        best = int(explained.argmax())
        start, end, reach = int(starts[best]), int(ends[best]), 2 * stride
        if stride == 1:
            return float(explained[best]), (start, end)


def ramp_variance(y: Floats, ramp: Move, size: float, variance: float) -> float:
    """Return what a ramp's unknown ends add to the variance of its size. Other ends count as far as they are likely."""
    _, _, sizes, explained = _moves_near(y - y.mean(), ramp, math.ceil((ramp[1] - ramp[0]) / GRID))
    return float(np.average((sizes - size) ** 2, weights=np.exp((explained - explained.max()) / (2 * variance))))


def _moves_near(y: Floats, move: Move, stride: int) -> tuple[NDArray[np.int_], NDArray[np.int_], Floats, Floats]:
    """Try a grid of moves in a series of mean zero. Return their starts, ends and sizes, and the squares explained."""
    n, offsets = len(y), np.arange(-GRID, GRID + 1) * stride
    sums, moments = running_sums(y), running_sums(y * np.arange(n))
    starts, ends = np.unique((move[0] + offsets).clip(0, n - 2)), np.unique((move[1] + offsets).clip(1, n - 1))
    rows, columns = np.nonzero(starts[:, None] < ends)
    a, b = starts[rows], ends[columns]
    width = b - a
    # The move's shape is 0 up to a, and 1 from b on. These are its sum, its square's, and its product with y.
    total = (width - 1) / 2 + n - b
    square = (width - 1) * (2 * width - 1) / (6 * width) + n - b
    product = (moments[b] - moments[a] - a * (sums[b] - sums[a])) / width - sums[b]
    sizes = product / (square - total**2 / n)
    return a, b, sizes, sizes * product


def levels(y: Floats, moves: list[Move]) -> tuple[Floats, Floats, Floats]:
    """Fit the levels between the moves. Return them, their covariance under unit noise, and the residuals."""
    size = len(moves) + 1
    corners = [0, *itertools.chain.from_iterable(moves), len(y) - 1]
    place = np.interp(np.arange(len(y)), corners, np.arange(2 * size) // 2)
    lower, share = place.astype(int), place % 1
    beside = np.bincount(lower, share * (1 - share), size)[:-1]

    def gathered(on_lower: Floats, on_upper: Floats) -> Floats:
        return np.asarray(np.bincount(lower, on_lower, size) + np.bincount(lower + 1, on_upper, size + 1)[:size])

    normal = np.diag(gathered((1 - share) ** 2, share**2)) + np.diag(beside, 1) + np.diag(beside, -1)
    covariance = np.linalg.inv(normal) if beside.any() else np.diag(1 / normal.diagonal())
    fitted = covariance @ gathered((1 - share) * y, share * y)
    return fitted, np.asarray(covariance, np.float64), y - np.interp(place, np.arange(size), fitted)


def step_gains(y: Floats) -> Floats:
    """Return the sum of squares that a step explains, after each position but the last."""
    before = np.arange(1, len(y))
    return np.asarray(running_sums(y - y.mean())[1:-1] ** 2 * len(y) / (before * (len(y) - before)))


def running_sums(y: Floats) -> Floats:
    """Return the sum of the values before each position, and then that of all."""
    return np.concatenate(([0.0], np.cumsum(y)))
