"""The NumPy backend: slow and obvious, in float32 or float64."""

import functools
import graphlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager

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


def blas_threads(count: int) -> AbstractContextManager[object]:
    limit: AbstractContextManager[object] = _blas().limit(limits=count)
    return limit


def _timed(action: Action) -> Span:
    start = time.perf_counter()
    with np.errstate(all="ignore"):
        action()
    return Span(start, time.perf_counter(), threading.get_ident())


def _numbered(spans: Sequence[Span]) -> list[list[Span]]:
    """With workers counted from 0, in place of thread identifiers."""
    numbers: dict[int, int] = {}
    return [[span._replace(worker=numbers.setdefault(span.worker, len(numbers)))] for span in spans]


class _Serial:
    def __init__(self, actions: Sequence[Action], threads: int) -> None:
        self.actions, self.threads = actions, threads

    def run(self) -> None:
        with blas_threads(self.threads), np.errstate(all="ignore"):
            for action in self.actions:
                action()

    def run_timed(self) -> list[list[Span]]:
        with blas_threads(self.threads):
            return _numbered(list(map(_timed, self.actions)))


class _Pool:
    def __init__(self, actions: Sequence[Action], dependencies: Dependencies, workers: int) -> None:
        self.actions, self.dependencies, self.workers = actions, dict(enumerate(dependencies)), workers

    def run(self) -> None:
        self.run_timed()

    def run_timed(self) -> list[list[Span]]:
        order = graphlib.TopologicalSorter(self.dependencies)
        order.prepare()
        running: dict[Future[Span], int] = {}
        spans: dict[int, Span] = {}
        with blas_threads(1), ThreadPoolExecutor(self.workers) as executor:
            while order.is_active():
                running |= {executor.submit(_timed, self.actions[k]): k for k in order.get_ready()}
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    k = running.pop(future)
                    spans[k] = future.result()
                    order.done(k)
        return _numbered([spans[k] for k in range(len(spans))])
