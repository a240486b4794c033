"""Ranks as threads on the reference backend, over a transport with the worst timing that a real one may have."""

import functools
import threading
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from tazza.backends import reference
from tazza.ops.collective import Start, Transfer

COMBINE = {"AllReduce": sum, "AllGather": np.concatenate, "Broadcast": lambda parts: parts[0]}
RUBBISH = -77


class Threads:
    """A buffer holds rubbish between its start and its wait, and nobody may touch it. `issued` lists the starts."""

    def __init__(self, count, monkeypatch):
        self.count, self.issued, self.own = count, defaultdict(list), threading.local()
        self._barrier, self._posts, self._in_flight = threading.Barrier(count, timeout=120), [None] * count, {}
        plain = reference.bind_reference

        def bind(node, inputs, outputs):
            if not isinstance(node.op, Transfer):
                return plain(node, inputs, outputs)
            half = self._start if isinstance(node.op, Start) else self._wait
            return functools.partial(half, self.own.rank, node, inputs[0], outputs[0])

        monkeypatch.setattr(reference, "bind_reference", bind)
        monkeypatch.setattr(reference, "blas_threads", lambda _: threading.Lock())  # its limit is the process's

    def each(self, work):
        """`work(rank)` for all the ranks at once."""

        def run(rank):
            self.own.rank = rank
            try:
                return work(rank)
            except BaseException:
                self._barrier.abort()
                raise

        with ThreadPoolExecutor(self.count) as pool:
            futures = [pool.submit(run, rank) for rank in range(self.count)]
        for error in [future.exception() for future in futures]:
            if error and not isinstance(error, threading.BrokenBarrierError):
                raise error
        return [future.result() for future in futures]

    def gather(self, rank, item):
        self._posts[rank] = item
        self._barrier.wait()
        items = list(self._posts)
        self._barrier.wait()
        return items

    def _start(self, rank, node, x, y):
        self.issued[rank].append((node.op.collective, x.shape, x.dtype))
        self._in_flight[node] = x if node.op.collective == "AllGather" and self.count > 1 else x.copy()
        y[...] = RUBBISH

    def _wait(self, rank, node, started, y):
        assert (started == RUBBISH).all()
        y[...] = COMBINE[node.op.collective](self.gather(rank, self._in_flight.pop(node.inputs[0].node).copy()))
