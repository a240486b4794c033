"""The project as a whole: the geometric mean of its benchmarks over time."""

from collections.abc import Sequence

import numpy as np

from tazza_gate.dashboard import wording
from tazza_gate.history import Runner, Series, detector

NAME = "All benchmarks"


def members(runner: Runner, measure: str) -> dict[int, Series]:
    """Choose the series of one measure, by their indices. If any are steady, the noise of the others stays out."""
    found = {
        index: series
        for index, series in enumerate(runner.series)
        if not series.calibration and len(series.runs) > 1 and wording.measure(series.unit) == measure
    }
    return {index: series for index, series in found.items() if series.paired} or found


def mean_of(joined: Sequence[Series], runs: int, threshold: float) -> Series:
    """Join series into one, whose values are ratios to its first level.

    At each run it moves by the mean move of the trends that were there before, so a series that begins, ends or
    restarts moves nothing. The run's mean distance from those trends is then added, and so no noise builds up.
    """
    moves, moving, distances, present = np.zeros((4, runs))
    is_measured = np.zeros(runs, bool)
    for series in joined:
        at, logs = _kept(series)
        corners = np.array(series.trend or [*zip(series.runs, series.values, strict=True)])
        trend = np.interp(at, corners[:, 0], np.log(corners[:, 1]))
        # A benchmark that is not measured in every run counts with its latest value.
        end = runs if series.current and not series.stopped else at[-1] + 1
        moves[at[1:]] += np.diff(trend)
        moving[at[0] + 1 : end] += 1
        distances[at[0] : end] += np.repeat(logs - trend, np.diff(at, append=end))
        present[at[0] : end] += 1
        is_measured[at] = True
    levels = (np.cumsum(moves / np.maximum(moving, 1)) + distances / np.maximum(present, 1))[is_measured]
    mean = Series(NAME, None, {}, np.flatnonzero(is_measured).tolist(), paired=all(each.paired for each in joined))
    first = levels[0]
    if not mean.paired and len(levels) >= detector.FEWEST:
        fit = detector.detect(np.exp(levels).tolist(), threshold)
        first = fit.corners[0][1]
        mean.trend = [(mean.runs[position], float(np.exp(level - first))) for position, level in fit.corners]
        mean.noise, mean.spikes = fit.noise, [mean.runs[position] for position in fit.spikes]
    mean.values = np.exp(levels - first).tolist()
    return mean


def _kept(series: Series) -> tuple[np.ndarray, np.ndarray]:
    """Return the runs and the logarithms of the values, without raw spikes. A steady one is the commit's own."""
    at, logs = np.array(series.runs), np.log(series.values)
    is_kept = ~np.isin(at, [] if series.paired else series.spikes)
    return at[is_kept], logs[is_kept]
