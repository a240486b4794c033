"""Position embeddings."""

import numpy as np
from onnx import TensorProto, helper

from tazza_bench.versus.peers.formulas import waves
from tazza_bench.versus.peers.onnx_models import exported
from tazza_bench.versus.peers.onnx_models.building import serialized
from tazza_bench.versus.peers.onnx_models.running import Loader, form
from tazza_bench.versus.peers.task import Forms, Task


def forms(task: Task, load: Loader) -> Forms:
    if "table" in task.weights:
        return exported.forms(task, load)
    # An export of the sinusoids would work in float64, for exact angles.
    return {"its Sin operator": form(load, task, lambda: _sinusoid_model(task))}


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
    return serialized(nodes, inputs, outputs, {"last": np.array([-1]), "rate": rate, "phase": phase})
