"""Data parallelism, as a transform from the forward net of one replica to the training net of all."""

from collections.abc import Callable, Sequence
from typing import cast

from tazza import ops
from tazza.autodiff import Gradient, gradients
from tazza.errors import UsageError
from tazza.ir import CopyOf, Input, Net, Node, Op, Parameter, Value, ancestors, layer
from tazza.nn.optimizers import Optimizer, parameters_to_train, work_on
from tazza.ops.collective import AllReduce
from tazza.ops.embedding import SparseGradient

Replica = Callable[[Value], Value]  # from a value of the original net to the replica's copy of it


def data_parallel(net: Net, optimizer: Optimizer, replicas: int, loss: str = "loss", average: bool = True) -> Net:
    """Train `replicas` copies of `net` in step. The names of copy r get the prefix `replica_r/`.

    Each copy reads its own inputs and updates its own parameters, which start as copies of replica 0's.
    Gradients are averaged over the replicas, or summed without `average`. Running statistics follow replica 0.
    To load weights, write them to every replica. A single replica's layers keep their names.
    """
    if replicas < 1:
        raise UsageError(f"replicas must be at least 1, not {replicas}")
    trained = parameters_to_train(net, loss)
    objective = net.outputs[loss]
    if average and replicas > 1:
        with layer(*objective.node.layers):
            objective = ops.mul(objective, 1 / replicas)
    grads = gradients(objective, trained)
    parts = [x for g in grads for x in ([g] if isinstance(g, Value) else [g.indices, g.values])]
    nodes = ancestors([*net.outputs.values(), *net.updates, *net.updates.values(), *parts])
    copies = [_replicate(nodes, number, _prefix(number) * (replicas > 1)) for number in range(replicas)]

    # The last layer's gradient exists first, so it is reduced first.
    reduced = {p: _all_reduce(p, g, copies) for p, g in zip(reversed(trained), reversed(grads), strict=True)}
    outputs: dict[str, Value] = {}
    updates: dict[Value, Value] = {}
    for number, copy in enumerate(copies):
        outputs |= {_prefix(number) + name: copy(y) for name, y in net.outputs.items()}
        for target, value in net.updates.items():
            leader = copies[0] if cast(Parameter, target.node.op).role == "statistic" else copy
            updates[copy(target)] = leader(value)
        updates |= optimizer.updates({copy(p): each[number] for p, each in reduced.items()}, _prefix(number))
    return Net(outputs, updates)


def _prefix(number: int) -> str:
    return f"replica_{number}/"


def _replicate(nodes: Sequence[Node], number: int, layer_prefix: str) -> Replica:
    names = {each: tuple([layer_prefix + name for name in each]) for each in {node.layers for node in nodes}}
    copies: dict[Node, Node] = {}
    for node in nodes:
        inputs = tuple([Value(copies[x.node], x.index) for x in node.inputs])
        copies[node] = Node(node.op if inputs else _renamed(node.op, number), inputs, node.types, names[node.layers])
    return lambda value: Value(copies[value.node], value.index)


def _renamed(source: Op, number: int) -> Op:
    if isinstance(source, Parameter):
        init = CopyOf(_prefix(0) + source.name) if number and source.role != "state" else source.init
        return Parameter(source.type, _prefix(number) + source.name, init, source.role)
    return Input(source.type, _prefix(number) + source.name) if isinstance(source, Input) else source


def _all_reduce(p: Value, g: Gradient, copies: Sequence[Replica]) -> Sequence[Gradient]:
    if isinstance(g, SparseGradient):
        each = [SparseGradient(copy(g.indices), copy(g.values), g.table) for copy in copies]
        with work_on(p, "all-reduce"):
            return [SparseGradient.joined(*each)] * len(copies)
    local = [copy(g) for copy in copies]
    if len(local) == 1:
        return local
    with work_on(p, "all-reduce"):
        return AllReduce().apply(*local)
