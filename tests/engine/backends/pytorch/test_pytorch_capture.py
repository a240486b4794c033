"""Steps on the meta device, where they call what they would on a GPU: none may do what breaks a CUDA graph."""

import itertools
from dataclasses import dataclass

import numpy as np
import pytest
import torch

import tazza
from support.capture import NotCapturable, assert_capturable
from tazza import nn, ops
from tazza.backends.pytorch import calls
from tazza.ir import Op


def on_meta(net, executor="serial", **options):
    workspace = tazza.Workspace("pytorch", "meta", **options)
    program = workspace.compile(net, executor, workers=2)
    program.feed(**{name: np.zeros(x.shape, x.dtype) for name, x in net.inputs.items()})
    return workspace, program


@dataclass(frozen=True)
class Faulty(Op):
    def infer(self, x):
        return x


counter, kept = itertools.count(), [torch.empty(3, device="meta")]


def swapping_state(call, x):
    kept.append(kept[-1] + x)
    return x + 1


FAULTS = {
    "a host scalar": (lambda call, x, stray=torch.tensor(2.0): x * stray, "takes a host tensor"),  # noqa: B008
    "a host tensor": (lambda call, x: x + torch.ones(3).to(x.device), "makes a host tensor"),
    "an upload": (lambda call, x: x + torch.tensor([1.0, 2, 3], device=x.device), "uploads"),
    "item": (lambda call, x: x * x.sum().item(), "reads back"),
    "a branch": (lambda call, x: x + 1 if x.any() else x - 1, "reads back"),
    "a download": (lambda call, x: x.to("cpu"), "makes a host tensor"),
    "a hidden read": (lambda call, x: x.masked_fill(x > 0, x.sum()), "reads back"),
    "a mask": (lambda call, x: x[x > 0], "depends on the data"),
    "unique": (lambda call, x: x.unique(), "depends on the data"),
    "a count on the host": (lambda call, x: x + next(counter), "changes from run to run"),
    "state that moves": (swapping_state, "changes from run to run"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_check_fails_on(name, monkeypatch):
    fault, message = FAULTS[name]
    behaviours = itertools.chain([lambda call, x: x + 1], itertools.repeat(fault))  # meta itself refuses some
    monkeypatch.setitem(calls.BINDERS, Faulty, lambda *_: lambda call, x: next(behaviours)(call, x))
    _, program = on_meta(tazza.Net({"y": Faulty()(tazza.input("x", (3,)))}))
    with pytest.raises(NotCapturable, match=message):
        assert_capturable(program.run)


def test_a_resident_batch_is_fed_without_the_host_and_an_array_is_not():
    workspace, program = on_meta(tazza.Net({"y": ops.cast(tazza.input("i", (2,), "int32"))}))
    batch = workspace.resident(np.array([1, 2]))
    assert_capturable(lambda: (program.feed(i=batch), program.run()))
    with pytest.raises(NotCapturable, match="host"):
        assert_capturable(lambda: (program.feed(i=[1, 2]), program.run()))
    with pytest.raises(tazza.UsageError, match="holds no values"):
        program.fetch("y")


def names(operators):
    return [operator.overloadpacket.__name__ for operator in operators]


@pytest.mark.parametrize("again", [False, True])
def test_the_fused_lstm_is_cudnns_forward_and_backward(again):
    model, x = nn.Model(), tazza.input("x", (4, 2, 3))
    layers, lengths = model.lstm_weights("lstm", x, [5]), tazza.input("lengths", (2,), "int32")
    loss = ops.total(nn.lstm(x, lengths, layers, drop_states=True, recompute=again).h_all)
    forward, training = model.net({"loss": loss}), nn.train(model.net({"loss": loss}), nn.SGD(0.1))
    kinds, spans = ["_cudnn_rnn_flatten_weight", "_cudnn_rnn", "_cudnn_rnn_backward", "mm", "addmm"], 1 + again
    called = names(assert_capturable(on_meta(forward)[1].run))
    assert list(map(called.count, kinds)) == [0, spans, 0, 0, 0]
    called = names(assert_capturable(on_meta(training)[1].run))
    assert list(map(called.count, kinds))[1:] == [spans * (1 + again), spans, 0, 0]


@pytest.mark.parametrize(
    ("optimizer", "fused"),
    [
        (nn.SGD(0.1), "_fused_sgd_"),
        (nn.SGD(0.1, momentum=0.9), "_fused_sgd_"),
        (nn.Adam(0.1), "_fused_adam_"),
        (nn.AdamW(0.1), "_fused_adamw_"),
        (nn.Adagrad(0.1), "_foreach_addcdiv_"),
        (nn.RMSProp(0.1), "_foreach_addcdiv_"),
    ],
)
def test_all_parameters_are_updated_in_place_by_one_call(optimizer, fused):
    model, y = nn.Model(), tazza.input("x", (2, 3))
    for k in range(4):
        y = model.dense(f"fc{k}", y, 3)
    called = names(assert_capturable(on_meta(nn.train(model.net({"loss": ops.total(y)}), optimizer))[1].run))
    assert called.count(fused) == 1
    assert called.count("copy_") < 4
