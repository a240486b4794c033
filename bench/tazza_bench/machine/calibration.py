"""Three fixed workloads that measure the machine. They use no engine, so no commit can move them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tazza_bench.core import timing

SIDE = 768  # deep enough to keep the multiply-add units busy
COPIED_BYTES = 128 * 2**20  # more than a cache holds
ITERATIONS = 100_000


def _benchmark(function: Callable[[], dict[str, Any]]) -> Callable[[], dict[str, Any]]:
    """Raise the version whenever the work changes. asv's own would restart the series for a new comment."""
    vars(function).update(unit="seconds", version="1")
    return function


def _measure(step: timing.Step) -> dict[str, Any]:
    return timing.measure(
        step,
        timing.Budget(),
        lambda step, rounds, calls: {"samples": timing.sample(step, rounds, calls), "number": calls},
    )


@_benchmark
def track_multiply_add() -> dict[str, Any]:
    """A float32 product in NumPy's BLAS, which runs near one core's peak."""
    a, b, out = np.ones((3, SIDE, SIDE), np.float32)
    with threadpool_limits(1):
        return _measure(lambda: np.matmul(a, b, out=out))


@_benchmark
def track_memory_copy() -> dict[str, Any]:
    source, target = np.ones((2, COPIED_BYTES), np.uint8)  # untouched pages would all be one page of zeros
    return _measure(lambda: np.copyto(target, source))


@_benchmark
def track_python_loop() -> dict[str, Any]:
    def loop() -> None:
        state = 0
        for number in range(ITERATIONS):
            state = (state * 31 + number) % 1009

    return _measure(loop)
