"""A compiled net."""

import functools
import threading
import weakref
from collections import Counter
from collections.abc import Mapping, Sequence

from numpy.typing import ArrayLike

from tazza.backends import Runner
from tazza.backends.memory import Memory, Storage
from tazza.errors import UsageError, require_choice
from tazza.ir import Array, Node
from tazza.runtime.events import Event, EventBuilder
from tazza.runtime.steps import Step


class Prelude:
    """Work on parameters alone, which is repeated only after one of them has changed."""

    def __init__(self, runner: Runner, reads: frozenset[str]) -> None:
        self.runner, self.reads = runner, reads
        self.stale = True


class Program:
    """A net bound to a workspace's memory. `Workspace.compile` makes one.

    `flops` counts the matrix products and convolutions that one step really does, and `operators` its operators by
    kind. `peak_bytes` is all the tensor memory that a step needs; on a GPU, its temporaries are measured.
    `fallbacks` names the operators for which the backend has no kernel, and which therefore run in NumPy.
    """

    def __init__(
        self,
        runner: Runner,
        steps: Sequence[Step],
        *,
        memory: Memory,
        inputs: Mapping[str, Storage],
        outputs: Mapping[str, Storage],
        prelude: Prelude,
        writes: frozenset[str],
        lock: threading.Lock,
        threads: int,
        peak_bytes: int,
        fallbacks: frozenset[Node],
    ) -> None:
        self.threads, self.peak_bytes, self._fallen_back = threads, peak_bytes, fallbacks
        self.fallbacks = frozenset(node.op.label for node in fallbacks)
        self.flops = sum(step.node.flops for step in steps)
        self.operators: Mapping[str, int] = Counter(step.node.op.label for step in steps)
        self._runner, self._steps, self._inputs, self._outputs = runner, steps, inputs, outputs
        self._memory, self._preludes, self._writes, self._lock = memory, [prelude], writes, lock
        self._outdates: list[weakref.ref[Prelude]] = []
        self._unfed = set(inputs)
        self._has_run = False

    def feed(self, /, **arrays: ArrayLike) -> None:
        """Copy arrays, or what `Workspace.resident` gave, into the inputs, where they stay until fed again."""
        with self._lock:
            for name in arrays:
                if name not in self._inputs:
                    require_choice("input", name, self._inputs)
                self._memory.store(name, arrays[name], self._inputs[name])
                if self._unfed:
                    self._unfed.discard(name)

    def run(self) -> None:
        """One step, finished on the device. If it fails, some parameters may already have been updated."""
        with self._lock:
            self._prepare()
            self._runner.run()
            self._has_run = True

    def fetch(self, name: str) -> Array:
        """A copy of an output of the last step."""
        require_choice("output", name, self._outputs)
        with self._lock:
            if not self._has_run:
                raise UsageError(f"{name!r} has no value; run the program first")
            return self._memory.load(self._outputs[name])

    def profile(self, runs: int = 1) -> list[list[Event]]:
        """Run `runs` steps, and give the events of each."""
        timed = []
        for _ in range(runs):
            with self._lock:
                self._prepare()
                timed.append(self._runner.run_timed())
                self._has_run = True
        return list(map(self._event_builder.events, timed))

    @functools.cached_property
    def _event_builder(self) -> EventBuilder:
        return EventBuilder(self._steps, self._fallen_back)

    def _prepare(self) -> None:
        if self._unfed:
            raise UsageError(f"feed the inputs first: {', '.join(sorted(self._unfed))}")
        self._has_run = False
        for own in self._preludes:
            if own.stale:
                own.runner.run()
                own.stale = False
        for reference in self._outdates:
            if prelude := reference():
                prelude.stale = True

    def _track_preludes_of(self, other: "Program") -> None:
        """Note whether running this program outdates what `other` has worked out beforehand."""
        if outdated := [each for each in other._preludes if not self._writes.isdisjoint(each.reads)]:
            self._outdates = [*[each for each in self._outdates if each()], *map(weakref.ref, outdated)]

    def _mark_stale(self, changed: str) -> None:
        for prelude in self._preludes:
            prelude.stale |= changed in prelude.reads
