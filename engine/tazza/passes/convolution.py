"""Convolutions with their channels last take in what follows them: batch norm, a residual, and a clamp."""

import math
from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np

from tazza.ir import FLOAT32, Array, Constant, Net, Node, Op, Parameter, TensorType, Uses, Value, constant, rewrite
from tazza.ops.convolution import Conv, ConvFilterGrad, ConvInputGrad, ConvOp
from tazza.ops.elementwise import Add, Clip, Div, Mul, Relu, Sub, mul
from tazza.ops.linalg import dense, matmul
from tazza.ops.shape import Reshape, flatten, reshape, transpose
from tazza.ops.slicing import flip
from tazza.ops.window import Window

POINT = Window((1, 1))


@dataclass(frozen=True)
class FusedConv(Op):
    """`clamp(conv(x, w, bias) + addend)`. The addend is an input if present."""

    conv: Conv
    clamp: Clip | None = None
    role: str = "Conv"  # of the operator that it stands for

    @property
    def label(self) -> str:
        return self.role

    def infer(self, x: TensorType, w: TensorType, bias: TensorType, *addend: TensorType) -> TensorType:
        return self.conv.infer(x, w, bias)

    def reference(self, x: Array, w: Array, bias: Array, *addend: Array) -> Any:
        y = sum(addend, self.conv.reference(x, w, bias))
        return self.clamp.reference(y)[0] if self.clamp else y

    def flops(self, x: TensorType, w: TensorType, *_: TensorType) -> int:
        return self.conv.flops(x, w)


class Fixed:
    """The values that stay the same from step to step, so that work on them can be hoisted."""

    def __init__(self, net: Net, hoist: bool) -> None:
        self._known: dict[Node, bool] = {target.node: False for target in net.updates}
        self._hoist = hoist

    def __contains__(self, value: Value) -> bool:
        stack, known = [value.node], self._known
        while stack and self._hoist:
            if (node := stack[-1]) in known:
                stack.pop()
            elif unknown := [x.node for x in node.inputs if x.node not in known]:
                stack += unknown
            else:
                is_source = isinstance(node.op, Constant | Parameter)
                known[node] = all(known[x.node] for x in node.inputs) if node.inputs else is_source
        return self._hoist and known[value.node]


def restate_convolutions(net: Net, fixed: Fixed) -> Net:
    """Each convolution, and each gradient that is one, as a `FusedConv`, or else as a matrix product.

    A product packs its operands as it goes, which suits the weights of a 1 x 1 convolution in training.
    """

    def rule(node: Node, uses: Uses) -> Value | None:
        op, y = node.op, node.output
        if not isinstance(op, ConvOp) or y.dtype != FLOAT32:
            return None
        is_product = op.window == POINT and op.groups == 1
        match op, node.inputs:
            case Conv(), (x, w, *bias) if is_product and w not in fixed:
                return dense(x, flatten(w), bias[0] if bias else None, axis=3)
            case Conv() as conv, (x, w, *bias):
                return FusedConv(conv)(x, w, *bias or [no_bias(y)])
            case ConvFilterGrad(), (x, dy) if is_product:
                return reshape(matmul(flatten(dy, 3), flatten(x, 3), transpose_a=True), y.shape)
            case ConvInputGrad(), (w, dy) if is_product:
                return reshape(matmul(flatten(dy, 3), flatten(w)), y.shape)
            case ConvInputGrad(), (w, dy) if window := _reversed(op.window):
                return FusedConv(Conv(window, op.groups, order="NHWC"), role=op.label)(
                    dy, _flipped(w, op.groups), no_bias(y)
                )
        return None

    return rewrite(net, rule)


def fuse_convolutions(net: Net, fixed: Fixed) -> Net:
    def rule(node: Node, uses: Uses) -> Value | None:
        # The later of two convolutions takes the earlier as its addend.
        for y in sorted(node.inputs, key=lambda y: -y.node.serial):
            is_open = isinstance(fused := y.node.op, FusedConv) and not fused.clamp and uses[y] == 1
            if is_open and node.types == (y.type,) and (result := _absorb(y, node, fixed)):
                return result
        return None

    return rewrite(net, rule)


def _absorb(y: Value, reader: Node, fixed: Fixed) -> Value | None:
    op, fused, (x, w, bias, *addend) = reader.op, cast(FusedConv, y.node.op), y.node.inputs
    if isinstance(op, Relu | Clip):
        return replace(fused, clamp=op if isinstance(op, Clip) else Clip(0, math.inf))(*y.node.inputs)
    if not (isinstance(op, Add | Mul) or (op in (Sub(), Div()) and reader.inputs[0] == y)):
        return None
    term = reader.inputs[reader.inputs[0] == y]
    if term.type.size == (term.shape[-1] if term.shape else 1):  # one number for each channel, or for all
        row = reshape(term, (term.type.size,))
        if isinstance(op, Add | Sub):
            return fused(x, w, op(bias, row), *addend)
        if not addend and w in fixed and term in fixed:
            plain, factors = without_factors(w)
            factors = op(factors or constant(np.ones((w.shape[0], 1))), reshape(row, (*row.shape, 1)))
            return fused(x, reshape(mul(flatten(plain), factors), w.shape), op(bias, row))
    return fused(x, w, bias, term) if isinstance(op, Add) and not addend and term.type == y.type else None


def without_factors(w: Value) -> tuple[Value, Value | None]:
    """Filters as they were before each was multiplied by a number, and the column of those numbers."""
    match w.node:
        case Node(Reshape(), (Value(Node(Mul(), (rows, factors))),)):
            if (rows.shape, factors.shape) == (flatten(w).shape, (w.shape[0], 1)):
                return reshape(rows, w.shape), factors
    return w, None


def no_bias(y: Value) -> Value:
    return constant(np.zeros(y.shape[3]))


def _reversed(window: Window) -> Window | None:
    """The window that carries a gradient back, if a convolution can do that."""
    reach = [dilation * (kernel - 1) for dilation, kernel in zip(window.dilation, window.kernel, strict=True)]
    top, left, bottom, right = pads = [most - pad for most, pad in zip(reach * 2, window.pads, strict=True)]
    return replace(window, pads=(top, left, bottom, right)) if window.stride == (1, 1) and min(pads) >= 0 else None


def _flipped(w: Value, groups: int) -> Value:
    """Each filter turned half round, with inputs and outputs swapped."""
    outputs, height, width, inputs = w.shape
    turned = flip(reshape(w, (groups, outputs // groups, height * width, inputs)), 2)
    by_tap = reshape(transpose(turned, (0, 2, 1, 3)), (groups, height * width * outputs // groups, inputs))
    # Packing begins with the same transpose, so the two cancel.
    return reshape(transpose(by_tap, (0, 2, 1)), (groups * inputs, height, width, outputs // groups))
