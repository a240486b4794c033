"""The transformer's prefill and decoding. Its caches are `[batch, heads, tokens, dim]`.

The grouped operator updates them in place. In the other ways, the earlier tokens' keys and values are inputs, and the
new ones are outputs.
"""

import functools

import numpy as np
from onnx import TensorProto

from tazza_bench.versus.peers import formulas
from tazza_bench.versus.peers.onnx_models import attention
from tazza_bench.versus.peers.onnx_models.attention import GROUPED, STANDARD
from tazza_bench.versus.peers.onnx_models.building import MICROSOFT, Graph, serialized
from tazza_bench.versus.peers.onnx_models.running import Loader, Model, copy, form, zeros
from tazza_bench.versus.peers.task import Array, Forms, Prepared, Task


def forms(task: Task, load: Loader) -> Forms:
    ways = attention.ways(task.scenario, load, causal=True)
    return {
        way: form(load, task, functools.partial(_model, task, way), functools.partial(_prepare, way)) for way in ways
    }


def _prepare(way: str, task: Task, model: Model) -> Prepared:
    case, logits = task.scenario, zeros(task.expected["logits"].shape)
    earlier, written = _cache_lengths(task, way)
    past, new = {}, {}
    for name in formulas.cache_names(case):
        cache = task.weights[name].swapaxes(1, 2)
        past[name] = copy(cache[:, :, :earlier])
        new[name] = past[name] if earlier == case.seq_length else copy(cache[:, :, -written:])
    inputs = {name: copy(array) for name, array in task.batches[0].items() if name in model.types}
    outputs = {"logits": logits, **{f"{name}/new": array for name, array in new.items()}}

    def results() -> dict[str, Array]:
        parts = {name: [past[name][:, :, : case.seq_length - written], new[name]] for name in new}
        return {"logits": logits, **{name: np.concatenate(each, 2).swapaxes(1, 2) for name, each in parts.items()}}

    return Prepared(model.bound(inputs | past if earlier else inputs, outputs), results)


def _cache_lengths(task: Task, way: str) -> tuple[int, int]:
    """The tokens of a cache that the model takes, and those that it gives."""
    case = task.scenario
    if way == GROUPED and case.mode == "decode":
        return case.seq_length, case.seq_length
    return case.seq_length - case.new_tokens, case.new_tokens


def _model(task: Task, way: str) -> bytes:
    case, graph = task.scenario, _Decoder(task, way)
    inputs = {"tokens": (TensorProto.INT32, [case.batch_size, case.new_tokens])}
    if any("positions" in node.input for node in graph.nodes):
        inputs["positions"] = TensorProto.INT64, [case.new_tokens]
    outputs = {"logits": (TensorProto.FLOAT, [case.batch_size, case.vocab_size])}
    earlier, written = _cache_lengths(task, way)
    for name in formulas.cache_names(case):
        outputs[f"{name}/new"] = TensorProto.FLOAT, [case.batch_size, case.groups, written, case.head_dim]
        if earlier:
            inputs[name] = TensorProto.FLOAT, [case.batch_size, case.groups, earlier, case.head_dim]
    return serialized(graph.nodes, inputs, outputs, graph.known)


class _Decoder(Graph):
    def __init__(self, task: Task, way: str) -> None:
        super().__init__()
        case = self.case = task.scenario
        self.weights, self.way, self.has_past = task.weights, way, _cache_lengths(task, way)[0] > 0
        self.tables = formulas.position_tables(case)
        x = self("Gather", task.weights["token_table/w"], "tokens")
        if case.positions != "rotary":
            (table,) = self.tables or [task.weights["position_table/w"]]
            x = self("Add", x, self("Gather", table, "positions"))
        elif way != GROUPED:
            self.cos, self.sin = (self("Gather", table, "positions") for table in self.tables)
        attend = self._grouped if way == GROUPED else self._attention
        for name in (f"block{k}" for k in range(case.num_layers)):
            y = attend(name, self._linear(f"{name}/qkv", self._norm(f"{name}/norm1", x)))
            x = self("Add", x, self._linear(f"{name}/out", y))
            y = self("Gelu", self._linear(f"{name}/up", self._norm(f"{name}/norm2", x)), approximate="tanh")
            x = self("Add", x, self._linear(f"{name}/down", y))
        last = self("Gather", x, case.new_tokens - 1, axis=1)
        self.add("Identity", [self._linear("head", self._norm("norm", last))], ["logits"])

    def _grouped(self, name: str, qkv: str) -> str:
        """The operator that also splits q, k and v, turns them, and writes the caches."""
        case, caches = self.case, [f"{name}/keys", f"{name}/values"]
        halves = [table[:, : case.head_dim // 2] for table in self.tables if case.positions == "rotary"]
        inputs = [qkv, "", "", *(caches if self.has_past else ["", ""]), *attention.lengths(case), *halves]
        settings = {"num_heads": case.heads, "kv_num_heads": case.groups, "do_rotary": int(bool(halves))}
        return self.add(GROUPED, inputs, [None, *[f"{x}/new" for x in caches]], domain=MICROSOFT, **settings)[0]

    def _attention(self, name: str, qkv: str) -> str:
        case, keys, values = self.case, f"{name}/keys", f"{name}/values"
        widths = [heads * case.head_dim for heads in (case.heads, case.groups, case.groups)]
        q, k, v = (attention.by_head(self, case, x) for x in self.add("Split", [qkv, widths], [None] * 3, axis=2))
        if case.positions == "rotary":
            q, k = self._rotated(q), self._rotated(k)
        self.add("Identity", [k], [f"{keys}/new"])
        self.add("Identity", [v], [f"{values}/new"])
        if not self.has_past:
            return attention.by_token(self, attention.attention(self, case, self.way, q, k, v, causal=True))
        q = self("Reshape", q, [0, case.groups, -1, 0])  # the heads that share their keys become rows
        if self.way == STANDARD:
            y = self(STANDARD, q, self("Concat", keys, k, axis=2), self("Concat", values, v, axis=2))
        else:  # joining the scores, and not the keys, leaves the cache where it is
            scores = self("Concat", *[attention.products(self, case, q, each) for each in (keys, k)], axis=3)
            old, new = self.add("Split", [self("Softmax", scores), [case.seq_length - 1, 1]], [None] * 2, axis=3)
            y = self("Add", self("MatMul", old, values), self("Mul", new, v))
        return self("Reshape", y, [0, 1, -1])

    def _rotated(self, x: str) -> str:
        """Rotary positions as exporters write them, which is the pattern that OpenVINO fuses."""
        half, end = self.case.head_dim // 2, np.iinfo(np.int64).max
        first, second = self("Slice", x, [0], [half], [3]), self("Slice", x, [half], [end], [3])
        partner = self("Concat", self("Mul", second, np.float32(-1)), first, axis=-1)
        return self("Add", self("Mul", x, self.cos), self("Mul", partner, self.sin))

    def _linear(self, name: str, x: str) -> str:
        y = self("MatMul", x, self.weights[f"{name}/w"].T)
        return self("Add", y, self.weights[f"{name}/b"]) if f"{name}/b" in self.weights else y

    def _norm(self, name: str, x: str) -> str:
        return self("LayerNormalization", x, self.weights[f"{name}/scale"], self.weights[f"{name}/bias"])
