"""Inference in ONNX Runtime, with all its graph optimisations, and inputs and outputs bound beforehand."""

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

from tazza_bench.versus.peers import Unsuited, tuning
from tazza_bench.versus.peers.formulas import waves
from tazza_bench.versus.peers.task import Array, Forms, Prepared, Task

OPSET, IR_VERSION = 20, 9


def forms(task: Task) -> Forms:
    if task.scenario.name == "lstm":
        return {"its LSTM operator": functools.partial(_lstm, task)}
    if task.scenario.name == "embedding" and not task.weights:  # an export would work in float64, for exact angles
        return {"its Sin operator": lambda: _model(task, _sinusoid_model(task))}
    exported: Forms = {"the net as tazza exports it": lambda: _model(task, _exported(task))}
    file = getattr(task.scenario, "file", None)
    return {"the file itself": functools.partial(_model, task, str(file)), **exported} if _is_onnx(file) else exported


def _is_onnx(file: Any) -> bool:
    return file is not None and file.is_file()


def _exported(task: Task) -> Array:
    if isinstance(task.exported, str):
        raise Unsuited(task.exported)
    return task.exported


def _session(model: str | bytes | Array, threads: int, sizes: dict[str, int]) -> Any:
    """From a file. A session keeps the bytes that it is made from, and they would count as its memory."""
    if not isinstance(model, str):
        with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
            file.write(model)
            file.flush()
            return _session(file.name, threads, sizes)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads, options.log_severity_level = threads, 1, 4
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def _binding(session: Any, inputs: dict[str, Array], outputs: dict[str, Array]) -> tuple[Any, object]:
    """It comes with the arrays that it points to, which must stay alive."""
    binding = session.io_binding()
    for name, array in inputs.items():
        binding.bind_cpu_input(name, array)
    for name, array in outputs.items():
        binding.bind_output(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
    return binding, (inputs, outputs)


@contextlib.contextmanager
def _model(task: Task, model: str | bytes | Array) -> Iterator[Prepared]:
    with tuning.subnormals_as_zero():
        session = _session(model, task.threads, {})
        if sizes := _free_sizes(session, task.batches[0]):  # known sizes let it fold and plan more
            session = _session(model, task.threads, sizes)
        types = {each.name: _dtype(each.type) for each in (*session.get_inputs(), *session.get_outputs())}
        outputs = {name: np.empty(array.shape, types[name]) for name, array in task.expected.items()}
        steps = task.steps(
            lambda batch: _binding(
                session, {name: np.array(x, types[name], order="C") for name, x in batch.items()}, outputs
            )
        )
        yield Prepared(lambda: session.run_with_iobinding(next(steps)[0][0]), lambda: outputs)


def _free_sizes(session: Any, batch: dict[str, Array]) -> dict[str, int]:
    shapes = [(each.shape, batch[each.name].shape) for each in session.get_inputs() if each.name in batch]
    return {name: size for pair in shapes for name, size in zip(*pair, strict=False) if isinstance(name, str)}


def _dtype(described: str) -> Any:
    """From a text such as `tensor(float)`."""
    return helper.tensor_dtype_to_np_dtype(TensorProto.DataType.Value(described[7:-1].upper()))


@contextlib.contextmanager
def _lstm(task: Task) -> Iterator[Prepared]:
    """A batch reads one of two buffers for the state, and writes the other."""
    with tuning.subnormals_as_zero():
        session = _session(_lstm_model(task), task.threads, {})
        states, loss = [np.array(task.weights["lstm/0/h0"][None]) for _ in range(2)], np.empty((), np.float32)

        def bindings(batch: dict[str, Array]) -> list[tuple[Any, object]]:
            inputs = {name: np.array(array) for name, array in batch.items()}
            return [
                _binding(session, {**inputs, "state": states[k]}, {"next": states[1 - k], "loss": loss}) for k in (0, 1)
            ]

        steps, turn = task.steps(bindings), 0

        def step() -> None:
            nonlocal turn
            for either in next(steps):
                session.run_with_iobinding(either[turn][0])
                turn = 1 - turn

        def results() -> dict[str, Array]:
            carried = {name: states[turn][0] for name in task.expected if name.startswith("lstm/")}
            return {"loss": loss, "weights": task.batches[task.per_step - 1]["weights"], **carried}

        yield Prepared(step, results)


def _sinusoid_model(task: Task) -> bytes:
    shape, (rate, phase) = task.expected["embeddings"].shape, waves(task.scenario.embedding_size)
    nodes = [
        helper.make_node("Cast", ["positions"], ["real"], to=TensorProto.FLOAT),
        helper.make_node("Unsqueeze", ["real", "last"], ["column"]),
        helper.make_node("Mul", ["column", "rate"], ["scaled"]),
        helper.make_node("Add", ["scaled", "phase"], ["angles"]),
        helper.make_node("Sin", ["angles"], ["embeddings"]),
    ]
    inputs, outputs = {"positions": (TensorProto.INT64, shape[:2])}, {"embeddings": (TensorProto.FLOAT, shape)}
    return _serialized(nodes, inputs, outputs, {"last": np.array([-1]), "rate": rate, "phase": phase})


def _lstm_model(task: Task) -> bytes:
    scenario, nodes, below = task.scenario, [], "x"
    hidden, batch = scenario.hidden_dim, scenario.batch_size
    constants = {"sequence": np.array([-1, batch, hidden]), "rows": np.array([-1, batch * hidden])}

    def ordered(name: str) -> Array:
        i, f, o, g = np.split(task.weights[name], 4)
        return np.concatenate([i, o, f, g])[None]

    for k in range(scenario.num_layers):
        w, r, b, y = (f"lstm/{k}/{name}" for name in ("w_in", "w_rec", "b_in", "y"))
        constants |= {w: ordered(w), r: ordered(r), b: np.hstack([ordered(b), ordered(f"lstm/{k}/b_rec")])}
        is_top = k == scenario.num_layers - 1
        inputs, below = [below, w, r, b, "", "state", "state"], f"{y}/shaped"
        nodes.append(helper.make_node("LSTM", inputs, [y, *["next"] * is_top], hidden_size=hidden))
        nodes.append(helper.make_node("Reshape", [y, "rows" if is_top else "sequence"], [below]))
    nodes += [
        helper.make_node("SoftmaxCrossEntropyLoss", [below, "labels"], ["losses"], reduction="none"),
        helper.make_node("MatMul", ["losses", "weights"], ["weighted"]),
        helper.make_node("ReduceSum", ["weights"], ["total"], keepdims=0),
        helper.make_node("Div", ["weighted", "total"], ["loss"]),
    ]
    steps, real = scenario.seq_length if scenario.fixed_shape else "T", TensorProto.FLOAT
    given = {"x": (real, [steps, batch, scenario.input_dim]), "labels": (TensorProto.INT32, [steps])}
    given |= {"weights": (real, [steps]), "state": (real, [1, batch, hidden])}
    return _serialized(nodes, given, {"loss": (real, []), "next": given["state"]}, constants)


def _serialized(nodes: list[Any], inputs: dict[str, Any], outputs: dict[str, Any], known: dict[str, Array]) -> bytes:
    ins, outs = (
        [helper.make_tensor_value_info(name, *type) for name, type in each.items()] for each in (inputs, outputs)
    )
    constants = [numpy_helper.from_array(array, name) for name, array in known.items()]
    graph, opsets = helper.make_graph(nodes, "peer", ins, outs, constants), [helper.make_opsetid("", OPSET)]
    return bytes(helper.make_model(graph, ir_version=IR_VERSION, opset_imports=opsets).SerializeToString())
