"""Profiles calls that use PyTorch: by module and operator, and between the operators by Python function."""

from __future__ import annotations

import contextlib
import gc
import math
import sys
from dataclasses import replace
from typing import Any, Callable, Iterable

from ..calls import Caller
from ..gpus import Gpus
from ..messages import GraphBreak, Site, TorchPart, TorchParts
from . import profiler_internals as internals
from .frames import Frames
from .timeline import OUTSIDE, Span, Timeline

MOST_EVENTS = 1_500_000  # of torch's profiler. Each takes about a kilobyte
BATCH_FRAMES, BATCH_CALLS = 20_000, 500  # then the events are summed up, so that many calls need little memory


class Recording:
    """Runs torch's profiler while it is entered. Enter its `frames` for each call, inside that."""

    def __init__(self, torch: Any, **options: bool) -> None:
        self.torch, self.options, self.on_gpu = torch, options, bool(Gpus().used)
        self.events: list[Any] = []  # the profiler's own, once it has stopped
        self.frames = Frames(torch, self._give_up)

    def __enter__(self) -> Recording:
        self.profiler = internals.Profiler(self.torch, self.on_gpu, **self.options)
        return self

    def __exit__(self, *error: object) -> None:
        self.events = self.profiler.stop()

    @property
    def is_spoiled(self) -> bool:
        """Whether the benchmark has run a profiler of its own, or has done too much to record."""
        return self.frames.was_stopped or len(self.events) > MOST_EVENTS

    def timeline(self) -> Timeline:
        return Timeline(self.torch, self.frames, list(internals.events(self.events, self.on_gpu)))

    def _give_up(self) -> None:
        sys.setprofile(None)
        self.profiler.stop()


def usable_torch() -> Any:
    """The suite's torch, or None if it has none whose profiler can be started."""
    torch = sys.modules.get("torch")
    return torch if internals.is_available(torch) else None


def profile(caller: Caller, calls: int, rounds: int, on_call: Callable[[float], object] = bool) -> TorchParts:
    """The mean of some calls. There are no parts if they cannot be profiled in this way.

    `on_call` is told the seconds of each.
    """
    torch, total, left = usable_torch(), Total(), calls * rounds
    while torch and left and not caller.call.parts:
        with Recording(torch) as recording:
            frames = recording.frames
            while (
                left and not frames.was_stopped and len(frames.finished) < BATCH_FRAMES and frames.calls < BATCH_CALLS
            ):
                on_call(caller.round(1, around=frames))
                left -= 1
        if recording.is_spoiled:
            return TorchParts([], [])
        with _without_collections():
            total.add(recording.timeline())
    return TorchParts([], []) if left else total.mean(calls * rounds)


class Total:
    """Sums the spans of timelines by site."""

    def __init__(self) -> None:
        self.parts: dict[Site, TorchPart] = {}
        self.breaks: dict[GraphBreak, None] = {}

    def add(self, timeline: Timeline) -> None:
        self.breaks.update(timeline.breaks)
        for span in _counted([*timeline.spans, *timeline.kernels]):
            part = self.parts.get(span.site) or self.parts.setdefault(span.site, TorchPart(span.site, 0, {}, [], ""))
            part.seconds[span.inner] = part.seconds.get(span.inner, 0) + max(span.own - max(span.overhead, 0), 0) / 1e9
            part.calls += span.is_call
            if span.is_call and span.event and span.site.operator:
                shapes, dtype = internals.inputs(span.event.raw)
                if sum(map(math.prod, shapes)) >= sum(map(math.prod, part.shapes)):
                    part.shapes, part.dtype = shapes, dtype
        for span in (each for each in timeline.spans if each.flops):
            (self.parts.get(span.site._replace(device="gpu")) or self.parts[span.site]).flops += span.flops

    def mean(self, calls: int) -> TorchParts:
        return TorchParts([share_of(part, calls) for part in self.parts.values()], list(self.breaks))


def share_of(part: TorchPart, count: int) -> TorchPart:
    """One of `count` equal shares."""
    seconds = {inner: each / count for inner, each in part.seconds.items()}
    return replace(part, calls=part.calls / count, seconds=seconds, flops=part.flops / count)


def _counted(spans: Iterable[Span]) -> Iterable[Span]:
    """Leave out the probe's own wait for the GPUs, whose kernels are counted."""
    last_wait = OUTSIDE._replace(device="wait")
    return (span for span in spans if span.site != last_wait)


@contextlib.contextmanager
def _without_collections() -> Any:
    """Spans are many and hold no cycle, so the collector would only take time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
