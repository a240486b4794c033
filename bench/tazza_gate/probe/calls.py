"""Makes and times the calls of one benchmark."""

from __future__ import annotations

import contextlib
import gc
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Callable, Mapping, Sequence

from .gpus import Gpus
from .messages import Counts, Timing
from .threads import Stopwatch


@dataclass
class Call:
    """What an adapter hands over to be timed, whatever the suite's format."""

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    setup: Callable[[], Any] | None = None  # runs before each call, and may return its `args` and `kwargs`
    teardown: Callable[..., object] | None = None  # runs after it, with the same arguments
    declared: Counts | None = None
    disable_gc: bool = False
    on_round: Callable[[int, float], None] | None = None  # is told the calls and the seconds of each timed round
    # What a benchmark may know better than the probe:
    parts: Callable[[], Mapping[str, float]] | None = None  # runs one step, and gives the seconds of each part
    counts: Mapping[str, int] = field(default_factory=dict)
    gpu_bytes: int | None = None


class Caller:
    def __init__(self, call: Call) -> None:
        self.call, self.gpus = call, Gpus()
        self.kept: list[Any] = []  # the last call's result, if it was asked for

    def time(self, calls: int, rounds: int, keep: bool = False) -> Timing:
        stopwatch = Stopwatch()
        seconds = [self.round(calls, keep) for _ in range(rounds)]
        elapsed, lost = stopwatch.stop()
        if not self.gpus.used:  # a first call may be the first to use one
            self.gpus = Gpus()
        if self.call.on_round:
            for each in seconds:
                self.call.on_round(calls, each)
        return Timing(seconds, elapsed, lost, bool(self.gpus.used))

    def result(self) -> Any:
        if not self.kept:
            self.time(1, 1, keep=True)
        return self.kept[0]

    def round(
        self,
        calls: int,
        keep: bool = False,
        around: Any = contextlib.nullcontext(),  # noqa: B008
        clock: Callable[[], float] = perf_counter,  # bound here, out of reach of a test that fakes the time
    ) -> float:
        """The seconds that some calls take, without their setup and teardown. `around` is entered for that time."""
        call = self.call
        args, kwargs = (call.setup and call.setup()) or (call.args, call.kwargs)
        function, unkept, pauses_gc = call.function, range(calls - keep), call.disable_gc and gc.isenabled()
        self.kept.clear()
        wait = self.gpus.used and self.gpus.wait
        if wait:  # for what the setup has queued
            wait()
        if pauses_gc:
            gc.disable()
        try:
            with around:
                start = clock()
                for _ in unkept:
                    function(*args, **kwargs)
                if keep:
                    self.kept.append(function(*args, **kwargs))
                if wait:  # or the work would go untimed, and run on during the other side's turn
                    wait()
                seconds = clock() - start
        finally:
            if pauses_gc:
                gc.enable()
        if call.teardown:
            call.teardown(*args, **kwargs)
        return seconds
