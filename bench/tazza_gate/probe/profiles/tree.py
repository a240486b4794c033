"""The tree of calls that each profiler fills in."""

from __future__ import annotations

import os
from types import CodeType
from typing import Any

from ..messages import Part

WAITING = "waiting for the work that the call started"
# The probe's functions in which a call's work goes on. Its others count as their callers.
SHOWN = {"wait": WAITING, "_wait": WAITING, "_join": WAITING, "_run_generator": "running the call's generator"}
PROBE = os.path.dirname(os.path.dirname(__file__)) + os.sep
CLOCK = "time.perf_counter"
MOST_PARTS = 500  # of one profile. Smaller ones count as their callers


class Node:
    """A function in one stack of callers."""

    __slots__ = ("callees", "caller", "calls", "events", "file", "name", "seconds", "total")

    def __init__(self, file: str = "", name: str = "", caller: Node | None = None) -> None:
        self.file, self.name, self.caller = file, name, caller or self  # the root is its own caller
        self.callees: dict[Any, Node] = {}
        self.seconds = self.total = 0.0  # without its callees, and with them
        self.calls = self.events = 0

    @property
    def is_ours(self) -> bool:
        """Whether it is the probe's, or a builtin that the probe calls. But `calls.py` calls the benchmark too."""
        if self.file or not self.caller.file.startswith(PROBE):
            return self.file.startswith(PROBE)
        return self.name == CLOCK or self.caller.file != f"{PROBE}calls.py"

    def add(self, key: Any, file: str, name: str) -> Node:
        """The callee with this key, which is made if it is new."""
        return self.callees.get(key) or self.callees.setdefault(key, Node(file, name, self))

    def add_code(self, code: CodeType) -> Node:
        """Python's hash of code is slow, and an id may be used again, as for each module that is imported."""
        name = getattr(code, "co_qualname", code.co_name)
        return self.add((code.co_filename, code.co_name, code.co_firstlineno), code.co_filename, name)

    def parts(self, scale: float) -> list[Part]:
        """The functions under this root, each after its caller, without the probe's own. Amounts are scaled."""
        nodes = list(self.callees.values())
        for node in nodes:  # it grows, since a recursion could be too deep
            nodes += node.callees.values()
        for node in reversed(nodes):
            node.total += node.seconds
            node.caller.total += node.total
        least = min(sorted((node.total for node in nodes), reverse=True)[:MOST_PARTS], default=0)

        parts: list[Part] = []
        places: dict[Node, int | None] = {self: None}  # of the part that each one's time counts as
        for node in nodes:
            place = places[node.caller]
            file, name = ("", SHOWN.get(node.name.rpartition(".")[2])) if node.is_ours else (node.file, node.name)
            if name and node.total >= least and len(parts) < MOST_PARTS:
                parts.append(Part(file, name, 0, place, node.calls * scale))
                place = len(parts) - 1
            places[node] = place
            if place is not None:
                parts[place].seconds += node.seconds * scale
                parts[place].events += node.events * scale
        return parts
