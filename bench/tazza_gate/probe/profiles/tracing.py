"""Times every call of a function. That misses nothing, but it costs more than a small function does."""

from __future__ import annotations

import sys
from time import monotonic
from types import FrameType
from typing import Any

from ..calls import Caller
from ..messages import Parts, Profile
from ..pytorch.profiler_internals import hide_from_dynamo
from .tree import Node

MOST_EVENTS = 500_000  # calls and returns in one profile: about half a second's worth


class Tracer:
    """Traces while it is entered."""

    def __init__(self) -> None:
        self.root, self.events = Node(), 0

    def __enter__(self) -> None:
        node, callers, last = self.root, [], monotonic()

        def note(frame: FrameType, event: str, builtin: Any) -> None:
            nonlocal node, last
            node.seconds += monotonic() - last
            node.events += 1
            if event == "call":
                callers.append(node)
                code = frame.f_code
                if frame.f_back is None or frame.f_back.f_code is not code:  # a recursion stays one node
                    node = node.add_code(code)
                node.calls += 1
            elif event == "c_call":
                callers.append(node)
                node = node.callees.get(builtin.__qualname__) or node.add(builtin.__qualname__, "", _name_of(builtin))
                node.calls += 1
            elif callers:
                node = callers.pop()
            self.events += 1
            if self.events > MOST_EVENTS:
                sys.setprofile(None)
            last = monotonic()

        hide_from_dynamo(note, _name_of, Node.__init__, Node.add, Node.add_code)
        sys.setprofile(note)

    def __exit__(self, *_: object) -> None:
        sys.setprofile(None)


def profile(caller: Caller, order: Profile) -> Parts:
    tracer = Tracer()
    for _ in range(order.rounds):
        caller.round(order.calls, around=tracer)
    if tracer.events > MOST_EVENTS:
        return Parts([], "it makes too many calls to trace")
    return Parts(tracer.root.parts(1 / (order.calls * order.rounds)), event_seconds=_event_seconds())


def _event_seconds() -> float:
    """The time that each event adds to the functions around it, which is all that an empty one shows."""

    def nothing() -> None:
        pass

    def extra_seconds() -> float:
        start = monotonic()
        for _ in range(100):
            nothing()
        plain, tracer = monotonic() - start, Tracer()
        with tracer:
            for _ in range(100):
                nothing()
        traced = tracer.root.seconds + sum(node.seconds for node in tracer.root.callees.values())
        return (traced - plain) / tracer.events

    return max(sorted(extra_seconds() for _ in range(3))[1], 0)


def _name_of(builtin: Any) -> str:
    module = builtin.__module__ or type(builtin.__self__).__module__
    return str(builtin.__qualname__ if module == "builtins" else f"{module}.{builtin.__qualname__}")
