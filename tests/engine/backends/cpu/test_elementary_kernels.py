"""The kernels that imported models need, at the sizes and numbers that the operator table leaves out."""

import itertools
import math

import numpy as np
import pytest

import tazza
from support.nets import BACKENDS, assert_close, compute
from tazza.backends.cpu.lowering.blocking import BLOCK_DEPTH
from tazza.ops import accumulate, elementary, elementwise, integer, slicing
from tazza.ops.layer_norm import LayerNorm
from tazza.ops.linalg import BatchedMatMul

EXTREMES = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 89, 88.5, -200, 0, 0.5, -2], "f")


@pytest.mark.parametrize(("op", "exact"), [(elementary.Exp(), np.exp), (elementary.Erf(), np.vectorize(math.erf))])
def test_functions_are_good_to_a_few_units_in_the_last_place(op, exact):
    x = np.geomspace(1e-20, 87, 50_001).astype("f")
    x = np.concatenate([x, -x])
    np.testing.assert_allclose(compute(op, x), exact(x.astype(float)), rtol=6e-7)


@pytest.mark.parametrize("name", ["Exp", "Log", "Erf", "Sin", "Floor", "Pow", "Maximum", "Minimum", "Sigmoid", "Tanh"])
def test_extremes_come_out_as_in_numpy(name):
    op = (vars(elementwise) | vars(elementary))[name]()
    arrays = np.meshgrid(EXTREMES, EXTREMES)[: 1 + (name in ("Pow", "Maximum", "Minimum"))]
    np.testing.assert_allclose(compute(op, *arrays), compute(op, *arrays, backend="reference"), rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("how", ["maximum", "minimum"])
def test_an_extreme_is_nan_wherever_the_nan_stands(how):
    x = np.where(np.eye(3), np.nan, 1).astype("f")
    for shape in [(3, 3, 1), (1, 3, 3)]:
        assert np.isnan(compute(accumulate.Reduce(how), x.reshape(shape))).all()


@pytest.mark.parametrize("backend", BACKENDS)
def test_integer_division_never_traps(backend):
    numbers = [-(2**63), -7, -1, 0, 2, 7, 2**63 - 1]
    pairs = list(itertools.product(numbers, numbers))
    a, b = np.array(pairs).T
    quotients = [q and abs(p) // abs(q) * (1 if p * q > 0 else -1) for p, q in pairs]
    assert compute(integer.Integer("div"), a, b, backend=backend).tolist() == [
        (each + 2**63) % 2**64 - 2**63 for each in quotients
    ]
    assert compute(integer.Integer("mod"), a, b, backend=backend).tolist() == [q and p % q for p, q in pairs]


@pytest.mark.parametrize("transposed", [False, True])
def test_batched_products_deeper_than_a_block(transposed):
    rng = np.random.default_rng(0)
    a, b = (rng.normal(size=shape).astype("f") for shape in [(2, 9, 2 * BLOCK_DEPTH + 3), (2, 2 * BLOCK_DEPTH + 3, 70)])
    assert_close(compute(BatchedMatMul(transposed), a, b.mT if transposed else b, threads=2), a.astype(float) @ b, 5e-6)


def test_layer_norm_keeps_its_precision_beside_a_large_mean():
    x = np.tile(np.array([999, 1001], "f"), (2, 50))
    assert_close(compute(LayerNorm(0), x, np.ones(100, "f"), np.zeros(100, "f")), x - 1000, 1e-6)


@pytest.mark.parametrize("backend", BACKENDS)
def test_take_names_an_index_out_of_range(backend):
    with pytest.raises(tazza.RangeError, match="Take: index 3 at position 1 is out of range"):
        compute(slicing.Take(), np.ones((2, 3, 1), "f"), np.array([0, 3]), backend=backend)
