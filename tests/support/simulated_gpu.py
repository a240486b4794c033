"""A stand-in for `torch.cuda` on host tensors, so that `cuda.py` runs, with real values, where there is no GPU.

It keeps the rules that CUDA and torch's allocator document, and raises `Misuse` where a GPU would race or refuse.
That checks our use of those rules. It says nothing of a real driver, or of cuDNN.
"""

import inspect
import threading
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace

import torch
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from support.capture import Watcher
from tazza.backends import pytorch
from tazza.backends.pytorch.device import Device

aten = torch.ops.aten

SEARCHING = {aten.convolution.default, aten.convolution_backward.default}
PRODUCTS = {aten.mm, aten.addmm, aten.bmm}


class Misuse(AssertionError):
    pass


def require(condition, complaint):
    if not condition:
        raise Misuse(complaint)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor) and leaf.numel()]


def _views(flat, weights):
    return [part.view(w.shape) for part, w in zip(flat.split([w.numel() for w in weights]), weights, strict=True)]


def _flatten(weights, *_):
    flat = torch.cat([w.flatten() for w in weights])
    for w, view in zip(weights, _views(flat, weights), strict=True):
        w.set_(view)
    return flat


def _lstm(x, h, c, *weights):
    return torch.lstm(x, (h, c), weights, True, 1, 0.0, True, False, False)


def _rnn(x, weights, count, flat, h, c, mode, hidden, projection, layers, batch_first, dropout, train, *_):
    return *_lstm(x, h, c, *_views(flat, weights)), torch.tensor([train], dtype=torch.uint8), flat


def _rnn_backward(x, weights, count, flat, h, c, y, dy, dh, dc, *rest):
    reserve = rest[-2]
    require(reserve.item(), "the reserve is not from a forward pass in training, or a backward pass has spoilt it")
    reserve.zero_()
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.AutogradFunctionality, False):  # off in a mode
        leaves = [each.detach().clone().requires_grad_() for each in (x, h, c, *_views(flat, weights))]
        outputs = _lstm(*leaves)
        seeds = [0 * out if seed is None else seed for out, seed in zip(outputs, (dy, dh, dc), strict=True)]
        dx, dh, dc, *dweights = torch.autograd.grad(outputs, leaves, seeds)
    require(torch.allclose(outputs[0], y, atol=1e-6), "the forward pass's output was changed before the backward pass")
    return dx, dh, dc, dweights


CUDNN = {
    aten._cudnn_rnn_flatten_weight.default: _flatten,
    aten._cudnn_rnn.default: _rnn,
    aten._cudnn_rnn_backward.default: _rnn_backward,
}


class Stream:
    """`clock` says, for each stream, how many of its launches this one's next launch comes after."""

    def __init__(self, gpu):
        self.gpu, self.clock, self.graph = gpu, Counter(), None

    def wait_event(self, event):
        require(event.graph is self.gpu.capturing, "a capture waits for an event from outside it, or the reverse")
        self.clock, self.graph = self.clock | event.clock, event.graph

    def wait_stream(self, other):
        self.wait_event(other)

    def synchronize(self):
        require(not self.gpu.capturing, "the host waits during a capture")
        self.gpu.finished |= self.clock


class Event:
    def __init__(self, gpu, enable_timing=False, external=False):
        self.gpu, self.is_timed, self.is_external, self.time = gpu, enable_timing, external, None

    def record(self, stream):
        self.clock, self.graph = stream.clock.copy(), stream.graph
        if not stream.graph:
            self.stamp()
        elif self.is_external:
            stream.graph.nodes.append(self.stamp)

    def stamp(self):
        self.time = len(self.gpu.launches) if self.is_timed else None

    def elapsed_time(self, other):
        """Each launch takes a millisecond."""
        require(None not in (self.time, other.time) and self.gpu.is_idle, "an event has no time")
        return other.time - self.time


class Graph:
    def __init__(self, gpu):
        self.gpu, self.nodes, self.memory = gpu, [], None

    def pool(self):
        return self.memory

    def capture_begin(self, pool, capture_error_mode):
        self.capture = ExitStack()
        self.capture.enter_context(self.gpu.capture(self, pool))

    def capture_end(self):
        self.capture.close()

    def replay(self):
        self.gpu.replays += 1
        with _disable_current_modes():
            for node in self.nodes:
                node()


class SimulatedGpu(Watcher):
    """While it is entered, every workspace of the pytorch backend is on it."""

    def __init__(self, monkeypatch):
        super().__init__()
        self.current, self.capturing, self.finished = Stream(self), None, Counter()
        self.streams, self.graphs = [self.current], []
        self.launches, self.ranges, self.replays, self.allocated = [], [], 0, 0
        self._accesses, self._owners, self._undo = defaultdict(list), {}, {}
        self._searched, self._workspaces = set(), {}
        functions = {
            "Stream": lambda device: self.streams.append(Stream(self)) or self.streams[-1],
            "Event": lambda **options: Event(self, **options),
            "CUDAGraph": lambda: Graph(self),
            "graph_pool_handle": object,
            "stream": self._on,
            "device": lambda device: nullcontext(),
            "current_stream": lambda: self.current,
            "synchronize": self._synchronize,
            "empty_cache": lambda: None,
            "mem_get_info": lambda device: (1 << 30, 1 << 30),
            "memory_reserved": lambda device: 0,
            "memory_allocated": lambda device: 0,
            "memory_stats": lambda: {"requested_bytes.all.current": 0, "requested_bytes.all.peak": self.allocated},
            "reset_peak_memory_stats": lambda: setattr(self, "allocated", 0),
        }
        checked = {name: _like(getattr(torch.cuda, name), function) for name, function in functions.items()}
        for module in (pytorch.cuda, pytorch.graphs):
            monkeypatch.setattr(module, "cuda", SimpleNamespace(nvtx=torch.cuda.nvtx, **checked))
        monkeypatch.setattr(torch.cuda.nvtx, "range_push", self.ranges.append)
        monkeypatch.setattr(torch.cuda.nvtx, "range_pop", lambda: None)
        monkeypatch.setattr(pytorch.torch_internals, "clear_cublas_workspaces", self._workspaces.clear)
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda x, stream: self._share(x, stream))
        monkeypatch.setattr(pytorch, "open_device", lambda asked: Device(torch.device("cpu"), "cudnn", asked.precision))

    @property
    def is_idle(self):
        return all(stream.clock <= self.finished for stream in self.streams)

    def _synchronize(self):
        for stream in self.streams:
            stream.synchronize()
        self._accesses.clear()
        self._owners.clear()

    def _share(self, x, stream):
        self._owners.get(x.untyped_storage(), set()).add(stream)

    @contextmanager
    def _on(self, stream):
        before, self.current = self.current, stream or self.current
        try:
            yield
        finally:
            self.current = before

    @contextmanager
    def capture(self, graph, pool):
        """The calls do run, since later ones need their results, but all that they write is then put back."""
        self._synchronize()
        graph.memory, stream = pool, self.current
        self.capturing = stream.graph = graph
        try:
            yield
            require(all(other.clock <= stream.clock for other in self.streams if other.graph), "a stream is unjoined")
            self.graphs.append(graph)
        finally:
            self.capturing = None
            for each in self.streams:
                each.graph = None
            with _disable_current_modes():
                for storage, before in self._undo.items():
                    storage.fill_(0xFF) if before is None else storage.copy_(before)
            self._undo.clear()
            self._synchronize()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.is_view:
            return operator(*args, **kwargs)
        graph, stream = self.capturing, self.current
        require(stream.graph is graph, f"{operator} is on a stream that has not joined the capture")
        if operator in SEARCHING and torch.backends.cudnn.benchmark:
            problem = operator, threading.current_thread(), *[x.shape for x in _tensors(args)]
            require(problem in self._searched or not graph, "cuDNN searches during a capture")
            self._searched.add(problem)
        if operator.overloadpacket in PRODUCTS:
            require(self._workspaces.setdefault(stream, graph) is graph, "cuBLAS's workspace may be freed while in use")
        if not graph:
            self.launches.append((operator, stream))
            result = self._launch(operator, args, kwargs)
            if operator is aten._local_scalar_dense.default:
                stream.synchronize()
            return result
        require(operator is not aten._local_scalar_dense.default, "the host reads during a capture")
        arguments = tree_map_only(torch.Tensor, torch.detach, (args, kwargs))  # they keep today's addresses
        result = self._launch(operator, args, kwargs)
        results = [y.detach() for y in _tensors(result)]

        def node():
            self.launches.append((operator, stream))
            again = self._launch(operator, *tree_map_only(torch.Tensor, torch.detach, arguments), replayed=True)
            for old, new in zip(results, _tensors(again), strict=True):
                old.copy_(new)

        graph.nodes.append(node)
        return result

    def _launch(self, operator, args, kwargs, replayed=False):
        stream, parameters = self.current, operator._schema.arguments
        stream.clock |= self.finished
        stream.clock[stream] += 1
        given = dict(zip([each.name for each in parameters], args, strict=False)) | kwargs
        written = {each.name for each in parameters if each.alias_info and each.alias_info.is_write} - {"grads"}
        for name, value in given.items():
            for x in _tensors(value):
                self._access(operator, x, name in written)
                if self.capturing and name in written and x.untyped_storage() not in self._undo:
                    self._undo[x.untyped_storage()] = x.untyped_storage().clone()
        known = {x.untyped_storage() for x in _tensors(given)}
        result = CUDNN.get(operator, operator)(*args, **kwargs)
        for y in _tensors(result):
            if (storage := y.untyped_storage()) not in known and not replayed:
                self.allocated += storage.nbytes()
                self._owners[storage] = {stream}
                self._access(operator, y, True)
                if self.capturing:
                    self._undo[storage] = None
        return result

    def _access(self, operator, x, writes):
        stream, storage, start = self.current, x.untyped_storage(), x.data_ptr()
        stop = start + x.itemsize * (1 + sum((size - 1) * step for size, step in zip(x.shape, x.stride(), strict=True)))
        # What the default stream made is never freed in a step, and neither is a check's flag.
        owners = self._owners.get(storage, {stream})
        is_kept = self.streams[0] in owners or (x.dtype == torch.bool and x.numel() == 1)
        require(is_kept or stream in owners, f"{operator} uses memory that its own stream may hand out again")
        for other, count, first, last, wrote in self._accesses[storage]:
            clashes = (writes or wrote) and start < last and first < stop
            require(not clashes or stream.clock[other] >= count, f"{operator} races with another stream")
        if writes:
            self._accesses[storage] = [each for each in self._accesses[storage] if each[2] < start or each[3] > stop]
        self._accesses[storage].append((stream, stream.clock[stream], start, stop, writes))


def _like(real, function):
    """`function`, which refuses the arguments that the installed torch's would."""

    def checked(*args, **kwargs):
        signature.bind(*args, **kwargs)
        return function(*args, **kwargs)

    signature = inspect.signature(real)
    return checked
