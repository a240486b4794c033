"""A model in ONNX Runtime, with the library's defaults apart from the threads and the device."""

import json
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from tazza.formats.onnx.sorting import name_of
from tazza_bench.core.scenario import NodeTime
from tazza_bench.core.target import Target
from tazza_bench.runtimes import loading, naming
from tazza_bench.runtimes.outline import Node
from tazza_bench.runtimes.session import Arrays
from tazza_gate.system.errors import BadInput

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
KERNEL = "_kernel_time"  # ends the name of a node's event
WARM_STEPS, MOST_STEPS, SECONDS = 2, 20, 0.5  # of one profiled session, which tells its times only as it ends


class Session:
    """With `is_plain`, it runs each node as the file has it."""

    def __init__(self, path: Path, inputs: Arrays, target: Target, is_plain: bool = False, **settings: Any) -> None:
        library = loading.load("onnxruntime")
        self.path, self.inputs, self.target = path, inputs, target
        self.version, self.threads = str(library.__version__), target.threads
        options = library.SessionOptions()
        options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = target.threads, 1, 4
        if is_plain:
            options.graph_optimization_level = library.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        # Should it write the optimised model, that is then quick to read, and may have more than 2 GiB.
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights")
        for name, value in settings.items():
            setattr(options, name, value)
        self._session = _opened(library, path, options, target)
        self._binding = self._bound_on_gpu(library) if target.is_gpu else None

    def run(self) -> object:
        if not self._binding:
            return self._session.run(None, self.inputs)
        self._session.run_with_iobinding(self._binding)
        return self._binding.synchronize_outputs()

    def outputs(self) -> Arrays:
        results: Any = self.run()
        results = self._binding.copy_outputs_to_cpu() if self._binding else results
        named = zip((y.name for y in self._session.get_outputs()), results, strict=True)
        return {name: y for name, y in named if isinstance(y, np.ndarray) and y.dtype.kind in "fiub"}

    def profiles(self, nodes: Sequence[Node]) -> Iterator[list[NodeTime]]:
        layers = naming.by_values(nodes, self._optimised() or nodes)
        while steps := _steps(self._events())[WARM_STEPS:]:
            yield from (self._step(events, layers) for events in steps)
        raise RuntimeError("it recorded no whole step, as when a model's loops run more nodes than it keeps")

    def _bound_on_gpu(self, library: Any) -> Any:
        """Keep the inputs and outputs on the GPU, so that no transfer is timed."""
        binding, number = self._session.io_binding(), _gpu_number(self.target)
        self._resident = {x: library.OrtValue.ortvalue_from_numpy(y, "cuda", number) for x, y in self.inputs.items()}
        for name, value in self._resident.items():
            binding.bind_ortvalue_input(name, value)
        for output in self._session.get_outputs():
            binding.bind_output(output.name, "cuda", number)
        return binding

    def _optimised(self) -> list[Node]:
        """The nodes that run. There are none if the runtime cannot write them, as when it has compiled some."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                Session(self.path, self.inputs, self.target, optimized_model_filepath=(file := f"{folder}/model.onnx"))
                graph = onnx.load(file, load_external_data=False).graph
            except Exception:
                return []
        return [Node(name_of(each), "", each.op_type, list(each.input), list(each.output)) for each in graph.node]

    def _events(self) -> list[dict[str, Any]]:
        with tempfile.TemporaryDirectory() as folder:
            other = Session(
                self.path, self.inputs, self.target, enable_profiling=True, profile_file_prefix=f"{folder}/"
            )
            deadline = time.monotonic() + SECONDS
            for done in range(WARM_STEPS + MOST_STEPS):
                if done <= WARM_STEPS or time.monotonic() < deadline:
                    other.run()
            return list(json.loads(Path(other._session.end_profiling()).read_bytes(), strict=False))

    def _step(self, events: Sequence[Mapping[str, Any]], layers: naming.Layers) -> list[NodeTime]:
        step = []
        for event in events:
            about, name = event["args"], event["name"].removesuffix(KERNEL)
            place = " (on the CPU)" if self.target.is_gpu and about["provider"] == CPU else ""
            step.append(
                NodeTime(
                    layers.get(name, (name,)),
                    about["op_name"] + place,
                    (event["ts"] - events[0]["ts"]) / 1e6,
                    event["dur"] / 1e6,
                    sum(int(about.get(f"{kind}_size", 0)) for kind in ("activation", "parameter", "output")),
                    _shapes(about.get("input_type_shape", ())),
                    _shapes(about.get("output_type_shape", ())),
                )
            )
        return step


def _opened(library: Any, path: Path, options: Any, target: Target) -> Any:
    """Open a session on the target's device. Left to itself, the library would go on with the CPU."""
    providers: list[Any] = [CPU]
    if target.is_gpu:
        if CUDA not in library.get_available_providers():
            raise BadInput("this onnxruntime has no CUDA; run: pip uninstall onnxruntime; pip install onnxruntime-gpu")
        providers.insert(0, (CUDA, {"device_id": _gpu_number(target), "use_tf32": int(target.precision == "tf32")}))
    session = library.InferenceSession(str(path), options, providers=providers, enable_fallback=False)
    session.disable_fallback()
    if target.is_gpu and CUDA not in session.get_providers():
        raise BadInput(f"ONNX Runtime could not start on {target.device}; install the CUDA and cuDNN that it needs")
    return session


def _gpu_number(target: Target) -> int:
    return int(target.device.partition(":")[2] or 0)


def _steps(events: Sequence[Mapping[str, Any]]) -> list[list[Mapping[str, Any]]]:
    """The nodes' events of each run. An event is written as it ends, so a run's own comes after them."""
    steps: list[list[Mapping[str, Any]]] = [[]]
    for event in events:
        if event["name"] == "model_run":
            steps.append([])
        elif event["cat"] == "Node" and event["name"].endswith(KERNEL):
            while (
                event["args"]["op_name"] in ("If", "Loop", "Scan") and steps[-1] and steps[-1][-1]["ts"] >= event["ts"]
            ):
                steps[-1].pop()  # its time holds that of its subgraph's nodes
            steps[-1].append(event)
    return steps[:-1]


def _shapes(described: Sequence[Mapping[str, Sequence[int]]]) -> tuple[tuple[int, ...], ...]:
    return tuple(tuple(shape) for each in described for shape in each.values())
