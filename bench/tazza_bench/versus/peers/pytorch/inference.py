"""Any inference net as a torch.fx module: straight-line calls, as a model's `forward` would make them.

Work on weights alone is done beforehand. A fixed batch norm goes into the convolution before it or, where there is
none, becomes one call. ReLUs and sums overwrite an operand that nothing else reads.
"""

import operator
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import tazza
from tazza.ir import Constant, Node, Parameter, Value, as_tuple
from tazza_bench.versus.peers.pytorch.common import Function, Tensor, arrays, form, scripted, tensor
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.pytorch.lstm import swapped
from tazza_bench.versus.peers.pytorch.operators import FRESH, call, from_nchw, padded, to_nchw
from tazza_bench.versus.peers.registry import Unsuited
from tazza_bench.versus.peers.task import Array, Arrays, Forms, Prepared, Task

IN_PLACE = {"Relu": "relu_", "Add": "add_"}


def forms(task: Task) -> Forms:
    layouts = {"channels last": form(task, infer), "NCHW": form(task, infer, channels_last=False)}
    frozen = f"TorchScript, frozen for {'cuDNN' if task.is_on_gpu else 'oneDNN'}"
    return on_device(task, {**layouts, frozen: form(task, infer, channels_last=False, capture=scripted)})


def infer(task: Task, channels_last: bool = True, capture: Function | None = None) -> Prepared:
    net = task.scenario.net()
    inputs = [tensor(task.batches[0][name], x.dtype) for name, x in net.inputs.items()]
    module, names, last = translated(net, task.weights, channels_last), list(net.outputs), [()]
    run = capture(module, *inputs) if capture else module.forward

    def step() -> None:
        last[0] = run(*inputs)

    return Prepared(step, lambda: arrays(dict(zip(names, last[0], strict=True))))


def translated(net: tazza.Net, weights: Arrays, channels_last: bool = True) -> Any:
    """The net as a torch.fx module with these weights."""
    return _Translation(net, weights, channels_last).module()


class _Translation:
    def __init__(self, net: tazza.Net, weights: Arrays, channels_last: bool) -> None:
        self.net, self.layout = net, torch.channels_last if channels_last else torch.contiguous_format
        self.root, self.graph = torch.nn.Module(), torch.fx.Graph()
        self.tracer = torch.fx.proxy.GraphAppendingTracer(self.graph)
        self.made: dict[Value, Tensor] = {
            x: self._proxy(self.graph.placeholder(f"input{k}")) for k, x in enumerate(net.inputs.values())
        }
        self.known: dict[Value, Array] = {}
        self.readers: dict[Value, list[Any]] = defaultdict(list, {y: [None] for y in net.outputs.values()})
        self.constants = 0
        for node in net.nodes:
            for x in node.inputs:
                self.readers[x].append(node)
            if isinstance(node.op, Parameter):
                self.known[node.output] = weights[node.op.name]
            elif isinstance(node.op, Constant) or (node.inputs and all(x in self.known for x in node.inputs)):
                with np.errstate(all="ignore"):
                    results = as_tuple(node.op.reference(*[self.known[x] for x in node.inputs]))
                self.known |= {y: np.asarray(each, y.dtype) for y, each in zip(node.outputs, results, strict=True)}
        self.absorbed: set[Node] = set()

    def module(self) -> Any:
        for node in self.net.nodes:
            if node.output not in self.made and node.output not in self.known and node not in self.absorbed:
                self._translate(node)
        self.graph.output(tuple(self._read(y).contiguous().node for y in self.net.outputs.values()))
        return torch.fx.GraphModule(self.root, self.graph).eval()

    def _translate(self, node: Node) -> None:
        label, first = node.op.label, node.inputs[0]
        op: Any = node.op
        if label == "Conv" and all(x in self.known for x in node.inputs[1:]):
            self._convolution(node, op)
        elif label == "MatMul" and node.inputs[1] in self.known and not op.transpose_a:
            w = self.known[node.inputs[1]]
            scale, shift, y = self._affine(node.output, 1)
            w = (w if op.transpose_b else w.T) * scale[:, None]
            self.made[y] = functional.linear(self._read(first), self._constant(w), self._bias(shift))
        elif label == "LSTMLayer":
            self._lstm(node, op)
        elif not (self._batch_norm(node) or self._shuffle(node)):
            operands = [self._read(x) for x in node.inputs]
            spare = [k for k, x in enumerate(node.inputs) if self._is_spare(x) and x.type == node.output.type]
            if label in IN_PLACE and spare:
                self.made[node.output] = getattr(operands.pop(spare[0]), IN_PLACE[label])(*operands)
            else:
                self.made |= zip(node.outputs, as_tuple(call(node, operands)), strict=True)

    def _convolution(self, node: Node, op: Any) -> None:
        x, w, *bias = node.inputs
        scale, shift, y = self._affine(node.output, 1 if op.order == "NCHW" else 3)
        filters = self._constant(op.to_nchw(self.known[w]) * scale[:, None, None, None], self.layout)
        shift = shift + scale * self.known[bias[0]] if bias else shift
        images, pads = padded(op.window, to_nchw(op, self._read(x)))
        window = op.window.stride, pads, op.window.dilation, op.groups
        self.made[y] = from_nchw(op, torch.conv2d(images, filters, self._bias(shift), *window))

    def _lstm(self, node: Node, op: Any) -> None:
        """Translate an LSTM layer.

        PyTorch gives only the last cell state, which is all that a model file can ask for.
        """
        (x, times, lengths, h0, c0, *terms), (hs, cs, _) = node.inputs, node.outputs
        if not all(each in self.known for each in (times, lengths, *terms)) or op.forget_bias:
            raise Unsuited("PyTorch's LSTM needs fixed weights and lengths")
        if self.known[times].max() >= self.known[lengths].min():
            raise Unsuited("the model's LSTM has sequences of several lengths, which are not translated to PyTorch")
        w_in, w_rec, bias = (swapped(self.known[each]) for each in terms)
        weights = [self._constant(each) for each in (w_in, w_rec, bias, np.zeros_like(bias))]
        first = [self._read(each).unsqueeze(0) for each in (h0, c0)]
        results = torch.lstm(self._read(x), first, weights, True, 1, 0.0, False, False, False)
        self.made[hs], self.made[cs] = results[0], results[2].expand(cs.shape)

    def _batch_norm(self, node: Node) -> bool:
        """Translate several steps that each scale or shift an image's channels into one call.

        Say whether `node` starts any.
        """
        x = node.inputs[0]
        if len(x.shape) != 4 or x.dtype != np.float32:
            return False
        for axis in (1, 3):
            if (
                self._term(node, x, axis) is not None
                and self._term(self._only_reader(node.output), node.output, axis) is not None
            ):
                scale, shift, y = self._affine(x, axis, node)
                zeros, ones, w, b = map(self._constant, (np.zeros_like(scale), np.ones_like(scale), scale, shift))
                images = self._read(x) if axis == 1 else self._read(x).permute(0, 3, 1, 2)
                normal = functional.batch_norm(images, zeros, ones, w, b, eps=1e-12)
                self.made[y] = normal if axis == 1 else normal.permute(0, 2, 3, 1)
                return True
        return False

    def _shuffle(self, node: Node) -> bool:
        """Translate a channel shuffle into one call, which keeps the channels-last layout.

        Say whether `node` starts one.
        """
        x, swap = node.inputs[0], self._only_reader(node.output)
        back = swap and self._only_reader(swap.output)
        if not (back and [each.op.label for each in (node, swap, back)] == ["Reshape", "Transpose", "Reshape"]):
            return False
        if len(x.shape) != 4 or swap.op.axes != (0, 2, 1, 3) or back.output.shape != x.shape:
            return False
        batch, groups, each, _ = node.output.shape
        if (batch, groups * each) != x.shape[:2]:
            return False
        self.absorbed |= {swap, back}
        self.made[back.output] = functional.channel_shuffle(self._read(x), groups)
        return True

    def _affine(self, x: Value, axis: int, first: Node | None = None) -> tuple[Array, Array, Value]:
        """Absorb what follows `x` while it only scales and shifts each channel. Gives its effect and its result."""
        scale, shift = np.ones(x.shape[axis], x.dtype), np.zeros(x.shape[axis], x.dtype)
        node = first or self._only_reader(x)
        while (term := self._term(node, x, axis)) is not None:
            if (label := node.op.label) in ("Mul", "Div"):
                scale, shift = ((operator.mul if label == "Mul" else operator.truediv)(v, term) for v in (scale, shift))
            else:
                shift = shift + term if label == "Add" else shift - term
            self.absorbed.add(node)
            x, node = node.output, self._only_reader(node.output)
        return scale, shift, x

    def _term(self, node: Any, x: Value, axis: int) -> Array | None:
        """The finite number for each channel with which `node` scales or shifts `x`, if it does."""
        if not node or node.op.label not in ("Add", "Sub", "Mul", "Div") or node.output.type != x.type:
            return None
        a, b = node.inputs[::-1] if node.inputs[1] == x and node.op.label in ("Add", "Mul") else node.inputs
        if a != x or b not in self.known:
            return None
        term, shape = self.known[b], (1,) * (len(x.shape) - len(b.shape)) + b.shape
        return term.reshape(-1) if term.size == shape[axis] and np.isfinite(term).all() else None

    def _only_reader(self, x: Value) -> Any:
        return self.readers[x][0] if len(self.readers[x]) == 1 else None

    def _is_spare(self, x: Value) -> bool:
        return x not in self.known and x.node.op.label in FRESH and self._only_reader(x) is not None

    def _read(self, x: Value) -> Tensor:
        if x not in self.made:
            self.made[x] = self._constant(self.known[x])
        return self.made[x]

    def _bias(self, shift: Array) -> Tensor:
        return self._constant(shift) if shift.any() else None

    def _constant(self, array: Array, layout: Any = torch.contiguous_format) -> Tensor:
        self.constants += 1
        parameter = torch.nn.Parameter(tensor(array).to(memory_format=layout), requires_grad=False)
        self.root.register_parameter(name := f"constant{self.constants}", parameter)
        return self._proxy(self.graph.get_attr(name))

    def _proxy(self, node: Any) -> Tensor:
        return torch.fx.Proxy(node, self.tracer)
