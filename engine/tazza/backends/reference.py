"""The NumPy backend: slow and obvious, in float32 or float64."""

import functools
import graphlib
import itertools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

import numpy as np
from threadpoolctl import ThreadpoolController

from tazza.backends import Dependencies, Span
from tazza.ir import Array, Net, Node, as_tuple
from tazza.passes.loops import inside_loops, prune_loops
from tazza.passes.simplify import expand

Action = Callable[[], None]


def bind_reference(node: Node, inputs: Sequence[Array], outputs: Sequence[Array]) -> Action:
    def action() -> None:
        for output, result in zip(outputs, as_tuple(node.op.reference(*inputs)), strict=True):
            output[...] = result

    return action


class ReferenceBackend:
    def lower(self, net: Net, *, fuse: bool, hoist: bool) -> Net:
        return inside_loops(prune_loops(expand(net)), functools.partial(self.lower, fuse=fuse, hoist=hoist))

    def supports(self, node: Node) -> bool:
        return True

    def bind(self, node: Node, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Action:
        return bind_reference(node, inputs, outputs)

    def serial(self, actions: Sequence[Action], threads: int) -> "_Serial":
        return _Serial(actions, threads)

    def pool(self, actions: Sequence[Action], dependencies: Dependencies, workers: int) -> "_Pool":
        return _Pool(actions, dependencies, workers)


def create() -> ReferenceBackend:
    return ReferenceBackend()


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController()


def _timed(action: Action) -> Span:
    start = time.perf_counter()
    with np.errstate(all="ignore"):
        action()
    return Span(start, time.perf_counter(), 0)


class _Serial:
    def __init__(self, actions: Sequence[Action], threads: int) -> None:
        self.actions, self.threads = actions, threads

    def run(self) -> None:
        with _blas().limit(limits=self.threads), np.errstate(all="ignore"):
            for action in self.actions:
                action()

    def run_timed(self) -> list[Span]:
        with _blas().limit(limits=self.threads):
            return list(map(_timed, self.actions))


class _Pool:
    def __init__(self, actions: Sequence[Action], dependencies: Dependencies, workers: int) -> None:
        self.actions, self.dependencies = actions, dict(enumerate(dependencies))
        self.local = local = threading.local()
        numbers = itertools.count()
        self.executor = ThreadPoolExecutor(workers, initializer=lambda: setattr(local, "worker", next(numbers)))

    def run(self) -> None:
        self.run_timed()

    def run_timed(self) -> list[Span]:
        order = graphlib.TopologicalSorter(self.dependencies)
        order.prepare()
        running: dict[Future[Span], int] = {}
        spans: dict[int, Span] = {}
        with _blas().limit(limits=1):
            try:
                while order.is_active():
                    running |= {self.executor.submit(self._work, k): k for k in order.get_ready()}
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        k = running.pop(future)
                        spans[k] = future.result()
                        order.done(k)
            finally:
                wait(running)  # after an error, nothing may still be writing
        return [spans[k] for k in range(len(spans))]

    def _work(self, k: int) -> Span:
        return _timed(self.actions[k])._replace(worker=self.local.worker)
