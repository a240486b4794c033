"""A whole LSTM layer as a call of cuDNN or oneDNN, or else as a loop.

The libraries run every row through all the steps, and give only the last c. A row's early steps do not depend on
its later ones, so its h can be put right afterwards. Its last c can be too, if an idle row's state is dropped.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from tazza.backends.pytorch.device import Device
from tazza.ir import (
    FLOAT32,
    Constant,
    Net,
    Node,
    Op,
    Readers,
    Shape,
    TensorType,
    Uses,
    Value,
    layer,
    readers_of,
    rewrite,
)
from tazza.ops.shape import BroadcastTo, Concat, Split, zeros
from tazza.passes.convolution import Fixed
from tazza.passes.simplify import simplify
from tazza.recurrent.cell import LSTMLayer, LSTMLayerGrad, layer_flops

GRADIENT_SEEDS = 10  # where they start among the inputs of LSTMLayerGrad
MEMO_WIDTHS = 16  # what a library keeps for the gradient, in hidden states for each step; oneDNN needs the most


@dataclass(frozen=True)
class PackLSTM(Op):
    """`(w_in, w_rec, bias)` as the library wants them. oneDNN reorders them for inference on inputs of `shape`."""

    forget_bias: float
    shape: Shape | None

    def infer(self, w_in: TensorType, w_rec: TensorType, bias: TensorType) -> TensorType:
        return bias.with_shape(w_in.size + w_rec.size + 2 * bias.size)


@dataclass(frozen=True)
class LibraryLSTM(Op):
    """`(x, times, lengths, h0, c0, packed)` to every h, the last c, and with `train`, what the gradient needs."""

    drop_states: bool
    train: bool

    @property
    def label(self) -> str:
        return "LSTMLayer"

    def infer(self, x: TensorType, times: TensorType, lengths: TensorType, h0: TensorType, *_: TensorType) -> object:
        every = h0.with_shape(x.shape[0], *h0.shape)
        return every, h0.with_shape(1, *h0.shape), h0.with_shape(every.size * MEMO_WIDTHS * self.train)

    def flops(self, x: TensorType, times: TensorType, lengths: TensorType, h0: TensorType, *_: TensorType) -> int:
        return layer_flops(x, h0)


@dataclass(frozen=True)
class LibraryLSTMGrad(Op):
    """Takes the inputs of `LibraryLSTM`, its last output, and the gradients of every h and perhaps of the last c."""

    drop_states: bool

    @property
    def label(self) -> str:
        return "LSTMLayerGrad"

    def infer(self, x: TensorType, times: TensorType, lengths: TensorType, h0: TensorType, *_: TensorType) -> object:
        gates = 4 * h0.shape[1]
        return x, h0, h0, x.with_shape(gates, x.shape[2]), x.with_shape(gates, h0.shape[1]), x.with_shape(gates)

    def flops(self, x: TensorType, times: TensorType, lengths: TensorType, h0: TensorType, *_: TensorType) -> int:
        return 2 * layer_flops(x, h0)


def lower_lstm(net: Net, device: Device) -> Net:
    if not any(isinstance(node.op, LSTMLayer) for node in net.nodes):
        return net
    net = simplify(net)
    has_library = device.precision != "bfloat16" and (device.library == "cudnn" or torch.backends.mkldnn.is_available())
    readers, fixed = readers_of(net.nodes, [*net.outputs.values(), *net.updates.values()]), Fixed(net, hoist=True)
    suited = {node for node in net.nodes if has_library and _suits_library(node, readers, fixed)}
    originals = iter(net.nodes)
    last_c: dict[Value, Value] = {}

    def rule(node: Node, uses: Uses) -> Sequence[Value | None] | None:
        original = next(originals)
        match node:
            case Node(LSTMLayer() as op, (*first, w_in, w_rec, bias)) if original in suited:
                train = bool(readers[original.outputs[2]])
                shape = None if train or device.library == "cudnn" else first[0].shape
                packed = PackLSTM(op.forget_bias, shape)(w_in, w_rec, bias)
                h_all, c_last, _ = LibraryLSTM(op.drop_states, train).apply(*first, packed)
                c_all, gates = map(zeros, node.types[1:])  # their readers are replaced below, and they drop out
                last_c[c_all] = c_last
                return h_all, c_all, gates
            case Node(LSTMLayer() as op):
                with layer(*node.layers):
                    return op.as_loop(*node.inputs)
            case Node(Split(), (c_all,)) if c_all in last_c:
                return None, last_c[c_all]
            case Node(LSTMLayerGrad() as op, (_, _, _, _, _, _, _, h_all, c_all, _, dh, *dc)) if c_all in last_c:
                forward, seeds = h_all.node, [dh, *[each.node.inputs[1] for each in dc]]
                return LibraryLSTMGrad(op.drop_states).apply(*forward.inputs, forward.outputs[2], *seeds)
        return None

    return rewrite(net, rule)


def _suits_library(node: Node, readers: Readers, fixed: Fixed) -> bool:
    """Whether it is a layer, and a library gives all that is read of it."""
    if not isinstance(node.op, LSTMLayer):
        return False
    _, c_all, gates = node.outputs
    gradients = [each for each in readers[gates] if each and isinstance(each.op, LSTMLayerGrad)]
    if gates.dtype != FLOAT32 or not node.inputs[0].type.size * gates.type.size or readers[gates] != gradients:
        return False
    # The backward pass spoils what the forward one kept, so that can be neither shared nor hoisted.
    if len(gradients) > 1 or (gradients and gates in fixed):
        return False
    last = Split((c_all.shape[0] - 1, 1), 0)
    reads = [each and each.op == last and not readers[each.output] for each in readers[c_all] if each not in gradients]
    seeds = [_is_last_only(dc) for each in gradients for dc in each.inputs[GRADIENT_SEEDS + 1 :]]
    return all([*reads, *seeds]) and (node.op.drop_states or not (reads or seeds) or _is_never_idle(node))


def _is_never_idle(node: Node) -> bool:
    match node.inputs[1:3]:
        case Value(Node(Constant() as times)), Value(Node(Constant() as lengths)):
            return bool(lengths.reference().min() > times.reference().max())
    return False


def _is_last_only(dc: Value) -> bool:
    match dc.node:
        case Node(Concat(0), (Value(Node(BroadcastTo(), (Value(Node(Constant() as fill)),))), last)):
            return last.shape[0] == 1 and not fill.reference().any()
    return False
