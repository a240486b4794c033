"""Reverse-mode differentiation. Gradients are ordinary values, made of ordinary operators."""

from collections.abc import Iterable, Sequence

from tazza.errors import ShapeError
from tazza.ir import Value, ancestors, constant, phase
from tazza.ops.elementwise import Add
from tazza.ops.embedding import SparseGradient
from tazza.ops.shape import broadcast_to, zeros
from tazza.ops.slicing import joined_pads

Gradient = Value | SparseGradient


def gradients(loss: Value, wrt: Iterable[Value]) -> list[Gradient]:
    """The gradient of the sum of `loss` for each of `wrt`. A table that only `gather` reads gets a sparse one."""
    wrt = list(wrt)
    for value in [loss, *wrt]:
        if not value.type.is_float:
            raise ShapeError(f"only floats have gradients, not {value}")
    with phase("backward", loss.node.layers):
        seed = broadcast_to(constant(1, loss.dtype), loss.shape)
    found = backpropagate([(loss, seed)], wrt)
    return [gradient or zeros(x.type) for gradient, x in zip(found, wrt, strict=True)]


def backpropagate(seeds: Sequence[tuple[Value, Value]], wrt: Sequence[Value]) -> list[Gradient | None]:
    """Carry gradients back from `seeds`, pairs of a value and its gradient. None stands for zero."""
    if not wrt:
        return []
    varying = {x.node for x in wrt}
    path = []
    for node in ancestors([y for y, _ in seeds], since=min(node.serial for node in varying)):
        for x in node.inputs:
            if x.node in varying and x.type.is_float:
                varying.add(node)
                path.append(node)
                break

    found: dict[Value, Gradient] = {}

    def receive(x: Value, part: Gradient) -> None:
        # Adding at once, not at the end, lets an unrolled net keep one buffer for each weight's gradient.
        earlier = found.get(x)
        found[x] = part if earlier is None else _sum(earlier, part)

    for y, dy in seeds:
        if y.type != dy.type:
            raise ShapeError(f"the gradient of {y} must be {y.type}, not {dy.type}")
        receive(y, dy)
    for node in reversed(path):
        with phase("backward", node.layers):
            dys = [dy and dense(dy) for dy in map(found.get, node.outputs)]
            if any(dys):
                for x, dx in zip(node.inputs, node.op.gradient(node, *dys), strict=True):
                    if dx is not None and x.node in varying and x.type.is_float:
                        receive(x, dx)
    return [found.get(x) for x in wrt]


def dense(gradient: Gradient) -> Value:
    return gradient.dense() if isinstance(gradient, SparseGradient) else gradient


def _sum(a: Gradient, b: Gradient) -> Gradient:
    if isinstance(a, SparseGradient) and isinstance(b, SparseGradient):
        return SparseGradient.joined(a, b)
    if isinstance(a, SparseGradient):
        return a.added_to(dense(b))
    if isinstance(b, SparseGradient):
        return b.added_to(a)
    return joined_pads(a, b) or Add()(a, b)
