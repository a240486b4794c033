"""The cpu backend's passes, in order."""

from collections.abc import Sequence

from tazza.backends.cpu.lowering.adders import measure_weights, use_adders
from tazza.backends.cpu.lowering.attention import lower_attention
from tazza.backends.cpu.lowering.bands import fuse_bands
from tazza.backends.cpu.lowering.blocking import BLOCK_DEPTH, BLOCK_ROWS, IN_PLACE_FLOATS
from tazza.backends.cpu.lowering.broadcasts import expand_broadcasts
from tazza.backends.cpu.lowering.filters import PackedConv, is_pointwise, keep_planar, pack_convolutions
from tazza.backends.cpu.lowering.loss import fuse_loss_gradients
from tazza.backends.cpu.lowering.lstm import PACK_GATES, PackedLSTMLayer, PackedRecurrenceGrad
from tazza.backends.cpu.lowering.packing import Pack, PackedDense
from tazza.backends.cpu.lowering.pointwise import multiply_by_adders
from tazza.backends.cpu.lowering.row_product import RowDense, is_row_product
from tazza.backends.cpu.lowering.updates import fuse_update
from tazza.ir import FLOAT32, Net, Node, Uses, Value, rewrite
from tazza.ops.linalg import MatMul
from tazza.ops.loss import SoftmaxCrossEntropy, SoftmaxLoss
from tazza.ops.norm import PerChannel
from tazza.ops.pool import AveragePool, MaxPool
from tazza.ops.shape import flatten, reshape
from tazza.ops.window import ImageOp
from tazza.passes import hoist as hoisting
from tazza.passes.batch_norm import expand_batch_norms
from tazza.passes.convolution import Fixed, fuse_convolutions, restate_convolutions
from tazza.passes.fuse import Dense, fuse_descent, fuse_elementwise, fuse_products
from tazza.passes.join import join_in_place
from tazza.passes.layout import channels_last
from tazza.passes.loops import inside_loops, prune_loops
from tazza.passes.matrices import work_on_matrices
from tazza.passes.prologue import Activated, fuse_prologues
from tazza.passes.recognise import recognise
from tazza.passes.simplify import expand, simplify
from tazza.recurrent.cell import LSTMLayer, LSTMRecurrenceGrad

FEW_SEQUENCES = 16  # below this an LSTM's step waits for its weights, so its input's product is done for all at once


def lower(net: Net, *, fuse: bool, hoist: bool) -> Net:
    """Rewrite a net in this backend's operators.

    Every product first gets a `Pack`. The general passes then share it, or move it out of a loop or the step. Where
    none of them could, the product packs its operand itself, a panel at a time and within the cache.
    """

    def select_kernels(net: Net) -> Net:
        net = simplify(prune_loops(expand(net, keep=(LSTMRecurrenceGrad,))))
        net = recognise(net) if fuse else net
        if any(isinstance(node.op, ImageOp | PerChannel) for node in net.nodes):
            net = _lower_images(net, fuse, Fixed(net, hoist))
        net = work_on_matrices(fuse_loss_gradients(net)) if fuse else net
        net = rewrite(fuse_descent(fuse_products(net), BLOCK_DEPTH // 2) if fuse else net, _pack_operands)
        net = rewrite(fuse_elementwise(rewrite(net, _drop_probabilities)) if fuse else net, expand_broadcasts)
        net = fuse_bands(net) if fuse else net
        return simplify(inside_loops(lower_attention(net, fuse), select_kernels))

    net = select_kernels(net)
    net = measure_weights(net, Fixed(net, hoist)) if fuse else net
    net = _unpack_single_uses(hoisting.hoist(net) if hoist else net)
    return use_adders(rewrite(net, fuse_update)) if fuse else net


def _lower_images(net: Net, fuse: bool, fixed: Fixed) -> Net:
    """Put the channels last, fuse what surrounds each convolution, and pack its filters."""
    net = restate_convolutions(simplify(expand_batch_norms(channels_last(net))), fixed)
    if not fuse:
        return simplify(pack_convolutions(net, winograd=False))
    net = multiply_by_adders(keep_planar(fuse_convolutions(net, fixed)), fixed)
    net = pack_convolutions(net, winograd=True)
    net = fuse_prologues(net, fixed, lambda op: isinstance(op, PackedConv) and is_pointwise(op))
    return simplify(join_in_place(net, (PackedConv, Activated, MaxPool, AveragePool)))


def _pack_operands(node: Node, uses: Uses) -> Value | Sequence[Value | None] | None:
    """Replace a product or an LSTM layer with the operator that reads its weights packed."""
    op = Dense(node.op) if isinstance(node.op, MatMul) else node.op
    if node.types[0].dtype != FLOAT32:
        return None
    match op, node.inputs:
        case Dense(), (a, b, *terms) if is_row_product(op, a, b):
            return RowDense(**vars(op))(a, b, *terms)
        case Dense(), (a, b, *terms):
            return PackedDense(op, node.output.shape[1])(a, Pack(op.product.transpose_b)(b), *terms)
        case LSTMLayer(), (x, *states, w_in, w_rec, bias):
            kept, input_weights = 1 + max(y.index for y in node.outputs if uses[y]), [PACK_GATES(w_in), bias]
            if x.shape[1] < FEW_SEQUENCES:
                product = PackedDense(Dense(MatMul(transpose_b=True), bias=True), bias.shape[0])
                x = reshape(product(flatten(x, 2), Pack(transposed=True)(w_in), bias), node.types[2].shape)
                input_weights = []
            return [*PackedLSTMLayer(op, kept).apply(x, *states, PACK_GATES(w_rec), *input_weights), None][:3]
        case LSTMRecurrenceGrad(), inputs:
            packed = PackedRecurrenceGrad(op, to_start=uses[node.outputs[2]] > 0)
            return packed.apply(*inputs[:5], Pack(transposed=False)(inputs[5]), *inputs[6:])
    return None


def _drop_probabilities(node: Node, uses: Uses) -> tuple[None, Value] | None:
    """Compute only the loss of a softmax whose probabilities nothing reads."""
    is_unread = isinstance(node.op, SoftmaxCrossEntropy) and not uses[node.outputs[0]]
    return (None, SoftmaxLoss()(*node.inputs)) if is_unread else None


def _unpack_single_uses(net: Net) -> Net:
    """Fold each `Pack` with one reader back into its product, unless that would pack a large operand many times."""

    def rule(node: Node, uses: Uses) -> Value | None:
        match node:
            case Node(PackedDense(dense), (a, Value(Node(Pack(), (b,))) as packed, *terms)) if uses[packed] == 1:
                is_reread = (
                    node.output.shape[0] > 2 * BLOCK_ROWS and b.type.size > IN_PLACE_FLOATS
                )  # by each block of rows
                return None if is_reread else dense(a, b, *terms)
        return None

    return inside_loops(rewrite(net, rule), _unpack_single_uses)
