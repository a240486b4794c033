"""Binders for the operators that stand for one of several image kernels."""

from collections.abc import Sequence
from typing import cast

from tazza.backends.cpu.filters import PackedConv
from tazza.backends.cpu.kernels.convolution import launch_direct
from tazza.backends.cpu.kernels.windows import launch_depthwise
from tazza.backends.cpu.kernels.winograd import launch_winograd
from tazza.backends.cpu.launch import BINDERS, Launch, binds
from tazza.ir import Array, TensorType
from tazza.ops.shape import Copy
from tazza.passes.join import Into

METHODS = {"direct": launch_direct, "depthwise": launch_depthwise}


@binds(PackedConv)
def bind_conv(op: PackedConv, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    return METHODS.get(op.method, launch_winograd)(op, inputs, outputs[0], threads)


@binds(Into)
def bind_into(op: Into, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> list[Launch]:
    (whole,), own = outputs, op.own(inputs)
    width = op.op.infer(*[TensorType(each.shape, each.dtype) for each in own]).shape[-1]
    work = [(op.op, own, whole[..., op.start : op.start + width])]
    if op.start and inputs[-1].ctypes.data != whole.ctypes.data:  # the plan found no way to work in place
        work.insert(0, (Copy(), inputs[-1:], whole))
    return [cast(Launch, BINDERS[type(each)](each, given, [target], threads)) for each, given, target in work]
