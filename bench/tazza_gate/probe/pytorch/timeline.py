"""Joins the events of torch's profiler with Python's frames, and says at which site each moment of a call was spent."""

from __future__ import annotations

import bisect
import contextlib
from dataclasses import dataclass, field
from typing import Any, Iterator, Sequence

from ..messages import GraphBreak, Site
from . import profiler_internals as internals
from .flops import FORMULAS
from .frames import Frame, Frames, overhead
from .module_paths import Address, ModulePaths
from .profiler_internals import Event

LOADER, WORKERS, COMPILER = "DataLoader", "waiting for its workers", "torch.compile's guards and wrappers"
OUTSIDE = Site()


@dataclass(eq=False)
class Span:
    """A frame, an event or a GPU's kernel, with what it inherits from those around it."""

    start: int
    end: int
    thread: int | None  # None for a frame
    site: Site
    inner: str = ""  # what runs within the site's operator or function
    event: Event | None = None  # of the site's operator, or of that operator's forward pass
    owner: Any = None  # the innermost module
    is_call: bool = False  # the site's operator or function starts here
    is_skipped: bool = False  # under `torch.compile`, in a function that Dynamo runs as it is
    is_region: bool = False
    flops: int = 0
    own: int = 0  # nanoseconds in which nothing inside it ran
    overhead: float = 0  # of those, what it took to record frames
    parent: Span | None = field(default=None, repr=False)


class Timeline:
    def __init__(self, torch: Any, frames: Frames, events: Sequence[Event]) -> None:
        self.torch, self.marks_regions, self.overhead = torch, internals.marks_regions(torch), overhead(torch)
        self.spans: list[Span] = []  # in the order of their starts
        self.breaks: dict[GraphBreak, None] = {}  # in the order in which they were first passed
        self.forward: dict[int, dict[int, Span]] = {}  # by thread and by autograd's sequence number
        self.differentiated: set[int] = set()  # an operator may have several nodes
        self.last_node: dict[int, Span] = {}  # by thread
        timed: list[Frame | Event] = [*frames, *(each for each in events if each.role not in ("launch", "kernel"))]
        timed.sort(key=lambda each: (each.start, -each.end))
        owners = (each.owner for each in timed if isinstance(each, Frame))
        self.paths = ModulePaths([each for each in owners if isinstance(each, torch.nn.Module)])
        self._nest(timed)
        self._share_time()
        self.starts = [span.start for span in self.spans]
        self.kernels = list(self._kernels(events))

    def site_at(self, moment: int) -> Site:
        span = self._span_at(moment)
        return span.site if span else OUTSIDE

    def _span_at(self, moment: int) -> Span | None:
        index = bisect.bisect_right(self.starts, moment)
        span = self.spans[index - 1] if index else None
        while span and span.end < moment:
            span = span.parent
        return span

    def _nest(self, timed: Sequence[Frame | Event]) -> None:
        """Make a span of each that lies in a call. The others are a setup's or a teardown's."""
        running: list[Span] = []
        for each in timed:
            while running and running[-1].end <= each.start:
                running.pop()
            thread = each.thread if isinstance(each, Event) and each.role != "wait" else None
            parent = _parent(running, (each.start + each.end) // 2, thread)
            span = Span(each.start, each.end, thread, OUTSIDE, parent=parent)
            if parent:
                span.site, span.inner, span.event = parent.site, parent.inner, parent.event
                span.owner, span.is_skipped = parent.owner, parent.is_skipped
            elif isinstance(each, Event) or each.code:
                continue
            if isinstance(each, Event):
                self._enter_event(span, each)
            else:
                self._enter_frame(span, each)
            running.append(span)
            self.spans.append(span)

    def _share_time(self) -> None:
        """Give each moment to the span that started last. So a thread that waits for another is not counted too."""
        running: list[Span] = []
        now = 0
        for span in [*self.spans, None]:
            while running:
                top = running[-1]
                until = min(top.end, span.start) if span else top.end
                top.own, now = top.own + max(until - now, 0), max(now, until)
                if span and top.end > span.start:
                    break
                running.pop()
            if span:
                now = max(now, span.start)
                running.append(span)

    def _enter_frame(self, span: Span, frame: Frame) -> None:
        noticing = frame.noticed * self.overhead.of_notice
        span.overhead = noticing + self.overhead.of_record
        outer = next((each for each in _outwards(span) if each.thread is None), None)
        if outer:
            outer.overhead += self.overhead.of_record - noticing
        code = frame.code
        if code is None:
            self.paths.start_call()
            return
        if isinstance(code, str):
            self._enter_operator(span, code.rstrip("0123456789").rstrip("_"), None)  # one more kernel renumbers all
            return
        if frame.owner is not None and frame.owner is not span.owner and span.site.phase != "data":
            self._enter_owner(span, frame.owner)
        name = getattr(code, "co_qualname", code.co_name).replace(".<locals>", "")
        if frame.is_library:
            self._enter_library(span, name, internals.meaning(code))
            return
        if span.site.is_compiled:
            span.is_skipped = self.marks_regions and not (span.parent and span.parent.is_region)
        line = internals.break_line(code)
        if line is not None:
            self.breaks[GraphBreak(span.site, line)] = None
        elif span.site.operator and span.site.operator != internals.COMPILED_FUNCTION:
            span.inner = name
        else:
            span.site = span.site._replace(file=code.co_filename, function=name, operator="")
            span.inner, span.is_call = "", True

    def _enter_library(self, span: Span, name: str, meaning: internals.Meaning) -> None:
        if meaning == "loader":
            span.site, span.owner = Site("data", LOADER, "", LOADER), None
        elif meaning == "compiled":
            span.site = span.site._replace(is_compiled=True)
        if span.site.is_compiled and not span.is_skipped:
            name = COMPILER
        if not span.site.operator:
            span.inner = WORKERS if meaning == "workers" else name

    def _enter_owner(self, span: Span, owner: Any) -> None:
        site = span.site
        if site.is_compiled and isinstance(owner, self.torch.fx.GraphModule):  # the compiler's own
            return
        if isinstance(owner, self.torch.nn.Module):
            is_called_by_module = site.root and site.phase != "optimizer"
            address = self.paths.address(owner, Address(*site[1:4]) if is_called_by_module else None)
            is_again = site.phase in ("backward", "recomputed")
            span.site = Site("recomputed" if is_again else "forward", *address, is_compiled=site.is_compiled)
        else:
            span.site = Site("optimizer", type(owner).__name__, "", type(owner).__name__, is_compiled=site.is_compiled)
        span.owner, span.inner, span.event, span.is_call = owner, "", None, True

    def _enter_event(self, span: Span, event: Event) -> None:
        if event.role == "region":
            span.is_region, span.is_skipped = True, False
        elif event.role == "wait":
            span.site, span.inner = span.site._replace(device="wait"), event.name
        elif event.role == "node":
            self._enter_node(span, event)
        else:
            number = event.raw.sequence_nr()
            self._enter_operator(span, event.name, event)
            if event.name in FORMULAS:  # one may call another, which under `vmap` has the true shapes
                counted = next((each for each in _outwards(span) if each.flops), span)
                with contextlib.suppress(LookupError, TypeError, AttributeError):  # a nested tensor has no shape
                    counted.flops = max(counted.flops, FORMULAS[event.name](*internals.arguments(event.raw)))
            if number >= 0:  # all operators since the last node have one number, and the last of them makes the next
                self.forward.setdefault(event.thread, {})[number] = span

    def _enter_operator(self, span: Span, name: str, event: Event | None) -> None:
        site = span.site
        if site.operator and site.operator != internals.COMPILED_FUNCTION:
            span.inner = name
            return
        if span.is_skipped and site.function:
            self.breaks[GraphBreak(site, 0)] = None
        has_autograd = event is not None and event.raw.sequence_nr() >= 0
        span.site = site._replace(operator=name, has_autograd=has_autograd)
        span.inner, span.event, span.is_call = "", event, True

    def _enter_node(self, span: Span, node: Event) -> None:
        """Put a step of the backward pass at the site of its forward operator."""
        known = self.forward.get(node.raw.fwd_thread_id(), {})
        number, last = node.raw.sequence_nr(), self.last_node.get(node.thread)
        # A write into a view makes several nodes, of which only the first has its number in an event.
        forward = next((known[each] for each in range(number, number - 4, -1) if each in known), None)
        name = node.name.rpartition("::")[2]
        if forward:
            span.site, span.event = forward.site._replace(phase="backward"), forward.event
            span.is_call = id(forward.event) not in self.differentiated
            self.differentiated.add(id(forward.event))
        else:  # a parameter's gradient is stored right after the node that made it
            source = last if last and name == "AccumulateGrad" else span
            span.site = source.site._replace(phase="backward", operator=name, has_autograd=False)
            span.event, span.is_call = None, True
        span.inner, span.owner, span.is_skipped = "", None, False
        if last and last.parent is span.parent:  # between two nodes, the engine frees what the first has used
            last.end = span.start
        self.last_node[node.thread] = span

    def _kernels(self, events: Sequence[Event]) -> Iterator[Span]:
        """The work of the GPUs, each at the site that launched it."""
        launches = {each.raw.correlation_id(): each.start for each in events if each.role in ("launch", "wait")}
        for kernel in (each for each in events if each.role == "kernel"):
            launcher = self._span_at(launches.get(kernel.raw.correlation_id(), 0))
            if launcher:
                site = launcher.site._replace(device="gpu", operator=launcher.site.operator or kernel.name)
                inner = launcher.inner if launcher.site.operator and launcher.site.device != "wait" else ""
                own = kernel.end - kernel.start
                yield Span(kernel.start, kernel.end, None, site, inner, launcher.event, is_call=True, own=own)


def _parent(running: Sequence[Span], middle: int, thread: int | None) -> Span | None:
    """The latest span around a moment. The two clocks differ a little, so a span's ends would not tell as surely."""
    for span in reversed(running):
        if span.end >= middle and (thread is None or span.thread in (None, thread)):
            return span
    return None


def _outwards(span: Span) -> Iterator[Span]:
    while span.parent:
        span = span.parent
        yield span
