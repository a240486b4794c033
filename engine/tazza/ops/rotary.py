"""Rotary position embeddings."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tazza.errors import ShapeError, UsageError
from tazza.ir import INT64, Array, Node, Op, TensorType, Value, constant
from tazza.ops.checks import require_floats, require_integers, require_type, resolve_axis
from tazza.ops.elementwise import add, mul
from tazza.ops.integer import integer
from tazza.ops.shape import broadcast_shape, concat, reshape, split, sum_to
from tazza.ops.slicing import sliced


@dataclass(frozen=True)
class Rotary(Op):
    """`x * cos + partners(x) * sin`, which turns pairs of features. Features past the tables' width stay as they are.

    The partners of a pair `(a, b)` are `(-b, a)`. A pair lies half the width apart or, if `interleaved`, side by side.
    `transposed` gives the adjoint, `x * cos - partners(x * sin)`.
    """

    interleaved: bool = False
    transposed: bool = False

    def infer(self, x: TensorType, cos: TensorType, sin: TensorType) -> TensorType:
        require_floats(self, x, cos)
        require_type(self, "the sines", sin, cos)
        if not x.shape or not cos.shape or cos.shape[-1] % 2 or cos.shape[-1] > x.shape[-1]:
            raise self.error(f"the last axis of the tables {cos} must be even, and at most that of {x}")
        if broadcast_shape(self, x.shape[:-1], cos.shape[:-1]) != x.shape[:-1]:
            raise self.error(f"the tables {cos} have more rows than {x}")
        return x

    def reference(self, x: Array, cos: Array, sin: Array) -> Array:
        width = cos.shape[-1]
        a, b = self.pair_slices(width)
        sin_a, sin_b = (-sin[..., b], -sin[..., a]) if self.transposed else (sin[..., a], sin[..., b])
        y = x.copy()
        y[..., a] = x[..., a] * cos[..., a] - x[..., b] * sin_a
        y[..., b] = x[..., b] * cos[..., b] + x[..., a] * sin_b
        return y

    def pair_slices(self, width: int) -> tuple[slice, slice]:
        """Where the first and the second features of the pairs lie."""
        if self.interleaved:
            return slice(0, width, 2), slice(1, width, 2)
        return slice(0, width // 2), slice(width // 2, width)

    def partners(self, x: Value) -> Value:
        half = x.shape[-1] // 2
        pairs = reshape(x, (*x.shape[:-1], half, 2)) if self.interleaved else x
        a, b = split(pairs, [pairs.shape[-1] // 2] * 2, -1)
        return reshape(concat([mul(b, -1), a], -1), x.shape)

    def composed(self, x: Value, cos: Value, sin: Value) -> Value:
        """The same result from simpler operators."""
        width = cos.shape[-1]
        turning = sliced(x, -1, range(width))
        crossed = self.partners(mul(turning, mul(sin, -1))) if self.transposed else mul(self.partners(turning), sin)
        y = add(mul(turning, cos), crossed)
        return y if width == x.shape[-1] else concat([y, sliced(x, -1, range(width, x.shape[-1]))], -1)

    def gradient(self, node: Node, dy: Value) -> tuple[Value, Value, Value]:
        x, cos, sin = node.inputs
        plain, crossed = (sliced(each, -1, range(cos.shape[-1])) for each in ((x, dy) if self.transposed else (dy, x)))
        dcos, dsin = sum_to(mul(plain, crossed), cos.shape), sum_to(mul(plain, self.partners(crossed)), sin.shape)
        return replace(self, transposed=not self.transposed)(dy, cos, sin), dcos, dsin

    def may_overwrite(self, node: Node, output: int) -> tuple[int]:
        return (0,)


@dataclass(frozen=True)
class RotaryTables(Op):
    """The cosines and the sines that `Rotary` needs at some positions. The angles stay exact at large positions."""

    width: int
    base: float
    interleaved: bool
    dtype: np.dtype[Any]

    @property
    def pairs(self) -> Array:
        """For each feature, the number of its pair."""
        return np.arange(self.width) // 2 if self.interleaved else np.arange(self.width) % (self.width // 2)

    @property
    def frequencies(self) -> Any:
        """For each feature, in radians per position."""
        return np.power(self.base, -2 * self.pairs / self.width)

    def infer(self, positions: TensorType) -> tuple[TensorType, TensorType]:
        require_integers(self, "positions", positions)
        table = TensorType((*positions.shape, self.width), self.dtype)
        return table, table

    def reference(self, positions: Array) -> tuple[Array, Array]:
        angles = positions[..., None] * self.frequencies
        return np.cos(angles), np.sin(angles)


def rotary(
    x: Value,
    positions: Value | int = 0,
    *,
    axis: int = 1,
    base: float = 10000.0,
    interleaved: bool = False,
    width: int | None = None,
) -> Value:
    """Turn pair `k` of the first `width` features by the angle `position / base ** (2 * k / width)`.

    `x` is `[batch, tokens, heads, features]`, as `attention` takes it; in another layout, `axis` names the tokens.
    `positions` is one number, the first token's, or one for each token, as `[tokens]` or `[batch, tokens]`.
    A pair lies half the width apart, as in Llama, or if `interleaved` side by side, as in GPT-J.
    """
    axis = resolve_axis(axis, x.type.rank)
    if axis == x.type.rank - 1 or not x.type.is_float:
        raise ShapeError(f"rotary: x must be floats with the tokens along axis {axis} and then features, not {x.type}")
    features = x.shape[-1]
    width = features if width is None else width
    if width not in range(2, features + 1, 2):
        raise ShapeError(f"rotary: cannot turn {width} of {features} features in pairs; give an even width that fits")
    if not 0 < base < math.inf:
        raise UsageError(f"rotary: base must be positive, not {base}")
    tables = RotaryTables(int(width), float(base), interleaved, x.dtype).apply(_placed(positions, x, axis))
    return Rotary(interleaved)(x, *tables)


def _placed(positions: Value | int, x: Value, axis: int) -> Value:
    """Each token's position, in a shape that broadcasts to the rows of `x`."""
    tokens, shape = x.shape[axis], [1] * (x.type.rank - 1)
    if isinstance(positions, int | np.integer):
        positions = constant(positions + np.arange(tokens), INT64)
    elif not isinstance(positions, Value) or positions.dtype.kind != "i":
        raise ShapeError(f"rotary: positions must be a whole number, or a value of int32 or int64, not {positions!r}")
    elif positions.type.size == 1 and tokens != 1:
        positions = integer("add", reshape(positions, ()), constant(np.arange(tokens), positions.dtype))
    if axis and positions.shape == (x.shape[0], tokens):
        shape[0] = x.shape[0]
    elif positions.shape not in ((), (tokens,), (1, tokens)):
        raise ShapeError(
            f"rotary: {x.type} has {tokens} tokens along axis {axis}, so the positions must be one number, "
            f"[{tokens}] or [batch, {tokens}], not {list(positions.shape)}"
        )
    shape[axis] = tokens
    return reshape(positions, shape)
