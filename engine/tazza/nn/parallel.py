"""Data parallelism, as transforms from a forward net to the training net of all the replicas, or of one process."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import cast

from tazza import ops
from tazza.autodiff import Gradient, gradients
from tazza.errors import UsageError
from tazza.ir import CopyOf, Given, Input, Net, Node, Op, Parameter, Value, ancestors, layer
from tazza.nn.exchange import Exchange
from tazza.nn.optimizers import Optimizer, parameters_to_train, work_on
from tazza.ops.collective import AllReduce
from tazza.ops.embedding import SparseGradient

Replica = Callable[[Value], Value]  # from a value of the original net to the replica's copy of it

BUCKET_BYTES = 4_000_000


def data_parallel(net: Net, optimizer: Optimizer, replicas: int, loss: str = "loss", average: bool = True) -> Net:
    """Train `replicas` copies of `net` in step. The names of copy r get the prefix `replica_r/`.

    Each copy reads its own inputs and updates its own parameters, which start as copies of replica 0's.
    Gradients are averaged over the replicas, or summed without `average`. Running statistics follow replica 0.
    To load weights, write them to every replica. A single replica's layers keep their names.
    """
    if replicas < 1:
        raise UsageError(f"replicas must be at least 1, not {replicas}")
    trained = parameters_to_train(net, loss)
    grads = _shares(net.outputs[loss], trained, replicas if average else 1)
    parts = [x for g in grads for x in ([g] if isinstance(g, Value) else [g.indices, g.values])]
    nodes = ancestors([*net.outputs.values(), *net.updates, *net.updates.values(), *parts])
    copies = [
        _copy(nodes, functools.partial(_renamed, number=number), _prefix(number) * (replicas > 1))
        for number in range(replicas)
    ]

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


def data_parallel_rank(
    net: Net,
    optimizer: Optimizer,
    rank: int,
    ranks: int,
    loss: str = "loss",
    average: bool = True,
    bucket_bytes: int = BUCKET_BYTES,
) -> Net:
    """One replica of `data_parallel`, for the process `rank` of torch.distributed's default group. Names stay.

    Gradients travel in buckets of at least `bucket_bytes`, each as soon as the backward pass has filled it.
    The ranks start with the same weights if their workspaces have the same seed.
    """
    if not 0 <= rank < ranks:
        raise UsageError(f"there is no rank {rank} among {ranks}; ranks count from 0")
    trained = parameters_to_train(net, loss)
    grads = _shares(net.outputs[loss], trained, ranks if average else 1)
    statistics = [target for target in net.updates if cast(Parameter, target.node.op).role == "statistic"]

    exchange = Exchange(ranks, bucket_bytes, after=net.outputs[loss])
    for target in statistics:
        exchange.send("Broadcast", target, net.updates[target])
    for p, g in zip(trained, grads, strict=True):
        if isinstance(g, SparseGradient):
            with work_on(p, "all-reduce"):
                rows = SparseGradient.joined(g)
            exchange.send("AllGather", (p, "indices"), rows.indices)
            exchange.send("AllGather", (p, "values"), rows.values)
        else:
            exchange.send("AllReduce", p, g)
    received = exchange.receive()

    reduced = {
        p: received.get(p) or SparseGradient(received[p, "indices"], received[p, "values"], p.type)
        for p in reversed(trained)
    }
    updates = {**net.updates, **{target: received[target] for target in statistics}, **optimizer.updates(reduced)}
    nodes = exchange.overlapped(Net(net.outputs, updates).nodes)
    copy = _copy(nodes, lambda source: _with_own_randomness(source, rank))
    return Net({name: copy(y) for name, y in net.outputs.items()}, {copy(p): copy(y) for p, y in updates.items()})


def _shares(loss: Value, trained: Sequence[Value], divisor: int) -> list[Gradient]:
    """Dividing the loss costs nothing, where dividing the summed gradients would be a pass over them."""
    if divisor > 1:
        with layer(*loss.node.layers):
            loss = ops.mul(loss, 1 / divisor)
    return gradients(loss, trained)


def _prefix(number: int) -> str:
    return f"replica_{number}/"


def _copy(nodes: Sequence[Node], source: Callable[[Op], Op], layer_prefix: str = "") -> Replica:
    """The copies are made, and will therefore run, in the order of `nodes`."""
    names = {each: tuple([layer_prefix + name for name in each]) for each in {node.layers for node in nodes}}
    copies: dict[Node, Node] = {}
    for node in nodes:
        inputs = tuple([Value(copies[x.node], x.index) for x in node.inputs])
        copies[node] = Node(node.op if inputs else source(node.op), inputs, node.types, names[node.layers])
    return lambda value: Value(copies[value.node], value.index)


def _renamed(source: Op, number: int) -> Op:
    if isinstance(source, Parameter):
        init = CopyOf(_prefix(0) + source.name) if number and source.role != "state" else source.init
        return Parameter(source.type, _prefix(number) + source.name, init, source.role)
    return Input(source.type, _prefix(number) + source.name) if isinstance(source, Input) else source


def _with_own_randomness(source: Op, rank: int) -> Op:
    """State that starts at random, such as dropout's, must differ between the ranks."""
    if rank and isinstance(source, Parameter) and source.role == "state":
        first = source.init
        if callable(first) and not isinstance(first, Given):
            return replace(source, init=lambda shape, rng: first(shape, rng.spawn(rank)[-1]))
    return source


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
