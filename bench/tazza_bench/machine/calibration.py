"""Three fixed workloads that measure the machine. They use no engine, so no commit can move them."""

from collections.abc import Callable

import numpy as np
from threadpoolctl import threadpool_limits

from tazza_bench.core import timing

SIDE = 768  # deep enough to keep the multiply-add units busy
COPIED_BYTES = 128 * 2**20  # more than a cache holds
ITERATIONS = 100_000  # some milliseconds, so that the call's own cost does not count


def _benchmark(function: Callable[[], timing.AsvSamples]) -> Callable[[], timing.AsvSamples]:
    """Give a workload its unit and version for asv.

    Raise the version whenever the work changes. asv's own would restart the series for a new comment.
    """
    vars(function).update(unit="seconds", version="1")
    return function


def _measure(step: timing.Step) -> timing.AsvSamples:
    return timing.measure(step, timing.Budget(), timing.sample_for_asv)


@_benchmark
def track_multiply_add() -> timing.AsvSamples:
    """A float32 product in NumPy's BLAS, which runs near one core's peak."""
    a, b, out = np.ones((3, SIDE, SIDE), np.float32)
    with threadpool_limits(1):
        return _measure(lambda: np.matmul(a, b, out=out))


@_benchmark
def track_memory_copy() -> timing.AsvSamples:
    """A copy of more bytes than a cache holds, which runs at the memory's bandwidth."""
    source, target = np.ones((2, COPIED_BYTES), np.uint8)  # untouched pages would all be one page of zeros
    return _measure(lambda: np.copyto(target, source))


@_benchmark
def track_python_loop() -> timing.AsvSamples:
    """Integer arithmetic in the interpreter, which runs at the pace of one core's branches and calls."""

    def loop() -> None:
        state = 0
        for number in range(ITERATIONS):
            state = (state * 31 + number) % 1009

    return _measure(loop)
