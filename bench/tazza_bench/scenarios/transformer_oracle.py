"""The transformer's results and gradients in float64 NumPy, sharing nothing with the engine.

Each layer gives its result and a function that carries a gradient back.
"""

import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from tazza_bench.scenarios.oracles import Array, cross_entropy, sinusoids, softmax
from tazza_bench.scenarios.transformer_flags import AMPLITUDE, TransformerFlags

Back = Callable[[Array], Any]

EPSILON, ROTARY_BASE = 1e-5, 10000.0


class Pass:
    """One batch. Training gives `loss` and `gradients`.

    The other modes give the last token's `logits`, and in `cached` the new tokens' keys and values.
    """

    def __init__(self, case: TransformerFlags, weights: Mapping[str, Array], batch: Mapping[str, Array]) -> None:
        self.case, self.weights, self.positions = case, weights, batch["positions"]
        self.gradients: dict[str, Array] = {}
        self.cached: dict[str, Array] = {}
        x = weights["token_table/w"][batch["tokens"]].astype(float)
        if case.positions == "table":
            x += weights["position_table/w"][self.positions]
        elif case.positions == "sinusoid":
            x += AMPLITUDE * sinusoids(self.positions, case.hidden_dim)
        backs = []
        for k in range(case.num_layers):
            x, back = self.block(f"block{k}", x)
            backs += [back] if case.trains else []
        x, norm = self.norm("norm", x if case.trains else x[:, -1])
        self.logits, head = self.linear("head", x)
        if case.trains:
            labels = batch["labels"].ravel()
            self.loss, dlogits = cross_entropy(self.logits.reshape(len(labels), -1), labels, np.ones(len(labels)))
            dx = norm(head(dlogits.reshape(self.logits.shape)))
            while backs:
                dx = backs.pop()(dx)
            self.scatter("token_table/w", batch["tokens"], dx)
            if case.positions == "table":
                self.scatter("position_table/w", self.positions, dx.sum(0))

    def scatter(self, name: str, indices: Array, rows: Array) -> None:
        self.gradients[name] = np.zeros(self.weights[name].shape)
        np.add.at(self.gradients[name], indices, rows)

    def block(self, name: str, x: Array) -> tuple[Array, Back]:
        y, norm1 = self.norm(f"{name}/norm1", x)
        y, qkv = self.linear(f"{name}/qkv", y)
        y, attend = self.attend(name, y)
        y, out = self.linear(f"{name}/out", y)
        x = x + y
        y, norm2 = self.norm(f"{name}/norm2", x)
        y, up = self.linear(f"{name}/up", y)
        y, activate = _gelu(y)
        y, down = self.linear(f"{name}/down", y)

        def back(dy: Array) -> Array:
            dy = dy + norm2(up(activate(down(dy))))
            return dy + norm1(qkv(attend(out(dy))))

        return x + y, back

    def attend(self, name: str, qkv: Array) -> tuple[Array, Back]:
        case, start = self.case, self.positions[0]
        q, k, v = np.split(qkv.reshape(*qkv.shape[:2], -1, case.head_dim), [case.heads, case.heads + case.groups], 2)
        if case.positions == "rotary":
            q, k = _turned(q, self.positions), _turned(k, self.positions)
        if not case.trains:
            self.cached |= {f"{name}/keys": k.astype("float32"), f"{name}/values": v.astype("float32")}
        if start:
            k = np.concatenate([self.weights[f"{name}/keys"][:, :start], k], 1)
            v = np.concatenate([self.weights[f"{name}/values"][:, :start], v], 1)
        y, inner = attention(q, k, v, causal=True)

        def back(dy: Array) -> Array:
            dq, dk, dv = inner(dy.reshape(y.shape))
            if case.positions == "rotary":
                dq, dk = _turned(dq, -self.positions), _turned(dk, -self.positions)
            return np.concatenate([dq, dk, dv], 2).reshape(qkv.shape)

        return y.reshape(*qkv.shape[:2], -1), back

    def linear(self, name: str, x: Array) -> tuple[Array, Back]:
        w, b, rows = self.weights[f"{name}/w"], self.weights.get(f"{name}/b"), x.reshape(-1, x.shape[-1])

        def back(dy: Array) -> Array:
            dy = dy.reshape(len(rows), -1)
            self.gradients |= {f"{name}/w": dy.T @ rows} | ({} if b is None else {f"{name}/b": dy.sum(0)})
            return (dy @ w).reshape(x.shape)

        return (rows @ w.T + (0 if b is None else b)).reshape(*x.shape[:-1], -1), back

    def norm(self, name: str, x: Array) -> tuple[Array, Back]:
        scale, inverse = self.weights[f"{name}/scale"], 1 / np.sqrt(x.var(-1, keepdims=True) + EPSILON)
        normal = (x - x.mean(-1, keepdims=True)) * inverse

        def back(dy: Array) -> Array:
            self.gradients |= {f"{name}/scale": (dy * normal).sum((0, 1)), f"{name}/bias": dy.sum((0, 1))}
            dy = dy * scale
            return inverse * (dy - dy.mean(-1, keepdims=True) - normal * (dy * normal).mean(-1, keepdims=True))

        return normal * scale + self.weights[f"{name}/bias"], back


def attention(q: Array, k: Array, v: Array, causal: bool) -> tuple[Array, Back]:
    """Attention on `[batch, tokens, heads, dim]`, where the queries are the last tokens. It holds one head's scores."""
    (batch, queries, heads, dim), (keys, groups) = q.shape, k.shape[1:3]
    hidden = causal & (np.arange(keys) > np.arange(keys - queries, keys)[:, None])

    def each_head() -> Iterator[tuple[Any, Any, Array]]:
        """Where a head lies in `q`, where in `k` and `v`, and its weights."""
        for sequence, head in itertools.product(range(batch), range(heads)):
            own, shared = np.s_[sequence, :, head], np.s_[sequence, :, head // (heads // groups)]
            yield own, shared, softmax(np.where(hidden, -np.inf, q[own] / dim**0.5 @ k[shared].T))

    def back(dy: Array) -> tuple[Array, Array, Array]:
        dq, dk, dv = np.zeros(q.shape), np.zeros(k.shape), np.zeros(v.shape)
        for own, shared, weights in each_head():
            dv[shared] += weights.T @ dy[own]
            dscores = dy[own] @ v[shared].T
            dscores -= (weights * dscores).sum(1, keepdims=True)
            dscores *= weights
            dq[own] = dscores @ k[shared] / dim**0.5
            dk[shared] += dscores.T @ q[own] / dim**0.5
        return dq, dk, dv

    y = np.empty(q.shape)
    for own, shared, weights in each_head():
        y[own] = weights @ v[shared]
    return y, back


def _turned(x: Array, positions: Array) -> Array:
    """Rotary positions: a head's two halves are the parts of complex numbers, and each number turns at its own rate."""
    half = x.shape[-1] // 2
    turns = np.exp(1j * np.outer(positions, ROTARY_BASE ** (-np.arange(half) / half)))
    turned = (x[..., :half] + 1j * x[..., half:]) * turns[:, None]
    return np.concatenate([turned.real, turned.imag], -1)


def _gelu(x: Array) -> tuple[Array, Back]:
    """GPT-2's form, with tanh."""
    slope, cubic = (2 / np.pi) ** 0.5, 0.044715
    gate = (1 + np.tanh(slope * x * (1 + cubic * x * x))) / 2
    return x * gate, lambda dy: dy * gate * (1 + 2 * x * (1 - gate) * slope * (1 + 3 * cubic * x * x))
