"""The executors on the host, and what they share with those on a GPU."""

import heapq
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from tazza.backends import Dependencies, Span
from tazza.backends.pytorch.calls import Call, Check
from tazza.backends.pytorch.device import Device, enough_memory, host_threads
from tazza.backends.pytorch.slots import Cell


class StepChecks(NamedTuple):
    """A step's checks, and one flag on the device for them all."""

    checks: Sequence[Check]
    failed: Tensor | None

    def enforce(self) -> None:
        if self.failed is not None and not self.failed.is_meta and self.failed.item():
            for check in self.checks:
                check.report()


class Calls:
    """A step's calls in an order that works, each with the cells that it is the last to use."""

    def __init__(self, calls: Sequence[Call], device: Device) -> None:
        self.calls, self.device = calls, device
        self._last = {cell: k for k, call in enumerate(calls) for cell in call.temporaries}
        self.last_used = [[cell for cell in call.temporaries if self._last[cell] == k] for k, call in enumerate(calls)]

    def issue(self, k: int) -> None:
        self.calls[k]()
        self.release(k)

    def release(self, k: int) -> None:
        for cell in self.last_used[k]:
            cell.content = None

    @contextmanager
    def issuing(self) -> Iterator[None]:
        try:
            with enough_memory(), self.device.settings():
                yield
        except BaseException:
            for cell in self._last:
                cell.content = None
            raise

    def step_checks(self) -> StepChecks:
        """Collect the index checks of the step that was just issued."""
        checks = [call.check for call in self.calls if call.check]
        flags = [check.failed for check in checks]
        return StepChecks(checks, torch.stack(flags).any() if len(flags) > 1 else next(iter(flags), None))


class Serial(Calls):
    def __init__(self, calls: Sequence[Call], device: Device, threads: int) -> None:
        super().__init__(calls, device)
        self.threads = threads

    def run(self) -> None:
        with self.issuing(), host_threads(self.threads):
            for k in range(len(self.calls)):
                self.issue(k)
        self.step_checks().enforce()

    def run_timed(self) -> list[list[Span]]:
        spans = []
        with self.issuing(), host_threads(self.threads):
            for k in range(len(self.calls)):
                start = time.perf_counter()
                self.issue(k)
                spans.append([Span(start, time.perf_counter(), 0)])
        self.step_checks().enforce()
        return spans


class OnThreads(Calls):
    """The caller and some helpers each take the earliest call that is ready. Kernels release the interpreter's lock."""

    def __init__(
        self, calls: Sequence[Call], waits: Dependencies, device: Device, workers: int, helpers: ThreadPoolExecutor
    ) -> None:
        super().__init__(calls, device)
        self.waits, self.workers, self.helpers = waits, workers, helpers
        self.users = Counter(cell for call in calls for cell in call.temporaries)
        self.followers: list[list[int]] = [[] for _ in calls]
        for k, earlier in enumerate(waits):
            for other in earlier:
                self.followers[other].append(k)

    def run(self) -> None:
        self.run_timed()

    def run_timed(self) -> list[list[Span]]:
        step = _ThreadedStep(self)
        with self.issuing(), host_threads(1):
            helping = [self.helpers.submit(step.work, worker) for worker in range(1, self.workers)]
            try:
                step.work(0)
            finally:
                wait(helping)
            for helper in helping:
                helper.result()
        self.step_checks().enforce()
        return step.spans


class _ThreadedStep:
    """One step on the threads."""

    def __init__(self, pool: OnThreads) -> None:
        self.pool, self.users = pool, pool.users.copy()
        self.missing = list(map(len, pool.waits))
        self.ready = [k for k, count in enumerate(self.missing) if not count]
        self.left = len(pool.calls)
        self.spans: list[list[Span]] = [[] for _ in pool.calls]
        self.changed = threading.Condition()

    def work(self, worker: int) -> None:
        try:
            with host_threads(1):
                while (k := self._take()) is not None:
                    start = time.perf_counter()
                    self.pool.calls[k]()
                    self.spans[k].append(Span(start, time.perf_counter(), worker))
                    self._finish(k)
        finally:  # all is done, or this worker has failed and the others must not wait for it
            with self.changed:
                self.left = 0
                self.changed.notify_all()

    def _take(self) -> int | None:
        with self.changed:
            while self.left > 0 and not self.ready:
                self.changed.wait()
            if self.left <= 0:
                return None
            self.changed.notify(len(self.ready) - 1)
            return heapq.heappop(self.ready)

    def _finish(self, k: int) -> None:
        with self.changed:
            self.left -= 1
            for cell in self.pool.calls[k].temporaries:
                self.users[cell] -= 1
                if not self.users[cell]:
                    cell.content = None
            for follower in self.pool.followers[k]:
                self.missing[follower] -= 1
                if not self.missing[follower]:
                    heapq.heappush(self.ready, follower)


def after_allocations(calls: Sequence[Call], dependencies: Dependencies) -> Dependencies:
    """Make the calls that write parts of a cell wait for the first of them, which allocates all of it."""
    first: dict[Cell, int] = {}
    waits = []
    for k, (call, earlier) in enumerate(zip(calls, dependencies, strict=True)):
        makers = {first.setdefault(y.cell, k) for y in call.outputs if not y.is_whole and not y.cell.lasting}
        waits.append(sorted({*earlier, *makers} - {k}))
    return waits
