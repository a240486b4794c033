"""In float32, an error of 2% in one parameter's gradient or update fails the check of every scenario that trains."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest

import tazza
from tazza import nn
from tazza.autodiff import dense
from tazza.nn import parallel
from tazza_bench.core.checks import WrongResult, require_update
from tazza_bench.core.target import Target
from tazza_bench.scenarios import LSTM, FullyConnected, ResNetTrain, Transformer, resnet_check
from tazza_bench.scenarios.oracles import kink_shifts
from tazza_bench.scenarios.resnet_graph import is_cancelled_bias
from tazza_bench.scenarios.resnet_oracle import TIE, break_ties

FC = FullyConnected(layer=2, node=14, batch_size=5, activation="relu")
TRANSFORMER = Transformer(num_layers=1, hidden_dim=16, kv_heads=2, seq_length=5, batch_size=2, vocab_size=11)


class Faults:
    """Gives each gradient and each update of a net a factor, as an input, so that one program shows every fault."""

    def __init__(self, monkeypatch):
        self.factors, updates = {}, nn.Optimizer.updates

        def faulty(optimizer, grads, prefix=""):
            grads = {p: dense(g) * self.factor("gradient", p) for p, g in grads.items()}
            found = updates(optimizer, grads, prefix)
            return found | {p: p + (found[p] - p) * self.factor("update", p) for p in grads}

        monkeypatch.setattr(nn.Optimizer, "updates", faulty)

    def factor(self, what, p):
        """One for each column. The replicas share it, so they stay identical."""
        name = f"{what} of {p.node.op.name.removeprefix('replica_0/').removeprefix('replica_1/')}"
        return self.factors.setdefault(name, tazza.input(name, p.shape[-1:]))

    def feed(self, workload, wrong=(), errors=(0.02,)):
        (program,) = workload.programs
        program.feed(**{name: 1 + np.resize(errors, x.shape) * (name in wrong) for name, x in self.factors.items()})


@pytest.mark.parametrize(
    "case",
    [
        *[replace(FC, optimizer=optimizer) for optimizer in ("sgd", "rmsprop", "adam", "adagrad")],
        replace(FC, activation="sigmoid", learning_rate=1e-9),  # an update far below a weight's last place
        replace(FC, optimizer="adam", loss="euclidean", num_gpus=2),
        TRANSFORMER,
    ],
    ids=lambda case: f"{case.name}-{case.case_name}",
)
def test_an_error_in_any_one_gradient_or_update_fails(case, monkeypatch):
    faults = Faults(monkeypatch)
    workload = case.workload(Target("reference"))
    faults.feed(workload)
    workload.step()
    assert len(faults.factors) >= 12
    for name in faults.factors:
        for errors in ([0.02], [-0.02, 0.02]):
            faults.feed(workload, [name], errors)
            seen = name.replace("gradient", "update") if getattr(case, "optimizer", "") == "sgd" else name
            with pytest.raises(WrongResult, match=f"^the {seen} is off"):
                workload.verify()
    faults.feed(workload)
    workload.verify()


@pytest.mark.slow
def test_an_error_in_any_gradient_or_update_of_resnet_fails(monkeypatch):
    """Each tensor is compared by itself, so one step can hold an error for each."""
    faults, failed = Faults(monkeypatch), set()

    def noting(require):
        def noted(what, *arguments):
            try:
                require(what, *arguments)
            except WrongResult:
                failed.add(what.removeprefix("the "))

        return noted

    for name in ("require_close", "require_update"):
        monkeypatch.setattr(resnet_check, name, noting(getattr(resnet_check, name)))
    workload = ResNetTrain(2, 33).workload(Target("pytorch"))
    faults.feed(workload)
    workload.step()
    for what in ("gradient", "update"):
        wrong = {name for name in faults.factors if name.startswith(what)}
        wrong -= {name for name in wrong if is_cancelled_bias(name.removeprefix("gradient of "))}  # 2% of nothing
        failed.clear()
        faults.feed(workload, wrong, [0.02, -0.02])
        workload.verify()
        assert len(wrong) > 160
        assert failed == wrong


@pytest.mark.parametrize(
    ("case", "name"),
    [(replace(FC, num_gpus=2), "fc1/w"), pytest.param(ResNetTrain(2, 33, 2), "stem/w", marks=pytest.mark.slow)],
    ids=["fc", "resnet_train"],
)
def test_an_error_in_one_replicas_gradient_fails(case, name, monkeypatch):
    all_reduce = parallel._all_reduce

    def faulty(p, g, copies):
        factor = 1.02 if p.node.op.name == name else 1
        return all_reduce(p, g, [copies[0], lambda g: factor * copies[1](g)])

    monkeypatch.setattr(parallel, "_all_reduce", faulty)
    workload = case.workload(Target("reference"))
    workload.step()
    with pytest.raises(WrongResult, match=f"of {name} is off"):
        workload.verify()


@pytest.mark.parametrize("wrong", range(8))
def test_an_error_in_any_one_gradient_of_the_lstm_fails(wrong, monkeypatch):
    gradients = tazza.gradients
    monkeypatch.setattr(
        tazza, "gradients", lambda *given: [g * 1.02 if k == wrong else g for k, g in enumerate(gradients(*given))]
    )
    with pytest.raises(WrongResult, match=f"the gradient of lstm/{wrong // 4}/"):
        LSTM("own", 6, 3, 2, 4, 2, fixed_shape=True).workload(Target("reference")).verify()


@pytest.mark.parametrize("seed", range(20))
def test_a_right_engine_passes_with_a_unit_on_the_kink(seed):
    """The first sample is made to give some first unit exactly nothing, so that rounding decides its side."""

    class OnTheKink(FullyConnected):
        def batch(self, rng):
            batch = super().batch(rng)
            unit = weights[seed % len(weights)].astype(float)
            batch["x"][0] -= unit * (batch["x"][0] @ unit) / (unit @ unit)
            return batch

    weights = FC.workload(Target("reference")).peer_inputs.workspace.read("fc0/w")
    weights.reshape(-1)[1::9] = 0  # as the check has them
    workload = OnTheKink(**FC.params).prepare(Target("reference"), np.random.default_rng(seed))
    workload.step()
    workload.verify()


@pytest.mark.parametrize("optimizer", ["sgd", "adam", "adagrad"])
def test_a_right_engine_passes_where_the_samples_gradients_cancel(optimizer, monkeypatch):
    case = replace(FC, layer=3, node=2, batch_size=4, optimizer=optimizer)
    for seed in range(60):
        monkeypatch.setattr("tazza_bench.core.target.SEED", 2603 + seed)
        workload = case.prepare(Target("reference"), np.random.default_rng(seed))
        workload.step()
        workload.check()


def test_the_shifts_take_the_kink_to_the_middle_of_the_widest_gap():
    sums = np.array([[-5, 5, 7], [0, 0.2, -0.9], [-0.8, -0.4, 0]])
    np.testing.assert_allclose(kink_shifts(sums, 1), [0, 0.45, -0.5])


def test_no_window_of_the_pooling_stays_a_tie():
    torch, rng = pytest.importorskip("torch"), np.random.default_rng(0)
    filters, images = rng.standard_normal((4, 3, 7, 7), "float32"), rng.standard_normal((2, 3, 33, 33), "float32")
    images[1, :, :20] = 1

    def least_lead():
        sums = torch.conv2d(torch.from_numpy(images), torch.from_numpy(filters), stride=2, padding=3)
        windows = torch.nn.functional.pad(sums, (1, 1, 1, 1), value=-np.inf).unfold(2, 3, 2).unfold(3, 3, 2)
        return -windows.flatten(4).topk(2).values.diff().max().item()

    assert least_lead() < TIE
    break_ties(filters, images, rng)
    assert least_lead() > 10 * TIE


@pytest.mark.parametrize(("factor", "is_right"), [(1, True), (1.02, False), (0, False)])
def test_an_update_below_the_last_place_is_judged_where_weights_are_zero(factor, is_right):
    before, change = np.float32([1, 0, 2, 0]), np.float32([1, 2, 3, 4]) * 1e-9
    with contextlib.nullcontext() if is_right else pytest.raises(WrongResult):
        require_update("the update", before, before + factor * change - before, change, 1e-3)
