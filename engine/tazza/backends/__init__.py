"""Backends turn nodes into actions on memory, and run them."""

import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from tazza.errors import require_choice
from tazza.ir import Array, Net, Node

BACKENDS = ("cpu", "reference")

# For each action, the earlier ones that it must wait for.
Dependencies = Sequence[Sequence[int]]


class Span(NamedTuple):
    """When a worker ran an action, or a part of it."""

    start_seconds: float
    end_seconds: float
    worker: int


class Runner(Protocol):
    def run(self) -> None: ...

    def run_timed(self) -> list[list[Span]]:
        """Run, and give the spans of each action."""


class Backend(Protocol):
    def lower(self, net: Net, *, fuse: bool, hoist: bool) -> Net:
        """The net in the operators that this backend runs best."""

    def supports(self, node: Node) -> bool:
        """False if the node would fall back to its NumPy reference."""

    def bind(self, node: Node, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Any:
        """An action that computes the node from and into these arrays, on at most `threads` threads."""

    def serial(self, actions: Sequence[Any], threads: int) -> Runner:
        """Runs one action after another."""

    def pool(self, actions: Sequence[Any], dependencies: Dependencies, workers: int) -> Runner:
        """Runs each action on one worker, as soon as those that it waits for are done."""


def load_backend(name: str) -> Backend:
    require_choice("backend", name, BACKENDS)
    backend: Backend = importlib.import_module(f"{__name__}.{name}").create()
    return backend
