"""Builds and runs ONNX models."""

import contextlib
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tazza_bench.runtimes import loading
from tazza_bench.versus.peers import tuning
from tazza_bench.versus.peers.task import Array, Prepared, Task

onnxruntime = loading.load("onnxruntime")

OPSET, IR_VERSION = 20, 9  # fixed, since the newest that the onnx package writes may be too new for ONNX Runtime


@contextlib.contextmanager
def opened(task: Task, model: str | bytes | Array) -> Iterator[Prepared]:
    """Prepare a model whose inputs and outputs have the names of the task's."""
    with tuning.subnormals_as_zero():
        session = new_session(model, task.threads, {})
        if sizes := _free_sizes(session, task.batches[0]):  # known sizes let it fold and plan more
            session = new_session(model, task.threads, sizes)
        types = {each.name: _dtype(each.type) for each in (*session.get_inputs(), *session.get_outputs())}
        outputs = {name: np.empty(array.shape, types[name]) for name, array in task.expected.items()}
        steps = task.steps(
            lambda batch: bind(
                session, {name: np.array(x, types[name], order="C") for name, x in batch.items()}, outputs
            )
        )
        yield Prepared(lambda: session.run_with_iobinding(next(steps)[0][0]), lambda: outputs)


def new_session(model: str | bytes | Array, threads: int, sizes: dict[str, int]) -> Any:
    """Open a model, through a file: a session keeps bytes that it is made from, and they would count as its memory."""
    if not isinstance(model, str):
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            file.write(model)
            file.flush()
            return new_session(file.name, threads, sizes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 4
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def bind(session: Any, inputs: dict[str, Array], outputs: dict[str, Array]) -> tuple[Any, object]:
    """Bind arrays to a session's inputs and outputs. The binding comes with the arrays, which must stay alive."""
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name, array in outputs.items():
        binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return binding, (inputs, outputs)


def serialized(nodes: list[Any], inputs: dict[str, Any], outputs: dict[str, Any], known: dict[str, Array]) -> bytes:
    """The bytes of a model. Its inputs and outputs are each given as a type and a shape."""
    ins, outs = (
        [helper.make_tensor_value_info(name, *type) for name, type in each.items()] for each in (inputs, outputs)
    )
    constants = [numpy_helper.from_array(array, name) for name, array in known.items()]
    graph, opsets = helper.make_graph(nodes, "peer", ins, outs, constants), [helper.make_opsetid("", OPSET)]
    return bytes(helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets).SerializeToString())


def _free_sizes(session: Any, batch: dict[str, Array]) -> dict[str, int]:
    shapes = [(each.shape, batch[each.name].shape) for each in session.get_inputs() if each.name in batch]
    return {name: size for pair in shapes for name, size in zip(*pair, strict=False) if isinstance(name, str)}


def _dtype(described: str) -> Any:
    """NumPy's type for a text such as `tensor(float)`."""
    return helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(described[7:-1].upper()))
