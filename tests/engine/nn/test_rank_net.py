"""One rank's training net, without processes. tests/bench/running/test_ranks.py has real ones."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch.distributed as dist

import tazza
from support.capture import assert_capturable
from support.nets import EXECUTORS
from support.rank_nets import Training, stack, tangled_net
from support.rank_threads import Threads
from tazza import nn, ops
from tazza.backends import Options, load_backend
from tazza.ops.collective import Start, Transfer
from tazza.runtime.plan import Plan


@pytest.mark.parametrize("seed", range(12))
def test_ranks_do_what_the_replicas_of_one_process_do(seed, monkeypatch):
    training = Training(seed, 1 + seed % 3)
    threads = Threads(training.count, monkeypatch)
    training.assert_like_one_process(threads.each(lambda rank: training.as_rank(rank, "reference")))
    assert all(threads.issued[rank] == threads.issued[0] != [] for rank in range(training.count))


def lowered(net, target):
    backend, _, device = target.partition("/")
    return load_backend(backend, Options(device or "cpu", "float32", True, False))[0].lower(net, fuse=True, hoist=True)


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("backend", ["reference", "pytorch", "pytorch/meta"])
def test_a_bucket_leaves_while_the_backward_pass_goes_on(backend, workers):
    net = nn.data_parallel_rank(stack(), nn.SGD(0.1), 1, 2, bucket_bytes=2 * 4 * 32 * 33)
    plan = Plan(lowered(net, backend), workers)
    letters = {"StartAllReduce": "S", "WaitAllReduce": "W"}
    order = "".join(letters.get(node.op.label, "p" * (node.flops > 0)) for node in plan.nodes)
    first, second, third, last = order.split("S")
    assert (bool(second), bool(third), last) == (True, True, "WWW"), order
    assert first.count("p") <= 6 + 4 + 3 * (workers > 1)  # the forward pass and two layers' gradients
    for node in plan.nodes:
        if isinstance(node.op, Transfer):
            assert plan.blocks[node.output] is plan.blocks[plan.order.places[node.inputs[0]].root]  # no copy


def test_a_gradient_that_never_changes_is_still_exchanged_at_every_step():
    frozen = tazza.parameter("frozen", (3,), role="state")
    net = tazza.Net({"loss": ops.total(ops.mul(tazza.parameter("w", (3,)), frozen))})
    nodes = lowered(nn.data_parallel_rank(net, nn.SGD(0.1), 0, 2), "pytorch").nodes
    assert [isinstance(node.op, Start) for node in nodes if isinstance(node.op, Transfer)] == [True, False]


def test_each_rank_draws_its_own_dropout(monkeypatch):
    model = nn.Model()
    y = model.dropout("drop", tazza.parameter("w", (2000,), nn.init.given(1)), 0.25)
    net = model.net({"y": y, "loss": ops.total(y)})

    def mask(rank):
        program = tazza.Workspace("reference").compile(nn.data_parallel_rank(net, nn.SGD(0.1), rank, 3))
        program.run()
        return program.fetch("y") > 0

    assert np.corrcoef(Threads(3, monkeypatch).each(mask)) == pytest.approx(np.eye(3), abs=0.1)


def test_a_rank_is_refused_where_it_cannot_be_one():
    with pytest.raises(tazza.UsageError, match="no rank 2 among 2"):
        nn.data_parallel_rank(stack(), nn.SGD(0.1), 2, 2)
    net = nn.data_parallel_rank(stack(1), nn.SGD(0.1), 0, 2)
    program = tazza.Workspace("reference").compile(net)
    program.feed(x=np.ones((4, 32)))
    with pytest.raises(tazza.UsageError, match="only the pytorch backend"):
        program.run()
    with pytest.raises(tazza.UsageError, match="init_process_group first"):
        tazza.Workspace("pytorch").compile(net)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_a_cuda_graph_could_capture_the_step(executor, monkeypatch):
    """It must also join every collective that it has forked."""
    begun, joined = [], []

    def collective(*tensors, async_op, **_):
        assert async_op
        assert tensors[-1].is_meta
        begun.append(number := len(begun))
        return SimpleNamespace(wait=lambda: joined.append(number))

    for name in ("all_reduce", "all_gather", "broadcast"):
        monkeypatch.setattr(dist, name, collective)
    monkeypatch.setattr(dist, "is_initialized", lambda: True)
    monkeypatch.setattr(dist, "get_world_size", lambda: 2)
    net = nn.data_parallel_rank(tangled_net(1), nn.SGD(0.1), 1, 2, bucket_bytes=100)
    program = tazza.Workspace("pytorch", "meta").compile(net, executor, workers=2)
    program.feed(x=np.zeros((6, 4)), i=np.zeros(6, int))
    assert_capturable(program.run)
    assert {"StartAllReduce", "StartAllGather", "StartBroadcast"} <= set(program.operators)
    assert joined == begun != []
