"""What the operator table's small sizes and mild numbers cannot show about the compiled kernels."""

import itertools

import mpmath
import numpy as np
import pytest

import tazza
from support.nets import BACKENDS, EXECUTORS, assert_close, compute, inputs_like, run
from tazza import nn, ops
from tazza.backends.cpu.kernels import row_product
from tazza.backends.cpu.lowering.blocking import BLOCK_DEPTH, BLOCK_ROWS
from tazza.ops import embedding, loss, update


@pytest.mark.parametrize("threads", [1, 2, 4])
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [
        (BLOCK_ROWS + 1, 131, 2 * BLOCK_DEPTH + 1),
        (2 * BLOCK_ROWS + 2, 70, BLOCK_DEPTH // 2 + 3),
        (5, 1031, 523),
        (1, 700, 300),
        (601, 1, 77),
        (301, 1031, 3),
    ],
)
def test_products_across_blocks_and_threads(m, n, k, threads):
    rng = np.random.default_rng(m)
    a, b, bias, addend = (rng.normal(size=shape).astype("f") for shape in [(m, k), (k, n), (n,), (m, n)])
    expected = np.maximum(a.astype(float) @ b + bias + addend, 0)
    for ta, tb, packed in itertools.product((False, True), repeat=3):
        arrays = [a.T if ta else a, b.T if tb else b, bias, addend]
        left, right, row, matrix = inputs_like(arrays)
        right = tazza.parameter("b", right.shape, nn.init.given(arrays[1])) if packed else right
        y = ops.relu(ops.add(ops.add(ops.matmul(left, right, transpose_a=ta, transpose_b=tb), row), matrix))
        (found,), program = run([y], arrays, threads=threads)
        assert program.operators == {"Dense": 1} | ({"Pack": 1} if m == 530 and not packed else {})
        assert_close(found, expected, 5e-6)


@pytest.mark.parametrize("one_stream", [False, True])
def test_one_row_times_a_large_matrix_in_either_order(one_stream, monkeypatch):
    monkeypatch.setattr(row_product, "PREFERS_ONE_STREAM", one_stream)
    rng = np.random.default_rng(0)
    x, w, bias = arrays = [rng.normal(size=shape).astype("f") for shape in [(1, 1051), (1003, 1051), (1003,)]]
    (found,), _ = run([ops.relu(ops.dense(*inputs_like(arrays)))], arrays, threads=2)
    assert_close(found, np.maximum(x.astype(float) @ w.T + bias, 0), 5e-6)


@pytest.mark.parametrize(("batch", "is_fused"), [(1, True), (17, True), (40, False), (BLOCK_DEPTH + 1, False)])
def test_plain_descent_rides_in_a_shallow_gradient(batch, is_fused):
    rng, width = np.random.default_rng(batch), 67 if batch < BLOCK_DEPTH else 3 * BLOCK_DEPTH
    first, *arrays = (rng.normal(size=shape).astype("f") for shape in [(33, width), (batch, 33), (batch, width)])
    w, workspace = tazza.parameter("w", first.shape, nn.init.given(first)), tazza.Workspace(threads=2)
    gradient = ops.matmul(*inputs_like(arrays), transpose_a=True)
    program = workspace.compile(tazza.Net({}, {w: update.SgdUpdate()(w, gradient, tazza.input("rate", ()))}))
    program.feed(rate=0.25, **{str(k): array for k, array in enumerate(arrays)})
    (events,) = program.profile()
    assert events[-1].operator == ("Dense" if is_fused else "SgdUpdate")
    assert_close(workspace.read("w"), first - 0.25 * arrays[0].T.astype(float) @ arrays[1], 5e-6)


RULES = [update.RmsPropUpdate(0.9, 1e-5), update.AdamUpdate(0.9, 0.99, 1e-3), update.MomentumUpdate(0.9, True)]


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.label)
@pytest.mark.parametrize(("m", "n", "batch"), [(67, 1093, 3), (541, 131, 1), (200, 333, BLOCK_DEPTH), (9, 9000, 0)])
def test_a_rule_with_state_rides_in_a_large_gradient(rule, m, n, batch):
    """With a factor between them, and with a reader of the old weight that comes after the gradient."""
    rng = np.random.default_rng(m)
    arrays = {name: rng.normal(size=shape).astype("f") for name, shape in [("dy", (batch, m)), ("x", (batch, n))]}
    firsts = [rng.uniform(0.5, 1, (m, n)).astype("f") for _ in range(rule.output_count)]
    w, *state = tensors = [tazza.parameter(str(k), (m, n), nn.init.given(each)) for k, each in enumerate(firsts)]
    dy, x = (tazza.input(name, array.shape) for name, array in arrays.items())
    gradient = ops.mul(ops.matmul(dy, x, transpose_a=True), 0.5)
    updates = dict(zip(tensors, rule.apply(w, gradient, tazza.input("rate", ()), *state), strict=True))
    results = []
    for workspace in (tazza.Workspace("reference"), tazza.Workspace(threads=2)):
        program = workspace.compile(tazza.Net({"dx": ops.matmul(dy, w)}, updates))
        program.feed(rate=0.25, **arrays)
        for _ in range(2):
            program.run()
        results.append([program.fetch("dx"), *[workspace.read(str(k)) for k in range(len(tensors))]])
    assert any(label.startswith("Dense+") for label in program.operators)
    assert program.flops == 4 * m * n * batch
    for wanted, found in zip(*results, strict=True):
        assert_close(found, wanted)


@pytest.mark.parametrize(("function", "exact"), [(ops.tanh, np.tanh), (ops.sigmoid, lambda x: 1 / (1 + np.exp(-x)))])
def test_activations_are_good_to_a_few_units_in_the_last_place(function, exact):
    x = np.geomspace(1e-20, 80, 50_001).astype("f")
    x = np.concatenate([x, -x])
    np.testing.assert_allclose(compute(function, x), exact(x.astype(float)), rtol=5e-7)


@pytest.mark.parametrize("function", [ops.relu, ops.tanh, ops.sigmoid, lambda x: ops.softmax(x, 0), ops.total])
@pytest.mark.parametrize("extreme", [np.nan, np.inf, -np.inf, 1e30, -1e30])
def test_extremes_come_out_as_in_numpy(function, extreme):
    x = np.array([extreme, 0.5, -2], "f")
    np.testing.assert_allclose(compute(function, x), compute(function, x, backend="reference"), rtol=1e-6, atol=1e-30)


def test_long_sums_keep_their_precision():
    x = np.full((3_000_000, 2), 0.1, "f")
    assert compute(ops.mean, x) == pytest.approx(0.1, rel=2e-5)
    assert compute(lambda x: tazza.ops.shape.sum_to(x, (2,)), x) == pytest.approx(300_000, rel=1e-4)


@pytest.mark.parametrize(("size", "alpha"), [(33, 10000.0), (6, 0.5)])
def test_the_sinusoid_is_right_at_any_position(size, alpha):
    positions = [0, 1, 1, -1, 0, 127, 100_000, 2**31 - 1, 2**31, -(2**31) - 1, 2**40 + 3, 2**63 - 1, -(2**63)]
    with mpmath.workdps(50):
        angles = [[p / mpmath.mpf(alpha) ** (mpmath.mpf(k) / size) for k in range(size)] for p in positions]
        expected = [[float((mpmath.cos if k % 2 else mpmath.sin)(x)) for k, x in enumerate(row)] for row in angles]
    assert_close(compute(lambda p: ops.sinusoid(p, size, alpha), np.array(positions)), expected, 2e-6)


def test_the_sinusoid_keeps_nothing_between_steps():
    net = tazza.Net({"y": ops.sinusoid(tazza.input("p", (2,), "int32"), 2, alpha=1)})
    program = tazza.Workspace().compile(net)
    for positions in ([3, 3], [3, 0], [0, 0], [0, 3]):
        program.feed(p=positions)
        program._outputs["y"].fill(np.nan)
        program.run()
        assert_close(program.fetch("y"), np.transpose([np.sin(positions), np.cos(positions)]), 1e-6)


def column(x):
    return ops.reshape(ops.split(x, [1, 2], 1)[0], (3,))


INDEXED = {
    "Gather": ops.gather,
    "ScatterRows": lambda x, i: embedding.ScatterRows()(x, i, x),
    "MergeRepeats": lambda x, i: embedding.MergeRepeats(3)(i, x),
    "SoftmaxCrossEntropy": loss.SoftmaxCrossEntropy(),
    "SoftmaxCrossEntropyGrad": lambda x, i: loss.SoftmaxCrossEntropyGrad()(x, i, column(x)),
    "LabelCrossEntropy": ops.label_cross_entropy,
    "LabelCrossEntropyGrad": lambda x, i: loss.LabelCrossEntropyGrad()(x, i, column(x)),
    "InTopK": ops.accuracy,
}


@pytest.mark.parametrize(("backend", "executor"), list(itertools.product(BACKENDS, EXECUTORS)))
@pytest.mark.parametrize("name", INDEXED)
def test_an_index_out_of_range_is_named_and_the_program_recovers(name, backend, executor):
    arrays = [np.ones((3, 3), "f"), np.array([0, 1, 2])]
    (good,), program = run([INDEXED[name](*inputs_like(arrays))], arrays, backend, executor, 2)
    for wrong in (3, -4 if name in ("Gather", "ScatterRows", "MergeRepeats") else -1, 2**32, 2**62, -(2**63)):
        program.feed(**{"1": [0, wrong, 2]})
        with pytest.raises(tazza.RangeError, match=f"{name}: (index|label) {wrong} at position 1 is out of range"):
            program.run()
        with pytest.raises(tazza.UsageError):
            program.fetch("0")
    program.feed(**{"1": arrays[1]})
    program.run()
    assert (program.fetch("0") == good).all()


@pytest.mark.parametrize("width", [1, 32, 37])
def test_runs_of_one_index_are_looked_up_like_any_others(width):
    rng = np.random.default_rng(width)
    table, indices = rng.standard_normal((4, width), "f"), np.repeat(rng.integers(-4, 4, 40), rng.integers(1, 6, 40))
    assert (compute(ops.gather, table, indices) == table[indices]).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_an_empty_table_has_no_row_to_give(backend):
    with pytest.raises(tazza.RangeError):
        compute(ops.gather, np.ones((0, 2), "f"), np.array([0]), backend=backend)


@pytest.mark.parametrize("executor", EXECUTORS)
def test_state_decays_to_zero_not_to_slow_subnormals_on_every_thread(executor):
    states = [tazza.parameter(name, (200_000,), nn.init.given(1e-37)) for name in "ab"]
    workspace = tazza.Workspace(threads=2)
    program = workspace.compile(tazza.Net({}, {p: ops.mul(p, 0.5) for p in states}), executor)
    for _ in range(5):
        program.run()
    assert not workspace.read("a").view("int32").any()
    assert not workspace.read("b").view("int32").any()
    assert np.float32(1e-37) / np.float32(32) > 0  # the caller's own arithmetic is as it was


def test_float64_falls_back_and_says_so():
    arrays = [np.array([1e-300])]
    (y,), program = run([ops.tanh(*inputs_like(arrays))], arrays)
    assert (y[0], program.fallbacks) == (1e-300, {"Tanh"})


def test_the_pool_survives_many_runs_with_more_workers_than_cores():
    counters = [tazza.parameter(str(k), (4,)) for k in range(12)]
    updates = {
        p: ops.add(ops.sub(ops.add(p, q), q), 1) for p, q in zip(counters, counters[1:] + counters[:1], strict=True)
    }
    workspace = tazza.Workspace(threads=5)
    program = workspace.compile(tazza.Net({}, updates), "pool", fuse=False)
    for _ in range(3000):
        program.run()
    assert {workspace.read(str(k))[0] for k in range(12)} == {3000}
