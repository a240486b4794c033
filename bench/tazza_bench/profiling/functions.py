"""The profile of a workload that runs no operators: where Python spends its time."""

import contextlib
import cProfile
import statistics
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

from tazza_bench.core import timing
from tazza_bench.core.scenario import RunLength
from tazza_bench.profiling.profile import Profile, Row, Span, alternate_timed
from tazza_gate import probe
from tazza_gate.probe.calls import Caller

TRACED_SHARE = 1e-3  # of a plain step; shorter calls would swell a trace to millions of slices

Function = tuple[str, str]  # its name and its module
PROBE, CALLER = str(Path(probe.__file__).parent), ("calling the step, and freeing its result", "tazza")


class _Step(NamedTuple):
    calls: Counter[Function]
    seconds: defaultdict[Function, float]
    elapsed_seconds: float


def measure(caller: Caller, length: RunLength) -> Profile:
    """Profile steps with cProfile."""
    modules = {getattr(module, "__file__", None): name for name, module in list(sys.modules.items())}

    def identify(code: CodeType) -> Function:
        if code.co_filename.startswith(PROBE):
            return CALLER
        made_at_run_time = code.co_filename.startswith("<")  # such as the methods of a dataclass
        module = modules.get(code.co_filename, "generated" if made_at_run_time else Path(code.co_filename).stem)
        return code.co_qualname.replace(".<locals>", ""), module

    def profiled() -> _Step:
        profiler, calls, seconds = (
            cProfile.Profile(builtins=False),
            Counter[Function](),
            defaultdict[Function, float](float),
        )
        elapsed = caller.round(1, around=profiler)
        for entry in profiler.getstats():
            if isinstance(entry.code, CodeType) and entry.code.co_filename != cProfile.__file__:
                calls[identify(entry.code)] += entry.callcount
                seconds[identify(entry.code)] += entry.inlinetime
        calls[CALLER] = 1
        return _Step(calls, seconds, elapsed)

    def slices() -> list[Span]:
        calls: list[tuple[CodeType, float, float]] = []
        with timing.isolated():
            caller.round(1, around=_noting_calls(calls, TRACED_SHARE * plain_seconds))
        return [Span(*identify(code), 0, start, end, {}) for code, start, end in calls if identify(code) != CALLER]

    plain_seconds, steps = alternate_timed(lambda: caller.round(1), profiled, length)
    rows = [
        Row((name,), module, calls, statistics.median(step.seconds[name, module] for step in steps))
        for (name, module), calls in steps[-1].calls.items()
    ]
    profiled_seconds = statistics.median(step.elapsed_seconds for step in steps)
    notes = [
        "These are the Python functions of a step, each with its own time and that of the built-ins that it calls.",
        f"The step takes {profiled_seconds / plain_seconds:.1f} times as long when profiled. The extra time goes to "
        "each call alike, so small functions look costlier than they are.",
    ]
    return Profile("functions", rows, len(steps), plain_seconds, profiled_seconds, notes, slices)


@contextlib.contextmanager
def _noting_calls(calls: list[tuple[CodeType, float, float]], least_seconds: float) -> Iterator[None]:
    starts: list[float] = []

    def notice(frame: FrameType, event: str, argument: Any) -> None:
        if event == "call":
            starts.append(time.perf_counter())
        elif event == "return" and starts and (now := time.perf_counter()) - (start := starts.pop()) >= least_seconds:
            calls.append((frame.f_code, start - zero, now - zero))

    zero, before = time.perf_counter(), sys.getprofile()
    sys.setprofile(notice)
    try:
        yield
    finally:
        sys.setprofile(before)
