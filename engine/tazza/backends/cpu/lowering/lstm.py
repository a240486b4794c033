"""The operators for an LSTM layer with packed weights, and for the gradient through its steps."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.backends.cpu.lowering.packing import Pack
from tazza.ir import Array, Node, Op, TensorType
from tazza.recurrent.cell import LSTMLayer, LSTMRecurrenceGrad

PACK_GATES = Pack(transposed=True, gates=4)


@dataclass(frozen=True)
class PackedLSTMLayer(Op):
    """`layer` on `(x, times, lengths, h0, c0, w_rec, w_in, bias)`, with packed weights.

    Without the last two, `x` has been through them already. Of every h, every c and every gate, it gives the first
    `kept`; if that is only h, the last c follows.
    """

    layer: LSTMLayer
    kept: int

    @property
    def label(self) -> str:
        return self.layer.label

    def infer(self, *inputs: TensorType) -> Any:
        h_all, c_all, gates = self.layer.infer(*inputs)
        return (h_all, c_all, gates)[: self.kept] if self.kept > 1 else (h_all, c_all.with_shape(1, *c_all.shape[1:]))

    def reference(self, *inputs: Array) -> list[Array]:
        x, times, lengths, h, c, w_rec, *input_weights = inputs
        width = 4 * h.shape[1]
        if input_weights:
            w_in, bias = PACK_GATES.undo(input_weights[0], width), input_weights[1]
        else:
            w_in, bias = np.eye(width, dtype=x.dtype), np.zeros(width, x.dtype)
        outputs = self.layer.reference(x, times, lengths, h, c, w_in, PACK_GATES.undo(w_rec, width), bias)
        return outputs[: self.kept] if self.kept > 1 else [outputs[0], outputs[1][-1:]]

    def flops(self, x: TensorType, *others: TensorType) -> int:
        return self.layer.flops(x if len(others) > 5 else x.with_shape(*x.shape[:2], 0), *others)

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return (0,) if output == 2 and len(node.inputs) == 6 else ()


@dataclass(frozen=True)
class PackedRecurrenceGrad(Op):
    """`recurrence` with packed weights. Unless `to_start`, it skips a product, and h0's gradient is undefined."""

    recurrence: LSTMRecurrenceGrad
    to_start: bool

    @property
    def label(self) -> str:
        return self.recurrence.label

    def infer(self, *inputs: TensorType) -> Any:
        return self.recurrence.infer(*inputs)

    def reference(self, *inputs: Array) -> list[Array]:
        w_rec = Pack(transposed=False).undo(inputs[5], inputs[3].shape[1])
        return self.recurrence.reference(*inputs[:5], w_rec, *inputs[6:])

    def flops(self, gates: TensorType, *others: TensorType) -> int:
        products = max(gates.shape[0] - (not self.to_start), 0)
        return self.recurrence.flops(gates.with_shape(products, *gates.shape[1:]), *others)

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return () if output else (0,)
