"""Operators on a matrix of scores and a label per row. Each checks a label before it uses it."""

import math
from collections.abc import Sequence

from tazza.backends.cpu.compiler.jit import Kernel
from tazza.backends.cpu.compiler.primitives import Floats, Ints, address_of, load_first, store_first, zero_bytes
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.kernels.reduce import CYCLES_PER_EXP, softmax_row
from tazza.backends.cpu.lowering.loss import SoftmaxLossAndGrad
from tazza.backends.cpu.runtime.launch import Launch, binds, checked_index, parts_for, task_range
from tazza.ir import Array
from tazza.ops import loss


@Kernel
def softmax_cross_entropy(
    task: Ints, rows: int, width: int, itemsize: int, x: Floats, labels: int, dy: Floats, p: Floats, y: Floats
) -> None:
    """Write each row's loss. Any `p` gets the probabilities or, given the losses' gradient `dy`, that of the scores."""
    start, stop = task_range(task, rows, 1)
    for row in range(start, stop):
        label = checked_index(task, labels, itemsize, row, 0, width)
        if label < 0:
            return
        chosen, factor = x[row * width + label], dy[row] if address_of(dy) else 1.0
        top, log_total = softmax_row(x + row * width, p + row * width if address_of(p) else p, width, factor)
        y[row] = log_total + (top - chosen)
        if address_of(dy):
            p[row * width + label] -= factor


@Kernel
def softmax_cross_entropy_gradient(
    task: Ints, rows: int, width: int, itemsize: int, p: Floats, labels: int, dy: Floats, dx: Floats
) -> None:
    start, stop = task_range(task, rows, 1)
    for row in range(start, stop):
        label = checked_index(task, labels, itemsize, row, 0, width)
        if label < 0:
            return
        first, end, weight = row * width, (row + 1) * width, dy[row]
        at_label = (p[first + label] - 1) * weight
        for at in range(first, end, LANES):
            store_first(dx + at, load_first(p + at, end - at) * weight, end - at)
        dx[first + label] = at_label


@Kernel
def label_cross_entropy(
    task: Ints, rows: int, width: int, itemsize: int, p: Floats, labels: int, y: Floats, floor: float
) -> None:
    start, stop = task_range(task, rows, 1)
    for row in range(start, stop):
        label = checked_index(task, labels, itemsize, row, 0, width)
        if label < 0:
            return
        chosen = p[row * width + label]
        y[row] = -math.log(floor if chosen < floor else chosen)


@Kernel
def label_cross_entropy_gradient(
    task: Ints, rows: int, width: int, itemsize: int, p: Floats, labels: int, dy: Floats, dp: Floats, floor: float
) -> None:
    start, stop = task_range(task, rows, 1)
    for row in range(start, stop):
        label = checked_index(task, labels, itemsize, row, 0, width)
        if label < 0:
            return
        zero_bytes(dp + row * width, 4 * width)
        chosen = p[row * width + label]
        dp[row * width + label] = 0 if chosen < floor else -dy[row] / chosen


@Kernel
def in_top_k(task: Ints, rows: int, width: int, itemsize: int, x: Floats, labels: int, y: Floats, k: int) -> None:
    start, stop = task_range(task, rows, 1)
    for row in range(start, stop):
        label = checked_index(task, labels, itemsize, row, 0, width)
        if label < 0:
            return
        scores, behind = x + row * width, 0
        for j in range(width):
            behind += scores[j] < scores[label] if j < label else scores[j] <= scores[label]
        y[row] = width - behind < k


@binds(loss.SoftmaxCrossEntropy, loss.SoftmaxLoss, SoftmaxLossAndGrad)
def bind_softmax_loss(op: loss.Labelled, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    x, labels = inputs[:2]
    operands, parts = [*[*inputs, None][:3], *[None, *outputs][-2:]], parts_for(x.size * CYCLES_PER_EXP, threads)
    return Launch(softmax_cross_entropy, [*x.shape, labels.itemsize, *operands], parts)


KERNELS: dict[type[loss.Labelled], tuple[Kernel, list[float]]] = {
    loss.SoftmaxCrossEntropyGrad: (softmax_cross_entropy_gradient, []),
    loss.LabelCrossEntropy: (label_cross_entropy, [loss.PROBABILITY_FLOOR]),
    loss.LabelCrossEntropyGrad: (label_cross_entropy_gradient, [loss.PROBABILITY_FLOOR]),
}


@binds(*KERNELS, loss.InTopK)
def bind_labelled(op: loss.Labelled, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    kernel, settings = (in_top_k, [op.k]) if isinstance(op, loss.InTopK) else KERNELS[type(op)]
    x, labels, *_ = inputs
    parts = parts_for(outputs[0].size * CYCLES_PER_EXP, threads)
    return Launch(kernel, [*x.shape, labels.itemsize, *inputs, *outputs, *settings], parts)
