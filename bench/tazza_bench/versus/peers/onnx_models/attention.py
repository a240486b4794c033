"""The ways to write attention in ONNX, and attention alone."""

import functools
from typing import Any

import numpy as np
from onnx import TensorProto

from tazza_bench.versus.peers.onnx_models.building import MICROSOFT, Graph, serialized
from tazza_bench.versus.peers.onnx_models.running import Loader, Model, copy, form, zeros
from tazza_bench.versus.peers.task import Forms, Prepared, Task

STANDARD, EXPLICIT = "Attention", "MatMul and Softmax"
GROUPED, MULTI_HEAD = "GroupQueryAttention", "MultiHeadAttention"  # ONNX Runtime's own
GROUPED_FEATURES = 16  # that operator's heads have a multiple of this


def forms(task: Task, load: Loader) -> Forms:
    case = task.scenario
    return {
        way: form(load, task, functools.partial(_model, case, way), _prepare) for way in ways(case, load, case.causal)
    }


def ways(case: Any, load: Loader, causal: bool) -> list[str]:
    """The ways that are worth a trial: the standard operator, and ONNX Runtime's own or else the explicit way."""
    if load.has_microsoft_kernels and causal and not case.head_dim % GROUPED_FEATURES:
        return [GROUPED, STANDARD]
    if load.has_microsoft_kernels and not causal and case.groups == case.heads:
        return [MULTI_HEAD, STANDARD]
    return [EXPLICIT, STANDARD]


def by_head(graph: Graph, case: Any, x: str) -> str:
    """From `[batch, tokens, features]` to `[batch, heads, tokens, dim]`."""
    return graph("Transpose", graph("Reshape", x, [0, 0, -1, case.head_dim]), perm=[0, 2, 1, 3])


def by_token(graph: Graph, x: str) -> str:
    """The inverse of `by_head`."""
    return graph("Reshape", graph("Transpose", x, perm=[0, 2, 1, 3]), [0, 0, -1])


def attention(graph: Graph, case: Any, way: str, q: str, k: str, v: str, causal: bool) -> str:
    """Attention of a whole sequence, on `[batch, heads, tokens, dim]`, in the standard or the explicit way."""
    if way == STANDARD:
        return graph(STANDARD, q, k, v, is_causal=int(causal))
    tokens, shared = case.seq_length, case.heads // case.groups
    scores = products(graph, case, graph("Reshape", q, [0, case.groups, -1, 0]), k)
    if causal:
        mask = np.where(np.tri(tokens, dtype=bool), np.float32(0), np.finfo(np.float32).min)
        scores = graph("Add", scores, np.tile(mask, (shared, 1)))
    return graph("Reshape", graph("MatMul", graph("Softmax", scores), v), [0, case.heads, -1, 0])


def products(graph: Graph, case: Any, q: str, k: str) -> str:
    """The scaled product of each query with each key."""
    return graph("MatMul", graph("Mul", q, np.float32(case.head_dim**-0.5)), graph("Transpose", k, perm=[0, 1, 3, 2]))


def lengths(case: Any) -> list[Any]:
    """The inputs that tell the grouped operator where each sequence ends."""
    return [np.full(case.batch_size, case.seq_length - 1, np.int32), np.int32(case.seq_length)]


def _model(case: Any, way: str) -> bytes:
    """It takes and gives `[batch, tokens, features]`, so that no runtime copies an array to reshape it."""
    graph = Graph()
    if way == MULTI_HEAD:
        y = graph(way, *"qkv", num_heads=case.heads, domain=MICROSOFT)
    elif way == GROUPED:
        heads = {"num_heads": case.heads, "kv_num_heads": case.groups}
        y, *_ = graph.add(way, [*"qkv", "", "", *lengths(case)], [None] * 3, domain=MICROSOFT, **heads)
    else:
        q, k, v = (by_head(graph, case, x) for x in "qkv")
        y = by_token(graph, attention(graph, case, way, q, k, v, case.causal))
    graph.add("Identity", [y], ["y"])
    wide, narrow = (
        (TensorProto.FLOAT, [case.batch_size, case.seq_length, heads * case.head_dim])
        for heads in (case.heads, case.groups)
    )
    return serialized(graph.nodes, {"q": wide, "k": narrow, "v": narrow}, {"y": wide}, graph.known)


def _prepare(task: Task, model: Model) -> Prepared:
    y = zeros(task.expected["y"].shape)
    inputs = {name: copy(x).reshape(*x.shape[:2], -1) for name, x in task.batches[0].items()}
    return Prepared(model.bound(inputs, {"y": y.reshape(*y.shape[:2], -1)}), lambda: {"y": y})
