"""Rows of tables, labels and positions. Every result has a shape that is known beforehand."""

import math

import numpy as np
import torch
from torch import Tensor

from tazza.backends.pytorch.calls import Call, Kernel, binds, kernel
from tazza.backends.pytorch.device import Device
from tazza.ir import Node
from tazza.ops import loss
from tazza.ops.embedding import Gather, MergeRepeats, ScatterRows, Sinusoid
from tazza.ops.slicing import Take


def _rows(call: Call, indices: Tensor, count: int) -> Tensor:
    return call.checked("index", indices, -count, count)


def _labels(call: Call, x: Tensor, labels: Tensor) -> Tensor:
    return call.checked("label", labels, 0, x.shape[1])[:, None]


@kernel(Gather)
def gather(call: Call, table: Tensor, indices: Tensor) -> Tensor:
    y = call.empty()
    torch.index_select(table, 0, _rows(call, indices, len(table)), out=y.view(-1, *table.shape[1:]))
    return y


@kernel(Take)
def take(call: Call, x: Tensor, indices: Tensor) -> Tensor:
    return torch.index_select(x, 1, _rows(call, indices, x.shape[1]), out=call.out)


@kernel(ScatterRows)
def scatter_rows(call: Call, table: Tensor, indices: Tensor, values: Tensor) -> Tensor:
    rows, y = _rows(call, indices, len(table)), call.starting_as(table)
    return (y.index_add_ if call.op.accumulate else y.index_copy_)(0, rows, values.view(len(rows), *table.shape[1:]))


@kernel(MergeRepeats)
def merge_repeats(call: Call, indices: Tensor, values: Tensor) -> Tensor:
    """The entries of an index add up at its first place in the sorted list, which needs no count of distinct ones."""
    rows = _rows(call, indices, call.op.rows)
    places, entries = torch.searchsorted(rows.sort().values, rows), values.view(len(rows), -1)
    return torch.zeros_like(entries).index_add_(0, places, entries).index_select(0, places)


@binds(Sinusoid)
def sinusoid(op: Sinusoid, node: Node, device: Device) -> Kernel:
    """In float64, since a float32 angle is off by a thousandth at position 10,000."""
    k = np.arange(op.size)
    rates, phases = device.upload(op.alpha ** -(k / op.size)), device.upload(k % 2 * (math.pi / 2))

    def run(call: Call, positions: Tensor) -> Tensor:
        waves = torch.addcmul(phases, positions[..., None].double(), rates).sin_()
        return waves if op.amplitude == 1 else waves.mul_(op.amplitude)

    return run


@kernel(loss.SoftmaxCrossEntropy)
def softmax_cross_entropy(call: Call, x: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    logs = x.log_softmax(1)
    losses = logs.gather(1, _labels(call, x, labels)).neg_()
    return logs.exp_(), losses


@kernel(loss.SoftmaxCrossEntropyGrad)
def softmax_cross_entropy_gradient(call: Call, p: Tensor, labels: Tensor, dloss: Tensor) -> Tensor:
    where, factors = _labels(call, p, labels), dloss[:, None]
    own = p.gather(1, where).sub_(1).mul_(factors)
    return torch.mul(p, factors, out=call.out).scatter_(1, where, own)


@kernel(loss.LabelCrossEntropy)
def label_cross_entropy(call: Call, p: Tensor, labels: Tensor) -> Tensor:
    return p.gather(1, _labels(call, p, labels)).clamp_min_(loss.PROBABILITY_FLOOR).log_().neg_()


@kernel(loss.LabelCrossEntropyGrad)
def label_cross_entropy_gradient(call: Call, p: Tensor, labels: Tensor, dy: Tensor) -> Tensor:
    where = _labels(call, p, labels)
    own = p.gather(1, where)
    slopes = (dy[:, None] / own).neg_().masked_fill_(own < loss.PROBABILITY_FLOOR, 0)
    return call.empty().zero_().scatter_(1, where, slopes)


@kernel(loss.InTopK)
def in_top_k(call: Call, x: Tensor, labels: Tensor) -> Tensor:
    where = _labels(call, x, labels)
    own = x.gather(1, where)
    behind = torch.where(torch.arange(x.shape[1], device=x.device) < where, x < own, x <= own)
    return behind.sum(1) > x.shape[1] - call.op.k
