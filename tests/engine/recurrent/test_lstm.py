"""The LSTM's forms agree, recomputing saves memory, and the pool overlaps layers and timesteps."""

import itertools

import numpy as np
import pytest

import tazza
from support.nets import BACKENDS, EXECUTORS, assert_close, inputs_like, run
from tazza import nn, ops
from tazza.recurrent.cell import LSTMUnit
from tazza.runtime.steps import dependencies

FORMS = ["stepped", "unrolled", "fused"]


def build(form, widths, steps, batch, train=True, dtype="float32", **options):
    x = tazza.input("x", (steps, batch, 7), dtype)
    layers = nn.Model().lstm_weights("lstm", x, widths)
    h_all, _, _, c_last = nn.lstm(x, tazza.input("lengths", (batch,), "int32"), layers, form=form, **options)
    loss = ops.add(ops.total(ops.tanh(h_all)), ops.total(c_last))
    gradients = tazza.gradients(loss, [x, *itertools.chain(*layers)]) if train else []
    return tazza.Net({"loss": loss, **{str(k): g for k, g in enumerate(gradients)}})


def results(net, backend, executor="serial", threads=1):
    program, rng = tazza.Workspace(backend, threads=threads).compile(net, executor), np.random.default_rng(0)
    steps, batch, _ = shape = net.inputs["x"].shape
    program.feed(x=rng.random(shape, "float32"), lengths=np.arange(batch) % (steps + 2))
    for _ in range(3):
        program.run()
    return list(map(program.fetch, net.outputs))


@pytest.mark.slow
@pytest.mark.parametrize("drop_states", [False, True])
@pytest.mark.parametrize(("widths", "steps", "batch"), [([150, 33, 70], 7, 29), ([5], 1, 2)])
def test_all_forms_backends_and_executors_agree(widths, steps, batch, drop_states):
    expected = results(build("unrolled", widths, steps, batch, dtype="float64", drop_states=drop_states), "reference")
    for form, again, backend, executor in itertools.product(FORMS, (False, True), BACKENDS, EXECUTORS):
        net = build(form, widths, steps, batch, drop_states=drop_states, recompute=again)
        threads = 1 if (backend, executor) == ("reference", "serial") else 3  # there they would only be BLAS's own
        for found, wanted in zip(results(net, backend, executor, threads), expected, strict=True):
            assert_close(found, wanted)


@pytest.mark.parametrize("drop_states", [False, True])
def test_a_layer_too_large_for_the_cache_agrees_over_several_bands_of_rows(drop_states):
    nets = [build("fused", [270], 3, 53, dtype=dtype, drop_states=drop_states) for dtype in ("float32", "float64")]
    for found, wanted in zip(results(nets[0], "cpu", threads=2), results(nets[1], "reference"), strict=True):
        assert_close(found, wanted)


def test_the_gates_keep_their_precision_from_tiny_inputs_to_infinite_ones():
    rng, rows = np.random.default_rng(0), 4000
    gates = rng.choice([-1, 1], (rows, 12)) * 10 ** rng.uniform(-6, 3, (rows, 12))
    gates[:400] = rng.choice([-np.inf, -1e30, -89, 0, 89, 1e30, np.inf, np.nan], (400, 12))
    state, lengths, t = np.zeros((rows, 3), "f"), np.ones(rows, "int32"), np.zeros((), "int32")
    arrays, unit = [state, state, gates.astype("f"), lengths, t], LSTMUnit(0.0, False)
    found, _ = run(unit.apply(*inputs_like(arrays)), arrays, "cpu")
    with np.errstate(invalid="ignore"):
        wanted = unit.reference(*[x.astype("d") for x in arrays])
    np.testing.assert_allclose(found, wanted, rtol=4e-6, atol=1e-17)


def test_no_product_is_done_for_a_first_state_whose_gradient_is_not_wanted():
    x = tazza.input("x", (5, 3, 7))
    layers = nn.Model().lstm_weights("lstm", x, [8])
    loss = ops.total(nn.lstm(x, tazza.input("lengths", (3,), "int32"), layers).h_all)
    dc0, dh0 = tazza.gradients(loss, [layers[0].c0, layers[0].h0])
    short, whole = tazza.Net({"dc0": dc0}), tazza.Net({"dc0": dc0, "dh0": dh0})
    assert tazza.Workspace().compile(whole).flops - tazza.Workspace().compile(short).flops == 2 * 3 * 32 * 8
    assert_close(results(short, "cpu")[0], results(whole, "reference")[0])


@pytest.mark.slow
@pytest.mark.parametrize("executor", EXECUTORS)
@pytest.mark.parametrize("form", FORMS)
def test_recomputing_does_the_forward_products_again_and_lowers_the_peak(form, executor):
    def compiled(**options):
        return tazza.Workspace(threads=2).compile(build(form, [32, 32], 36, 64, **options), executor, hoist=False)

    forward, kept, again = compiled(train=False), compiled(), compiled(recompute=True)
    assert again.flops == kept.flops + forward.flops
    assert again.peak_bytes < 0.7 * kept.peak_bytes


@pytest.mark.parametrize("form", FORMS)
def test_a_forward_pass_keeps_nothing_for_the_gradient(form):
    forward, training = (tazza.Workspace().compile(build(form, [32, 32], 36, 64, train)) for train in (False, True))
    assert forward.peak_bytes < 0.6 * training.peak_bytes
    assert forward.flops == 2 * 36 * 64 * 128 * (7 + 32 + 32 + 32)


def test_the_stepped_form_is_one_loop_whatever_the_length():
    assert len(build("stepped", [4, 4], 3, 2).nodes) == len(build("stepped", [4, 4], 300, 2).nodes)


@pytest.mark.parametrize(
    ("form", "widths", "train"), list(itertools.product(FORMS[:2], [[32] * 2, [32] * 4], [False, True]))
)
def test_the_pool_may_overlap_layers_and_timesteps(form, widths, train):
    """The longest chain of products that must follow each other is well below their sum."""
    program = tazza.Workspace(threads=4).compile(build(form, widths, 30, 8, train), "pool")
    chain = []
    for step, earlier in zip(program._steps, dependencies(program._steps), strict=True):
        chain.append(step.node.flops + max((chain[k] for k in earlier), default=0))
    assert max(chain) < (0.5 if len(widths) == 2 else 0.3) * program.flops
