"""A whole model: its own ONNX file if it has one, and otherwise as the engine exports it."""

from dataclasses import replace

from tazza_bench.versus.peers.onnx_models import exported
from tazza_bench.versus.peers.onnx_models.running import Loader, form
from tazza_bench.versus.peers.task import Forms, Task


def forms(task: Task, load: Loader) -> Forms:
    """Known sizes let a runtime fold and plan more, but can also make it slower, so both are tried."""
    if not (file := task.onnx_file):
        return exported.forms(task, load)
    found = {"the file itself": form(load, task, lambda: file)}
    if task.named_sizes and load.takes_named_sizes:
        found["the file, with its sizes open"] = form(load, replace(task, named_sizes={}), lambda: file)
    return found
