"""ONNX Runtime, with all its graph optimisations, and inputs and outputs bound beforehand."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tazza_bench.runtimes import loading
from tazza_bench.versus.peers.task import Arrays, Task

onnxruntime = loading.load("onnxruntime")


class Model:
    """A session. It is told the task's values of the sizes that a file leaves open."""

    has_microsoft_kernels = takes_named_sizes = True

    def __init__(self, path: str, task: Task) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = task.threads, 1, 4
        options.add_session_config_entry("session.set_denormal_as_zero", "1")
        for name, size in task.named_sizes.items():
            options.add_free_dimension_override_by_name(name, size)
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.types = {x.name: _dtype(x.type) for x in (*self.session.get_inputs(), *self.session.get_outputs())}
        self.arrays: list[Arrays] = []  # a binding does not keep them alive

    def bound(self, inputs: Arrays, outputs: Arrays) -> Callable[[], object]:
        binding = self.session.io_binding()
        self.arrays += [inputs, outputs]
        for name, array in inputs.items():
            binding.bind_cpu_input(name, array)
        for name, array in outputs.items():
            binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        return lambda: self.session.run_with_iobinding(binding)


def _dtype(described: str) -> Any:
    """NumPy's type for a text such as `tensor(float)`."""
    return np.dtype("float32" if described == "tensor(float)" else described[7:-1])
