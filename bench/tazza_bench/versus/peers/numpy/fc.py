"""Fully connected layers, with their gradients and updates written out."""

from typing import Any

import numpy as np

from tazza_bench.versus.peers.formulas import BETAS, DECAY, EPSILONS, fc_rates
from tazza_bench.versus.peers.numpy.common import both_layouts, right_operand, sigmoid, softmax
from tazza_bench.versus.peers.task import Array, Forms, Prepared, Task

# Each activation in place, and its slope in terms of its output.
ACTIVATIONS: dict[str, Any] = {
    "relu": (lambda x: np.maximum(x, 0, out=x), lambda y: y > 0),
    "sigmoid": (sigmoid, lambda y: y * (1 - y)),
    "tanh": (lambda x: np.tanh(x, out=x), lambda y: 1 - y * y),
}


def forms(task: Task) -> Forms:
    return both_layouts(task, _prepare)


def _prepare(task: Task, transposed: bool) -> Prepared:
    scenario, batch, last = task.scenario, {name: np.array(each) for name, each in task.batches[0].items()}, {}
    names = [f"fc{k}" for k in range(scenario.layer + 1)]
    layers = [(right_operand(task.weights[f"{at}/w"], transposed), np.array(task.weights[f"{at}/b"])) for at in names]
    activate, slope = ACTIVATIONS.get(scenario.activation, (None, None))
    rates, count, rows = fc_rates(scenario), scenario.batch_size, np.arange(scenario.batch_size)
    # For each tensor: its gradient, a spare array, and the optimizer's two moments. Untouched ones take no memory.
    work = [
        [[np.zeros(p.shape, p.dtype, "F" if np.isfortran(p) else "C") for _ in range(4)] for p in each]
        for each in layers
    ]

    def forward() -> list[Array]:
        values = [batch["x"]]
        for k, (w, b) in enumerate(layers):
            y = values[-1] @ w
            y += b
            values.append(activate(y) if activate and k < scenario.layer else y)
        return values

    def infer() -> None:
        last["probabilities"] = softmax(forward()[-1])

    def train() -> None:
        (*inputs, dy), labels, rate = forward(), batch["labels"], next(rates)
        if scenario.loss == "euclidean":
            dy -= labels
            last["loss"] = np.vdot(dy, dy) / (2 * count)
        else:
            last["loss"] = -np.log(softmax(dy)[rows, labels]).mean()
            dy[rows, labels] -= 1
        dy *= (rate if scenario.optimizer == "sgd" else 1) / count  # this saves SGD a pass over the weights
        for k in reversed(range(len(layers))):
            (w, b), (of_w, of_b) = layers[k], work[k]
            np.matmul(inputs[k].T, dy, out=of_w[0])
            dy.sum(0, out=of_b[0])
            if k:
                dy = dy @ w.T
                dy = np.multiply(dy, slope(inputs[k]), out=dy) if slope else dy
            w -= _change(scenario.optimizer, rate, *of_w)
            b -= _change(scenario.optimizer, rate, *of_b)

    def results() -> dict[str, Array]:
        pairs = zip(names, layers, strict=True)
        return last | {name: p for at, (w, b) in pairs for name, p in ((f"{at}/w", w.T), (f"{at}/b", b))}

    return Prepared(train if scenario.trains else infer, results)


def _change(optimizer: str, rate: float, g: Array, spare: Array, m: Array, v: Array) -> Array:
    """What to subtract from a tensor. It overwrites the gradient."""
    if optimizer == "sgd":
        return g
    np.square(g, out=spare)
    if optimizer != "adagrad":
        kept = BETAS[1] if optimizer == "adam" else DECAY
        v *= kept
        spare *= 1 - kept
    v += spare
    if optimizer == "rmsprop":
        np.sqrt(np.add(v, EPSILONS[optimizer], out=spare), out=spare)
    else:
        np.add(np.sqrt(v, out=spare), EPSILONS[optimizer], out=spare)
    if optimizer == "adam":
        m *= BETAS[0]
        g *= 1 - BETAS[0]
        m += g
    np.divide(m if optimizer == "adam" else g, spare, out=g)
    g *= rate
    return g
