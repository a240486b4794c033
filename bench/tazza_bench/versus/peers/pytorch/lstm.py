"""The LSTM and its loss. As in the scenario, the top layer's last output is every layer's next state."""

import itertools

import numpy as np
import torch
from torch.nn import functional

from tazza_bench.versus.peers.pytorch.common import Function, Tensor, arrays, form, tensor
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.task import Array, Forms, Prepared, Task

NAMES = {"w_in": "weight_ih", "w_rec": "weight_hh", "b_in": "bias_ih", "b_rec": "bias_hh"}


def forms(task: Task) -> Forms:
    if task.is_on_gpu:
        return on_device(task, {"nn.LSTM": form(task, layered)})
    return {"nn.LSTM, oneDNN": form(task, layered), "nn.LSTM, no oneDNN": form(task, layered, onednn=False)}


def layered(task: Task, capture: Function | None = None) -> Prepared:
    """Use nn.LSTM. torch.compile leaves that to the eager kernels, so only the loss is captured."""
    net, loss = _module(task), capture(_loss) if capture else _loss

    def forward(x: Tensor, state: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        first = state.expand(net.num_layers, -1, -1).contiguous()
        hs, _ = net(x, (first, first))
        return loss(hs, labels, weights), hs[-1]

    return _prepared(task, net, forward)


def unrolled(task: Task, capture: Function) -> Prepared:
    """Write out every cell, so that a compiler gets them all as one graph."""
    net = _module(task)
    layers = net.all_weights

    def forward(x: Tensor, state: Tensor, labels: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        for w_in, w_rec, b_in, b_rec in layers:
            h, c, hs = state, state, []
            for sums in functional.linear(x, w_in, b_in + b_rec).unbind():
                i, f, g, o = (sums + functional.linear(h, w_rec)).chunk(4, 1)
                c = f.sigmoid() * c + i.sigmoid() * g.tanh()
                h = o.sigmoid() * c.tanh()
                hs.append(h)
            x = torch.stack(hs)
        return _loss(x, labels, weights), h.detach()

    return _prepared(task, net, capture(forward))


def _loss(hs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    return functional.cross_entropy(hs.flatten(1), labels, reduction="none").dot(weights) / weights.sum()


def swapped(gates: Array) -> Array:
    """Reorder gates between the engine's order and PyTorch's, which has the last two the other way round."""
    i, f, third, fourth = np.split(gates, 4)
    return np.concatenate([i, f, fourth, third])


def _names(task: Task) -> dict[str, str]:
    pairs = itertools.product(range(task.scenario.num_layers), NAMES)
    return {f"lstm/{k}/{name}": f"{NAMES[name]}_l{k}" for k, name in pairs}


def _module(task: Task) -> Tensor:
    net = torch.nn.LSTM(task.scenario.input_dim, task.scenario.hidden_dim, task.scenario.num_layers)
    net.load_state_dict({theirs: tensor(swapped(task.weights[ours])) for ours, theirs in _names(task).items()})
    return net.train(not task.scenario.forward_only)


def _prepared(task: Task, net: Tensor, forward: Function) -> Prepared:
    steps = task.steps(lambda batch: (tensor(batch["x"]), tensor(batch["labels"], np.int64), tensor(batch["weights"])))
    trained, last = [] if task.scenario.forward_only else list(net.parameters()), dict[str, Tensor]()
    state = tensor(task.weights["lstm/0/h0"])

    def step() -> None:
        for x, labels, weights in next(steps):
            for each in trained:
                each.grad = None
            loss, h = forward(x, state, labels, weights)
            if trained:
                loss.backward()
            state.copy_(h.detach())  # in place, where a CUDA graph finds it again
            last.update(loss=loss, weights=weights)

    def results() -> dict[str, Array]:
        found = arrays(last | {name: state for name in task.expected if name.endswith(("/h0", "/c0"))})
        for ours, theirs in _names(task).items() if trained else ():
            found[f"{ours}/gradient"] = swapped(getattr(net, theirs).grad.cpu().numpy())
        return found

    return Prepared(step, results)
