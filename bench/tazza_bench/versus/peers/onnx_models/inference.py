"""A whole model: its own ONNX file if it has one, and otherwise as the engine exports it."""

from tazza_bench.versus.peers.onnx_models import exported
from tazza_bench.versus.peers.onnx_models.running import Loader, form
from tazza_bench.versus.peers.task import Forms, Task


def forms(task: Task, load: Loader) -> Forms:
    if file := task.onnx_file:
        return {"the file itself": form(load, task, lambda: file)}
    return exported.forms(task, load)
