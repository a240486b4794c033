"""Optimizers, layers with state, and data parallelism. The golden cases hold Caffe2's trajectories."""

import numpy as np
import pytest

import tazza
from support.nets import BACKENDS, EXECUTORS, assert_close
from tazza import nn, ops
from tazza.autodiff import dense


def embedding_net(batch, role="weight"):
    model, table = nn.Model(), tazza.parameter("table", (6, 3), nn.init.gaussian(), role)
    y = model.dense("fc", ops.gather(table, tazza.input("i", (batch,), "int32")), 2)
    return model.net({"loss": ops.mean(ops.squared_l2_distance(y, tazza.input("target", (batch, 2))))})


@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("backend", BACKENDS)
def test_replicas_start_alike_stay_alike_and_equal_one_large_batch(backend, executor):
    optimizer, rng = nn.Adam(0.1, max_gradient_norm=0.5), np.random.default_rng(1)
    workspace, names = tazza.Workspace(backend, threads=2), ("table", "fc/w", "fc/b")
    parallel = workspace.compile(nn.data_parallel(embedding_net(4), optimizer, 3), executor)
    single = workspace.compile(nn.train(embedding_net(12), optimizer))
    for name in names:
        workspace.write(name, workspace.read(f"replica_0/{name}"))
    first = workspace.read("table")
    for _ in range(5):
        indices, targets = rng.integers(6, size=(3, 4)), rng.normal(size=(3, 4, 2))
        single.feed(i=indices.ravel(), target=targets.reshape(12, 2))
        for r in range(3):
            parallel.feed(**{f"replica_{r}/i": indices[r], f"replica_{r}/target": targets[r]})
        single.run()
        parallel.run()
    assert np.abs(workspace.read("table") - first).max() > 0.1
    for name in names:
        assert_close(workspace.read(f"replica_0/{name}"), workspace.read(name), 1e-4)
        assert (workspace.read(f"replica_2/{name}") == workspace.read(f"replica_0/{name}")).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_sparse_gradient_is_clipped_by_the_norm_of_its_merged_rows(backend):
    net, optimizer, tables = embedding_net(5), nn.SGD(0.5, max_gradient_norm=0.01), []
    trained = list(net.trained.values())
    gradients = tazza.gradients(net.outputs["loss"], trained)
    for each in (gradients, map(dense, gradients)):
        workspace = tazza.Workspace(backend)
        program = workspace.compile(tazza.Net({}, optimizer.updates(dict(zip(trained, each, strict=True)))))
        program.feed(i=[1, 1, -5, 4, 1], target=np.ones((5, 2)))
        first = workspace.read("table")
        program.run()
        tables.append(100 * (workspace.read("table") - first))
    assert np.abs(tables[0]).max() > 0.01
    assert_close(*tables, 1e-4)


@pytest.mark.parametrize(
    ("message", "misuse"),
    [
        ("'step' policy needs a stepsize", lambda: nn.Schedule("step", gamma=0.5)),
        ("positive whole number as its stepsize", lambda: nn.Schedule("step", 0, 0.5)),
        ("'inv' policy needs a power", lambda: nn.Schedule("inv", gamma=0.5)),
        ("unknown learning-rate policy", lambda: nn.Schedule("cosine")),
        ("rate must be positive", lambda: nn.SGD(-0.1)),
        ("beta2 must be at least 0 and below 1", lambda: nn.Adam(0.1, beta2=1)),
        ("sparse gradient; use SGD", lambda: nn.train(embedding_net(1), nn.RMSProp(0.1))),
        ("sparse gradient; use SGD", lambda: nn.train(embedding_net(1), nn.Adagrad(0.1, decay=0.5))),
        ("cannot decay", lambda: nn.train(embedding_net(1), nn.SGD(0.1, weight_decay=0.1))),
        ("unknown output 'cost'", lambda: nn.train(embedding_net(1), nn.SGD(0.1), "cost")),
        ("nothing to train", lambda: nn.train(tazza.Net({"loss": tazza.input("x", ())}), nn.SGD(0.1))),
        ("already updates", lambda: nn.train(nn.train(embedding_net(1), nn.SGD(0.1)), nn.SGD(0.1))),
        ("positive whole number", lambda: nn.Schedule("step", 10**20, 0.5)),
        ("replicas must be at least 1", lambda: nn.data_parallel(embedding_net(1), nn.SGD(0.1), 0)),
        ("below 1, not 1", lambda: nn.Model().dropout("d", tazza.input("x", (1,)), 1)),
    ],
)
def test_a_wrong_setting_is_refused(message, misuse):
    with pytest.raises(tazza.UsageError, match=message):
        misuse()


@pytest.mark.parametrize("backend", BACKENDS)
def test_dropout_draws_afresh_for_each_step_and_each_replica(backend):
    model, w = nn.Model(), tazza.parameter("w", (2000,), nn.init.given(1))
    y = model.dropout("drop", w, 0.25)
    net = nn.data_parallel(model.net({"y": y, "loss": ops.mul(ops.total(y), 0)}), nn.SGD(0.1), 2)
    program, masks = tazza.Workspace(backend).compile(net), []
    for _ in range(2):
        program.run()
        masks += [program.fetch(f"replica_{r}/y") > 0 for r in range(2)]
    assert np.mean(masks, axis=1) == pytest.approx(0.75, abs=0.04)
    assert np.corrcoef(masks) == pytest.approx(np.eye(4), abs=0.1)


@pytest.mark.parametrize("backend", BACKENDS)
def test_repeated_rows_that_cancel_leave_a_clipped_table_finite(backend):
    rows = ops.gather(tazza.parameter("table", (1, 1)), tazza.constant([0, 0, 0], "int32"))
    net = tazza.Net({"loss": ops.total(ops.mul(rows, tazza.input("c", (3, 1))))})
    workspace = tazza.Workspace(backend)
    program = workspace.compile(nn.train(net, nn.SGD(0.1, max_gradient_norm=1)))
    for a, b in np.random.default_rng(0).uniform(-1, 1, (100, 2)):
        program.feed(c=[[a], [b], [-a - b]])
        program.run()
    assert abs(workspace.read("table")) < 1e-5


def test_each_parameter_is_trained_in_its_own_precision():
    single, double = (tazza.parameter(dtype, (), nn.init.given(1), dtype=dtype) for dtype in ("float32", "float64"))
    net = tazza.Net({"loss": ops.add(ops.cast(single, "float64"), double)})
    workspace = tazza.Workspace("reference")
    workspace.compile(nn.train(net, nn.SGD(0.1, weight_decay=0.3, max_gradient_norm=10))).run()
    assert workspace.read("float64") == pytest.approx(0.87, rel=1e-15, abs=0)
    assert workspace.read("float32") == pytest.approx(0.87)


def test_a_prefix_gives_an_optimizer_its_own_counter():
    workspace = tazza.Workspace()
    for name, steps in (("a", 3), ("b", 1)):
        net = tazza.Net({"loss": tazza.parameter(name, ())})
        workspace.compile(nn.train(net, nn.Adam(0.1), prefix=f"{name}/")).profile(steps)
    assert [workspace.read(f"{name}/iteration").item() for name in "ab"] == [3, 1]


@pytest.mark.slow
def test_resnet50_has_caffe2s_parameters_and_learns():
    model, rng = nn.Model(), np.random.default_rng(0)
    logits = tazza.models.resnet50(model, tazza.input("data", (4, 3, 33, 33)))
    net = model.net({"loss": ops.softmax_with_loss(logits, tazza.input("label", (4,), "int32"))[1]})
    assert (len(net.trained), sum(p.type.size for p in net.trained.values())) == (214, 25_583_592)
    assert (len(net.updates), sum(p.type.size for p in net.updates)) == (106, 53_120)
    program, losses = tazza.Workspace().compile(nn.train(net, nn.SGD(1e-3))), []
    program.feed(data=rng.normal(size=(4, 3, 33, 33)), label=[1, 2, 3, 4])
    for _ in range(4):
        program.run()
        losses.append(program.fetch("loss"))
    assert losses[-1] < losses[0] - 0.5
    assert not program.fallbacks
