"""Makes and times the calls of one benchmark."""

from __future__ import annotations

import contextlib
import gc
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, Callable, Mapping, Sequence

from . import finishing, loops
from .compiler_internals import compilation_mark
from .gpus import Gpus
from .jax_queue import JaxQueue
from .messages import Counts, Keep, Limits, Timing
from .threads import Stopwatch


@dataclass
class Call:
    """What an adapter hands over to be timed, whatever the suite's format."""

    function: Callable[..., Any]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    setup: Callable[[], Any] | None = None  # runs before each call, and may return its `args` and `kwargs`
    teardown: Callable[..., object] | None = None  # runs after it, with the same arguments
    asked: Counts | Limits = field(default_factory=Limits)
    disable_gc: bool = False
    clock: Callable[[], float] | None = None  # the suite's own, in place of the wall's
    ignores_result: bool = False  # no test checks it, and a generator or a coroutine is not run
    on_round: Callable[[int, float], None] | None = None  # is told the calls and the seconds of each timed round
    # What a benchmark may know better than the probe:
    parts: Callable[[], Mapping[str, float]] | None = None  # runs one step, and gives the seconds of each part
    counts: Mapping[str, int] = field(default_factory=dict)
    gpu_bytes: int | None = None


class Caller:
    def __init__(
        self,
        call: Call,
        patience: float,
        clock: Callable[[], float] = perf_counter,  # bound here, out of reach of a test that fakes the time
    ) -> None:
        """`patience` is the seconds for which the work that the first call starts may go on."""
        self.call, self.patience, self.clock = call, patience, call.clock or clock
        self.gpus, self.jax = Gpus(), JaxQueue()
        self.kept: list[Any] = []  # the last call's result, if it was asked for
        # What the first call's result has shown:
        self.has_called = self.starts_work = self.uses_up_result = False
        self.loop: Any = None

    def time(self, calls: int, rounds: int, keep: Keep = "nothing") -> Timing:
        mark, is_first = compilation_mark(), not self.has_called
        stopwatch = Stopwatch()
        seconds = [self.round(calls, keep) for _ in range(rounds)]
        elapsed, lost = stopwatch.stop()
        if not self.gpus.used:  # a first call may be the first to use one
            self.gpus = Gpus()
        if is_first and not self.jax.zeros:
            self.jax = JaxQueue()
        if self.call.on_round:
            for each in seconds:
                self.call.on_round(calls, each)
        if self.call.clock:  # it may run faster than the wall's, and need not count what was lost
            elapsed, lost = max(elapsed, sum(seconds)), 0
        return Timing(seconds, elapsed, lost, bool(self.gpus.used), self.uses_up_result, compilation_mark() != mark)

    def result(self) -> Any:
        """A result for the test to check. A coroutine or a generator is unused, as the suite's own tool gives it."""
        if self.call.ignores_result and self.has_called:
            return None
        if not self.kept and not self.uses_up_result:
            self.time(1, 1, keep="replay")
        if self.kept:
            return self.kept[0]
        args, kwargs = self._set_up()
        value = self.call.function(*args, **kwargs)
        self._tear_down(args, kwargs)
        return value

    def round(self, calls: int, keep: Keep = "nothing", around: Any = contextlib.nullcontext()) -> float:  # noqa: B008
        """The seconds that some calls take, without their setup and teardown. `around` is entered for that time."""
        if self.call.setup and calls > 1:
            return sum(self.round(1, keep, around) for _ in range(calls))
        args, kwargs = self._set_up()
        pauses_gc = self.call.disable_gc and gc.isenabled()
        self.kept.clear()
        self.gpus.wait()  # for what the setup has queued
        self.jax.wait()
        if pauses_gc:
            gc.disable()
        try:
            with around:
                seconds = self._time_calls(args, kwargs, calls, keep)
                if self.jax.zeros:
                    seconds += self.jax.seconds_left(self.clock)
        finally:
            if pauses_gc:
                gc.enable()
        self._tear_down(args, kwargs)
        return seconds

    def _time_calls(self, args: Sequence[Any], kwargs: Mapping[str, Any], calls: int, keep: Keep) -> float:
        if not self.has_called:
            first = self._time_first_call(args, kwargs, keep if calls == 1 else "nothing")
            return first + (self._time_calls(args, kwargs, calls - 1, keep) if calls > 1 else 0)
        function, keeps = self.call.function, self._keeps(keep)
        unkept = range(calls - keeps)

        async def call_and_finish(finish: Any = finishing.finish) -> float:
            start = self.clock()
            for _ in unkept:
                await finish(function(*args, **kwargs))
            if keeps:
                self.kept.append(await finish(function(*args, **kwargs), replay=True))
            return self._seconds_since(start)

        if self.starts_work:
            return loops.run(call_and_finish(), self.loop)
        return self._time_plain_calls(function, args, kwargs, unkept, keeps)

    def _time_plain_calls(self, function: Any, args: Any, kwargs: Any, unkept: range, keeps: bool) -> float:
        start = self.clock()
        for _ in unkept:
            function(*args, **kwargs)
        if keeps:
            self.kept.append(function(*args, **kwargs))
        return self._seconds_since(start)

    def _time_first_call(self, args: Sequence[Any], kwargs: Mapping[str, Any], keep: Keep) -> float:
        """Make one call, and learn from its result whether calls only start their work."""
        start = self.clock()
        value = self.call.function(*args, **kwargs)
        seconds = self._seconds_since(start)
        parts = [] if self.call.ignores_result else list(finishing.unfinished(value))
        self.has_called, self.starts_work = True, bool(parts)
        self.uses_up_result = any(map(finishing.is_used_up, parts))
        self.loop = finishing.loop_for_calls(parts)

        async def finish() -> tuple[Any, float]:
            start = self.clock()
            return await finishing.finish(value, replay=self._keeps(keep)), self._seconds_since(start)

        if parts:
            with finishing.explaining_failure(self.patience, parts[0]):
                value, more = loops.run(finish(), self.loop)
            seconds += more
        if self._keeps(keep):
            self.kept.append(value)
        return seconds

    def _keeps(self, keep: Keep) -> bool:
        return keep == "replay" or (keep == "result" and not self.uses_up_result)

    def _seconds_since(self, start: float) -> float:
        if self.gpus.used:  # or their work would go untimed, and run on during the other side's turn
            self.gpus.wait()
        return self.clock() - start

    def _set_up(self) -> tuple[Sequence[Any], Mapping[str, Any]]:
        return (self.call.setup and self.call.setup()) or (self.call.args, self.call.kwargs)

    def _tear_down(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        if self.call.teardown:
            self.call.teardown(*args, **kwargs)
