"""The names of the user's layers follow their work through gradients, updates, loops, replicas and passes."""

from dataclasses import dataclass

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tazza
from tazza import layer, nn, ops
from tazza.ir import Node, Op, Value, rewrite
from tazza.ops.elementwise import Add, Mul, Relu, Tanh
from tazza.ops.shape import Transpose
from tazza.passes.fuse import fuse_elementwise, fuse_products
from tazza.passes.simplify import expand, simplify
from tazza.recurrent.scan import Scan


def named(name, function, *arguments):
    with layer(name):
        return function(*arguments)


def dense(name, x):
    with layer(name):
        return ops.dense(x, tazza.parameter(f"{name}/w", (3, 3)), tazza.parameter(f"{name}/b", (3,), role="bias"))


def names(net):
    """The label and layers of each operator that does work, in order, with loops opened."""

    def opened(nodes):
        for node in nodes:
            if isinstance(node.op, Scan):
                yield from opened(node.op.body.nodes)
            elif node.inputs and node.view_offsets is None:
                yield node.op.label, node.layers

    return list(opened(net.nodes))


def matrix():
    return tazza.input("x", (3, 3))


def test_the_innermost_names_count_and_an_error_ends_the_block():
    with layer("outer"):
        with pytest.raises(tazza.ShapeError), layer("broken"):
            ops.reshape(matrix(), (2,))
        inner, kept = named("inner", ops.relu, matrix()), ops.relu(matrix())
        with layer():
            unnamed = ops.relu(matrix())
    assert [y.node.layers for y in (inner, kept, unnamed, matrix())] == [("inner",), ("outer",), ("outer",), ()]


def test_a_fused_product_is_named_after_what_it_absorbed_and_not_after_its_residual():
    first = named("act0", ops.relu, dense("fc0", matrix()))
    y = named("act1", ops.relu, named("skip", ops.add, dense("fc1", first), first))
    with layer("around the pass"):
        fused = fuse_products(tazza.Net({"y": y}))
    assert names(fused) == [("Dense", ("fc0", "act0")), ("Dense", ("fc1", "skip", "act1"))]


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 3), st.none() | st.integers(0, 3)), min_size=1, max_size=20))
def test_fusion_gives_each_layer_of_any_graph_to_one_operator_in_order(steps):
    values = [matrix()]
    for number, reads in enumerate(steps):
        inputs = [values[max(len(values) - 1 - back, 0)] for back in reads if back is not None]
        values.append(named(f"{number:02}", ops.add if len(inputs) == 2 else ops.tanh, *inputs))
    net = tazza.Net({"y": values[-1]})
    before, after = {name: label for label, (name,) in names(net)}, names(fuse_elementwise(net))
    assert sorted(name for _, layers in after for name in layers) == sorted(before)
    for label, layers in after:
        assert sorted(label.split("+")) == sorted(before[name] for name in layers)
        assert layers[-1] == max(layers)


@dataclass(frozen=True)
class Scaled(Op):
    """Stands for a convolution: it has weights, prefers the other layout, and takes in what follows."""

    def infer(self, x, w):
        return x


def turned(x):
    return x.node.inputs[0] if isinstance(x.node.op, Transpose) else ops.transpose(x)


def other_layout(node, uses):
    match node:
        case Node(Scaled(), (x, w)):
            return ops.transpose(Scaled()(turned(x), ops.transpose(w)))
        case Node(Mul(), (Value(Node(Transpose(), (Value(Node(Scaled(), (x, w))),))), factor)):
            return ops.transpose(Scaled()(x, ops.mul(w, factor)))
        case Node(Relu(), (Value(Node(Transpose(), (Value(Node(Scaled(), inputs)) as y,))),)) if uses[y] == 1:
            return ops.transpose(Scaled()(*inputs))
        case Node(Tanh() | Add(), inputs):
            return ops.transpose(node.op(*map(turned, inputs)))
    return None


def test_inserted_transposes_neither_collect_names_nor_pass_them_on():
    x, w = matrix(), tazza.parameter("w", (3, 3))
    for k in range(2):
        y = named(f"norm{k}", ops.mul, named(f"conv{k}", Scaled(), x, w), 2)
        x = named(f"sum{k}", ops.add, named(f"tanh{k}", ops.tanh, named(f"relu{k}", ops.relu, y)), x)
    found = names(rewrite(tazza.Net({"y": x}), other_layout))
    assert [each for each in found if each[0] not in ("Transpose", "Mul")] == [
        *[("Scaled", ("conv0", "norm0", "relu0")), ("Tanh", ("tanh0",)), ("Add", ("sum0",))],
        *[("Scaled", ("conv1", "norm1", "relu1")), ("Tanh", ("tanh1",)), ("Add", ("sum1",))],
    ]
    assert [found[0], found[-1]] == [("Transpose", ("conv0",)), ("Transpose", ("sum1",))]


def test_the_users_own_transpose_is_a_layer_like_any_other():
    def rule(node, uses):
        match node:
            case Node(Relu(), (Value(Node(Transpose(), (x,))),)):
                return ops.transpose(ops.relu(x))
            case Node(Tanh(), (Value(Node(Transpose(), (x,))),)):
                return Scaled()(x, x)

    y = named("relu", ops.relu, named("turn", ops.transpose, matrix()))
    assert names(rewrite(tazza.Net({"y": y}), rule)) == [("Relu", ("relu",)), ("Transpose", ("turn",))]
    longer = tazza.Net({"y": named("tanh", ops.tanh, y)})
    assert names(rewrite(longer, rule)) == [("Relu", ("relu",)), ("Scaled", ("turn", "tanh"))]


def test_a_dropped_layer_names_nothing_and_a_repeated_one_shares_its_operator():
    x = matrix()
    y = named("sum", ops.add, named("kept", ops.relu, x), named("dropped", ops.tanh, x))
    dropping = rewrite(tazza.Net({"y": y}), lambda node, _: ops.sqrt(node.inputs[0]) if node.op == Add() else None)
    assert names(dropping) == [("Relu", ("kept",)), ("Sqrt", ("sum",))]
    twins = {name: named("idle", ops.mul, named(name, ops.relu, x), 1) for name in "ab"}
    assert names(simplify(tazza.Net(twins))) == [("Relu", ("a", "b"))]


def test_a_rule_sees_the_readers_that_earlier_replacements_left():
    seen = []

    def rule(node, uses):
        if isinstance(node.op, Tanh):
            seen.append(uses[node.inputs[0]])
        return node.inputs[0].node.inputs[0] if isinstance(node.op, Relu) else None

    rewrite(tazza.Net({"y": ops.tanh(ops.relu(ops.sqrt(ops.sigmoid(matrix()))))}), rule)
    assert seen == [1]


def test_gradients_and_updates_are_named_after_their_layer():
    free = tazza.parameter("free", (3, 3))
    loss = named("loss", ops.total, named("scale", ops.mul, dense("fc", matrix()), free))
    found = names(nn.train(tazza.Net({"loss": loss}), nn.SGD(0.1, weight_decay=0.1)))
    assert [layers for label, layers in found if label == "MatMul"] == [("fc",), ("fc (backward)",)]
    assert [name for label, (name,) in found if label == "SgdUpdate"] == ["free (update)", *["fc (update)"] * 2]
    assert ("LearningRate", ("optimizer",)) in found


@pytest.mark.parametrize(("replicas", "prefixes"), [(1, [""]), (2, ["replica_0/", "replica_1/"])])
def test_several_replicas_have_layers_of_their_own(replicas, prefixes):
    forward = tazza.Net({"loss": named("loss", ops.total, dense("fc", matrix()))})
    found = {name for _, (name,) in names(expand(nn.data_parallel(forward, nn.SGD(0.1), replicas)))}
    own = ["fc", "loss", "fc (backward)", "loss (backward)", "fc (update)"]
    optimizers = {f"replica_{k}/optimizer" for k in range(replicas)}
    shared = {"fc (all-reduce)"} if replicas > 1 else set()
    assert found == {prefix + name for prefix in prefixes for name in own} | optimizers | shared


@pytest.mark.parametrize("recompute", [False, True])
@pytest.mark.parametrize("form", ["stepped", "unrolled", "fused"])
def test_each_lstm_layer_keeps_its_name_through_loops_and_lowering(form, recompute):
    from tazza.backends.cpu.lowering.pipeline import lower

    x, shapes = tazza.input("x", (4, 2, 3)), [(2, 3), (2, 3), (12, 3), (12,), (12, 3), (12,)]
    weights = [
        nn.LSTMWeights(*[named(name, tazza.parameter, f"{name}/{k}", shape) for k, shape in enumerate(shapes)])
        for name in ("low", "high")
    ]
    states = nn.lstm(x, tazza.input("lengths", (2,), "int32"), weights, form=form, recompute=recompute)
    net = nn.train(tazza.Net({"loss": named("loss", ops.total, states.h_all)}), nn.SGD(0.1))
    found = names(lower(net, fuse=True, hoist=True))
    assert all(layers for _, layers in found)
    assert all(len(layers) == 1 for label, layers in found if label == "Dense")
    for kinds, suffix in [(("LSTMUnit", "LSTMLayer"), ""), (("LSTMUnitGrad", "LSTMRecurrenceGrad"), " (backward)")]:
        assert {layers for label, layers in found if label in kinds} == {(f"low{suffix}",), (f"high{suffix}",)}
