"""Matrix products and convolutions: the operators that a precision and reordered weights concern."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tazza.backends.pytorch import torch_internals
from tazza.backends.pytorch.calls import Call, Kernel, binds, kernel
from tazza.backends.pytorch.device import Device
from tazza.backends.pytorch.kernels.images import blank, cropped, from_nchw, is_even, padded, padded_sizes, to_nchw
from tazza.backends.pytorch.slots import Opaque
from tazza.ir import FLOAT32, Node, Op, Shape, TensorType
from tazza.ops.convolution import Conv, ConvFilterGrad, ConvInputGrad, ConvOp
from tazza.ops.elementwise import Clip, Relu, Sigmoid, Tanh
from tazza.ops.linalg import BatchedMatMul, MatMul
from tazza.passes.convolution import FusedConv
from tazza.passes.fuse import Dense

# MKL reserves 8 MB more for each packed matrix, and gains nothing on a few rows.
LEAST_PACKED_ELEMENTS, LEAST_PACKED_ROWS = 1 << 19, 16
ACTIVATIONS = {None: "none", Relu(): "relu", Sigmoid(): "sigmoid", Tanh(): "tanh"}


@dataclass(frozen=True)
class Reorder(Op):
    """Weights in the precision and the layout in which `reader` wants them, for inputs of `shape`."""

    reader: Conv | MatMul
    shape: Shape

    def infer(self, w: TensorType) -> TensorType:
        return w

    @property
    def rows(self) -> int:
        return self.shape[isinstance(self.reader, MatMul) and self.reader.transpose_a]

    def pays(self, w: TensorType, device: Device) -> bool:
        if w.dtype != FLOAT32 or not w.size or not math.prod(self.shape):
            return False
        if device.library == "onednn" or device.precision == "bfloat16":
            return True
        is_large = (
            isinstance(self.reader, MatMul) and w.size >= LEAST_PACKED_ELEMENTS and self.rows >= LEAST_PACKED_ROWS
        )
        return is_large and device.library == "aten" and torch_internals.mkl_linear is not None


@kernel(Reorder)
def reorder(call: Call, w: Tensor) -> Opaque:
    op, shape, w = call.op.reader, call.op.shape, call.device.operand(w)
    if call.device.library != "onednn" and w.dtype == torch.bfloat16:
        return Opaque([w])
    if isinstance(op, MatMul):
        w = w if op.transpose_b else w.t().contiguous()
        if call.device.library == "onednn":
            return Opaque([torch_internals.reorder_linear_weight(w, call.op.rows)])
        # The product also wants the plain matrix, but only for its shape.
        return Opaque(
            [torch_internals.mkl_reorder_linear_weight(w, call.op.rows), w.new_full((), math.nan).expand(w.shape)]
        )
    sizes = op.sizes(TensorType(shape, FLOAT32))
    sizes = sizes if is_even(op.window) else padded_sizes(op.window, sizes)
    return Opaque([torch_internals.reorder_convolution_weight(to_nchw(op, w), *_geometry(op), sizes)])


def _operands(device: Device, *xs: Tensor | Opaque) -> list[Tensor]:
    return [x[0] if isinstance(x, Opaque) else device.operand(x) for x in xs]


def _by_onednn(node: Node, device: Device) -> bool:
    return device.library == "onednn" and node.output.dtype == FLOAT32 and all(x.type.size for x in node.inputs)


@binds(MatMul, Dense)
def dense(op: MatMul | Dense, node: Node, device: Device) -> Kernel:
    whole = op if isinstance(op, Dense) else Dense(op)
    product, activation = whole.product, ACTIVATIONS[whole.activation]
    activate = getattr(torch, f"{activation}_") if whole.activation else lambda y: y
    is_narrow = device.precision == "bfloat16" and node.output.dtype == FLOAT32

    def finish(y: Tensor, terms: Sequence[Tensor]) -> Tensor:
        y = y.float()
        for term in terms:
            y.add_(term)
        return activate(y)

    def by_onednn(call: Call, a: Tensor, b: Tensor | Opaque, *terms: Tensor) -> Tensor:
        a, b = _operands(device, a, b)
        a, b = a.t() if product.transpose_a else a, b if product.transpose_b or b.is_mkldnn else b.t()
        if is_narrow or whole.addend:
            return finish(torch_internals.linear_pointwise(a, b, None, "none", [], ""), terms)
        return torch_internals.linear_pointwise(a, b, terms[0].view(-1) if terms else None, activation, [], "")

    def by_aten(call: Call, a: Tensor, b: Any, *terms: Tensor) -> Tensor:
        a, b = _operands(device, a, b) if is_narrow else (a, b)
        a = a.t() if product.transpose_a else a
        if isinstance(b, Opaque):
            return finish(torch_internals.mkl_linear(a, *b, None, len(a)), terms)
        b = b.t() if product.transpose_b else b
        if is_narrow:
            return finish(torch.mm(a, b), terms)
        y = torch.addmm(terms[-1], a, b, out=call.out) if terms else torch.mm(a, b, out=call.out)
        return activate(y.add_(terms[0]) if len(terms) > 1 else y)

    return by_onednn if _by_onednn(node, device) else by_aten


@kernel(BatchedMatMul)
def batched(call: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = _operands(call.device, a, b)
    return torch.bmm(a, b.mT if call.op.transpose_b else b)


def _geometry(op: ConvOp) -> tuple[Sequence[int], Sequence[int], Sequence[int], int]:
    """Padding, stride, dilation and groups. Uneven padding is added beforehand."""
    window = op.window
    return window.pads[:2] if is_even(window) else (0, 0), window.stride, window.dilation, op.groups


def _images(op: ConvOp, x: Tensor) -> Tensor:
    return to_nchw(op, x) if is_even(op.window) else padded(op.window, to_nchw(op, x))


@binds(Conv, FusedConv)
def convolution(op: Conv | FusedConv, node: Node, device: Device) -> Kernel:
    conv, clamp = (op.conv, op.clamp) if isinstance(op, FusedConv) else (op, None)
    padding, stride, dilation, groups = geometry = _geometry(conv)
    is_narrow = device.precision == "bfloat16" and node.output.dtype == FLOAT32
    is_relu = clamp == Clip(0, math.inf)

    def finish(y: Tensor, addend: Tensor | None) -> Tensor:
        y = y if addend is None else y.add_(addend)
        return y.clamp_(clamp.low, clamp.high) if clamp else y

    def of_nothing(
        call: Call, x: Tensor, w: Tensor, bias: Tensor | None = None, addend: Tensor | None = None
    ) -> Tensor:
        y = call.empty().zero_()
        return finish(y if bias is None else y.add_(bias[:, None, None] if conv.order == "NCHW" else bias), addend)

    def run(call: Call, x: Tensor, w: Tensor, bias: Tensor | None = None, addend: Tensor | None = None) -> Tensor:
        x, w = _operands(device, x, w)
        x, w = _images(conv, x), w if w.is_mkldnn else to_nchw(conv, w)
        bias = bias if bias is None else device.operand(bias)
        if not by_onednn:
            y = torch.convolution(x, w, bias, stride, padding, dilation, False, (0, 0), groups)
        elif is_relu and addend is None:
            return from_nchw(conv, torch_internals.convolution_pointwise(x, w, bias, *geometry, "relu", [], ""))
        elif is_relu and not is_narrow:
            fused = torch_internals.convolution_pointwise_binary
            return from_nchw(conv, fused(x, to_nchw(conv, addend), w, bias, *geometry, "add", None, "relu", [], ""))
        else:
            y = torch_internals.convolution_pointwise(x, w, bias, *geometry, "none", [], "")
        return finish(from_nchw(conv, y.float() if is_narrow else y), addend)

    by_onednn = _by_onednn(node, device)
    return run if all(x.type.size for x in node.inputs) else of_nothing


def _backward(op: ConvOp, dy: Tensor, x: Tensor, w: Tensor, wanted: int) -> Tensor:
    padding, stride, dilation, groups = _geometry(op)
    mask = [k == wanted for k in range(3)]
    backward = torch.ops.aten.convolution_backward.default
    return backward(to_nchw(op, dy), x, w, None, stride, padding, dilation, False, (0, 0), groups, mask)[wanted]


@kernel(ConvInputGrad)
def input_gradient(call: Call, w: Tensor, dy: Tensor) -> Tensor:
    if not dy.numel():
        return call.empty().zero_()
    op, (w, dy) = call.op, _operands(call.device, w, dy)
    sizes = op.sizes(op.x) if is_even(op.window) else padded_sizes(op.window, op.sizes(op.x))
    dx = _backward(op, dy, blank(op, dy, *sizes), to_nchw(op, w), 0)
    return from_nchw(op, dx if is_even(op.window) else cropped(op.window, dx))


@kernel(ConvFilterGrad)
def filter_gradient(call: Call, x: Tensor, dy: Tensor) -> Tensor:
    if not x.numel():
        return call.empty().zero_()
    op, (x, dy) = call.op, _operands(call.device, x, dy)
    return from_nchw(op, _backward(op, dy, _images(op, x), blank(op, dy, *op.sizes(call.node.types[0])), 1))
