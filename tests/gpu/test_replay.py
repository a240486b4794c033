"""A replayed graph does what the step does when Python launches it. On the CPU, both sides are launched."""

import numpy as np
import pytest
from torch.utils._python_dispatch import TorchDispatchMode

import tazza
from support.devices import on_gpu_and_cpu
from support.nets import EXECUTORS, assert_close
from tazza import nn, ops
from tazza_bench.scenarios import LSTM, FullyConnected
from tazza_bench.scenarios.replicas import SingleReplica

CLASSES, STEPS = 5, 5


def dense(optimizer):
    """Its rate halves every second step, which a graph would miss if the host kept the count."""
    shape = {"layer": 2, "node": 19, "batch_size": 7, "output_dim": CLASSES, "activation": "tanh"}
    return FullyConnected(**shape, optimizer=optimizer, schedule="step", stepsize=2, gamma=0.5).net(SingleReplica())


def recurrent(form):
    return LSTM(form, 19, 5, 7, 4, 2, fixed_shape=True).net(4)


def convolutional():
    model = nn.Model()
    y = model.batch_norm("norm", model.conv("conv", tazza.input("x", (4, 3, 8, 8)), 8, 3))
    return classifier(model, ops.reshape(ops.tanh(y), (4, -1)), nn.SGD(0.01, momentum=0.9))


def sparse():
    model = nn.Model()
    table = tazza.parameter("table", (CLASSES, 6), nn.init.given(np.linspace(-1, 1, 30).reshape(-1, 6)), "weight")
    return classifier(model, ops.gather(table, tazza.input("rows", (4,), "int32")), nn.Adagrad(0.01))


def classifier(model, features, optimizer):
    _, loss = ops.softmax_with_loss(model.dense("fc", features, CLASSES), tazza.input("labels", (4,), "int32"))
    return nn.train(model.net({"loss": loss}), optimizer)


NETS = {
    **{name: dense(name) for name in ("sgd", "rmsprop", "adam", "adagrad")},
    **{form: recurrent(form) for form in ("own", "static", "fused")},
    "convolutional": convolutional(),
    "sparse": sparse(),
}


def batch(net, rng):
    return {
        name: rng.standard_normal(x.shape, x.dtype) if x.type.is_float else rng.integers(CLASSES, size=x.shape)
        for name, x in net.inputs.items()
    }


def trajectory(net, device, executor="serial", cuda_graph=True):
    """All outputs and parameters after each step. Each has a new batch, one is profiled, and one starts afresh."""
    workspace, rng = tazza.Workspace("pytorch", device, cuda_graph=cuda_graph), np.random.default_rng(0)
    program, seen = workspace.compile(net, executor, workers=3), {}
    for step in range(STEPS):
        if step == STEPS - 1:
            workspace.reset()
        program.feed(**{name: workspace.resident(array) for name, array in batch(net, rng).items()})
        program.profile() if step == 2 else program.run()
        seen |= {(step, name): program.fetch(name) for name in net.outputs}
        seen |= {(step, name): workspace.read(name) for name in net.parameters}
    return seen


@pytest.mark.parametrize("executor", EXECUTORS)
@on_gpu_and_cpu("net", NETS, ["adam", "fused", "convolutional", "sparse"])
def test_replayed_steps_follow_launched_ones(device, net, executor):
    replayed, launched = trajectory(net, device, executor), trajectory(net, device, cuda_graph=False)
    assert launched[0, "loss"] != launched[1, "loss"]
    for key, expected in launched.items():
        assert_close(replayed[key], expected, 1e-4)


class Launches(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.count += 1
        return operator(*args, **kwargs or {})


@on_gpu_and_cpu("cuda_graph", {"graph": True, "eager": False}, ["graph"])
def test_python_launches_nothing_in_a_replay(device, cuda_graph):
    program = tazza.Workspace("pytorch", device, cuda_graph=cuda_graph).compile(NETS["adam"])
    program.feed(**batch(NETS["adam"], np.random.default_rng(0)))
    program.run()
    with Launches() as launches:
        program.run()
    # A replay may still set torch's random state, and it reads whether the labels were in range.
    assert (launches.count <= 5) == (cuda_graph and device != "cpu")


@on_gpu_and_cpu("net", {"sgd": NETS["sgd"]}, ["sgd"])
def test_a_replay_reports_a_label_out_of_range_and_the_device_survives(device, net):
    program, good = tazza.Workspace("pytorch", device).compile(net), batch(net, np.random.default_rng(0))
    program.feed(**good | {"labels": good["labels"] + CLASSES})
    with pytest.raises(tazza.RangeError):
        program.run()
    program.feed(**good)
    program.run()
    assert np.isfinite(program.fetch("loss"))
