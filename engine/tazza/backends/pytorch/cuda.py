"""All that only a GPU can run: streams, events, replays, NVTX, memory statistics, and cuDNN's LSTM."""

import functools
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor, cuda

from tazza.backends import Dependencies, Options, Span
from tazza.backends.pytorch import torch_internals
from tazza.backends.pytorch.calls import Call
from tazza.backends.pytorch.device import Device, enough_memory
from tazza.backends.pytorch.graphs import Graphs
from tazza.backends.pytorch.runners import Calls, StepChecks
from tazza.backends.pytorch.slots import Opaque
from tazza.backends.pytorch.streams import assign_streams
from tazza.errors import UsageError
from tazza.ops.convolution import ConvOp
from tazza.passes.convolution import FusedConv

MAX_STREAMS = 32  # torch has no more for a device, and would hand out the same ones again
CUDNN_LSTM = 2

_issuing = threading.Lock()  # the precision settings are the whole process's, and so is a capture


class Gpu:
    """What the programs of one workspace share."""

    def __init__(self, device: Device, options: Options) -> None:
        self.device, self.options = device, options
        self.stream = functools.cache(lambda number: cuda.Stream(device.place))
        self.graphs = Graphs(device.place)

    def available_bytes(self) -> int:
        """What the driver has free, and what torch holds without using it."""
        place = self.device.place
        with enough_memory():
            return int(cuda.mem_get_info(place)[0] + cuda.memory_reserved(place) - cuda.memory_allocated(place))

    def range(self, *names: str) -> AbstractContextManager[object]:
        # The text is a template for `str.format`, so the user's names go in as an argument.
        return cuda.nvtx.range("{}", " ".join(names)) if self.options.nvtx else nullcontext()


def describe_gpu(device: str) -> dict[str, object]:
    gpu = cuda.get_device_properties(device)
    libraries = {"cuda": torch.version.cuda, "cudnn": str(torch.backends.cudnn.version())}
    return {**libraries, "gpu": gpu.name, "gpu_memory_bytes": gpu.total_memory}


class _Captured(NamedTuple):
    """A graph, and what each of its replays fills in."""

    graph: Any
    step_checks: StepChecks
    marks: Sequence[Any]

    def replay(self) -> StepChecks:
        self.graph.replay()
        cuda.current_stream().synchronize()  # to wait for the whole device would spoil another thread's capture
        return self.step_checks


class OnStreams(Calls):
    """Both executors: `serial` has one stream. After `warm_up`, a step is the replay of one graph."""

    def __init__(self, calls: Sequence[Call], dependencies: Dependencies, gpu: Gpu, streams: int) -> None:
        if streams > MAX_STREAMS:
            raise UsageError(f"a pool on a GPU has at most {MAX_STREAMS} streams, not {streams}; use fewer workers")
        super().__init__(calls, gpu.device)
        self.gpu, self.assignments = gpu, assign_streams(dependencies, streams)
        self.streams = list(map(gpu.stream, range(streams)))
        self._signals = {k: cuda.Event() for assignment in self.assignments for k in assignment.waits}
        self._plain: _Captured | None = None
        self._timed: _Captured | None = None
        self._peak_bytes: int | None = None  # so far, while `warm_up` measures it
        self._warm = threading.local()  # cuDNN's handles and its choice of algorithms belong to a thread

    def run(self) -> None:
        with cuda.device(self.device.place), self.gpu.range("step"):
            (self._plain.replay() if self._plain else self.launch()).enforce()

    def run_timed(self) -> list[list[Span]]:
        """A captured step is timed in a second graph. Events between eager calls would mostly time the host."""
        with cuda.device(self.device.place), self.gpu.range("step"):
            if self._plain:
                self._timed = self._timed or self._capture(self._marks(in_graph=True))
            marks = self._timed.marks if self._timed else self._marks(in_graph=False)
            (self._timed.replay() if self._timed else self.launch(marks)).enforce()
        seconds = [marks[0].elapsed_time(mark) / 1000 for mark in marks[1:]]
        return [
            [Span(seconds[2 * k], seconds[2 * k + 1], assignment.stream)]
            for k, assignment in enumerate(self.assignments)
        ]

    def launch(self, marks: Sequence[Any] = ()) -> StepChecks:
        """One step without the graph, finished."""
        with _issuing, cuda.device(self.device.place), self.issuing():
            self.streams[0].wait_stream(cuda.current_stream())  # which has the copies into the inputs
            try:
                with cuda.stream(self.streams[0]):
                    return self._issue_all(marks)
            finally:
                cuda.synchronize()

    def warm_up(self) -> int:
        """Warm up and capture the step, and give the most memory that its temporaries took."""
        with cuda.device(self.device.place):
            self._trial_step()
            with _issuing:
                torch_internals.clear_cublas_workspaces()
                cuda.empty_cache()
            before = self._peak_bytes = _requested_bytes("current")
            cuda.reset_peak_memory_stats()  # the search tried algorithms with far larger workspaces
            try:
                if self.gpu.options.cuda_graph and self.calls:
                    self._plain = self._capture(())
                else:
                    self._trial_step()
                return max(self._peak_bytes, _requested_bytes("peak")) - before
            finally:
                self._peak_bytes = None

    def issue(self, k: int) -> None:
        """Issue a call. While the peak is measured, what a convolution frees again does not count.

        cuDNN chooses its algorithm by timing, so its workspace can differ between two runs of the same code.
        """
        if self._peak_bytes is None:
            return super().issue(k)
        if len(self.streams) > 1 and not self.gpu.options.cuda_graph:
            cuda.synchronize()  # how long a block is held back for another stream would depend on timing too
        if not isinstance(self.calls[k].op, ConvOp | FusedConv):
            return super().issue(k)
        self._peak_bytes = max(self._peak_bytes, _requested_bytes("peak"))
        self.calls[k]()
        cuda.reset_peak_memory_stats()
        return self.release(k)

    def _marks(self, in_graph: bool) -> list[Any]:
        """The step's start, then each call's start and end. Only an external event becomes a node of a graph."""
        return [cuda.Event(enable_timing=True, external=in_graph) for _ in range(1 + 2 * len(self.calls))]

    def _trial_step(self) -> None:
        """A step in which cuDNN can search its algorithms, as it cannot in a capture. What it changes is put back."""
        changed = {y.cell: None for call in self.calls for y in call.outputs if y.cell.lasting}
        with enough_memory():
            saved = [(cell.content, cell.content.to("cpu", copy=True)) for cell in changed]
        try:
            self.launch()
        finally:
            for tensor, values in saved:
                tensor.copy_(values)
        self._warm.done = True

    def _capture(self, marks: Sequence[Any]) -> _Captured:
        if not hasattr(self._warm, "done"):
            self._trial_step()
        with _issuing, self.issuing(), self.gpu.graphs.capture(self.streams[0]) as graph:
            step_checks = self._issue_all(marks)
        return _Captured(graph, step_checks, marks)

    def _issue_all(self, marks: Sequence[Any]) -> StepChecks:
        """The first stream is the current one. The others branch from it and join it again, as a capture demands."""
        main, *others = self.streams
        if marks:
            marks[0].record(main)
        for stream in others:
            stream.wait_stream(main)
        try:
            for k, (call, assignment) in enumerate(zip(self.calls, self.assignments, strict=True)):
                stream = self.streams[assignment.stream]
                for other in assignment.waits:
                    stream.wait_event(self._signals[other])
                for cell in call.temporaries if others else ():
                    for tensor in cell.tensors:
                        tensor.record_stream(stream)  # or its own stream could reuse the memory too early
                with cuda.stream(stream if others else None), self.gpu.range(call.op.label, *call.node.layers):
                    if marks:
                        marks[1 + 2 * k].record(stream)
                    self.issue(k)
                    if marks:
                        marks[2 + 2 * k].record(stream)
                if k in self._signals:
                    self._signals[k].record(stream)
        finally:
            for stream in others:
                main.wait_stream(stream)
        return self.step_checks()


def _requested_bytes(which: str) -> int:
    """The `current` or the `peak` size of all tensors, with those that are freed but held back for another stream.

    The size of their blocks would also depend on what the allocator has cached.
    """
    return int(cuda.memory_stats()[f"requested_bytes.all.{which}"])


class CudnnLSTM:
    """One layer in one direction, time first, without projection or dropout."""

    def pack(self, weights: list[Tensor], shape: Sequence[int] | None) -> Opaque:
        """The call makes the four weights into views of the flat buffer that it gives."""
        features, hidden = weights[0].shape[1], weights[1].shape[1]
        flat = torch_internals.cudnn_rnn_flatten_weight(weights, 4, features, CUDNN_LSTM, hidden, 0, 1, False, False)
        return Opaque([*weights, flat])

    def forward(self, x: Tensor, h: Tensor, c: Tensor, packed: Opaque, train: bool) -> Sequence[Tensor]:
        y, hy, cy, reserve, _ = torch_internals.cudnn_rnn(x, packed[:4], 4, packed[4], h, c, *self._settings(h, train))
        return y, hy, cy, reserve

    def backward(
        self, x: Tensor, h: Tensor, c: Tensor, packed: Opaque, memo: Opaque, dy: Tensor, dc: Tensor | None
    ) -> Sequence[Tensor]:
        y, _, _, reserve = memo
        dx, dh, dc, (dw_in, dw_rec, dbias, _) = torch_internals.cudnn_rnn_backward(
            x, packed[:4], 4, packed[4], h, c, y, dy, None, dc, *self._settings(h, True), reserve, [True] * 4
        )
        return dx, dh, dc, dw_in, dw_rec, dbias

    def _settings(self, h: Tensor, train: bool) -> tuple[object, ...]:
        """mode, hidden_size, proj_size, num_layers, batch_first, dropout, train, bidirectional, batch_sizes, state."""
        return CUDNN_LSTM, h.shape[2], 0, 1, False, 0.0, train, False, [], None
