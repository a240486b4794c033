"""The operators of the adder method, which `kernels/adder_gemm.py` runs, and the choice of the products that use it."""

import math
from dataclasses import dataclass

import numpy as np

from tazza.backends.cpu.compiler.adder_tile import GROUP, MOST_DEPTH, TURN
from tazza.backends.cpu.compiler.processor import HAS_SPARE_ADDERS
from tazza.backends.cpu.compiler.tile import TILE_COLUMNS
from tazza.backends.cpu.lowering.packing import Pack, PackedDense, only_panels
from tazza.ir import FLOAT32, Array, Net, Node, TensorType, Uses, Value, rewrite
from tazza.passes.convolution import Fixed
from tazza.passes.fuse import Dense
from tazza.passes.simplify import simplify

# The left operand is copied and each result is checked. In a smaller product that eats up the gain.
LEAST_ROWS, LEAST_COLUMNS, LEAST_DEPTH = 32, 192, 192
LEAST_ROWS_TO_PACK = 192  # for a right operand that must be packed and measured in each step

# A filter bank or an identity gives results far smaller than its operands' lengths, and the method would lose their
# digits. Such a panel is sparse: over SPARSE_SHARE of its elements are negligible beside the others in their columns.
SPARSE_SHARE = 1 / 16
NEGLIGIBLE = 1e-6  # a square, beside the column's mean square
SAMPLING = 7  # one depth in so many is looked at


def block_depth_for(k: int) -> int:
    """Cut a depth into the fewest blocks, of whole groups and nearly equal."""
    return math.ceil(k / math.ceil(k / MOST_DEPTH) / GROUP) * GROUP


@dataclass(frozen=True)
class MeasuredPack(Pack):
    """`Pack`'s panels as the rows of one matrix, and then two rows for each block of the depth and each panel.

    The first has each column's surplus in that block, negated. The second has its squared length, or 0 if the panel
    is sparse there.
    """

    def infer(self, b: TensorType) -> TensorType:
        panels, k, _ = super().infer(b).shape
        return b.with_shape(panels * (k + 2 * math.ceil(k / block_depth_for(k))), TILE_COLUMNS)

    def reference(self, b: Array) -> Array:
        panels = Pack(self.transposed).reference(b)
        rows, depth = [panels], block_depth_for(panels.shape[1])
        for first in range(0, panels.shape[1], depth):
            block = panels[:, first : first + depth]
            b0, b1, _, b3, b4, _ = (block[:, p : block.shape[1] // GROUP * GROUP : TURN] for p in range(TURN))
            squares = block * block
            negligible = squares[:, ::SAMPLING] < NEGLIGIBLE * squares.mean(1, keepdims=True)
            squares[negligible.mean((1, 2)) > SPARSE_SHARE] = 0
            rows.append(np.stack([(b3 * b4 - b0 * b1).sum(1), squares.sum(1)], axis=1))
        return np.concatenate([row.reshape(-1, TILE_COLUMNS) for row in rows])

    def recover(self, y: Array, x: TensorType) -> Array:
        return super().recover(only_panels(y, *self.sizes(x)), x)


class AdderDense(PackedDense):
    """A product with a `MeasuredPack`, of which the vector adders do a third."""


def measure_weights(net: Net, fixed: Fixed) -> Net:
    """Measure each large weight as it is packed, whatever its rows here, so that all programs share one form of it."""

    def rule(node: Node, uses: Uses) -> Value | None:
        match node:
            case Node(PackedDense(dense, n), (a, Value(Node(Pack(), (b,))), *terms)) if _is_large(node) and b in fixed:
                kind = AdderDense if node.output.shape[0] >= LEAST_ROWS else PackedDense
                return kind(dense, n)(a, MeasuredPack(dense.product.transpose_b)(b), *terms)
        return None

    return simplify(rewrite(net, rule)) if HAS_SPARE_ADDERS else net


def use_adders(net: Net) -> Net:
    """Use the method for the other large products, if they have enough rows to pay for measuring."""

    def rule(node: Node, uses: Uses) -> Value | None:
        match node:
            case Node(Dense() as dense, (a, b, *terms)) | Node(
                PackedDense(dense), (a, Value(Node(Pack(), (b,))), *terms)
            ) if _is_large(node) and node.output.shape[0] >= LEAST_ROWS_TO_PACK:
                return AdderDense(dense, node.output.shape[1])(a, MeasuredPack(dense.product.transpose_b)(b), *terms)
        return None

    return simplify(rewrite(net, rule)) if HAS_SPARE_ADDERS else net


def _is_large(product: Node) -> bool:
    (m, n), a = product.output.shape, product.inputs[0]
    return a.dtype == FLOAT32 and n >= LEAST_COLUMNS and a.type.size >= m * LEAST_DEPTH > 0
