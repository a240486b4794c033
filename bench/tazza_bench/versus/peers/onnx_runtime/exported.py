"""Any inference net, as the engine exports it."""

from tazza_bench.versus.peers.onnx_runtime.common import opened
from tazza_bench.versus.peers.registry import Unsuited
from tazza_bench.versus.peers.task import Array, Forms, Task


def forms(task: Task) -> Forms:
    return {"the net as tazza exports it": lambda: opened(task, _exported(task))}


def _exported(task: Task) -> Array:
    if isinstance(task.exported, str):
        raise Unsuited(task.exported)
    return task.exported
