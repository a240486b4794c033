"""The percentiles of a run's steps."""

import statistics
from collections.abc import Sequence

PERCENTS = (50, 90, 99)
LEAST_BEYOND = 5  # steps that must be slower than a percentile, or it would tell of one or two chance delays


def steps_needed(percent: int) -> int:
    return LEAST_BEYOND * 100 // (100 - percent)


def percentiles(seconds: Sequence[float]) -> dict[int, float]:
    """Those that have enough steps, by percent. They are interpolated, so the 50th is the median."""
    known = [each for each in PERCENTS if len(seconds) >= steps_needed(each)]
    return {each: statistics.quantiles(seconds, n=100, method="inclusive")[each - 1] for each in known}
