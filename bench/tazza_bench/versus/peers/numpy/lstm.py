"""The LSTM and its loss, forward only."""

import numpy as np

from tazza_bench.versus.peers.numpy.common import both_layouts, right_operand, sigmoid, softmax
from tazza_bench.versus.peers.task import Array, Forms, Prepared, Task


def forms(task: Task) -> Forms:
    return both_layouts(task, _prepare)


def _prepare(task: Task, transposed: bool) -> Prepared:
    hidden, given = task.scenario.hidden_dim, task.weights
    prefixes = [f"lstm/{k}/" for k in range(task.scenario.num_layers)]
    layers = [
        (
            *[right_operand(given[at + w], transposed) for w in ("w_in", "w_rec")],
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
            opened, candidate = sigmoid(gates[:, : 3 * hidden]), np.tanh(gates[:, 3 * hidden :])
            candidate *= opened[:, :hidden]
            c *= opened[:, hidden : 2 * hidden]
            c += candidate
            h = np.multiply(opened[:, 2 * hidden :], np.tanh(c), out=out)
        return hs

    def step() -> None:
        for x, labels, weights in next(steps):
            for each in layers:
                x = layer(x, *each)
            state, p = x[-1].copy(), softmax(x.reshape(len(x), -1))
            loss = -(weights @ np.log(p[np.arange(len(p)), labels])) / weights.sum()
            last.update(state=state, loss=loss, weights=weights)

    return Prepared(step, lambda: last | {at + name: last["state"] for at in prefixes for name in ("h0", "c0")})
