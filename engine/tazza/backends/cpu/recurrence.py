"""The operator for the way back through an LSTM layer's steps."""

from dataclasses import dataclass
from typing import Any

from tazza.backends.cpu.packing import Pack
from tazza.ir import Array, Node, Op, TensorType
from tazza.recurrent.cell import LSTMRecurrenceGrad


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
