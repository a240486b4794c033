"""The percentiles of a run's steps."""

from collections.abc import Sequence

PERCENTS = (50, 90, 99)
LEAST_BEYOND = 5  # steps that must be slower than a percentile, or it would tell of one or two chance delays


def steps_needed(percent: int) -> int:
    return LEAST_BEYOND * 100 // (100 - percent)


def percentiles(seconds: Sequence[float]) -> dict[int, float]:
    """For each percent that has enough steps, the shortest time within which so many of them ended."""
    ordered, count = sorted(seconds), len(seconds)
    return {each: ordered[(each * count - 1) // 100] for each in PERCENTS if count >= steps_needed(each)}
