"""Kernels, and a kernel's call on slots.

A kernel is `function(call, *inputs)`, on dense row-major tensors. It gives one tensor for each output: a new one, or
the one in `call.outs`, but never an input or a view of one. It may differ from the output in its element type, its
strides and the way that its elements are cut into dimensions. It must not read from a GPU, or upload to one.

    @kernel(Negate)
    def negate(call: Call, x: Tensor) -> Tensor:
        return torch.neg(x, out=call.out)
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from tazza.backends.pytorch.device import Device
from tazza.backends.pytorch.slots import Opaque, Slot
from tazza.errors import RangeError, UsageError
from tazza.ir import Node, Op
from tazza.ops.checks import require_range

Kernel = Callable[..., Any]
Binder = Callable[[Any, Node, Device], Kernel]
K = TypeVar("K", bound=Kernel)

BINDERS: dict[type[Op], Binder] = {}


def binds(*kinds: type[Op]) -> Callable[[Binder], Binder]:
    """Registers `binder(op, node, device)`, which does what is needed only once, and gives the kernel."""

    def register(binder: Binder) -> Binder:
        BINDERS.update(dict.fromkeys(kinds, binder))
        return binder

    return register


def kernel(*kinds: type[Op]) -> Callable[[K], K]:
    def register(function: K) -> K:
        binds(*kinds)(lambda op, node, device: function)
        return function

    return register


class Check(NamedTuple):
    """Indices that a step has used, and whether any was out of range. The host looks only after the step."""

    op: Op
    what: str
    low: int
    stop: int
    indices: Tensor
    failed: Tensor

    def report(self) -> None:
        require_range(self.op, self.what, self.indices.cpu().numpy(), self.low, self.stop)


class Call:
    """One step of a program. While its kernel runs, `outs` has for each output the tensor that it should end in,
    or None if a new one will do. Where the operator may overwrite an input, that can be the very input.
    """

    def __init__(self, node: Node, inputs: Sequence[Slot], outputs: Sequence[Slot], device: Device) -> None:
        binder = next((BINDERS[kind] for kind in type(node.op).__mro__ if kind in BINDERS), None)
        if not binder:
            raise UsageError(f"the pytorch backend has no kernel for {node.op.label}; use another backend")
        self.node, self.device = node, device
        self.op: Any = node.op
        self.inputs, self.outputs = [self._usable(x) for x in inputs], [self._usable(y) for y in outputs]
        self.temporaries = list({slot.cell: None for slot in (*self.inputs, *self.outputs) if not slot.cell.lasting})
        self.outs: list[Any] = []
        self.check: Check | None = None
        self._kernel = binder(node.op, node, device)
        places: dict[int, list[int]] = {}
        for position, x in enumerate(self.inputs):
            places.setdefault(x.address, []).append(position)
        self._overwritten = [places.get(y.address, []) for y in self.outputs]

    def __call__(self) -> None:
        tensors, place = [x.read() for x in self.inputs], self.device.place
        outs = self.outs = []
        for y, shared in zip(self.outputs, self._overwritten, strict=True):
            if not shared:
                outs.append(y.target(place))
            else:  # torch refuses to write over an input that it sees in another shape
                outs.append(tensors[shared[0]] if all(tensors[k].shape == y.shape for k in shared) else None)
        try:
            results = self._kernel(self, *tensors)
        finally:
            self.outs = []
        if isinstance(results, Tensor | Opaque):
            results = (results,)
        for y, out, result in zip(self.outputs, outs, results, strict=True):
            if result is not out and y.size:
                y.write(result)

    @property
    def out(self) -> Tensor | None:
        return self.outs[0]

    def empty(self, index: int = 0) -> Tensor:
        """Memory for an output."""
        if (out := self.outs[index]) is not None:
            return out
        y = self.outputs[index]
        return torch.empty(y.shape, dtype=y.torch_dtype, device=self.device.place)

    def starting_as(self, x: Tensor, index: int = 0) -> Tensor:
        """Memory for an output that holds `x`, to be changed in place."""
        return x if self.outs[index] is x else self.empty(index).copy_(x)

    def checked(self, what: str, indices: Tensor, low: int, stop: int) -> Tensor:
        """The indices as an int64 vector, counted from the front and forced into range, which fails the step."""
        given = indices.to(torch.int64, copy=True).view(-1)
        if not len(given):
            return given
        if not stop:
            raise RangeError(f"{self.op.label}: every {what} is out of range, since there is nothing to choose from")
        safe = given.clamp(low, stop - 1)
        self.check = Check(self.op, what, low, stop, given, (safe != given).any())
        return safe.remainder_(stop) if low else safe

    def _usable(self, slot: Slot) -> Slot:
        """No step makes an empty tensor."""
        if slot.size:
            return slot
        return Slot.of(torch.empty(slot.shape, dtype=slot.torch_dtype, device=self.device.place), slot.dtype)
