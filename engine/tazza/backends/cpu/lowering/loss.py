"""Fuses a softmax's loss with its gradient, which saves a pass over the scores of a whole vocabulary."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tazza.ir import Array, Net, Node, TensorType, Uses, Value, ancestors, readers_of, rewrite
from tazza.ops.loss import Labelled, SoftmaxCrossEntropy, SoftmaxCrossEntropyGrad


@dataclass(frozen=True)
class SoftmaxLossAndGrad(Labelled):
    """`SoftmaxCrossEntropy`, giving the gradient of the scores in place of the probabilities."""

    def infer(self, x: TensorType, labels: TensorType, dloss: TensorType) -> Any:
        return SoftmaxCrossEntropy().infer(x, labels)

    def reference(self, x: Array, labels: Array, dloss: Array) -> tuple[Array, Array]:
        p, losses = SoftmaxCrossEntropy().reference(x, labels)
        return SoftmaxCrossEntropyGrad().reference(p, labels, dloss), losses

    def may_overwrite(self, node: Node, output: int) -> tuple[int, ...]:
        return () if output else (0,)


def fuse_loss_gradients(net: Net) -> Net:
    """Take the gradient with the loss, where only the gradient reads the probabilities."""
    gradients = [node for node in net.nodes if isinstance(node.op, SoftmaxCrossEntropyGrad)]
    if not gradients:
        return net
    readers = readers_of(net.nodes, [*net.outputs.values(), *net.updates.values()])
    factors: dict[Node, Value] = {}
    for node in gradients:
        p, labels, dloss = node.inputs
        is_own = isinstance(p.node.op, SoftmaxCrossEntropy) and p.node.inputs[1] == labels and readers[p] == [node]
        if is_own and _is_cheap(dloss):
            factors[p.node] = dloss

    def rule(node: Node, uses: Uses) -> Value | Sequence[Value] | None:
        if node in factors:
            return SoftmaxLossAndGrad().apply(*node.inputs, factors[node])
        match node:
            case Node(SoftmaxCrossEntropyGrad(), (Value(Node(SoftmaxLossAndGrad())) as gradient, *_)):
                return gradient
        return None

    return rewrite(net, rule, factors)


def _is_cheap(dloss: Value) -> bool:
    """Whether it can be worked out anew before the loss: it needs no loss, and nothing larger than itself."""
    made = [node for node in ancestors([dloss]) if node.inputs]
    return all(
        not isinstance(node.op, Labelled) and all(x.type.size <= dloss.type.size for x in node.inputs) for node in made
    )
