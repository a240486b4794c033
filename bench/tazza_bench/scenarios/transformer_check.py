"""Checks a step of `transformer` against NumPy, closely enough that an error of 2% in one tensor fails."""

import math
from typing import TYPE_CHECKING

import numpy as np

from tazza_bench.core.checks import TOLERANCE, WrongResult, require_close, require_update
from tazza_bench.core.target import Target
from tazza_bench.scenarios.oracles import Array
from tazza_bench.scenarios.transformer_flags import RATE, WEIGHT_DECAY, TransformerFlags
from tazza_bench.scenarios.transformer_oracle import Pass

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

GRADIENT_TOLERANCE = 3e-4  # tight, since the queries' gradient is only a part of one tensor's
RULE_TOLERANCE = 1e-3  # an update follows from the optimizer's state by a few roundings, in any precision
BETA1, BETA2, EPSILON = 0.9, 0.999, 1e-8
CHECKED_ITERATION = 10  # early, while the corrections of both moments are far from 1
PRODUCTS = 6  # that follow each other in a block


def check_inference(
    case: TransformerFlags,
    target: Target,
    workspace: "tazza.Workspace",
    net: "tazza.Net",
    program: "tazza.Program",
    rng: "Generator",
) -> None:
    """Check the logits and the caches for new tokens. Decoding is also checked where the cache is not yet full."""
    weights = _varied_weights(workspace, net, rng)
    tolerance = TOLERANCE + 2 * target.rounding(PRODUCTS * case.num_layers + 1)
    for start in (case.seq_length // 2, case.seq_length - 1) if case.mode == "decode" else (0,):
        program.feed(**(batch := case.batch(rng, start)))
        program.run()
        expected, new = Pass(case, weights, batch), np.s_[:, start : start + case.new_tokens]
        for name, rows in expected.cached.items():
            cache = workspace.read(name)
            require_close(f"the new part of {name}", cache[new], rows, tolerance)
            weights[name][new] = cache[new]
            if not np.array_equal(cache, weights[name]):
                raise WrongResult(f"{name} changed outside the new token's place")
        require_close("the logits", program.fetch("logits"), expected.logits, tolerance)


def check_training(
    case: TransformerFlags,
    target: Target,
    workspace: "tazza.Workspace",
    net: "tazza.Net",
    program: "tazza.Program",
    rng: "Generator",
) -> None:
    """Check that the timed steps did not diverge, and then a step on a new batch, from random moments."""
    if not math.isfinite(last := program.fetch("loss").item()):
        raise WrongResult(f"the loss diverged to {last}")
    workspace.reset()  # so that the check does not depend on how many steps were timed
    weights, batch = _varied_weights(workspace, net, rng), case.batch(rng)
    expected = Pass(case, weights, batch)
    moments = {name: _random_moments(gradient, rng) for name, gradient in expected.gradients.items()}
    for name, (first, second) in moments.items():
        workspace.write(f"{name}/first_moment", first)
        workspace.write(f"{name}/second_moment", second)
    workspace.write("iteration", [CHECKED_ITERATION - 1])
    program.feed(**batch)
    program.run()

    products = PRODUCTS * case.num_layers + 1
    require_close("the loss", program.fetch("loss"), expected.loss, TOLERANCE + 2 * target.rounding(products))
    tolerance = GRADIENT_TOLERANCE + 2 * target.rounding(2 * products)
    for name, (first, second) in moments.items():
        next_first, next_second = workspace.read(f"{name}/first_moment"), workspace.read(f"{name}/second_moment")
        gradient = (next_first - BETA1 * first) / (1 - BETA1)  # the update hides its size
        require_close(f"the gradient of {name}", gradient, expected.gradients[name], tolerance)
        square = (next_second - BETA2 * second) / (1 - BETA2)
        require_close(f"the second_moment of {name}", square, gradient**2, RULE_TOLERANCE)
        mean, size = next_first / (1 - BETA1**CHECKED_ITERATION), next_second / (1 - BETA2**CHECKED_ITERATION)
        change = -RATE * (mean / (np.sqrt(size) + EPSILON) + WEIGHT_DECAY * weights[name])
        found = workspace.read(name) - weights[name]
        require_update(f"the update of {name}", weights[name], found, change, RULE_TOLERANCE)


def _varied_weights(workspace: "tazza.Workspace", net: "tazza.Net", rng: "Generator") -> dict[str, Array]:
    """The weights and the caches, after drawing the scales and biases anew. At 1 and 0, leaving one out would pass."""
    weights = {name: workspace.read(name) for name in net.parameters if not name.endswith(("_moment", "iteration"))}
    for name, array in weights.items():
        if array.ndim == 1:
            array[:] = rng.uniform(-0.2, 0.2, array.size) + name.endswith("/scale")
            workspace.write(name, array)
    return weights


def _random_moments(gradient: Array, rng: "Generator") -> tuple[Array, Array]:
    """Moments as a few steps would leave them, so that the old and the new share of each both count."""
    size = float(np.linalg.norm(gradient)) / gradient.size**0.5
    first, second = rng.random((2, *gradient.shape), "float32")
    return size * (2 * first - 1), size**2 / 100 * (0.5 + second)
