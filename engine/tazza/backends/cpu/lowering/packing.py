"""Operators for weights laid out as the product kernel reads them: in panels one tile wide."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.compiler.tile import TILE_COLUMNS
from tazza.ir import Array, Node, Op, TensorType
from tazza.ops.shape import Lossless
from tazza.passes.fuse import Dense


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
        """Recover the plain operand, of `n` columns, from the packed one."""
        panel, column = np.divmod(self.places(n), TILE_COLUMNS)
        columns = packed[panel, :, column]
        return columns if self.transposed else columns.T


def only_panels(packed: Array, k: int, n: int) -> Array:
    """View the panels of a packed `[k, n]` operand, without whatever follows them."""
    panels = -(-n // TILE_COLUMNS)
    return packed.reshape(-1)[: panels * k * TILE_COLUMNS].reshape(panels, k, TILE_COLUMNS)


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
        panels = only_panels(packed, a.shape[not self.dense.product.transpose_a], self.columns)
        return self.dense.reference(a, Pack(self.dense.product.transpose_b).undo(panels, self.columns), *terms)

    def flops(self, a: TensorType, *_: TensorType) -> int:
        return 2 * a.size * self.columns

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return self.dense.may_overwrite(node, output)
