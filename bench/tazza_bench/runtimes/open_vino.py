"""A model in OpenVINO, on the CPU, set up for the latency of one request."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tazza_bench.core.scenario import NodeTime
from tazza_bench.core.target import Target
from tazza_bench.runtimes import loading, naming
from tazza_bench.runtimes.outline import Node
from tazza_bench.runtimes.session import Arrays

SETTINGS = {
    "PERFORMANCE_HINT": "LATENCY",
    "NUM_STREAMS": "1",
    "INFERENCE_PRECISION_HINT": "f32",  # by itself it takes bf16 or f16 on some CPUs, so two runners' work would differ
    "ENABLE_CPU_PINNING": False,  # the gate places the threads
    "ENABLE_HYPER_THREADING": True,  # or it may take fewer threads than it is asked to
}
PLAIN = {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0", "SNIPPETS_MODE": "DISABLE", "LP_TRANSFORMS_MODE": "NO"}
SOURCES = "originalLayersNames"
# The steps after which the counters are read. They are rounded to microseconds, so a later gap must be longer.
READINGS = (2, 3, 5, 8, 12, 18, 27, 40, 60, 90)


class Session:
    """With `is_plain`, it uses no generated kernels for chains of nodes, and no integer kernels."""

    def __init__(self, path: Path, inputs: Arrays, target: Target, is_plain: bool = False, **settings: Any) -> None:
        library = loading.load("openvino")
        self.path, self.inputs, self.target = path, inputs, target
        settings = {**SETTINGS, "INFERENCE_NUM_THREADS": target.threads, **(PLAIN if is_plain else {}), **settings}
        core = library.Core()
        self._model = core.compile_model(core.read_model(path), "CPU", settings)
        self._request = self._model.create_infer_request()
        self._has_state = bool(self._request.query_state())
        self.version = str(library.__version__).partition("-")[0]
        self.threads = int(self._model.get_property("INFERENCE_NUM_THREADS"))
        for port in self._model.inputs:
            name = next(name for name in (port_name(port), *port.get_names()) if name in inputs)
            self._request.set_tensor(port, library.Tensor(np.array(inputs[name])))

    def run(self) -> object:
        if self._has_state:  # such as a cache of keys and values, which would grow with each step
            self._request.reset_state()
        return self._request.infer(share_outputs=True)

    def outputs(self) -> Arrays:
        results: Any = self.run()
        return {
            name: results[port].copy() for port in self._model.outputs for name in port.get_names() or [port_name(port)]
        }

    def profiles(self, nodes: Sequence[Node]) -> Iterator[list[NodeTime]]:
        while True:
            yield from Session(self.path, self.inputs, self.target, PERF_COUNT=True)._counted(nodes)

    def _counted(self, nodes: Sequence[Node]) -> Iterator[list[NodeTime]]:
        """Each is the mean of the steps between two readings. The counters hold the mean of all, from the first on."""
        before = self._total_seconds(0, READINGS[0])
        running = {each.get_friendly_name(): each for each in self._model.get_runtime_model().get_ordered_ops()}
        sources = {name: each.get_rt_info()[SOURCES].astype(str).split(",") for name, each in running.items()}
        layers = naming.by_record(nodes, list(map(node_of, running.values())), sources)
        work = {name: _bytes_and_shapes(each) for name, each in running.items()}
        for done, wanted in itertools.pairwise(READINGS):
            totals, start, step = self._total_seconds(done, wanted), 0.0, []
            for name in (name for name in totals if name in running):
                seconds = max(totals[name] - before.get(name, 0), 0) / (wanted - done)
                step.append(NodeTime(layers.get(name, (name,)), _kind(running[name]), start, seconds, *work[name]))
                start += seconds
            before = totals
            yield step

    def _total_seconds(self, done: int, wanted: int) -> dict[str, float]:
        """Run until `wanted` steps are done, and give the time that each node took in all of them."""
        for _ in range(done, wanted):
            self.run()
        counters = self._request.profiling_info
        return {each.node_name: each.real_time.total_seconds() * wanted for each in counters if each.real_time}


def port_name(port: Any) -> str:
    """The name of a model's input or output."""
    return str(port.get_any_name() if port.get_names() else port.get_node().get_friendly_name())


def value_name(port: Any) -> str:
    return f"{port.get_node().get_name()}:{port.get_index()}"


def node_of(operator: Any) -> Node:
    name, inputs, outputs = operator.get_friendly_name(), operator.input_values(), operator.outputs()
    type = operator.get_type_name()
    return Node(name, naming.module_path(name), type, list(map(value_name, inputs)), list(map(value_name, outputs)))


def _kind(operator: Any) -> str:
    """A running node's type, with its precision if that is a low one. OpenVINO runs some quantised nodes in f32."""
    type, precision = (operator.get_rt_info()[key].astype(str) for key in ("layerType", "runtimePrecision"))
    return f"{type} ({precision})" if precision in ("u8", "i8", "f16", "bf16") else str(type)


def _bytes_and_shapes(operator: Any) -> tuple[int, Any, Any]:
    sides = [[x for x in side if x.partial_shape.is_static] for side in (operator.input_values(), operator.outputs())]
    inputs, outputs = (tuple(tuple(x.shape) for x in side) for side in sides)
    return sum(math.prod(x.shape) * x.element_type.bitwidth // 8 for side in sides for x in side), inputs, outputs
