"""A training step of ResNet-50."""

from tazza_bench.versus.peers.pytorch import resnet
from tazza_bench.versus.peers.pytorch.compiled.common import compiled_form
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.task import Forms, Task


def forms(task: Task) -> Forms:
    return on_device(task, {"channels last": compiled_form(task, resnet.train)})
