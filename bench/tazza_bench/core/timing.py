"""The timing loop that pytest-benchmark, asv and `tazza run` share."""

import contextlib
import gc
import math
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypedDict, TypeVar

Step = Callable[[], object]
Samples = TypeVar("Samples")

WARMUP_SHARE = 0.2  # of the budget: enough calls to fill the caches and to estimate a step's time


class Budget(NamedTuple):
    """How long to time a step: for `seconds`, and for at least `min_rounds` samples."""

    seconds: float = 1.0
    min_rounds: int = 5
    round_seconds: float = 1e-3  # quicker steps are timed in groups, so that the clock's own cost does not count


class AsvSamples(TypedDict):
    """What a benchmark gives asv in place of a single number."""

    samples: list[float]
    number: int  # of steps in each sample


def sample(step: Step, rounds: int, calls: int) -> list[float]:
    """Seconds per step, for each of `rounds` groups of `calls` steps."""
    samples, group = [], range(calls)
    for _ in range(rounds):
        start = time.perf_counter()
        for _ in group:
            step()
        samples.append((time.perf_counter() - start) / calls)
    return samples


def sample_for_asv(step: Step, rounds: int, calls: int) -> AsvSamples:
    return {"samples": sample(step, rounds, calls), "number": calls}


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Hide the objects that exist so far from the garbage collector.

    It stays on, since a step pays for its own garbage.
    """
    gc.collect()
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def measure(step: Step, budget: Budget, sampler: Callable[[Step, int, int], Samples]) -> Samples:
    """Warm up, then call `sampler(step, rounds, calls)`: `sample`, or pytest-benchmark's like loop."""
    with isolated():
        step()
        calls, start = 0, time.perf_counter()
        while (spent := time.perf_counter() - start) < WARMUP_SHARE * budget.seconds or not calls:
            step()
            calls += 1
        per_round = math.ceil(budget.round_seconds * calls / spent)
        return sampler(step, max(budget.min_rounds, 1, round(budget.seconds * calls / spent / per_round)), per_round)
