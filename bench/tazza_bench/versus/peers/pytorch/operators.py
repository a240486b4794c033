"""The engine's inference operators as calls of torch."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.nn import functional

from tazza.ir import Node
from tazza.ops.integer import Integer
from tazza_bench.versus.peers.pytorch.common import Tensor
from tazza_bench.versus.peers.registry import Unsuited

# The operators whose results are never views, and so may be overwritten.
FRESH = ("Conv", "MatMul", "BatchedMatMul", "Add", "Sub", "Mul", "Div", "Relu", "Concat", "LayerNorm")


def call(node: Node, inputs: Sequence[Tensor]) -> Any:
    """Apply torch's counterpart of a node's operator to these inputs."""
    if node.op.label in PLAIN:
        return PLAIN[node.op.label](*inputs)
    if isinstance(node.op, Integer):
        return INTEGER[node.op.operation](*inputs).long()
    if node.op.label not in CALLS:
        raise Unsuited(f"the model's {node.op.label} operator has no translation to PyTorch")
    return CALLS[node.op.label](node.op, node, *inputs)


def to_nchw(op: Any, x: Tensor) -> Tensor:
    return x if op.order == "NCHW" else x.permute(0, 3, 1, 2)


def from_nchw(op: Any, x: Tensor) -> Tensor:
    return x if op.order == "NCHW" else x.permute(0, 2, 3, 1)


def padded(window: Any, x: Tensor, value: float = 0.0, most: Sequence[float] = (math.inf,) * 2) -> tuple[Tensor, Any]:
    """The images, and the padding that is left to the kernel, which pads opposite sides alike and by at `most`."""
    top, left, bottom, right = window.pads
    if (top, left) == (bottom, right) and top <= most[0] and left <= most[1]:
        return x, (top, left)
    return functional.pad(x, (left, right, top, bottom), value=value), (0, 0)


def _convolution(op: Any, node: Node, x: Tensor, w: Tensor, b: Tensor = None) -> Tensor:
    images, pads = padded(op.window, to_nchw(op, x))
    return from_nchw(op, torch.conv2d(images, to_nchw(op, w), b, op.window.stride, pads, op.window.dilation, op.groups))


def _max_pool(op: Any, node: Node, x: Tensor) -> Tensor:
    window, x = op.window, to_nchw(op, x)
    (top, left, *_), halves = window.pads, [size // 2 for size in window.kernel]
    if window.pads[:2] != window.pads[2:] and top <= halves[0] and left <= halves[1]:  # as Caffe's pooling is
        rounded_up = window.kernel, window.stride, (top, left), window.dilation, True
        trial = functional.max_pool2d(torch.zeros(1, 1, *op.sizes(node.inputs[0].type)[2:]), *rounded_up)
        if tuple(trial.shape[2:]) == tuple(op.sizes(node.output.type)[2:]):
            return from_nchw(op, functional.max_pool2d(x, *rounded_up))
    x, pads = padded(window, x, -math.inf, halves)
    return from_nchw(op, functional.max_pool2d(x, window.kernel, window.stride, pads, window.dilation))


def _average_pool(op: Any, node: Node, x: Tensor) -> Tensor:
    window, x = op.window, to_nchw(op, x)
    if tuple(op.sizes(node.inputs[0].type)[2:]) == window.kernel and not any(window.pads):
        return from_nchw(op, functional.adaptive_avg_pool2d(x, 1))
    images, pads = padded(window, x, 0.0, [size // 2 for size in window.kernel])
    if window.dilation != (1, 1):
        raise Unsuited("PyTorch has no dilated average pooling")
    means = functional.avg_pool2d(images, window.kernel, window.stride, pads, False, op.count_pads)
    if images is not x and not op.count_pads:
        ones, _ = padded(window, torch.ones_like(x[:1, :1]), 0.0, (-1, -1))
        means = means / functional.avg_pool2d(ones, window.kernel, window.stride)
    return from_nchw(op, means)


def _lrn(op: Any, node: Node, x: Tensor) -> tuple[Tensor, Tensor]:
    """Local response normalisation, with its scale, which torch's own function does not give."""
    x, channels = to_nchw(op, x), op.sizes(node.output.type)[1]
    squares = functional.pad(x * x, (0, 0, 0, 0, op.size // 2, op.size // 2))
    total, *others = (squares.narrow(1, k, channels) for k in range(op.size))
    for k, other in enumerate(others):
        total = total.add_(other) if k else total + other
    scale = (total * (op.alpha / op.size)).add_(op.bias)
    return from_nchw(op, scale.log().mul_(-op.beta).exp_().mul_(x)), from_nchw(op, scale)


def _slice(op: Any, node: Node, x: Tensor) -> Tensor:
    rising = [each if each.step > 0 else each[::-1] for each in op.ranges]
    part = x[tuple(slice(each.start, each.stop, each.step) for each in rising)]
    return part.flip(falling) if (falling := [axis for axis, each in enumerate(op.ranges) if each.step < 0]) else part


def _pad(op: Any, node: Node, x: Tensor, fill: Tensor) -> Tensor:
    if any(each.step != 1 for each in op.ranges):
        raise Unsuited("PyTorch has no padding between elements")
    sides = [
        side
        for each, size in zip(op.ranges[::-1], op.shape[::-1], strict=True)
        for side in (each.start, size - each.stop)
    ]
    fixed: Any = node.inputs[1].node.op
    if fixed.label != "Constant":
        raise Unsuited("PyTorch pads only with a fixed number")
    return functional.pad(x, sides, value=fixed.reference().item())


def _gather(op: Any, node: Node, table: Tensor, indices: Tensor) -> Tensor:
    return functional.embedding(indices, table) if len(node.inputs[0].shape) == 2 else table[indices]


def _attention(op: Any, node: Node, q: Tensor, k: Tensor, v: Tensor, *extras: Tensor) -> tuple[Tensor, None]:
    """Attention, without the second output, which only its gradient reads."""
    (mask, position), (queries, heads), (keys, groups) = (
        op.mask_and_position(extras),
        *(x.shape[1:3] for x in node.inputs[:2]),
    )
    if position is not None:
        raise Unsuited("attention over a cache is not translated to PyTorch")
    is_causal = op.causal and mask is None and queries == keys  # torch would align the queries with the first keys
    if op.causal and not is_causal:
        ahead = q.new_full((queries, keys), -math.inf).triu(keys - queries + 1)
        mask = ahead if mask is None else mask + ahead
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    y = functional.scaled_dot_product_attention(q, k, v, mask, 0, is_causal, scale=op.scale, enable_gqa=heads != groups)
    return y.transpose(1, 2), None


def _rotary(op: Any, node: Node, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    width = node.inputs[1].shape[-1]
    first, second = (x[..., each] for each in op.pair_slices(width))
    partners = torch.stack([-second, first], -1 if op.interleaved else -2).flatten(-2)
    turned = torch.addcmul(x[..., :width] * cos, partners, sin)
    return turned if width == node.output.shape[-1] else torch.cat([turned, x[..., width:]], -1)


PLAIN: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name.lower()) for name in ("Add", "Sub", "Mul", "Div", "Pow", "Maximum", "Minimum")},
    **{name: getattr(torch, name.lower()) for name in ("Sqrt", "Exp", "Log", "Erf", "Sin", "Cos", "Floor")},
    **{name: getattr(torch, name.lower()) for name in ("Relu", "Sigmoid", "Tanh")},
    **dict.fromkeys(("Copy", "StopGradient"), operator.pos),
    "HardSwish": functional.hardswish,
    "Silu": functional.silu,
    "SwiGlu": lambda gate, up: functional.silu(gate).mul_(up),
    "IfLess": lambda a, b, then, otherwise: torch.where(a < b, then, otherwise),
    "IfEqual": lambda a, b, then, otherwise: torch.where(a == b, then, otherwise),
}

INTEGER: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in ("add", "sub", "mul", "maximum", "minimum", "less")},
    "div": lambda a, b: torch.div(a, b, rounding_mode="trunc"),
    "mod": torch.remainder,
    "equal": torch.eq,
}
REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "amax", "minimum": "amin"}

CALLS: dict[str, Callable[..., Any]] = {
    "Conv": _convolution,
    "MaxPool": _max_pool,
    "AveragePool": _average_pool,
    "LRN": _lrn,
    "Slice": _slice,
    "Pad": _pad,
    "Gather": _gather,
    "Attention": _attention,
    "Rotary": _rotary,
    "MatMul": lambda op, _, a, b: torch.mm(a.t() if op.transpose_a else a, b.t() if op.transpose_b else b),
    "BatchedMatMul": lambda op, _, a, b: torch.bmm(a, b.transpose(1, 2) if op.transpose_b else b),
    "Softmax": lambda op, _, x: x.log_softmax(1) if op.log else x.softmax(1),
    "LayerNorm": lambda op, node, x, scale, b: functional.layer_norm(x, node.output.shape[1:], scale, b, op.epsilon),
    "RMSNorm": lambda op, node, x, scale: functional.rms_norm(x, node.output.shape[1:], scale, op.epsilon),
    "Clip": lambda op, _, x: x.clamp(op.low, op.high),
    "LeakyRelu": lambda op, _, x: functional.leaky_relu(x, op.slope),
    "HardSigmoid": lambda op, _, x: (x * op.slope).add_(op.offset).clamp_(0, 1),
    "Gelu": lambda op, _, x: functional.gelu(x, approximate="tanh" if op.approximate else "none"),
    "Reshape": lambda op, _, x: x.reshape(op.shape),
    "Transpose": lambda op, _, x: x.permute(op.axes),
    "BroadcastTo": lambda op, _, x: x.expand(op.shape),
    "Concat": lambda op, _, *xs: torch.cat(xs, op.axis),
    "Split": lambda op, _, x: [x.narrow(op.axis, sum(op.sizes[:k]), size) for k, size in enumerate(op.sizes)],
    "Cast": lambda op, node, x: x.to(getattr(torch, node.output.dtype.name)),
    "ReduceSum": lambda op, _, x: x.sum(tuple(range(op.start, op.stop)), keepdim=True) if op.stop > op.start else x,
    "Reduce": lambda op, _, x: getattr(x, REDUCTIONS[op.combination])(1, keepdim=True),
    "CumSum": lambda op, _, x: x.cumsum(1),
    "Take": lambda op, _, x, indices: x[:, indices],
}
