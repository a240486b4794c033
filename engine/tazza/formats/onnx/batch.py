"""Another batch size for a model whose file has a fixed one, written into its reshapes and constants.

The batch is followed from the inputs through every operator. Each sample then gets exactly what the file would compute
for it, and a model in which samples meet is refused.
"""

import math
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from tazza.errors import ModelError
from tazza.formats.onnx.known import Known
from tazza.formats.onnx.limits import Unsupported, check_size, shown
from tazza.ir import Net, Node, Op, Shape, Value, constant, input, layer
from tazza.ops.accumulate import CumSum, Reduce
from tazza.ops.convolution import Conv, ConvInputGrad
from tazza.ops.elementwise import Elementwise
from tazza.ops.embedding import Gather
from tazza.ops.integer import Integer, integer
from tazza.ops.layer_norm import LayerNorm
from tazza.ops.linalg import BatchedMatMul, MatMul
from tazza.ops.norm import LRN, PerChannel
from tazza.ops.pool import AveragePool, MaxPool
from tazza.ops.probability import Softmax
from tazza.ops.shape import (
    BroadcastTo,
    Cast,
    Concat,
    ReduceSum,
    Reshape,
    Split,
    Transpose,
    broadcast_to,
    reshape,
    transpose,
)
from tazza.ops.slicing import Pad, Slice, Take, sliced
from tazza.recurrent.cell import LSTMLayer
from tazza.recurrent.scan import Scan


class _Batched(NamedTuple):
    """Whatever the shape of `value`, its elements lie as `[outer, batch, inner]`."""

    value: Value
    outer: int


class _Free(NamedTuple):
    """An axis of the outputs along which an operator works independently, and that axis in each input that has it."""

    axis: int
    inputs: Sequence[int | None]


class Resize:
    def __init__(self, old: int, new: int, known: Known) -> None:
        self.old, self.new, self.known = old, new, known
        self.batched: dict[Value, _Batched] = {}

    def net(self, net: Net, inputs: Sequence[str]) -> Net:
        if not (inputs and self.old and self.new):
            raise self._refusal("no input has a batch" if self.new else "a batch needs a sample")
        for name in inputs:
            x = net.inputs[name]
            self.batched[x] = _Batched(input(name, self._scaled(x.shape, 0), x.dtype), 1)
        for node in net.nodes:
            if any(x in self.batched for x in node.inputs):
                with layer(*node.layers):
                    self.batched.update(zip(node.outputs, self._node(node), strict=True))
        return Net({name: self._output(name, y) for name, y in net.outputs.items()})

    def _node(self, node: Node) -> list[_Batched]:
        if isinstance(node.op, Reshape):
            return [self.batched[node.inputs[0]]]
        shapes, since = _input_shapes(node), constant(0).node.serial
        name = node.layers[0] if node.layers else node.op.label
        if isinstance(node.op, Scan):
            raise self._refusal(f"the batch cannot be followed through the loop of {shown(name)}")
        free, within = self._choose(node, shapes, name)
        inputs = [
            x if axis is None else self._placed(x, shape, axis, within, name)
            for x, shape, axis in zip(node.inputs, shapes, free.inputs, strict=True)
        ]
        op = _resized(node.op, free.axis, self._scaled(node.types[0].shape, free.axis))
        outputs = [integer(op.operation, *inputs)] if isinstance(op, Integer) else op.apply(*inputs)
        outers = [math.prod(type.shape[: free.axis]) * within for type in node.types]
        return list(map(_Batched, self.known.fold(name, outputs, since), outers))

    def _choose(self, node: Node, shapes: Sequence[Shape], name: str) -> tuple[_Free, int]:
        """A free axis for the batch, and how many parts of that axis lie outside the batch."""
        places = [k for k, x in enumerate(node.inputs) if x in self.batched]
        options = [each for each in _free_axes(node, self.batched) if all(each.inputs[k] is not None for k in places)]
        options.sort(key=lambda each: node.types[0].shape[each.axis] != self.old)
        for free in options:
            withins = {self._within(node.inputs[k], shapes[k], free.inputs[k] or 0) for k in places}
            if len(withins) == 1 and (within := withins.pop()):
                return free, within
        if options and self.old == 1:  # a batch of one has no place of its own, so it can be moved anywhere
            return options[0], 1
        raise self._refusal(f"the node {shown(name)} may not treat each sample on its own")

    def _within(self, x: Value, shape: Shape, axis: int) -> int:
        """0 if the batch does not lie in this axis."""
        within, rest = divmod(self.batched[x].outer, max(math.prod(shape[:axis]), 1))
        return 0 if rest or not within or shape[axis] % (within * self.old) else within

    def _placed(self, x: Value, shape: Shape, axis: int, within: int, name: str) -> Value:
        """`x` at the new size, with the batch in this axis."""
        outer, scaled = math.prod(shape[:axis]) * within, self._scaled(shape, axis)
        check_size(f"at this batch size, an input of {shown(name)}", scaled, x.dtype.itemsize)
        if not x.type.size:
            return broadcast_to(constant(0, x.dtype), scaled)
        if x not in self.batched:
            samples = reshape(x, (outer, self.old, -1))
            if self.old > 1 and not self._is_repeated(samples):
                raise self._refusal(f"the node {shown(name)} reads a tensor that differs from sample to sample")
            return reshape(broadcast_to(sliced(samples, 1, range(1)), (outer, self.new, samples.shape[2])), scaled)
        value, was = self.batched[x]
        if was != outer:
            first = transpose(reshape(value, (was, self.new, -1)), (1, 0, 2)) if was > 1 else value
            value = transpose(reshape(first, (self.new, outer, -1)), (1, 0, 2)) if outer > 1 else first
        return reshape(value, scaled)

    def _is_repeated(self, samples: Value) -> bool:
        try:
            array = self.known.array(samples)
        except Unsupported:
            return False
        return bool((array == array[:, :1]).all())

    def _output(self, name: str, y: Value) -> Value:
        if y not in self.batched:
            raise self._refusal(f"the output {shown(name)} does not depend on the samples")
        axes = [axis for axis, size in enumerate(y.shape) if size == self.old]
        axes = [axis for axis in axes if self._within(y, y.shape, axis)] or axes * (self.old == 1)
        if not axes:
            raise self._refusal(f"the output {shown(name)} has no axis for the batch")
        with layer(*y.node.layers):
            return self._placed(y, y.shape, axes[0], 1, name)

    def _scaled(self, shape: Shape, axis: int) -> Shape:
        return (*shape[:axis], shape[axis] // self.old * self.new, *shape[axis + 1 :])

    def _refusal(self, reason: str) -> ModelError:
        sizes = f"the file's batch size is fixed at {self.old} and cannot become {self.new}"
        return ModelError(f"{sizes}: {reason}. Export the model with a symbolic batch size")


def _input_shapes(node: Node) -> list[Shape]:
    rank = node.types[0].rank if isinstance(node.op, Elementwise | Integer | BroadcastTo) else 0
    return [(1,) * (rank - len(x.shape)) + x.shape for x in node.inputs]


def _free_axes(node: Node, batched: Container[Value]) -> Iterator[_Free]:
    shape, shapes = node.types[0].shape, _input_shapes(node)
    axes, others = range(len(shape)), [None] * (len(shapes) - 1)
    match node.op:
        case Elementwise() | Integer() | BroadcastTo() | Cast():
            pairs = list(zip(node.inputs, shapes, strict=True))
            for a in axes:  # an operand of size 1 that has no batch is broadcast along the new one
                yield _Free(
                    a, [a if own[a] == shape[a] and (x in batched or own[a] != 1) else None for x, own in pairs]
                )
        case Transpose(order):
            yield from (_Free(a, [order[a]]) for a in axes)
        case Concat(axis) | Split(_, axis):
            yield from (_Free(a, [a] * len(shapes)) for a in axes if a != axis)
        case ReduceSum(start, stop):
            yield from (_Free(a, [a]) for a in axes if not start <= a < stop)
        case Slice(ranges) | Pad(ranges):
            yield from (_Free(a, [a, *others]) for a in axes if ranges[a] == range(max(shape[a], shapes[0][a])))
        case Reduce() | CumSum():
            yield from (_Free(a, [a]) for a in (0, 2))
        case Take():
            yield from (_Free(0, [0, None]), _Free(1, [None, 0]), _Free(2, [2, None]))
        case Gather():
            yield from (_Free(a, [None, a]) for a in range(len(shapes[1])))
        case MatMul(transpose_a, transpose_b):
            yield from (_Free(0, [int(transpose_a), None]), _Free(1, [None, int(not transpose_b)]))
        case BatchedMatMul():
            yield _Free(0, [0, 0])
        case Conv() | MaxPool() | AveragePool() | LRN() | PerChannel() | Softmax() | LayerNorm():
            yield _Free(0, [0, *others])
        case ConvInputGrad():
            yield _Free(0, [None, 0])
        case LSTMLayer():
            yield _Free(1, [1, None, 0, 0, 0, None, None, None])


def _resized(op: Op, axis: int, shape: Shape) -> Op:
    """The operator for an output of this shape."""
    if isinstance(op, Slice | Pad):
        op = replace(op, ranges=(*op.ranges[:axis], range(shape[axis]), *op.ranges[axis + 1 :]))
    if isinstance(op, BroadcastTo | Pad):
        return replace(op, shape=shape)
    return replace(op, x=op.x.with_shape(*shape)) if isinstance(op, ConvInputGrad) else op
