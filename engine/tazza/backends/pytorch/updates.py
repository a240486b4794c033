"""Optimizer updates as operators on lists of tensors, which torch's fused and `foreach` kernels take."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tazza.ir import FLOAT32, Constant, Net, Node, Op, TensorType, Uses, Value, layer, rewrite
from tazza.ops.elementwise import Add, Mul
from tazza.ops.shape import cast, reshape, stack
from tazza.ops.update import AdamWUpdate, MomentShare, UpdateRule


@dataclass(frozen=True)
class Updates(Op):
    """`rule` for `count` parameters, whose gradients first gain `decay` times the parameter.

    Inputs: the parameters, each kind of state in turn, the gradients, and the rate. Outputs: all but the last two.
    AdamW's rate is a vector, which also holds the number of the step.
    """

    rule: UpdateRule
    decay: float
    count: int = 1

    @property
    def label(self) -> str:
        return self.rule.label

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        return inputs[: self.count * self.rule.output_count]

    def may_overwrite(self, node: Node, output: int) -> tuple[int]:
        return (output,)


def restate_updates(net: Net, fuse: bool) -> Net:
    def rule(node: Node, uses: Uses) -> Sequence[Value] | None:
        if not isinstance(node.op, UpdateRule):
            return None
        p, g, rate, *state = node.inputs
        shares, state = (state[:2], state[2:]) if isinstance(node.op, AdamWUpdate) else ([], state)
        if p.dtype != FLOAT32 or rate.shape or any(x.type != p.type for x in (g, *state)):
            return None
        if shares:  # torch works them out itself, from the number of the step
            step = _step_behind(shares)
            return Updates(node.op, 0.0).apply(p, *state, g, stack([rate, step])) if step else None
        match g.node:
            case Node(Add(), (plain, Value(Node(Mul(), (x, Value(Node(Constant() as factor))))))) if fuse and x == p:
                if plain.type == p.type and not factor.type.shape:
                    return Updates(node.op, float(factor.reference())).apply(p, *state, plain, rate)
        return Updates(node.op, 0.0).apply(p, *state, g, rate)

    return rewrite(net, rule)


def _step_behind(shares: Sequence[Value]) -> Value | None:
    """The counter that AdamW's shares come from, as a float."""
    if not all(isinstance(share.node.op, MomentShare) for share in shares):
        return None
    return reshape(cast(shares[0].node.inputs[0], FLOAT32), ())


def group_updates(net: Net) -> Net:
    """One operator for all the updates that share a rule and a rate, and whose results nothing reads."""
    read = {x.node for node in net.nodes for x in node.inputs} | {y.node for y in net.outputs.values()}
    groups: defaultdict[tuple[Updates, Value], list[Node]] = defaultdict(list)
    for node in net.nodes:
        if isinstance(node.op, Updates) and node not in read and node.output.type.size:
            groups[node.op, node.inputs[-1]].append(node)
    moved: dict[Value, Value] = {}
    for (op, rate), nodes in groups.items():
        inputs = [x for kind in zip(*[node.inputs[:-1] for node in nodes], strict=True) for x in kind]
        outputs = [y for kind in zip(*[node.outputs for node in nodes], strict=True) for y in kind]
        with layer(*{name: None for node in nodes for name in node.layers}):
            moved.update(zip(outputs, replace(op, count=len(nodes)).apply(*inputs, rate), strict=True))
    return Net(net.outputs, {target: moved.get(y, y) for target, y in net.updates.items()})
