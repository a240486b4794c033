"""Operators for weights laid out as the product kernel reads them: in panels one tile wide."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.backends.cpu.host import LANES
from tazza.backends.cpu.tile import TILE_COLUMNS
from tazza.ir import Array, Node, Op, TensorType
from tazza.ops.shape import Lossless
from tazza.passes.fuse import Dense
from tazza.recurrent.cell import LSTMLayer


@dataclass(frozen=True)
class Pack(Lossless):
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

    def recover(self, y: Array, x: TensorType) -> Array:
        return self.undo(y, self.sizes(x)[1])

    def undo(self, packed: Array, n: int) -> Array:
        panel, column = np.divmod(self.places(n), TILE_COLUMNS)
        columns = packed[panel, :, column]
        return columns if self.transposed else columns.T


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
        x, times, lengths, h, c, w_rec, *from_below = inputs
        width = 4 * h.shape[1]
        if from_below:
            w_in, bias = PACK_GATES.undo(from_below[0], width), from_below[1]
        else:
            w_in, bias = np.eye(width, dtype=x.dtype), np.zeros(width, x.dtype)
        outputs = self.layer.reference(x, times, lengths, h, c, w_in, PACK_GATES.undo(w_rec, width), bias)
        return outputs[: self.kept] if self.kept > 1 else [outputs[0], outputs[1][-1:]]

    def flops(self, x: TensorType, *others: TensorType) -> int:
        return self.layer.flops(x if len(others) > 5 else x.with_shape(*x.shape[:2], 0), *others)

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return (0,) if output == 2 and len(node.inputs) == 6 else ()
