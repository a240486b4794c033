"""Graphs with positional arguments, which serve as the bodies of loops and of recomputed blocks."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tazza.ir.graph import Node, Value, ancestors
from tazza.ir.net import Net
from tazza.ir.rewrite import Pass, substitute
from tazza.ir.sources import Parameter
from tazza.ir.types import Array, TensorType

_numbers = itertools.count()


def placeholder(type: TensorType) -> Value:
    """An argument. It is a parameter so that a loop can carry it with an ordinary update."""
    return Parameter(type, f"argument {next(_numbers)}")()


@dataclass(frozen=True, eq=False)
class Function:
    arguments: tuple[Value, ...]
    results: tuple[Value, ...]

    @property
    def nodes(self) -> list[Node]:
        return ancestors(self.results, stop=set(self.arguments))

    @property
    def flops(self) -> int:
        return sum(node.flops for node in self.nodes)

    def __call__(self, *values: Value) -> list[Value]:
        """Copy the body into the caller's graph."""
        return substitute(self.results, dict(zip(self.arguments, values, strict=True)))

    def evaluate(self, *arrays: Array) -> list[Array]:
        known = dict(zip(self.arguments, arrays, strict=True))
        for node in self.nodes:
            known |= node.evaluate(*[known[x] for x in node.inputs])
        return [known[y] for y in self.results]

    def transformed(self, transform: Pass) -> "Function":
        net = transform(Net({str(k): y for k, y in enumerate(self.results)}))
        return Function(self.arguments, tuple(net.outputs.values()))


def trace(body: Callable[..., Sequence[Value]], types: Sequence[TensorType]) -> tuple[Function, list[Value]]:
    """Record `body` on arguments of these types.

    Whatever does not depend on an argument stays outside. The outside values that the body reads become further
    arguments, and are returned.
    """
    arguments = [placeholder(type) for type in types]
    results = body(*arguments)
    inside = {x.node for x in arguments}
    read: list[Value] = []
    for node in ancestors(results, since=min((node.serial for node in inside), default=0)):
        if any(x.node in inside for x in node.inputs):
            inside.add(node)
            read += node.inputs
    captured = {x: placeholder(x.type) for x in [*read, *results] if x.node not in inside}
    return Function((*arguments, *captured.values()), tuple(substitute(results, captured))), list(captured)
