"""PyTorch's forms on a GPU, where a step must be awaited and can be replayed, and that GPU's ceilings."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch

from tazza_bench.versus.peers.task import Arrays, Form, Forms, Prepared, Task

WARM_STEPS = 3  # before a capture: TorchScript compiles again at its second call
PRODUCT_SIZE = 8192  # large enough for cuBLAS's best rate
COPIES = 20  # in one graph, so that its launch does not count


def on_device(task: Task, forms: Forms) -> Forms:
    """The forms as they are on the CPU. On a GPU, each as a CUDA graph, and the first also as Python launches it."""
    if not task.is_on_gpu:
        return forms
    name, first = next(iter(forms.items()))
    period = len(task.batches) // task.per_step
    graphs = {f"{name}, CUDA graph": _awaited(task.device, form, period) for name, form in forms.items()}
    return {**graphs, name: _awaited(task.device, first)}


def peak_bytes(device: str, step: Callable[[], object]) -> int:
    """The most that torch's allocator holds in a step. Allocated memory would miss a graph's temporaries."""
    step()  # which may search for algorithms, or capture a graph
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    step()
    return int(torch.cuda.max_memory_reserved(device))


def product(device: str, flops: int) -> tuple[Forms, float]:
    """The form that measures the GPU's multiply-adds, and the least time for `flops` over the time of its step."""

    def prepare() -> Callable[[], object]:
        a, b, out = torch.randn(3, PRODUCT_SIZE, PRODUCT_SIZE, device=device)
        return lambda: torch.mm(a, b, out=out)

    return {"a large product": _awaited(device, _form_of(prepare))}, flops / (2 * PRODUCT_SIZE**3)


def copies(device: str, nbytes: int) -> tuple[Forms, float]:
    """The form that reads `nbytes` and writes as many, and the time of one such copy over the time of its step."""

    def prepare() -> Callable[[], object]:
        source, target = (torch.randn(math.ceil(nbytes / 4), device=device) for _ in range(2))
        return lambda: [torch.neg(source, out=target) for _ in range(COPIES)]  # `copy_` would not be a kernel

    return {"a copying kernel": _awaited(device, _form_of(prepare), period=1)}, 1 / COPIES


def _form_of(prepare: Callable[[], Callable[[], object]]) -> Form:
    return lambda: contextlib.nullcontext(Prepared(prepare(), dict))


def _awaited(device: str, form: Form, period: int | None = None) -> Form:
    """The form in true float32, with a step that ends when the GPU has finished it.

    With a `period`, the number of steps after which the batches come round again, its steps are replayed.
    """

    @contextlib.contextmanager
    def opened() -> Iterator[Prepared]:
        stream = torch.cuda.Stream(device)  # the default one cannot be captured
        flags = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=False)
        with torch.cuda.device(device), torch.cuda.stream(stream), flags, form() as prepared:
            chosen = _Replayed(prepared, period) if period else prepared
            yield Prepared(functools.partial(_finished, chosen.step, stream), chosen.results)

    return opened


def _finished(step: Callable[[], object], stream: Any) -> None:
    step()
    stream.synchronize()


class _Replayed:
    """A form with a graph for each step of the period. Its first step, which is compared, is launched from Python.

    A graph keeps the learning rate that it was captured with, which changes no work.
    """

    def __init__(self, prepared: Prepared, period: int) -> None:
        self.prepared, self.period, self.steps = prepared, period, itertools.count()
        self.graphs: list[Any] = []
        self.last = -1  # the graph that ran last

    def step(self) -> None:
        if not self.graphs:
            if not next(self.steps):
                self.prepared.step()
                return
            self._capture()
        self.last = (self.last + 1) % self.period
        self.graphs[self.last].replay()

    def results(self) -> Arrays:
        """The form knows where the graph that was captured last puts its results, so the period is finished first."""
        while self.graphs and self.last != self.period - 1:
            self.step()
        return self.prepared.results()

    def _capture(self) -> None:
        for _ in range(max(self.period, WARM_STEPS)):
            self.prepared.step()
        pool = torch.cuda.graph_pool_handle()
        for _ in range(self.period):
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), pool, torch.cuda.current_stream()):
                self.prepared.step()
            self.graphs.append(graph)
