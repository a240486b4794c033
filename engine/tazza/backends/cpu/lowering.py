"""The cpu backend's passes, in order."""

from collections.abc import Sequence

from tazza.backends.cpu.packing import PACK_GATES, Pack, PackedDense, PackedLSTMLayer
from tazza.ir import FLOAT32, Net, Node, Uses, Value, rewrite
from tazza.ops.elementwise import Elementwise
from tazza.ops.linalg import MatMul
from tazza.ops.shape import broadcast_to
from tazza.passes import hoist as hoisting
from tazza.passes.fuse import Dense, fuse_elementwise, fuse_products
from tazza.passes.loops import inside_loops, prune_loops
from tazza.passes.simplify import expand, simplify
from tazza.recurrent.cell import LSTMLayer


def lower(net: Net, *, fuse: bool, hoist: bool) -> Net:
    """Every product first gets a `Pack`. The general passes then share it, or move it out of a loop or the step.

    Where none of them could, the product packs its operand itself, a panel at a time and within the cache.
    """

    def select_kernels(net: Net) -> Net:
        net = simplify(prune_loops(expand(net)))
        net = rewrite(fuse_products(net) if fuse else net, _prepare_operands)
        return simplify(inside_loops(fuse_elementwise(net) if fuse else net, select_kernels))

    net = select_kernels(net)
    return _unpack_single_uses(hoisting.hoist(net) if hoist else net)


def _prepare_operands(node: Node, uses: Uses) -> Value | Sequence[Value | None] | None:
    op = Dense(node.op) if isinstance(node.op, MatMul) else node.op
    if node.types[0].dtype != FLOAT32:
        return None
    match op, node.inputs:
        case Dense(), (a, b, *terms):
            return PackedDense(op, node.output.shape[1])(a, Pack(op.product.transpose_b)(b), *terms)
        case LSTMLayer(), (*first, w_in, w_rec, bias):
            packed = PackedLSTMLayer(op, keep_gates=uses[node.outputs[2]] > 0)
            return [*packed.apply(*first, PACK_GATES(w_in), PACK_GATES(w_rec), bias), None][:3]
        case Elementwise(), inputs if any(x.type.size not in (1, node.types[0].size) for x in inputs):
            # Generated kernels read whole tensors and single numbers only.
            return op.apply(*[x if x.type.size == 1 else broadcast_to(x, node.types[0].shape) for x in inputs])
    return None


def _unpack_single_uses(net: Net) -> Net:
    def rule(node: Node, uses: Uses) -> Value | None:
        match node:
            case Node(PackedDense(dense), (a, Value(Node(Pack(), (b,))) as packed, *terms)) if uses[packed] == 1:
                return dense(a, b, *terms)
        return None

    return inside_loops(rewrite(net, rule), _unpack_single_uses)
