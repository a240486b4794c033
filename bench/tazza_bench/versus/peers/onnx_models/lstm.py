"""The LSTM and its loss, with ONNX's own LSTM operator."""

from collections.abc import Callable

import numpy as np
from onnx import TensorProto, helper

from tazza_bench.versus.peers.onnx_models.building import serialized
from tazza_bench.versus.peers.onnx_models.running import Loader, Model, copy, form, zeros
from tazza_bench.versus.peers.task import Array, Forms, Prepared, Task


def forms(task: Task, load: Loader) -> Forms:
    return {"its LSTM operator": form(load, task, lambda: _lstm_model(task), _prepare)}


def _prepare(task: Task, model: Model) -> Prepared:
    """Each batch reads its state from one of two buffers, and writes the next to the other."""
    states, loss = [copy(task.weights["lstm/0/h0"][None]) for _ in range(2)], zeros(())

    def calls(batch: dict[str, Array]) -> list[Callable[[], object]]:
        inputs = {name: copy(array) for name, array in batch.items()}
        return [model.bound({**inputs, "state": states[k]}, {"next": states[1 - k], "loss": loss}) for k in (0, 1)]

    steps, turn = task.steps(calls), 0

    def step() -> None:
        nonlocal turn
        for either in next(steps):
            either[turn]()
            turn = 1 - turn

    def results() -> dict[str, Array]:
        carried = {name: states[turn][0] for name in task.expected if name.startswith("lstm/")}
        return {"loss": loss, "weights": task.batches[task.per_step - 1]["weights"], **carried}

    return Prepared(step, results)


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
    return serialized(nodes, given, {"loss": (real, []), "next": given["state"]}, constants)
