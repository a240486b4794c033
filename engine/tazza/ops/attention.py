"""Scaled dot-product attention, and the cache of keys and values that decoding needs.

Tensors are `[batch, tokens, heads, dim]`, which is a mere reshape of what a projection gives and takes.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from tazza.errors import UsageError
from tazza.ir import INT64, Array, Node, Op, TensorType, Value, constant
from tazza.ops.accumulate import Reduce
from tazza.ops.checks import require_floats, require_integers, require_range, require_shape, require_type
from tazza.ops.elementary import if_equal
from tazza.ops.elementwise import add, if_less, mul
from tazza.ops.linalg import BatchedMatMul
from tazza.ops.probability import Softmax, SoftmaxGrad
from tazza.ops.shape import broadcast_to, cast, reshape, sum_to, transpose, zeros

T = TypeVar("T")

# A number whose last place is worth this much rounds away the scores that are added to it, as -1e9 does in float32.
COARSE_STEP = 16


def swallowing(epsilon: float) -> float:
    """The size from which a mask leaves nothing of the scores, in a float type with this `epsilon`."""
    return COARSE_STEP / epsilon


@dataclass(frozen=True)
class Attending(Op):
    """What attention and its gradient share. Their last inputs are the mask, if `masked`, and perhaps a position."""

    scale: float
    causal: bool = False
    masked: bool = False

    def mask_and_position(self, extras: Sequence[T]) -> tuple[T | None, T | None]:
        return extras[0] if self.masked else None, extras[-1] if len(extras) > self.masked else None

    def result_types(self, q: TensorType, k: TensorType, v: TensorType, *extras: TensorType) -> list[TensorType]:
        """Check the operands, and give the types of attention's two outputs."""
        require_floats(self, q, k, v)
        if {q.rank, k.rank, v.rank} != {4}:
            raise self.error(f"q, k and v must be [batch, tokens, heads, dim], not {q}, {k} and {v}; reshape them")
        (batch, queries, heads, dim), (keys, groups) = q.shape, k.shape[1:3]
        require_shape(self, "k", k, batch, keys, groups, dim)
        require_shape(self, "v", v, batch, keys, groups, v.shape[3])
        if not groups or heads % groups:
            raise self.error(f"the {heads} heads of q must be a multiple of the {groups} of k; heads are on axis 2")
        mask, position = self.mask_and_position(extras)
        if mask:
            require_floats(self, q, mask)
            pairs = zip(mask.shape, (batch, heads, queries), strict=False)
            if mask.shape[3:] != (keys,) or any(size not in (1, full) for size, full in pairs):
                wanted = f"[batch, heads, queries, keys] = {[batch, heads, queries, keys]}"
                raise self.error(f"the mask must broadcast to {wanted}, which {list(mask.shape)} does not")
        if position:
            _require_position(self, position, queries, keys)
        return [q.with_shape(batch, queries, heads, v.shape[3]), q.with_shape(batch, heads, queries, 2)]

    def scores(self, q: Array, k: Array, mask: Array | None) -> Any:
        """`[batch, heads, queries, keys]`, with minus infinity where a query does not see a key."""
        (_, queries, heads, _), keys = q.shape, k.shape[1]
        scores = _by_head(q, heads) @ _by_head(k, heads).mT * self.scale + (0 if mask is None else mask[..., :keys])
        return np.where(np.tri(queries, keys, keys - queries, bool), scores, -np.inf) if self.causal else scores

    def pairs(self, q: TensorType, k: TensorType) -> int:
        """Count the pairs of a query and a key, without those that `causal` hides."""
        (batch, queries, heads, _), keys = q.shape, k.shape[1]
        side = min(queries, keys)
        return batch * heads * (side * keys - side * (side - 1) // 2 if self.causal else queries * keys)


@dataclass(frozen=True)
class Attention(Attending):
    """`softmax(scale * q @ k.T + mask) @ v` for each head. `attention` has the details.

    The second output is for the same backend's `AttentionGrad` alone. It has two numbers for each query: here a shift
    and a sum, such that the probabilities are `exp(score - shift) / sum`. A huge shift would swallow the sum's log.
    """

    def infer(self, q: TensorType, k: TensorType, v: TensorType, *extras: TensorType) -> list[TensorType]:
        return self.result_types(q, k, v, *extras)

    def reference(self, q: Array, k: Array, v: Array, *extras: Array) -> tuple[Array, Array]:
        mask, position = self.mask_and_position(extras)
        if position is not None:
            filled = _checked(self, position, q.shape[1], k.shape[1]).stop
            k, v = k[:, :filled], v[:, :filled]
        scores = self.scores(q, k, mask)
        shifts = scores.max(3, initial=-np.inf, keepdims=True)
        shifts[shifts == -np.inf] = 0
        weights = np.exp(scores - shifts)
        sums = np.maximum(weights.sum(3, keepdims=True), 1)  # the largest weight is 1, unless all are masked
        return (weights @ _by_head(v, q.shape[2]) / sums).swapaxes(1, 2), np.concatenate([shifts, sums], 3)

    def gradient(self, node: Node, dy: Value, _: None) -> list[Value]:
        q, k, v, *extras = node.inputs
        mask, position = self.mask_and_position(extras)
        if position:
            raise UsageError("attention over a cache has no gradient; train without a position")
        found = [*AttentionGrad(self.scale, self.causal, self.masked).apply(q, k, v, *node.outputs, dy, *extras)]
        if mask:  # it drops out of the net unless the mask is trained
            probabilities = self._probabilities(q, k, mask, None)
            slopes = reshape(BatchedMatMul(True)(_grouped(dy, k), _grouped(v, k)), probabilities.shape)
            dscores = SoftmaxGrad()(probabilities, slopes)
            found.append(sum_to(reshape(dscores, (*node.types[1].shape[:3], k.shape[1])), mask.shape))
        return found

    def flops(self, q: TensorType, k: TensorType, v: TensorType, *extras: TensorType) -> int:
        """A cache counts as full."""
        return 2 * self.pairs(q, k) * (q.shape[3] + v.shape[3])

    def explicit(self, q: Value, k: Value, v: Value, *extras: Value) -> Value:
        """The first output from products and a softmax, which hold every score at once."""
        (batch, queries, heads, _), (_, keys, groups, width) = q.shape, v.shape
        probabilities = self._probabilities(q, k, *self.mask_and_position(extras))
        y = BatchedMatMul()(reshape(probabilities, (batch * groups, heads // groups * queries, keys)), _grouped(v, k))
        return transpose(reshape(y, (batch, heads, queries, width)), (0, 2, 1, 3))

    def _probabilities(self, q: Value, k: Value, mask: Value | None, position: Value | None) -> Value:
        """`[batch * heads * queries, keys]`, as `Softmax` takes and gives them."""
        (batch, queries, heads, _), keys = q.shape, k.shape[1]
        products = BatchedMatMul(transpose_b=True)(_grouped(q, k), _grouped(k, k))
        scores = mul(reshape(products, (batch, heads, queries, keys)), self.scale)
        scores = add(scores, mask) if mask else scores
        if self.causal or position:
            first = reshape(cast(position, q.dtype), ()) if position else constant(keys - queries, q.dtype)
            stops = add(first, constant(np.arange(queries)[:, None] + 1 if self.causal else queries, q.dtype))
            scores = if_less(constant(np.arange(keys), q.dtype), stops, scores, -math.inf)
        scores = reshape(scores, (batch * heads * queries, keys))
        if not keys or not (mask or (self.causal and queries > keys)):
            return Softmax()(scores)
        largest = reshape(Reduce("maximum")(reshape(scores, (*scores.shape, 1))), (scores.shape[0], 1))
        return if_equal(largest, -math.inf, 0, Softmax()(if_equal(largest, -math.inf, 0, scores)))


@dataclass(frozen=True)
class AttentionGrad(Attending):
    """The gradients of q, k and v, from `(q, k, v, y, statistics, dy)` and the mask.

    Where a finite mask swallows all of a query's scores, the result does not depend on them, and only v gets one.
    """

    def infer(self, q: TensorType, k: TensorType, v: TensorType, *others: TensorType) -> list[TensorType]:
        y, statistics = self.result_types(q, k, v, *others[3:])
        for name, given, expected in zip(("y", "the statistics", "dy"), others, (y, statistics, y), strict=False):
            require_type(self, name, given, expected)
        return [q, k, v]

    def reference(
        self, q: Array, k: Array, v: Array, y: Array, statistics: Array, dy: Array, mask: Array | None = None
    ) -> list[Array]:
        heads, groups = q.shape[2], k.shape[2]
        probabilities = np.exp(self.scores(q, k, mask) - statistics[..., :1]) / statistics[..., 1:]
        q, k, v, y, dy = (_by_head(x, heads) for x in (q, k, v, y, dy))
        dproducts = probabilities * (dy @ v.mT - (dy * y).sum(3, keepdims=True)) * self.scale
        if mask is not None:
            dproducts *= abs(statistics[..., :1]) < swallowing(float(np.finfo(q.dtype).eps))
        dk, dv = (
            x.reshape(len(x), groups, heads // groups, *x.shape[2:]).sum(2)
            for x in (dproducts.mT @ q, probabilities.mT @ dy)
        )
        return [x.swapaxes(1, 2) for x in (dproducts @ k, dk, dv)]

    def expand(self, q: Value, k: Value, v: Value, y: Value, *others: Value) -> list[Value] | None:
        return None if y.type.size and v.type.size else [zeros(x.type) for x in (q, k, v)]

    def flops(self, q: TensorType, k: TensorType, v: TensorType, *others: TensorType) -> int:
        """Without the scores, which are computed again only to save memory."""
        return 4 * self.pairs(q, k) * (q.shape[3] + v.shape[3])


@dataclass(frozen=True)
class UpdateCache(Op):
    """The cache with `new` written along axis 1, from `position` on."""

    def infer(self, cache: TensorType, new: TensorType, position: TensorType) -> TensorType:
        require_floats(self, cache, new)
        if not cache.rank == new.rank > 1 or new != cache.with_shape(cache.shape[0], new.shape[1], *cache.shape[2:]):
            raise self.error(f"the cache and the new tokens may differ only along axis 1, unlike {cache} and {new}")
        _require_position(self, position, new.shape[1], cache.shape[1])
        return cache

    def reference(self, cache: Array, new: Array, position: Array) -> Array:
        result = cache.copy()
        result[:, _checked(self, position, new.shape[1], cache.shape[1])] = new
        return result

    def may_overwrite(self, node: Node, output: int) -> tuple[int]:
        return (0,)


def _require_position(op: Op, position: TensorType, tokens: int, capacity: int) -> None:
    require_integers(op, "the position", position)
    if position.size != 1:
        raise op.error(f"the position must be one number for the whole batch, not {position}")
    if tokens > capacity:
        raise op.error(f"{tokens} tokens do not fit a cache of {capacity}; make the cache longer")


def _checked(op: Op, position: Array, tokens: int, capacity: int) -> slice:
    """The places of the new tokens in a cache."""
    require_range(op, "start", position, 0, capacity - tokens + 1)
    return slice(position.item(), position.item() + tokens)


def _by_head(x: Array, heads: int) -> Array:
    """`[batch, heads, tokens, dim]`, with a shared head repeated for each one of its group."""
    return x.swapaxes(1, 2).repeat(heads // max(x.shape[2], 1), 1)


def _grouped(x: Value, k: Value) -> Value:
    """One matrix for each head of `k`, with the rows of all the heads of `x` that belong to it."""
    (batch, tokens, heads, dim), groups = x.shape, k.shape[2]
    return reshape(transpose(x, (0, 2, 1, 3)), (batch * groups, heads // groups * tokens, dim))


def _position(position: Value | int) -> Value:
    if not isinstance(position, Value | int | np.integer):
        raise UsageError(f"the position must be a whole number, or a value of int32 or int64, not {position!r}")
    return position if isinstance(position, Value) else constant(position, INT64)


def attention(
    q: Value,
    k: Value,
    v: Value,
    mask: Value | Array | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
    position: Value | int | None = None,
) -> Value:
    """`softmax(scale * q @ k.T + mask) @ v` for each head, on tensors of `[batch, tokens, heads, dim]`.

    `k` and `v` may have fewer heads than `q`; neighbouring heads of `q` then share one. `scale` is `dim ** -0.5`
    by default.

    `mask`, a value or an array, broadcasts to `[batch, heads, queries, keys]`. Floats are added to the scores. Booleans
    or integers hide a key where they are zero.

    With `causal`, the queries are the last tokens, and each sees the keys up to its own.
    A query that sees no key, or only scores of minus infinity, gives zeros and has zero gradients.

    With `position`, `k` and `v` are caches from `update_cache`. The queries are the tokens from `position` on, and
    the keys after them do not count.
    """
    extras = []
    if mask is not None:
        if isinstance(mask, np.ndarray):
            mask = constant(mask, q.dtype) if mask.dtype.kind == "f" else constant(mask != 0, bool)
        if not isinstance(mask, Value):
            raise UsageError(f"attention: the mask must be a value or an array, not {mask!r}; see also causal=True")
        if not mask.type.is_float:
            mask = if_equal(cast(mask, q.dtype), 0, -math.inf, 0)
        mask = reshape(mask, (1,) * (4 - len(mask.shape)) + mask.shape)
        extras.append(broadcast_to(mask, (*mask.shape[:-1], *k.shape[1:2])) if mask.shape[-1] == 1 else mask)
    if position is not None:
        extras.append(_position(position))
    if scale is None:
        scale = max((1, *q.shape[3:])) ** -0.5
    if not isinstance(scale, int | float | np.number) or not math.isfinite(scale):
        raise UsageError(f"attention: the scale must be a finite number, not {scale!r}")
    return Attention(float(scale), bool(causal), mask is not None)(q, k, v, *extras)


def update_cache(cache: Value, new: Value, position: Value | int) -> Value:
    """`cache` of `[batch, capacity, ...]` with `new` of `[batch, tokens, ...]` written from `position` on.

    If the result is the cache parameter's update in the net, only the new tokens are written, and nothing is copied.
    """
    return UpdateCache()(cache, new, _position(position))
