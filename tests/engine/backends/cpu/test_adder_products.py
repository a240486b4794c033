"""The adder method, on any processor: it must be as right as the plain tile, whatever the operands' sizes."""

import itertools

import numpy as np
import pytest

import tazza
from support.nets import assert_close, inputs_like, run
from tazza import nn, ops
from tazza.backends.cpu.compiler.adder_tile import MOST_DEPTH
from tazza.backends.cpu.lowering import adders

M, N, K = 53, 200, 250


@pytest.fixture(autouse=True)
def spare_adders(monkeypatch):
    monkeypatch.setattr(adders, "HAS_SPARE_ADDERS", True)
    monkeypatch.setattr(adders, "LEAST_ROWS_TO_PACK", adders.LEAST_ROWS)


def operands(seed=0):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(M, K)).astype("f"), rng.normal(size=(K, N)).astype("f")


def product(a, b, **options):
    return run([ops.matmul(*inputs_like([a, b]))], [a, b], **options)[0][0]


def worst_error(a, b):
    """Each row's error, beside its largest result."""
    exact = a.astype(float) @ b
    return (abs(product(a, b) - exact).max(1) / abs(exact).max(1)).max()


@pytest.mark.parametrize(("m", "n", "k"), [(M, N, 2 * MOST_DEPTH + 7), (601, 259, 193), (48, 192, 192)])
def test_every_form_agrees_with_float64_and_is_the_same_on_any_threads(m, n, k):
    rng = np.random.default_rng(m)
    a, b, bias, addend = (rng.normal(size=shape).astype("f") for shape in [(m, k), (k, n), (n,), (m, n)])
    expected = np.maximum(a.astype(float) @ b + bias + addend, 0)
    for ta, tb, packed in itertools.product((False, True), repeat=3):
        arrays = [a.T if ta else a, b.T if tb else b, bias, addend]
        left, right, row, matrix = inputs_like(arrays)
        right = tazza.parameter("b", right.shape, nn.init.given(arrays[1])) if packed else right
        y = ops.relu(ops.add(ops.add(ops.matmul(left, right, transpose_a=ta, transpose_b=tb), row), matrix))
        (alone,), (shared,) = (run([y], arrays, threads=threads)[0] for threads in (1, 4))
        assert_close(alone, expected, 2e-6)
        assert np.array_equal(alone, shared)


def test_it_is_used_unless_fusion_is_off(monkeypatch):
    found, unfused = product(*operands()), product(*operands(), fuse=False)
    monkeypatch.setattr(adders, "HAS_SPARE_ADDERS", False)
    assert np.array_equal(unfused, product(*operands()))
    assert np.mean(found != unfused) > 0.5


@pytest.mark.parametrize("seed", range(4))
def test_rows_and_columns_of_any_size_keep_their_digits(seed):
    (a, b), rng = operands(seed), np.random.default_rng(seed)
    rows, columns = 10 ** rng.uniform(-25, 25, (M, 1)), 10 ** rng.uniform(-3 * seed, 3 * seed, N)
    found = product((a * rows).astype("f"), (b * columns).astype("f"))
    assert_close(found / rows / columns, a.astype(float) @ b, 2e-6)


def test_features_in_any_units_keep_their_digits():
    a, b = operands()
    for decades in (0.5, 1, 2, 4, 8):
        units = (10 ** np.random.default_rng(1).uniform(-decades, decades, K)).astype("f")
        assert worst_error(a * units, b / units[:, None]) < 3e-6


def test_operands_of_one_sign_and_outliers_keep_their_digits():
    a, b = operands()
    assert worst_error(abs(a), b) < 2e-6
    assert worst_error(abs(a), abs(b)) < 2e-6
    a[:, 7] *= 1e4
    assert worst_error(a, b) < 2e-6
    b[7] = 0
    assert worst_error(a, b) < 2e-6


@pytest.mark.parametrize("shape", ["triangles", "bells", "identity", "running sums"])
def test_a_sparse_right_operand_keeps_the_digits_of_each_result(shape):
    """As in the logarithm of a spectrum's bands, which an error beside the loudest band would make NaN."""
    spectra = (10 ** np.random.default_rng(0).uniform(-8, 2, (M, K))).astype("f")
    distances = np.arange(K)[:, None] - np.arange(N)
    bank = {
        "triangles": np.maximum(0, 3 - abs(distances)),
        "bells": np.exp(-(distances**2) / 8),
        "identity": distances == 0,
        "running sums": distances <= 0,
    }[shape].astype("f")
    np.testing.assert_allclose(product(spectra, bank), spectra.astype(float) @ bank, rtol=2e-6)


def test_small_whole_numbers_and_zeros_come_out_exactly():
    a, b = (np.round(3 * x) for x in operands())
    a[3], b[:, 70] = 0, 0
    assert np.array_equal(product(a, b), a.astype(float) @ b)
    assert not product(0 * a, b).any()
    assert not product(a, 0 * b).any()


@pytest.mark.parametrize("extreme", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("place", [(0, 0), (11, 20), (-1, -1), (40, 70)])
@pytest.mark.parametrize("side", [0, 1])
def test_an_extreme_reaches_only_what_it_reaches_in_numpy(extreme, place, side):
    a, b = both = operands()
    both[side][place] = extreme
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(product(a, b), a.astype(float) @ b, rtol=0, atol=1e-4)


def test_a_row_does_not_depend_on_the_others():
    a, b = operands()
    before = product(a, b)
    a[1::2] *= np.float32(1e15) * np.arange(K, dtype="f")
    assert np.array_equal(product(a, b)[::2], before[::2])


def test_programs_of_any_batch_share_one_measured_weight_and_see_a_new_one():
    (a, b), (_, other), workspace = operands(), operands(1), tazza.Workspace()
    w = tazza.parameter("w", b.shape, nn.init.given(b))
    programs = {m: workspace.compile(tazza.Net({"y": tazza.input("x", (m, K)) @ w})) for m in (M, 3)}
    assert np.array_equal(workspace.read("w"), b)
    workspace.write("w", 100 * other)
    for m, program in programs.items():
        program.feed(x=a[:m])
        program.run()
        assert_close(program.fetch("y"), a[:m].astype(float) @ (100 * other), 2e-6)
        assert program.peak_bytes < 2.2 * b.nbytes
