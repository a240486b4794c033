"""The pytorch backend's passes, in order."""

from tazza.backends.pytorch.device import Device
from tazza.backends.pytorch.kernels.products import Reorder
from tazza.backends.pytorch.lstm import lower_lstm
from tazza.backends.pytorch.updates import group_updates, restate_updates
from tazza.ir import FLOAT32, Net, Node, Uses, Value, rewrite
from tazza.ops.convolution import Conv, ConvFilterGrad
from tazza.ops.linalg import MatMul
from tazza.ops.window import ImageOp
from tazza.passes import hoist as hoisting
from tazza.passes.convolution import Fixed, FusedConv, fuse_convolutions, no_bias
from tazza.passes.fuse import Dense, fuse_products
from tazza.passes.layout import channels_last
from tazza.passes.loops import inside_loops, prune_loops
from tazza.passes.matrices import work_on_matrices
from tazza.passes.recognise import recognise
from tazza.passes.simplify import expand, simplify
from tazza.recurrent.cell import LSTMLayerGrad


def lower(net: Net, device: Device, *, fuse: bool, hoist: bool) -> Net:
    def select_kernels(net: Net) -> Net:
        net = simplify(prune_loops(expand(lower_lstm(expand(net, keep=(LSTMLayerGrad,)), device))))
        net = recognise(net) if fuse else net
        if _wants_channels_last(net, device):
            net = simplify(channels_last(net))
            fixed = Fixed(net, hoist)
            net = fuse_convolutions(_restate_convolutions(net, fixed), fixed) if fuse else net
        net = _reorder_weights(fuse_products(work_on_matrices(net)) if fuse else net, device)
        return simplify(inside_loops(restate_updates(net, fuse), select_kernels))

    net = select_kernels(net)
    # On a GPU, launches cost most. On a CPU, a gradient is best used at once, while it is in the cache.
    net = group_updates(net) if fuse and device.library == "cudnn" else net
    return _undo_single_reorders(hoisting.hoist(net) if hoist else net)


def _wants_channels_last(net: Net, device: Device) -> bool:
    """cuDNN prefers it only for tensor cores, so training in float32 keeps the net's own order there."""
    trains = any(isinstance(node.op, ConvFilterGrad) for node in net.nodes)
    if trains and device.library == "cudnn" and device.precision == "float32":
        return False
    return any(isinstance(node.op, ImageOp) for node in net.nodes)


def _restate_convolutions(net: Net, fixed: Fixed) -> Net:
    """One without a bias is left alone in training, where it would gain nothing but zeros to add."""

    def rule(node: Node, uses: Uses) -> Value | None:
        match node:
            case Node(Conv() as conv, (x, w, *bias)) if x.dtype == FLOAT32 and (bias or w in fixed):
                return FusedConv(conv)(x, w, *bias or [no_bias(node.output)])
        return None

    return rewrite(net, rule)


def _reorder_weights(net: Net, device: Device) -> Net:
    """The general passes then share a `Reorder`, or move it out of a loop or the step."""

    def rule(node: Node, uses: Uses) -> Value | None:
        op = node.op.conv if isinstance(node.op, FusedConv) else node.op
        op = op.product if isinstance(op, Dense) else op
        if not isinstance(op, Conv | MatMul):
            return None
        x, w, *terms = node.inputs
        reorder = Reorder(op, x.shape)
        return node.op(x, reorder(w), *terms) if reorder.pays(w.type, device) else None

    return rewrite(net, rule)


def _undo_single_reorders(net: Net) -> Net:
    """For one reader, the kernel does as well by itself."""

    def rule(node: Node, uses: Uses) -> Value | None:
        match node:
            case Node(Conv() | FusedConv() | MatMul() | Dense(), (x, Value(Node(Reorder(), (w,))) as ready, *terms)):
                return node.op(x, w, *terms) if uses[ready] == 1 else None
        return None

    return inside_loops(rewrite(net, rule), _undo_single_reorders)
