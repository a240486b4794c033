"""Any inference net, as the engine exports it."""

from tazza_bench.versus.peers.onnx_models.running import Loader, form
from tazza_bench.versus.peers.registry import Unsuited
from tazza_bench.versus.peers.task import Array, Forms, Task


def forms(task: Task, load: Loader) -> Forms:
    return {"the net as tazza exports it": form(load, task, lambda: _exported(task))}


def _exported(task: Task) -> Array:
    if isinstance(task.exported, str):
        raise Unsuited(task.exported)
    return task.exported
