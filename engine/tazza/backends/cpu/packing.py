"""Operators for weights laid out as the product kernel reads them: in panels one tile wide."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.backends.cpu.host import LANES
from tazza.backends.cpu.tile import TILE_COLUMNS
from tazza.ir import Array, Node, Op, TensorType
from tazza.passes.fuse import Dense
from tazza.recurrent.cell import LSTMLayer


@dataclass(frozen=True)
class Pack(Op):
    """The right operand of a product, `[k, n]` or transposed, as `[panel, k, TILE_COLUMNS]`, padded with zeros.

    With several `gates`, the columns are that many blocks, and the panels take one vector from each block in turn.
    One tile then holds all the gates of some LSTM units.
    """

    transposed: bool
    gates: int = 1

    def sizes(self, b: TensorType) -> tuple[int, int]:
        k, n = b.shape[::-1] if self.transposed else b.shape
        return k, n

    def places(self, n: int) -> Array:
        """Where each of `n` columns goes."""
        gate, unit = np.divmod(np.arange(n), max(n // self.gates, 1))
        return np.asarray((unit // LANES * self.gates + gate) * LANES + unit % LANES)

    def infer(self, b: TensorType) -> TensorType:
        k, n = self.sizes(b)
        columns = -(-n // (self.gates * LANES)) * self.gates * LANES
        return b.with_shape(-(-columns // TILE_COLUMNS), k, TILE_COLUMNS)

    def reference(self, b: Array) -> Array:
        panels, k, _ = self.infer(TensorType(b.shape, b.dtype)).shape
        plain, wide = b.T if self.transposed else b, np.zeros((k, panels * TILE_COLUMNS), b.dtype)
        wide[:, self.places(plain.shape[1])] = plain
        return wide.reshape(k, panels, TILE_COLUMNS).transpose(1, 0, 2)

    def undo(self, packed: Array, n: int) -> Array:
        panels, k, _ = packed.shape
        plain = packed.transpose(1, 0, 2).reshape(k, panels * TILE_COLUMNS)[:, self.places(n)]
        return plain.T if self.transposed else plain


@dataclass(frozen=True)
class PackedDense(Op):
    """`dense` on a packed right operand of `columns` columns."""

    dense: Dense
    columns: int

    @property
    def label(self) -> str:
        return self.dense.label

    def infer(self, a: TensorType, packed: TensorType, *terms: TensorType) -> TensorType:
        return a.with_shape(a.shape[self.dense.product.transpose_a], self.columns)

    def reference(self, a: Array, packed: Array, *terms: Array) -> Any:
        return self.dense.reference(a, Pack(self.dense.product.transpose_b).undo(packed, self.columns), *terms)

    def flops(self, a: TensorType, *_: TensorType) -> int:
        return 2 * a.size * self.columns

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return self.dense.may_overwrite(node, output)


PACK_GATES = Pack(transposed=True, gates=4)


@dataclass(frozen=True)
class PackedLSTMLayer(Op):
    """`layer` on packed weights. It gives the gates only if they are to be kept."""

    layer: LSTMLayer
    keep_gates: bool

    @property
    def label(self) -> str:
        return self.layer.label

    def infer(self, *inputs: TensorType) -> Any:
        return self.layer.infer(*inputs)[: 2 + self.keep_gates]

    def reference(self, *inputs: Array) -> list[Array]:
        x, times, lengths, h, c, w_in, w_rec, bias = inputs
        w_in, w_rec = PACK_GATES.undo(w_in, len(bias)), PACK_GATES.undo(w_rec, len(bias))
        return self.layer.reference(x, times, lengths, h, c, w_in, w_rec, bias)[: 2 + self.keep_gates]

    def flops(self, *inputs: TensorType) -> int:
        return self.layer.flops(*inputs)
