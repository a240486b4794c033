"""The scenarios in plain NumPy: float32, whole-array operations, and in place where that is easy."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tazza_bench.versus.peers import tuning
from tazza_bench.versus.peers.formulas import BETAS, DECAY, EPSILONS, fc_rates, waves
from tazza_bench.versus.peers.task import Array, Forms, Prepared, Task


def forms(task: Task) -> Forms:
    if task.scenario.name == "embedding":
        return {"into a buffer": functools.partial(_form, task, _embedding)}
    build = {"lstm": _lstm, "fc": _fc}[task.scenario.name]
    layouts = {"weights as given": False, "weights transposed": True}
    return {name: functools.partial(_form, task, build, transposed) for name, transposed in layouts.items()}


@contextlib.contextmanager
def _form(task: Task, build: Callable[..., Prepared], *options: Any) -> Iterator[Prepared]:
    with tuning.subnormals_as_zero(), threadpool_limits(task.threads):
        yield build(task, *options)


def _right_operand(w: Array, transposed: bool) -> Array:
    """A copy of `w.T`, with its rows or its columns adjacent in memory."""
    return np.array(w.T, order="C" if transposed else "F")


def _sigmoid(x: Array) -> Array:
    x *= 0.5
    np.tanh(x, out=x)
    x += 1
    x *= 0.5
    return x


def _softmax(x: Array) -> Array:
    x -= x.max(1, keepdims=True)
    np.exp(x, out=x)
    x *= 1 / x.sum(1, keepdims=True)
    return x


# Each activation in place, and its slope in terms of its output.
ACTIVATIONS: dict[str, Any] = {
    "relu": (lambda x: np.maximum(x, 0, out=x), lambda y: y > 0),
    "sigmoid": (_sigmoid, lambda y: y * (1 - y)),
    "tanh": (lambda x: np.tanh(x, out=x), lambda y: 1 - y * y),
}


def _embedding(task: Task) -> Prepared:
    size, steps = task.scenario.embedding_size, task.steps(lambda batch: np.array(batch["positions"]))
    out, table = np.empty(task.expected["embeddings"].shape, np.float32), np.array(task.weights.get("table"))
    rate, phase = waves(size)

    def look_up() -> None:
        table.take(next(steps)[0], 0, out, "clip")  # the default mode writes to a buffer first

    def compute() -> None:
        np.multiply(next(steps)[0].astype(np.float32)[..., None], rate, out=out)
        np.sin(np.add(out, phase, out=out), out=out)

    return Prepared(look_up if "table" in task.weights else compute, lambda: {"embeddings": out})


def _lstm(task: Task, transposed: bool) -> Prepared:
    hidden, given = task.scenario.hidden_dim, task.weights
    prefixes = [f"lstm/{k}/" for k in range(task.scenario.num_layers)]
    layers = [
        (
            *[_right_operand(given[at + w], transposed) for w in ("w_in", "w_rec")],
            given[at + "b_in"] + given[at + "b_rec"],
        )
        for at in prefixes
    ]
    steps = task.steps(lambda batch: [np.array(batch[name]) for name in ("x", "labels", "weights")])
    last = {"state": np.array(given["lstm/0/h0"])}

    def layer(x: Array, w_in: Array, w_rec: Array, bias: Array) -> Array:
        sums = (x.reshape(-1, x.shape[2]) @ w_in).reshape(*x.shape[:2], -1)
        sums += bias
        h, c, hs = last["state"], last["state"].copy(), np.empty((*x.shape[:2], hidden), np.float32)
        for gates, out in zip(sums, hs, strict=True):
            gates += h @ w_rec
            opened, candidate = _sigmoid(gates[:, : 3 * hidden]), np.tanh(gates[:, 3 * hidden :])
            candidate *= opened[:, :hidden]
            c *= opened[:, hidden : 2 * hidden]
            c += candidate
            h = np.multiply(opened[:, 2 * hidden :], np.tanh(c), out=out)
        return hs

    def step() -> None:
        for x, labels, weights in next(steps):
            for each in layers:
                x = layer(x, *each)
            state, p = x[-1].copy(), _softmax(x.reshape(len(x), -1))
            loss = -(weights @ np.log(p[np.arange(len(p)), labels])) / weights.sum()
            last.update(state=state, loss=loss, weights=weights)

    return Prepared(step, lambda: last | {at + name: last["state"] for at in prefixes for name in ("h0", "c0")})


def _fc(task: Task, transposed: bool) -> Prepared:
    scenario, batch, last = task.scenario, {name: np.array(each) for name, each in task.batches[0].items()}, {}
    names = [f"fc{k}" for k in range(scenario.layer + 1)]
    layers = [(_right_operand(task.weights[f"{at}/w"], transposed), np.array(task.weights[f"{at}/b"])) for at in names]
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
        last["probabilities"] = _softmax(forward()[-1])

    def train() -> None:
        (*inputs, dy), labels, rate = forward(), batch["labels"], next(rates)
        if scenario.loss == "euclidean":
            dy -= labels
            last["loss"] = np.vdot(dy, dy) / (2 * count)
        else:
            last["loss"] = -np.log(_softmax(dy)[rows, labels]).mean()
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
