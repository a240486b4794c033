"""The forms of torch.compile. Sizes are fixed, and in inference the weights are frozen, so that it may pack them."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import torch._dynamo
import torch._inductor.compile_fx
import torch._inductor.config

from tazza_bench.versus.peers import trains
from tazza_bench.versus.peers.pytorch import embedding, fc, inference, lstm, resnet
from tazza_bench.versus.peers.pytorch.common import Function, form
from tazza_bench.versus.peers.task import Form, Forms, Prepared, Task

BACKEND = "inductor"
MAX_UNROLLED_CELLS = 64  # each takes about a second to compile


def forms(task: Task) -> Forms:
    scenario = task.scenario
    builders: dict[str, Any]
    match scenario.name:
        case "lstm":
            builders = {"nn.LSTM, with the loss compiled": lstm.layered}
            if sum(scenario.lengths) * scenario.num_layers <= MAX_UNROLLED_CELLS:
                builders["unrolled cells"] = lstm.unrolled
        case "fc":
            builders = {"gradients and update in one graph": fc.whole} if scenario.trains else {"frozen": fc.infer}
        case "embedding":
            builders = {"one graph": embedding.functional}
        case "resnet_train":
            builders = {"channels last": resnet.train}
        case _:
            builders = {"frozen": inference.infer}
    return {name: _configured(task, form(task, build, capture=_compiled)) for name, build in builders.items()}


def _compiled(function: Function, *_: object) -> Function:
    """A graph that cannot be captured whole is an error, since part of it would be timed as eager code."""
    compiled: Function = torch.compile(function, backend=BACKEND, fullgraph=True, dynamic=False)
    return compiled


def _configured(task: Task, plain: Form) -> Form:
    @contextlib.contextmanager
    def opened() -> Iterator[Prepared]:
        torch.compiler.reset()
        with (
            torch._inductor.config.patch(freezing=not trains(task.scenario)),
            torch._dynamo.config.patch(recompile_limit=len(task.batches) + 8),
            plain() as prepared,
        ):
            yield prepared

    return opened
