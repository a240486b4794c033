"""Fully connected layers."""

from tazza_bench.versus.peers.pytorch import fc
from tazza_bench.versus.peers.pytorch.compiled.common import compiled_form
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.task import Forms, Task


def forms(task: Task) -> Forms:
    if task.scenario.trains:
        return on_device(task, {"gradients and update in one graph": compiled_form(task, fc.whole)})
    return on_device(task, {"frozen": compiled_form(task, fc.infer)})
