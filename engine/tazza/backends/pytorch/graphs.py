"""Captures CUDA graphs, and puts torch back in order when a capture fails."""

import gc
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import cuda

from tazza.backends.pytorch import torch_internals
from tazza.backends.pytorch.device import enough_memory, first_sentence
from tazza.errors import UsageError

_failed: list[Any] = []  # torch's allocator for pinned memory keeps a pointer to each graph whose capture has failed


class Graphs:
    """The graphs of one workspace. Programs run one at a time and leave nothing in their temporaries, so their graphs
    share a memory pool.
    """

    def __init__(self, place: torch.device) -> None:
        self.place = place
        self._sharing: weakref.WeakSet[Any] = weakref.WeakSet()

    @contextmanager
    def capture(self, stream: Any) -> Iterator[Any]:
        """Give a new graph, which captures what the block launches on `stream`. The same work must have run before."""
        sibling = next(iter(self._sharing), None)
        graph, pool = cuda.CUDAGraph(), cuda.graph_pool_handle() if sibling is None else sibling.pool()
        cuda.synchronize()
        cuda.empty_cache()  # a capture cannot free the cache when it needs the memory
        try:
            with enough_memory(), _protected(), cuda.stream(stream):
                # Other threads, such as NCCL's watchdog, may go on calling CUDA.
                graph.capture_begin(pool=pool, capture_error_mode="thread_local")
                try:
                    yield graph
                finally:
                    self._end(graph, pool)
        except RuntimeError as error:
            cause = first_sentence(_first_failure(error))
            fix = "use --no-cuda-graph, or cuda_graph=False"
            raise UsageError(f"the step cannot be captured as a CUDA graph ({cause}); {fix}") from error
        self._sharing.add(graph)

    def _end(self, graph: Any, pool: Any) -> None:
        """End a capture. If CUDA rejects it, torch stops halfway, and the rest is done here."""
        try:
            graph.capture_end()
        except RuntimeError:
            _failed.append(graph)
            self._sharing.clear()  # torch would refuse another capture into this pool
            with suppress(RuntimeError):  # torch may have got this far
                torch_internals.end_allocate_to_pool(self.place.index, pool)
            torch_internals.release_pool(self.place.index, pool)
            # Random numbers fail in the whole process until some capture has ended well.
            harmless = cuda.CUDAGraph()
            harmless.capture_begin(capture_error_mode="thread_local")
            torch.zeros(1, device=self.place)
            harmless.capture_end()
            raise


def _first_failure(error: BaseException) -> BaseException:
    """Every call after the one that broke a capture fails too, and says only that."""
    return _first_failure(error.__context__) if isinstance(error.__context__, RuntimeError) else error


@contextmanager
def _protected() -> Iterator[None]:
    """Keeps a capture safe from the end of another graph.

    That would break a capture under way, so the collector waits. From torch 2.12 on, it also frees its stream's cuBLAS
    workspace, so each capture must make one of its own, in the graphs' pool.
    """
    collecting = gc.isenabled()
    gc.disable()
    torch_internals.clear_cublas_workspaces()
    try:
        yield
    finally:
        torch_internals.clear_cublas_workspaces()
        if collecting:
            gc.enable()
