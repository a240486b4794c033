"""Trading time for memory: a block whose inner values are computed again for the gradient instead of kept."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tazza.autodiff import Gradient, backpropagate
from tazza.ir import Array, Function, Node, Op, TensorType, Value, trace
from tazza.ops.shape import After


@dataclass(frozen=True)
class Recompute(Op):
    body: Function

    def infer(self, *inputs: TensorType) -> list[TensorType]:
        return [y.type for y in self.body.results]

    def reference(self, *inputs: Array) -> list[Array]:
        return self.body.evaluate(*inputs)

    def expand(self, *inputs: Value) -> list[Value]:
        return self.body(*inputs)

    def gradient(self, node: Node, *dys: Value | None) -> list[Gradient | None]:
        arrived = [dy for dy in dys if dy]
        # Weights are delayed too. Otherwise their packed copies would be shared, and stay alive all the way back.
        inputs = [After()(x, *arrived) for x in node.inputs]
        return backpropagate([(y, dy) for y, dy in zip(self.body(*inputs), dys, strict=True) if dy], inputs)

    def flops(self, *inputs: TensorType) -> int:
        return self.body.flops


def recompute(block: Callable[..., Sequence[Value]], *inputs: Value) -> Sequence[Value]:
    """`block(*inputs)`, keeping only the inputs for the gradient."""
    body, shared = trace(block, [x.type for x in inputs])
    return Recompute(body).apply(*inputs, *shared)
