"""Binders for the operators that stand for one of several image kernels."""

from collections.abc import Callable, Sequence
from typing import cast

from tazza.backends.cpu.kernels.convolution import launch_direct, launch_gradient
from tazza.backends.cpu.kernels.depthwise import FETCHED_FLOATS, launch_tiles
from tazza.backends.cpu.kernels.strips import launch_strips, suits_strips
from tazza.backends.cpu.kernels.windows import STRIP, launch_depthwise, launch_depthwise_gradient
from tazza.backends.cpu.kernels.winograd import launch_winograd
from tazza.backends.cpu.lowering.filters import PackedConv, has_tiles
from tazza.backends.cpu.runtime.launch import BINDERS, SCRATCH_FLOATS, Launch, binds
from tazza.ir import Array, TensorType
from tazza.ops.convolution import ConvFilterGrad, ConvInputGrad
from tazza.ops.shape import Copy
from tazza.passes.join import Into
from tazza.passes.prologue import Activated

METHODS: dict[str, Callable[[PackedConv, Sequence[Array], Array, int], Launch]] = {
    "direct": launch_direct,
    "depthwise": launch_depthwise,
}


@binds(PackedConv)
def bind_conv(op: PackedConv, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    (x, w, *_), (y,) = inputs, outputs
    if op.method == "depthwise" and has_tiles(op.fused.conv.window):
        return launch_tiles(op, inputs, y, threads, fetches=x.size > FETCHED_FLOATS)
    if suits_strips(op, w, y, threads):
        return launch_strips(op, inputs, y, threads)
    return METHODS.get(op.method, launch_winograd)(op, inputs, y, threads)


@binds(ConvInputGrad, ConvFilterGrad)
def bind_gradient(
    op: ConvInputGrad | ConvFilterGrad, inputs: Sequence[Array], outputs: Sequence[Array], threads: int
) -> Launch:
    (given, dy), (found,) = inputs, outputs
    w = given if isinstance(op, ConvInputGrad) else found
    is_depthwise = (len(w), w.shape[3]) == (op.groups, 1) and w[0].size * STRIP <= SCRATCH_FLOATS
    return (launch_depthwise_gradient if is_depthwise else launch_gradient)(op, given, dy, found, threads)


@binds(Activated)
def bind_activated(op: Activated, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    x, affine, *others = inputs
    return launch_direct(cast(PackedConv, op.op), [x, *others], outputs[0], threads, (affine, op.clamp))


@binds(Into)
def bind_into(op: Into, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> list[Launch]:
    (whole,), operands = outputs, op.own(inputs)
    width = op.op.infer(*[TensorType(x.shape, x.dtype) for x in operands]).shape[-1]
    work = [(op.op, operands, whole[..., op.start : op.start + width])]
    if op.start and inputs[-1].ctypes.data != whole.ctypes.data:  # the plan found no way to work in place
        work.insert(0, (Copy(), inputs[-1:], whole))
    return [cast(Launch, BINDERS[type(inner)](inner, given, [target], threads)) for inner, given, target in work]
