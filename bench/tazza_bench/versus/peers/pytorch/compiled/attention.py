"""Attention alone."""

from tazza_bench.versus.peers.pytorch import attention
from tazza_bench.versus.peers.pytorch.compiled.common import compiled_form
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.task import Forms, Task


def forms(task: Task) -> Forms:
    return on_device(task, {"SDPA": compiled_form(task, attention.alone)})
