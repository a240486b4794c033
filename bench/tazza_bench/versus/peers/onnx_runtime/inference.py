"""A whole model: as the engine exports it and, if it came from an ONNX file, that file too."""

import functools

from tazza_bench.versus.peers.onnx_runtime import exported
from tazza_bench.versus.peers.onnx_runtime.common import opened
from tazza_bench.versus.peers.task import Forms, Task


def forms(task: Task) -> Forms:
    file = task.scenario.file
    if file and file.is_file():
        return {"the file itself": functools.partial(opened, task, str(file)), **exported.forms(task)}
    return exported.forms(task)
