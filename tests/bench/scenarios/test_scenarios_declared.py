"""The scenarios' cases, their counts of work, and that their checks can fail."""

import dataclasses
import gc

import numpy as np
import pytest

import tazza
from tazza_bench.core import timing
from tazza_bench.core.checks import WrongResult, require_close
from tazza_bench.core.record import rate
from tazza_bench.core.scenario import SIZES
from tazza_bench.core.target import Target
from tazza_bench.scenarios import LSTM, SCENARIOS, Dispatch, Embedding, FullyConnected, NetConstruct
from tazza_gate.system.units import scaled

SMALL_LSTM = LSTM("own", 16, 5, 3, 6, fixed_shape=True)
SMALL_FC = FullyConnected(layer=2, node=16, batch_size=4)


def test_a_case_name_stands_for_one_workload_in_every_size():
    for kind in SCENARIOS.values():
        cases = {case for size in SIZES for case in kind.cases(size)}
        assert len({case.case_name for case in cases}) == len(cases)
        unnamed = [flag for flag in kind.flags() if flag.short is None]
        assert all(getattr(case, flag.name) == flag.default for case in cases for flag in unnamed)


def test_the_pull_request_suite_has_25_to_44_cases_and_the_nightly_has_caffe2s_defaults():
    assert 25 <= sum(len(kind.cases("pr")) for kind in SCENARIOS.values()) <= 44
    assert all(kind() in kind.cases("nightly") for kind in SCENARIOS.values() if kind.name != "inference")


def test_a_flag_without_effect_does_not_label_the_result():
    assert FullyConnected("inference", optimizer="adam", loss="euclidean").case_name == "inference-l8-w128-n1"


@pytest.mark.parametrize(
    "case", [SMALL_LSTM, Embedding("table"), Embedding(positions="random")], ids=lambda case: case.case_name
)
def test_a_check_notices_a_step_that_does_nothing(case, monkeypatch):
    monkeypatch.setattr(f"{type(case).__module__}.queued_step", lambda batches, per_step=1: lambda: batches[0])
    with pytest.raises(WrongResult):
        case.workload(Target()).verify()


@pytest.mark.parametrize(("found", "expected"), [(np.nan, 1), (np.inf, 1), (1, np.nan), (1, np.inf)])
def test_a_result_that_is_not_finite_is_never_close(found, expected):
    with pytest.raises(WrongResult):
        require_close("y", np.array([1.0, found]), [1.0, expected])


def test_an_alias_is_the_same_case():
    assert LSTM("cudnn") == LSTM("fused")
    assert FullyConnected(optimizer="rms", proto_type="async_dag") == FullyConnected(
        optimizer="rmsprop", proto_type="pool"
    )


@pytest.mark.parametrize("backend", ["cpu", "reference"])
def test_flops_leave_out_the_gradient_of_the_input(backend):
    def flops(case, **changes):
        return dataclasses.replace(case, **changes).workload(Target(backend)).flops

    product = 2 * 4 * 16 * 16
    assert (flops(SMALL_FC, mode="inference"), flops(SMALL_FC)) == (3 * product, 8 * product)
    from_input, recurrent = 2 * 6 * 3 * 64 * 5, 2 * 6 * 3 * 64 * 16
    assert flops(SMALL_LSTM, forward_only=True) == from_input + recurrent
    assert flops(SMALL_LSTM) == 2 * from_input + 3 * recurrent
    assert flops(SMALL_LSTM, implementation="static") == 2 * from_input + 3 * recurrent - recurrent // 6  # none for h0


def test_lstm_training_packs_its_weights_at_every_step_as_real_training_must():
    (training,) = SMALL_LSTM.workload(Target()).programs
    (forward,) = dataclasses.replace(SMALL_LSTM, forward_only=True).workload(Target()).programs
    assert (training.operators["Pack"], forward.operators["Pack"]) == (2, 0)


@pytest.mark.parametrize("implementation", ["own", "static", "static_dag", "fused"])
@pytest.mark.parametrize(("hidden", "batch", "steps", "layers"), [(128, 16, 20, 1), (32, 4, 8, 2), (512, 4, 16, 1)])
def test_memory_optimization_lowers_the_peak(implementation, hidden, batch, steps, layers):
    case = LSTM(implementation, hidden, 40, batch, steps, layers, fixed_shape=True)
    kept, again = (dataclasses.replace(case, memory_optimization=on).workload(Target()) for on in (False, True))
    assert again.peak_bytes < kept.peak_bytes
    assert again.flops > kept.flops


def test_a_step_of_random_shapes_covers_the_lengths_evenly():
    assert LSTM().lengths == list(range(1, 20))
    assert np.mean(LSTM(seq_length=1000, data_size=10**9).lengths) == pytest.approx(500, abs=1)
    assert LSTM(seq_length=1).lengths == [1]
    workload = dataclasses.replace(SMALL_LSTM, fixed_shape=False).workload(Target())
    assert (workload.batches, workload.items) == (5, 15 * 3)


@pytest.mark.parametrize(
    "case", [SMALL_FC, dataclasses.replace(SMALL_FC, optimizer="rmsprop", loss="euclidean"), SMALL_LSTM]
)
def test_the_ten_thousandth_step_is_still_sound(case):
    workload = case.workload(Target())
    timing.sample(workload.step, 1, 10_000)
    workload.verify()


@pytest.mark.parametrize(
    ("case", "broken", "fault", "message"),
    [
        (SMALL_FC, "tazza.ops.update.SgdUpdate.formula", lambda op, math, p, g, rate: p + rate * g, "update of fc0/w"),
        (
            dataclasses.replace(SMALL_FC, mode="inference"),
            "tazza.ops.probability.Softmax.reference",
            lambda op, x: x,
            "output",
        ),
        (SMALL_LSTM, "tazza.recurrent.cell.sigmoid_of", np.tanh, "is off by"),
        (SMALL_LSTM, "tazza.recurrent.scan.Add", tazza.ops.elementwise.Sub, "gradient of lstm/0/w_rec"),
        (
            Embedding("table", seq_length=4),
            "tazza.ops.embedding.Gather.reference",
            lambda op, table, i: table[:, None],
            "embeddings",
        ),
        (Embedding(seq_length=4), "tazza.ops.embedding.Sinusoid.reference", lambda op, positions: np.nan, "embeddings"),
        (Dispatch(operators=5), "tazza.ops.elementwise.Add.formula", lambda op, math, a, b: a, "did not add 5"),
        (
            NetConstruct(2),
            "tazza.nn.parallel._all_reduce",
            lambda p, g, copies: [copy(g) for copy in copies],
            "0 all-reduces",
        ),
    ],
)
def test_a_check_notices_a_broken_engine(case, broken, fault, message, monkeypatch):
    monkeypatch.setattr(broken, fault)
    workload = case.workload(Target("reference"))
    workload.step()
    with pytest.raises(WrongResult, match=message):
        workload.verify()


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [
        FullyConnected("train", 200, 17, 33, 1000, "sigmoid", "euclidean", "adam"),  # gradients underflow
        FullyConnected("train", 4, 1024, 256, activation="relu", optimizer="adam"),  # units lie on the kink
        FullyConnected("train", 1, 1),  # one class, so nothing to learn
        LSTM("fused", 1, 1, 1, 1),
    ],
    ids=lambda case: case.case_name,
)
def test_a_check_accepts_what_float32_rightly_does_differently(case):
    workload = case.workload(Target())
    workload.step()
    workload.verify()


def test_a_fallback_to_numpy_is_never_reported_as_a_timing(monkeypatch):
    from tazza.backends.cpu.runtime.launch import BINDERS

    monkeypatch.delitem(BINDERS, tazza.ops.embedding.Gather)
    with pytest.raises(WrongResult, match="no kernel for Gather"):
        Embedding("table").workload(Target()).verify()


@pytest.mark.parametrize(("step_seconds", "plan"), [(2**-17, (993, 132)), (0.125, (8, 1)), (4.0, (5, 1))])
def test_the_timing_loop_warms_up_and_groups_quick_steps(step_seconds, plan, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(timing.time, "perf_counter", lambda: clock[0])

    def step():
        clock[0] += step_seconds if clock[0] else 64  # the first call is cold

    assert timing.measure(step, timing.Budget(), lambda step, rounds, calls: (rounds, calls)) == plan
    assert timing.sample(step, 2, 3) == [step_seconds] * 2


def test_a_timed_step_pays_for_its_own_garbage_and_not_for_older_objects(monkeypatch):
    monkeypatch.setattr(timing, "gc", gc)  # which conftest.py keeps from the other tests
    older = []

    def visited(*_):
        newer = []
        return gc.isenabled(), [any(each is wanted for each in gc.get_objects()) for wanted in (older, newer)]

    assert timing.measure(int, timing.Budget(0), visited) == (True, [False, True])
    assert visited() == (True, [True, True])
    gc.freeze()  # as conftest.py had it


def test_figures_round_before_they_choose_a_prefix():
    assert [scaled(x, "s") for x in (0, 0.01234, 0.0009996, 1.5e-9, 1e-7, 2)] == [
        "0.00 s",
        "12.3 ms",
        "1.00 ms",
        "1.50 ns",
        "100 ns",
        "2.00 s",
    ]
    assert [rate(x, "entries") for x in (12345, 12, 0.25)] == ["12.3 k entries/s", "12.0 entries/s", "0.25 entries/s"]
