"""OpenVINO in float32, set up for latency, with static shapes, and with the caller's arrays as its tensors."""

import functools
from collections.abc import Callable
from typing import Any

from tazza_bench.runtimes import loading
from tazza_bench.runtimes.open_vino import SETTINGS
from tazza_bench.versus.peers.task import Arrays, Task

openvino = loading.load("openvino")


class Model:
    """A model that is compiled once for each shape of its inputs."""

    has_microsoft_kernels = False  # it reads those operators, and turns them into the standard ones
    takes_named_sizes = False

    def __init__(self, path: str, task: Task) -> None:
        self.core = openvino.Core()
        self.model = self.core.read_model(path)
        self.settings = {**SETTINGS, "INFERENCE_NUM_THREADS": task.threads, "CPU_DENORMALS_OPTIMIZATION": "YES"}
        ports = (*self.model.inputs, *self.model.outputs)
        self.types = {name: port.element_type.to_dtype() for port in ports for name in port.get_names()}
        self.compiled: dict[object, Any] = {}

    def bound(self, inputs: Arrays, outputs: Arrays) -> Callable[[], object]:
        if (shapes := tuple(x.shape for x in inputs.values())) not in self.compiled:
            self.model.reshape({name: list(x.shape) for name, x in inputs.items()})
            self.compiled[shapes] = self.core.compile_model(self.model, "CPU", self.settings)
        compiled = self.compiled[shapes]
        request, tensors = compiled.create_infer_request(), []
        for ports, arrays, attach in (
            (compiled.inputs, dict(inputs), request.set_input_tensor),
            (compiled.outputs, dict(outputs), request.set_output_tensor),
        ):
            for number, port in enumerate(ports):  # outputs that are one value each have all of its names
                if names := port.get_names() & arrays.keys():
                    tensors.append(openvino.Tensor(arrays.pop(min(names)), shared_memory=True))
                    attach(number, tensors[-1])
        return functools.partial(_infer, request, tensors)


def _infer(request: Any, _: list[Any]) -> None:
    """Run a request. Its tensors come along, since only they keep the arrays alive."""
    request.infer(share_outputs=True)
