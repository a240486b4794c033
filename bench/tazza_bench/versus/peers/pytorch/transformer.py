"""The transformer, with fused attention, fused AdamW, and a cache that is written in place."""

from typing import Any

import numpy as np
import torch
from torch.nn import functional

from tazza_bench.scenarios.transformer_flags import RATE, WEIGHT_DECAY
from tazza_bench.versus.peers import formulas
from tazza_bench.versus.peers.pytorch.attention import attention
from tazza_bench.versus.peers.pytorch.common import ONEDNN_TENSORS, Function, Tensor, arrays, form, tensor
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.task import Forms, Prepared, Task


def forms(task: Task) -> Forms:
    plain = {"SDPA": form(task, prepare)}
    if task.is_on_gpu:
        return on_device(task, plain)
    return {**plain, f"SDPA, products on {ONEDNN_TENSORS}": form(task, prepare, opaque=True)}


def prepare(task: Task, capture: Function | None = None, opaque: bool = False) -> Prepared:
    model, last = _Decoder(task, opaque), {}
    inputs = {name: tensor(array, np.int64) for name, array in task.batches[0].items()}
    run = capture(model) if capture else model.forward
    if not task.scenario.trains:

        def infer() -> None:
            last["logits"] = run(**inputs)

        return Prepared(infer, lambda: arrays(last | {name: x.transpose(1, 2) for name, x in model.caches.items()}))
    settings = {"weight_decay": WEIGHT_DECAY, "fused": True, "capturable": task.is_on_gpu}
    optimizer = torch.optim.AdamW(model.parameters(), RATE, **settings)

    def train() -> None:
        last["loss"] = run(**inputs)
        last["loss"].backward()
        optimizer.step()
        optimizer.zero_grad()

    return Prepared(train, lambda: arrays(last | dict(model.named_parameters())))


class _Decoder(torch.nn.Module):  # type: ignore[misc]
    """It is a module so that torch.compile can freeze its weights. They keep the scenario's names."""

    def __init__(self, task: Task, opaque: bool) -> None:
        super().__init__()
        self.case, self.opaque = task.scenario, opaque
        self.caches = {name: tensor(task.weights[name].swapaxes(1, 2)) for name in formulas.cache_names(self.case)}
        self.weights: dict[str, Any] = {}
        for name, array in task.weights.items():
            if array.dtype.kind != "f" or name in self.caches:
                continue
            if opaque and not self.case.trains and name.endswith(("/w", "/b")) and "_table/" not in name:
                self.weights[name] = tensor(array).to_mkldnn()
            else:
                self.register_parameter(name, torch.nn.Parameter(tensor(array), self.case.trains))
                self.weights[name] = self.get_parameter(name)
        self.tables = list(map(tensor, formulas.position_tables(self.case)))

    def forward(self, tokens: Tensor, positions: Tensor, labels: Tensor = None) -> Tensor:
        case, x = self.case, functional.embedding(tokens, self.weights["token_table/w"])
        rows = [table[positions] for table in self.tables]
        if case.positions == "table":
            x = x + functional.embedding(positions, self.weights["position_table/w"])
        elif case.positions == "sinusoid":
            x = x + rows[0]
        for name in (f"block{k}" for k in range(case.num_layers)):
            y = self._attention(name, self._linear(f"{name}/qkv", self._norm(f"{name}/norm1", x)), positions, rows)
            x = x + self._linear(f"{name}/out", y)
            y = functional.gelu(self._linear(f"{name}/up", self._norm(f"{name}/norm2", x)), approximate="tanh")
            x = x + self._linear(f"{name}/down", y)
        logits = self._linear("head", self._norm("norm", x if case.trains else x[:, -1]))
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten()) if case.trains else logits

    def _attention(self, name: str, qkv: Tensor, positions: Tensor, rows: list[Tensor]) -> Tensor:
        case, (batch, tokens, _) = self.case, qkv.shape
        parts = qkv.view(batch, tokens, -1, case.head_dim).split([case.heads, case.groups, case.groups], 2)
        q, k, v = (x.transpose(1, 2) for x in parts)
        if case.positions == "rotary":
            q, k = _rotated(q, *rows), _rotated(k, *rows)
        if case.mode == "decode":  # the heads that share their keys become rows, so that the cache is read once
            k = self.caches[f"{name}/keys"].index_copy_(2, positions, k)
            v = self.caches[f"{name}/values"].index_copy_(2, positions, v)
            return attention(q.reshape(batch, case.groups, -1, case.head_dim), k, v, False).reshape(batch, 1, -1)
        if case.mode == "prefill":
            k, v = self.caches[f"{name}/keys"].copy_(k), self.caches[f"{name}/values"].copy_(v)
        return attention(q, k, v, True).transpose(1, 2).reshape(batch, tokens, -1)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        w, b = self.weights[f"{name}/w"], self.weights.get(f"{name}/b")
        if not self.opaque:
            return functional.linear(x, w, b)
        return functional.linear(x.flatten(0, -2).to_mkldnn(), w, b).to_dense().unflatten(0, x.shape[:-1])

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], self.weights[f"{name}/scale"], self.weights[f"{name}/bias"])


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.addcmul(x * cos, torch.cat([-second, first], -1), sin)
