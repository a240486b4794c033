"""Fully connected layers.

torch.optim's RMSprop adds epsilon outside the root, so its results differ from Caffe2's. The rules here make the same
passes over memory as torch.optim's, with less Python around them.

A linear layer goes to MKL, which is slow on AMD's processors, unless its input is one of oneDNN's `opaque` tensors.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

from tazza_bench.versus.peers.formulas import BETAS, DECAY, EPSILONS, fc_rates
from tazza_bench.versus.peers.pytorch import internals
from tazza_bench.versus.peers.pytorch.common import ONEDNN_TENSORS, Function, Tensor, arrays, form, scripted, tensor
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.task import Forms, Prepared, Task

Update = Callable[[Any, list[Tensor]], Callable[[Tensor], None]]  # from the parameters to what is done with a loss

ACTIVATIONS = {"relu": torch.relu_, "sigmoid": torch.sigmoid_, "tanh": torch.tanh_}
FUSED, FUSED_ON_GPUS = ("sgd", "adam", "adagrad"), ("sgd", "adam")
MOMENTS = {"sgd": 0, "rmsprop": 1, "adagrad": 1, "adam": 2}


def forms(task: Task) -> Forms:
    return on_device(task, _gpu_forms(task)) if task.is_on_gpu else _cpu_forms(task)


def _gpu_forms(task: Task) -> Forms:
    if not task.scenario.trains:
        return {"inference mode": form(task, infer)}
    found = {"foreach update": form(task, train, update=foreach)}
    if task.scenario.optimizer in FUSED_ON_GPUS:
        found["fused optimizer"] = form(task, train, update=fused)
    return found


def _cpu_forms(task: Task) -> Forms:
    if not task.scenario.trains:
        return {
            "inference mode": form(task, infer),
            "TorchScript": form(task, infer, capture=scripted),
            ONEDNN_TENSORS: form(task, infer, opaque=True),
        }
    updates: dict[str, Update] = {"foreach update": foreach, "update in backward hooks": in_hooks}
    if task.scenario.optimizer in FUSED:
        updates["fused optimizer"] = fused
    return {
        name + suffix: form(task, train, update=update, opaque=opaque)
        for suffix, opaque in (("", False), (f", {ONEDNN_TENSORS}", True))
        for name, update in updates.items()
    }


def infer(task: Task, capture: Function | None = None, opaque: bool = False) -> Prepared:
    scenario, parameters, x = task.scenario, list(_parameters(task).values()), tensor(task.batches[0]["x"])
    last: dict[str, Tensor] = {}
    if opaque:
        parameters, x = [each.to_mkldnn() for each in parameters], x.to_mkldnn()

    def forward(x: Tensor) -> Tensor:
        return _logits(scenario, parameters, x).softmax(1)

    if capture:
        module = type("Stack", (torch.nn.Module,), {"forward": staticmethod(forward)})()
        module.layers = torch.nn.ParameterList(torch.nn.Parameter(each, False) for each in parameters)
        parameters = list(module.layers)
    run = capture(module, x) if capture else forward
    return Prepared(lambda: last.update(probabilities=run(x)), lambda: arrays(last))


def train(task: Task, update: Update, opaque: bool = False) -> Prepared:
    """Prepare a training step, in which `update` computes the gradients and applies them."""
    scenario, named, last = task.scenario, _parameters(task), {}
    parameters = [each.requires_grad_() for each in named.values()]
    x, labels = (tensor(task.batches[0][name]) for name in ("x", "labels"))
    descend, x = update(scenario, parameters), x.to_mkldnn() if opaque else x

    def step() -> None:
        last["loss"] = _loss(scenario, parameters, x, labels)
        descend(last["loss"])

    return Prepared(step, lambda: arrays(last | named))


def foreach(scenario: Any, parameters: list[Tensor]) -> Callable[[Tensor], None]:
    """Compute all the gradients, then update all the parameters with one call for each operation."""
    rates, moments = fc_rates(scenario), _moments(scenario, parameters)

    def descend(loss: Tensor) -> None:
        gradients = torch.autograd.grad(loss, parameters)
        with torch.no_grad():
            _apply(scenario.optimizer, next(rates), parameters, gradients, moments)

    return descend


def in_hooks(scenario: Any, parameters: list[Tensor]) -> Callable[[Tensor], None]:
    """Update each parameter in a backward hook, while its gradient is in the cache, and free that at once."""
    rates, rate = fc_rates(scenario), 0.0

    def hook(moments: list[list[Tensor]], p: Tensor) -> None:
        _apply(scenario.optimizer, rate, [p], [p.grad], moments)
        p.grad = None

    def descend(loss: Tensor) -> None:
        nonlocal rate
        rate = next(rates)
        loss.backward()

    for p in parameters:
        p.register_post_accumulate_grad_hook(functools.partial(hook, _moments(scenario, [p])))
    return descend


def fused(scenario: Any, parameters: list[Tensor]) -> Callable[[Tensor], None]:
    """Update with one of torch.optim's fused optimizers."""
    rates: Iterator[float] = fc_rates(scenario, corrected=False)
    if scenario.optimizer == "adam":  # its first step must count as the second, where epsilon has another scale
        epsilon = EPSILONS["adam"] / (1 - BETAS[1] ** 2) ** 0.5
        optimizer = torch.optim.Adam(parameters, eps=epsilon, fused=True, capturable=parameters[0].is_cuda)
        for p in parameters:
            p.grad = torch.zeros_like(p)
        optimizer.step()
        optimizer.zero_grad()
    elif scenario.optimizer == "adagrad":
        optimizer = torch.optim.Adagrad(parameters, eps=EPSILONS["adagrad"], fused=True)
    else:
        optimizer = torch.optim.SGD(parameters, fused=True)

    def descend(loss: Tensor) -> None:
        optimizer.param_groups[0]["lr"] = next(rates)
        loss.backward()
        optimizer.step()
        for p in parameters:
            p.grad = None

    return descend


def whole(task: Task, capture: Function) -> Prepared:
    """Capture the gradients and the update as one graph.

    The rate is a tensor, since a new number would compile anew.
    """
    scenario, named, rates, rate, last = task.scenario, _parameters(task), fc_rates(task.scenario), torch.zeros(()), {}
    parameters, (x, labels) = list(named.values()), (tensor(task.batches[0][name]) for name in ("x", "labels"))
    moments = _moments(scenario, parameters)

    @capture
    def descend(parameters: list[Tensor]) -> Tensor:
        gradients, loss = torch.func.grad_and_value(lambda each: _loss(scenario, each, x, labels))(parameters)
        steps, roots = _direction(scenario.optimizer, gradients, moments)
        for k, p in enumerate(parameters):
            p.sub_(rate * steps[k] / roots[k] if roots else rate * steps[k])
        return loss

    def step() -> None:
        rate.fill_(next(rates))
        last["loss"] = descend(parameters)

    return Prepared(step, lambda: arrays(last | named))


def _parameters(task: Task) -> dict[str, Tensor]:
    names = [f"fc{k}/{each}" for k in range(task.scenario.layer + 1) for each in "wb"]
    return {name: tensor(task.weights[name]) for name in names}


def _logits(scenario: Any, parameters: list[Tensor], x: Tensor) -> Tensor:
    activate = ACTIVATIONS.get(scenario.activation)
    for k in range(0, len(parameters) - 2, 2):
        x = functional.linear(x, parameters[k], parameters[k + 1])
        if x.is_mkldnn and torch.is_grad_enabled() and activate in (torch.sigmoid_, torch.tanh_):  # no gradient there
            x = activate(x.to_dense()).to_mkldnn()
        elif activate:
            x = activate(x)
    logits = functional.linear(x, *parameters[-2:])
    return logits.to_dense() if logits.is_mkldnn else logits


def _loss(scenario: Any, parameters: list[Tensor], x: Tensor, labels: Tensor) -> Tensor:
    logits = _logits(scenario, parameters, x)
    if scenario.loss == "euclidean":
        return functional.mse_loss(logits, labels, reduction="sum") / (2 * len(x))
    return functional.cross_entropy(logits, labels)


def _moments(scenario: Any, parameters: list[Tensor]) -> list[list[Tensor]]:
    return [[torch.zeros_like(p) for p in parameters] for _ in range(MOMENTS[scenario.optimizer])]


def _apply(optimizer: str, rate: float, parameters: list[Tensor], gradients: Any, moments: list[list[Tensor]]) -> None:
    steps, roots = _direction(optimizer, gradients, moments)
    if roots:
        internals.foreach_addcdiv_(parameters, steps, roots, -rate)
    else:
        internals.foreach_add_(parameters, steps, alpha=-rate)


def _direction(optimizer: str, gradients: Any, moments: list[list[Tensor]]) -> tuple[Any, Any]:
    """Advance the moments, and give each step as a numerator and, except for SGD, a denominator."""
    if optimizer == "sgd":
        return gradients, None
    squares, kept = moments[0], {"adam": BETAS[1], "rmsprop": DECAY}.get(optimizer)
    if kept:
        internals.foreach_mul_(squares, kept)
    internals.foreach_addcmul_(squares, gradients, gradients, 1 - (kept or 0))
    if optimizer == "rmsprop":
        roots = internals.foreach_add(squares, EPSILONS[optimizer])
        internals.foreach_sqrt_(roots)
    else:
        roots = internals.foreach_sqrt(squares)
        internals.foreach_add_(roots, EPSILONS[optimizer])
    if optimizer == "adam":
        internals.foreach_lerp_(moments[1], gradients, 1 - BETAS[0])
    return moments[1] if optimizer == "adam" else gradients, roots
