"""A gradient is an ordinary value, so a penalty on it can be trained."""

import numpy as np
import pytest

import tazza
from support.nets import inputs_like, run
from tazza import ops

LAYERS = {
    "layer_norm": ops.layer_norm,
    "rms_norm": lambda x, scale, bias: ops.rms_norm(x, scale) + bias,
    "gelu": lambda x, scale, bias: ops.gelu(x * scale + bias),
    "tanh gelu": lambda x, scale, bias: ops.gelu(x * scale + bias, approximate=True),
}


@pytest.mark.parametrize("penalised", [[0], [1], [0, 1, 2]], ids=str)
@pytest.mark.parametrize("layer", LAYERS)
def test_a_penalty_on_a_gradient_agrees_with_finite_differences(layer, penalised):
    rng = np.random.default_rng(0)
    arrays, directions = ([rng.normal(size=shape) for shape in [(3, 7), (7,), (7,)]] for _ in range(2))
    xs = inputs_like(arrays)
    slopes = tazza.gradients(ops.tanh(LAYERS[layer](*xs)), [xs[k] for k in penalised])
    penalty = ops.add_all([ops.total(slope * slope) for slope in slopes])
    for k, found in enumerate(run(tazza.gradients(penalty, xs), arrays, "reference")[0]):
        up, down = (
            run([penalty], [x + step * directions[j] * (j == k) for j, x in enumerate(arrays)], "reference")[0][0]
            for step in (1e-6, -1e-6)
        )
        assert (found * directions[k]).sum() == pytest.approx((up - down) / 2e-6, rel=1e-6)
