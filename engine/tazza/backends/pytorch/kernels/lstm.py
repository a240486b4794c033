"""The LSTM: one step from elementwise kernels, and a whole layer from cuDNN or oneDNN."""

from collections.abc import Sequence

import torch
from torch import Tensor

from tazza.backends.pytorch import torch_internals
from tazza.backends.pytorch.calls import Call, kernel
from tazza.backends.pytorch.cuda import CudnnLSTM
from tazza.backends.pytorch.lstm import LibraryLSTM, LibraryLSTMGrad, PackLSTM
from tazza.backends.pytorch.slots import Opaque
from tazza.recurrent.cell import Gated, LSTMUnit, LSTMUnitGrad

aten = torch.ops.aten

ONEDNN_LSTM = 2


def _activate(op: Gated, c: Tensor, gates: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The input, forget and output gates side by side, the candidate, and the next c."""
    hidden = c.shape[1]
    first, g = gates[:, : 3 * hidden], gates[:, 3 * hidden :].tanh()
    if op.forget_bias:
        first = first.clone()
        first[:, hidden : 2 * hidden].add_(op.forget_bias)
    squashed = first.sigmoid()
    return squashed, g, (squashed[:, hidden : 2 * hidden] * c).addcmul_(squashed[:, :hidden], g)


def _idle(call: Call, times: Tensor, lengths: Tensor) -> Tensor | None:
    """A mask of the rows that have ended. None if there are none, which only a CPU can find out without waiting."""
    idle = (lengths <= times[..., None])[..., None]
    return None if call.device.is_host and not idle.any() else idle


def _blanked(x: Tensor, idle: Tensor | None) -> Tensor:
    return x if idle is None else x.masked_fill_(idle, 0)


@kernel(LSTMUnit)
def unit(call: Call, h: Tensor, c: Tensor, gates: Tensor, lengths: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    squashed, _, c_after = _activate(call.op, c, gates)
    h_after, idle = c_after.tanh().mul_(squashed[:, 2 * c.shape[1] :]), _idle(call, t, lengths)
    if call.op.drop_states or idle is None:
        return _blanked(h_after, idle), _blanked(c_after, idle)
    return torch.where(idle, h, h_after), torch.where(idle, c, c_after)


@kernel(LSTMUnitGrad)
def unit_gradient(
    call: Call, c: Tensor, gates: Tensor, lengths: Tensor, t: Tensor, dh: Tensor, dc: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    squashed, g, c_after = _activate(call.op, c, gates)
    (i, f, o), tanh_c, idle = squashed.chunk(3, 1), c_after.tanh_(), _idle(call, t, lengths)
    total, dgates = aten.tanh_backward(dh * o, tanh_c).add_(dc), call.empty(2)
    di, df, do, dg = dgates.chunk(4, 1)
    aten.sigmoid_backward.grad_input(total * g, i, grad_input=di)
    aten.sigmoid_backward.grad_input(total * c, f, grad_input=df)
    aten.sigmoid_backward.grad_input(tanh_c.mul_(dh), o, grad_input=do)
    aten.tanh_backward.grad_input(total * i, g, grad_input=dg)
    if call.op.drop_states or idle is None:
        return torch.zeros_like(dh), _blanked(total.mul_(f), idle), _blanked(dgates, idle)
    return dh.masked_fill(~idle, 0), torch.where(idle, dc, total.mul_(f)), _blanked(dgates, idle)


class OnednnLSTM:
    def pack(self, weights: list[Tensor], shape: Sequence[int] | None) -> Opaque:
        if shape:
            reorder, hidden = torch_internals.reorder_mkldnn_rnn_layer_weight, weights[1].shape[1]
            weights[:2] = reorder(*weights[:2], hidden, False, True, False, shape)
        return Opaque(weights)

    def forward(self, x: Tensor, h: Tensor, c: Tensor, packed: Opaque, train: bool) -> Sequence[Tensor]:
        # This mode, and not the argument, tells the kernel to keep a workspace. No tensor asks for a gradient.
        with torch.set_grad_enabled(train):
            settings = False, (), ONEDNN_LSTM, h.shape[2], 1, True, False, False, train
            results: Sequence[Tensor] = aten.mkldnn_rnn_layer(x, *packed, h, c, *settings)
        return results

    def backward(
        self, x: Tensor, h: Tensor, c: Tensor, packed: Opaque, memo: Opaque, dy: Tensor, dc: Tensor | None
    ) -> Sequence[Tensor]:
        settings = False, ONEDNN_LSTM, h.shape[2], 1, True, True, False, (), False
        dx, dw_in, dw_rec, dbias, _, dh, dc = aten.mkldnn_rnn_layer_backward(
            x, *packed, h, c, *memo[:3], dy, None, dc, *settings, memo[3]
        )
        return dx, dh, dc, dw_in, dw_rec, dbias


def _library(call: Call) -> CudnnLSTM | OnednnLSTM:
    return CudnnLSTM() if call.device.library == "cudnn" else OnednnLSTM()


def _swap_gates(w: Tensor, out: Tensor | None = None) -> Tensor:
    """The libraries have the candidate before the output gate."""
    i, f, third, fourth = w.chunk(4)
    return torch.cat([i, f, fourth, third], out=out)


def _latest(idle: Tensor, hidden: int) -> Tensor:
    """For each step, which state a row shows: 0 for its first, and t + 1 for the result of step t."""
    return (~idle).cumsum(0).expand(-1, -1, hidden)


@kernel(PackLSTM)
def pack(call: Call, w_in: Tensor, w_rec: Tensor, bias: Tensor) -> Opaque:
    second_bias = torch.zeros_like(bias)
    if call.op.forget_bias:
        second_bias.chunk(4)[1].fill_(call.op.forget_bias)
    return _library(call).pack([*map(_swap_gates, (w_in, w_rec, bias)), second_bias], call.op.shape)


@kernel(LibraryLSTM)
def layer(
    call: Call, x: Tensor, times: Tensor, lengths: Tensor, h0: Tensor, c0: Tensor, packed: Opaque
) -> tuple[Tensor, Tensor, Opaque]:
    y, _, c_last, _ = memo = Opaque(_library(call).forward(x, h0[None], c0[None], packed, call.op.train))
    if (idle := _idle(call, times, lengths)) is None:
        return y.clone() if call.op.train else y, c_last.clone(), memo  # a later operator may overwrite them
    if not call.op.drop_states:
        h_all = torch.cat([h0[None], y]).gather(0, _latest(idle, y.shape[2]))
    else:
        h_all = y.masked_fill(idle, 0) if call.op.train else y.masked_fill_(idle, 0)
    return h_all, c_last.masked_fill(idle[-1], 0), memo


@kernel(LibraryLSTMGrad)
def layer_gradient(call: Call, x: Tensor, times: Tensor, lengths: Tensor, *rest: Tensor) -> list[Tensor]:
    (h0, c0, packed, memo, dh_all, *dc_last), idle = rest, _idle(call, times, lengths)
    dy, dc, shown = dh_all, next(iter(dc_last), None), None
    if idle is not None and call.op.drop_states:
        dy, dc = dy.masked_fill(idle, 0), dc if dc is None else dc.masked_fill(idle[-1], 0)
    elif idle is not None:  # the last c then has no gradient, unless the mask is empty
        shown = dh_all.new_zeros(len(x) + 1, *h0.shape).scatter_add_(0, _latest(idle, h0.shape[1]), dh_all)
        dy = shown[1:]
    dx, dh0, dc0, *weights = _library(call).backward(x, h0[None], c0[None], packed, memo, dy, dc)
    dh0 = dh0 if shown is None else dh0.add_(shown[:1])
    return [dx, dh0, dc0, *map(_swap_gates, weights, call.outs[3:])]
