"""The cpu backend's passes, in order."""

from collections.abc import Sequence

from tazza.backends.cpu.filters import PackedConv, is_pointwise, keep_planar, pack_convolutions
from tazza.backends.cpu.kernels.elementwise import can_broadcast
from tazza.backends.cpu.kernels.gemm import BLOCK_DEPTH, BLOCK_ROWS, NEAR_FLOATS
from tazza.backends.cpu.kernels.row import RowDense, is_row_product
from tazza.backends.cpu.packing import PACK_GATES, Pack, PackedDense, PackedLSTMLayer
from tazza.backends.cpu.recurrence import PackedRecurrenceGrad
from tazza.backends.cpu.updating import fuse_update
from tazza.ir import FLOAT32, Net, Node, Uses, Value, rewrite
from tazza.ops.elementwise import Elementwise
from tazza.ops.linalg import MatMul
from tazza.ops.loss import SoftmaxCrossEntropy, SoftmaxLoss
from tazza.ops.norm import PerChannel
from tazza.ops.pool import AveragePool, MaxPool
from tazza.ops.shape import broadcast_to, flatten, reshape
from tazza.ops.window import ImageOp
from tazza.passes import hoist as hoisting
from tazza.passes.batch_norm import expand_batch_norms
from tazza.passes.convolution import Fixed, fuse_convolutions, restate_convolutions
from tazza.passes.fuse import Dense, fuse_descent, fuse_elementwise, fuse_products
from tazza.passes.join import join_in_place
from tazza.passes.layout import channels_last
from tazza.passes.loops import inside_loops, prune_loops
from tazza.passes.prologue import Activated, fuse_prologues
from tazza.passes.simplify import expand, simplify
from tazza.recurrent.cell import LSTMLayer, LSTMRecurrenceGrad

FEW_SEQUENCES = 16  # below this an LSTM's step waits for its weights, so its input's product is done for all at once


def lower(net: Net, *, fuse: bool, hoist: bool) -> Net:
    """Every product first gets a `Pack`. The general passes then share it, or move it out of a loop or the step.

    Where none of them could, the product packs its operand itself, a panel at a time and within the cache.
    """

    def select_kernels(net: Net) -> Net:
        net = simplify(prune_loops(expand(net, keep=(LSTMRecurrenceGrad,))))
        if any(isinstance(node.op, ImageOp | PerChannel) for node in net.nodes):
            net = _lower_images(net, fuse, Fixed(net, hoist))
        net = rewrite(fuse_descent(fuse_products(net), BLOCK_DEPTH // 2) if fuse else net, _pack_operands)
        net = rewrite(fuse_elementwise(rewrite(net, _drop_probabilities)) if fuse else net, _spell_out_broadcasts)
        return simplify(inside_loops(net, select_kernels))

    net = select_kernels(net)
    net = _unpack_single_uses(hoisting.hoist(net) if hoist else net)
    return rewrite(net, fuse_update) if fuse else net


def _lower_images(net: Net, fuse: bool, fixed: Fixed) -> Net:
    net = restate_convolutions(simplify(expand_batch_norms(channels_last(net))), fixed)
    if not fuse:
        return simplify(pack_convolutions(net, winograd=False))
    net = pack_convolutions(keep_planar(fuse_convolutions(net, fixed)), winograd=True)
    net = fuse_prologues(net, fixed, lambda op: isinstance(op, PackedConv) and is_pointwise(op))
    return simplify(join_in_place(net, (PackedConv, Activated, MaxPool, AveragePool)))


def _pack_operands(node: Node, uses: Uses) -> Value | Sequence[Value | None] | None:
    op = Dense(node.op) if isinstance(node.op, MatMul) else node.op
    if node.types[0].dtype != FLOAT32:
        return None
    match op, node.inputs:
        case Dense(), (a, b, *terms) if is_row_product(op, a, b):
            return RowDense(**vars(op))(a, b, *terms)
        case Dense(), (a, b, *terms):
            return PackedDense(op, node.output.shape[1])(a, Pack(op.product.transpose_b)(b), *terms)
        case LSTMLayer(), (x, *states, w_in, w_rec, bias):
            kept, from_below = 1 + max(y.index for y in node.outputs if uses[y]), [PACK_GATES(w_in), bias]
            if x.shape[1] < FEW_SEQUENCES:
                product = PackedDense(Dense(MatMul(transpose_b=True), bias=True), bias.shape[0])
                x = reshape(product(flatten(x, 2), Pack(transposed=True)(w_in), bias), node.types[2].shape)
                from_below = []
            return [*PackedLSTMLayer(op, kept).apply(x, *states, PACK_GATES(w_rec), *from_below), None][:3]
        case LSTMRecurrenceGrad(), inputs:
            packed = PackedRecurrenceGrad(op, to_start=uses[node.outputs[2]] > 0)
            return packed.apply(*inputs[:5], Pack(transposed=False)(inputs[5]), *inputs[6:])
    return None


def _drop_probabilities(node: Node, uses: Uses) -> tuple[None, Value] | None:
    is_unread = isinstance(node.op, SoftmaxCrossEntropy) and not uses[node.outputs[0]]
    return (None, SoftmaxLoss()(*node.inputs)) if is_unread else None


def _spell_out_broadcasts(node: Node, uses: Uses) -> Sequence[Value] | None:
    shape = node.types[0].shape
    if isinstance(node.op, Elementwise) and not can_broadcast(shape, [x.shape for x in node.inputs]):
        return node.op.apply(*[x if x.type.size == 1 else broadcast_to(x, shape) for x in node.inputs])
    return None


def _unpack_single_uses(net: Net) -> Net:
    def rule(node: Node, uses: Uses) -> Value | None:
        match node:
            case Node(PackedDense(dense), (a, Value(Node(Pack(), (b,))) as packed, *terms)) if uses[packed] == 1:
                is_reread = node.output.shape[0] > 2 * BLOCK_ROWS and b.type.size > NEAR_FLOATS  # by each block of rows
                return None if is_reread else dense(a, b, *terms)
        return None

    return inside_loops(rewrite(net, rule), _unpack_single_uses)
