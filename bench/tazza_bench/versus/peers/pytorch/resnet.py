"""A training step of ResNet-50, with the layers that the scenario has."""

import numpy as np
import torch
from torch.nn import functional

from tazza_bench.scenarios.resnet_graph import MOMENTUM, WEIGHT_DECAY
from tazza_bench.versus.peers.formulas import rates
from tazza_bench.versus.peers.pytorch.common import ONEDNN_TENSORS, Function, Tensor, arrays, form, tensor
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.task import Forms, Prepared, Task

STAGES = (3, 4, 6, 3)
DECAYED = ("/w", "/scale")


def forms(task: Task) -> Forms:
    layouts = {"channels last": form(task, train), "NCHW": form(task, train, channels_last=False)}
    if task.is_on_gpu:
        return on_device(task, layouts)
    return {**layouts, ONEDNN_TENSORS: form(task, train, channels_last=False, opaque=True)}


def train(task: Task, channels_last: bool = True, capture: Function | None = None, opaque: bool = False) -> Prepared:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    named = {name: tensor(array) for name, array in task.weights.items() if array.dtype.kind == "f"}
    named = {name: p.to(memory_format=layout) if p.dim() == 4 else p for name, p in named.items()}
    trained = {name: p.requires_grad_() for name, p in named.items() if not name.endswith(("/mean", "/variance"))}
    groups = [
        {"params": [p for name, p in trained.items() if name.endswith(DECAYED)], "weight_decay": WEIGHT_DECAY},
        {"params": [p for name, p in trained.items() if not name.endswith(DECAYED)]},
    ]
    optimizer = torch.optim.SGD(groups, momentum=MOMENTUM, nesterov=True, fused=True)
    images, labels = tensor(task.batches[0]["data"]), tensor(task.batches[0]["label"], np.int64)
    schedule, last = rates(task.scenario.rate, "step", 30, 0.1), {}

    def forward(images: Tensor) -> tuple[Tensor, Tensor]:
        logits = _logits(named, images.to_mkldnn() if opaque else images.contiguous(memory_format=layout))
        return functional.cross_entropy(logits, labels), (logits.argmax(1) == labels).float().mean()

    run = capture(forward) if capture else forward

    def step() -> None:
        rate = next(schedule)
        for group in optimizer.param_groups:
            group["lr"] = rate
        last["loss"], last["accuracy"] = run(images)
        last["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()

    return Prepared(step, lambda: arrays(last | named))


def _logits(named: dict[str, Tensor], x: Tensor) -> Tensor:
    def unit(name: str, x: Tensor, stride: int = 1) -> Tensor:
        w = named[f"{name}/w"]
        y = functional.conv2d(x, w, named[f"{name}/b"], stride, w.shape[-1] // 2)
        mean, variance, scale, bias = (named[f"{name}/norm/{each}"] for each in ("mean", "variance", "scale", "bias"))
        return functional.batch_norm(y, mean, variance, scale, bias, training=True)

    x = functional.max_pool2d(unit("stem", x, 2).relu_(), 3, 2, 1)
    for stage, blocks in enumerate(STAGES, 1):
        for block in range(blocks):
            name, stride = f"stage{stage}/block{block}", 2 if stage > 1 and not block else 1
            y = unit(f"{name}/expand", unit(f"{name}/spatial", unit(f"{name}/reduce", x).relu_(), stride).relu_())
            x = y.add_(x if block else unit(f"{name}/shortcut", x, stride)).relu_()
    pooled = functional.adaptive_avg_pool2d(x.to_dense() if x.is_mkldnn else x, 1).flatten(1)
    return functional.linear(pooled, named["classifier/w"], named["classifier/b"])
