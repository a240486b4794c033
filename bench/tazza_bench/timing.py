"""The timing loop that pytest-benchmark, asv and `tazza run` share."""

import contextlib
import gc
import math
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

Step = Callable[[], object]
Samples = TypeVar("Samples")

ROUND_SECONDS = 1e-3  # quicker steps are timed in groups, so that the clock's own cost does not count
WARMUP_SHARE = 0.2
MIN_ROUNDS = 5


def budget_seconds(size: str, most: float = 1.0) -> float:
    """How long to time one case. Smoke cases are there to be checked."""
    return min(most, 0.02) if size == "smoke" else most


def sample(step: Step, rounds: int, calls: int) -> list[float]:
    """Seconds per step, for each of `rounds` groups of `calls` steps."""
    samples, group = [], range(calls)
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in group:
            step()
        samples.append((time.perf_counter() - start) / calls)
    return samples


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """The collector stays on, since a step pays for its own garbage, but it does not visit what was there before."""
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def measure(step: Step, seconds: float, min_rounds: int, sampler: Callable[[Step, int, int], Samples]) -> Samples:
    """Warm up, then have `sampler` take about `seconds` of rounds. It is `sample`, or a harness's own like of it."""
    with isolated():
        step()
        calls, start = 0, time.perf_counter()
        while (spent := time.perf_counter() - start) < WARMUP_SHARE * seconds or not calls:
            step()
            calls += 1
        per_round = math.ceil(ROUND_SECONDS * calls / spent)
        return sampler(step, max(min_rounds, 1, round(seconds * calls / spent / per_round)), per_round)
