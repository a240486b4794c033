"""Checks a step of `fc` against NumPy, closely enough that an error of 2% in one tensor fails."""

import itertools
import math
import operator
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tazza_bench.core.checks import TOLERANCE, WrongResult, require_close, require_update
from tazza_bench.core.target import Target
from tazza_bench.scenarios import oracles
from tazza_bench.scenarios.oracles import Array
from tazza_bench.scenarios.replicas import Replicas

if TYPE_CHECKING:
    import tazza

GRADIENT_TOLERANCE = 2e-3  # in float32
RULE_TOLERANCE = 1e-3  # an adaptive update follows from the optimizer's state by a few roundings, in any precision
CANCELLING = 1e-4  # of the samples' shares of a gradient: the rounding that is left where they cancel
UNDERFLOWS = 1e-17  # the square of a smaller gradient may be lost in float32
STEEPEST = 1e4  # no update that follows from such a square magnifies a gradient more than Adagrad's, by 1 / epsilon
KINK_REACH = 1e-3  # as a share of a layer's size: a thousand times float32's error, and most biases still stay at zero

# The state in which each optimizer keeps the gradient's square, and the share that the first step puts there.
SQUARES = {"adam": ("second_moment", 0.001), "rmsprop": ("mean_square", 0.1), "adagrad": ("square_sum", 1.0)}


class Recipe(NamedTuple):
    """What a case computes."""

    products: int
    activation: str
    optimizer: str
    rate: float
    schedule: tuple[str, int, float, float]  # the policy, its step size, gamma and power


def check_inference(
    case: Recipe, target: Target, workspace: "tazza.Workspace", program: "tazza.Program", x: Array
) -> None:
    logits = oracles.mlp_forward(_layers(case, workspace, ""), x.astype(float), case.activation)[-1]
    require_close(
        "the output", program.fetch("probabilities"), oracles.softmax(logits), _forward_tolerance(case, target)
    )


def check_training(
    case: Recipe,
    target: Target,
    workspace: "tazza.Workspace",
    program: "tazza.Program",
    batches: Mapping[str, Mapping[str, Array]],
    replicas: Replicas,
) -> None:
    """Check that the timed steps did not diverge, and that a first step is the right one.

    That step starts from the first weights with two changes. Some weights are zero, where even an update far below a
    weight's last place shows whole. And each replica's biases keep its units clear of ReLU's kink.
    """
    names, first = [f"fc{k}/{each}" for k in range(case.products) for each in "wb"], replicas.prefixes[0]
    lasts = [program.fetch(f"{prefix}loss") for prefix in batches]
    replicas.require_identical(workspace, names)
    workspace.reset()
    layers = _layers(case, workspace, first)
    for w, _ in layers:
        _zero_some(w)

    reach = KINK_REACH + 8 * target.rounding(case.products) if case.activation == "relu" else 0.0
    losses, first_losses, sums, before = [], [], list[Any](), dict[str, Array]()
    for last, (prefix, batch) in zip(lasts, batches.items(), strict=True):
        own = [(w, b.copy()) for w, b in layers]
        loss, gradients, share_sizes = oracles.mlp_gradients(own, batch["x"], case.activation, batch["labels"], reach)
        losses.append(loss)
        if _has_diverged(loss, last):  # in a narrow net, the zeros alone may have lowered the loss that much
            loss = oracles.mlp_loss(_layers(case, workspace, first), batch["x"], case.activation, batch["labels"])
        first_losses.append(loss)
        sums = list(map(operator.add, sums, [*gradients, share_sizes])) if sums else [*gradients, share_sizes]
        before |= {prefix + name: array for name, array in zip(names, itertools.chain(*own), strict=True)}
    *totals, share_sizes = replicas.total(sums)
    for name, array in before.items():
        workspace.write(name, array)
    program.run()

    def compare() -> None:
        for prefix, first_loss, last, loss in zip(batches, first_losses, lasts, losses, strict=True):
            if _has_diverged(first_loss, last):
                change = f"from {first_loss:.3g} to {last:.3g}"
                raise WrongResult(f"the loss diverged {change}; lower --learning_rate from {case.rate:.3g}")
            require_close("the loss", program.fetch(f"{prefix}loss"), loss, _forward_tolerance(case, target))
        rate = case.rate * oracles.first_rate_factor(*case.schedule)
        for name, total, share_size in zip(names, totals, share_sizes, strict=True):
            gradient, tolerance = (total / replicas.count).astype("float32"), _gradient_tolerance(case, target)
            slack = (CANCELLING + target.rounding(1)) * share_size / replicas.count
            change = workspace.read(first + name) - before[first + name]
            if case.optimizer != "sgd":
                found = _gradient_in_state(case.optimizer, workspace, first, name, change, gradient)
                lost = UNDERFLOWS * found.size**0.5
                require_close(f"the gradient of {name}", found, gradient, tolerance, slack + lost)
                gradient, tolerance, slack = found, RULE_TOLERANCE, STEEPEST * lost
            expected = -rate * oracles.first_step(case.optimizer, gradient)
            require_update(f"the update of {name}", before[first + name], change, expected, tolerance, rate * slack)

    try:
        replicas.check_everywhere(compare)
    finally:  # the replicas are identical again
        for prefix, (name, (_, b)) in itertools.product(batches, zip(names[1::2], layers, strict=True)):
            workspace.write(prefix + name, b)


def _layers(case: Recipe, workspace: "tazza.Workspace", prefix: str) -> list[tuple[Array, Array]]:
    names = [f"{prefix}fc{k}" for k in range(case.products)]
    return [(workspace.read(f"{name}/w"), workspace.read(f"{name}/b")) for name in names]


def _has_diverged(first_loss: float, last_loss: Array) -> bool:
    return not last_loss <= 2 * first_loss + 1


def _forward_tolerance(case: Recipe, target: Target) -> float:
    return TOLERANCE + 2 * target.rounding(case.products)


def _gradient_tolerance(case: Recipe, target: Target) -> float:
    """With fewer bits than float32's, no choice of biases keeps every unit clear of the kink.

    An error of e then takes a share e of them across, and so grows to the root of e. In a small net, one unit is much.
    """
    if target.precision == "float32":
        return GRADIENT_TOLERANCE
    return (0.25 if case.activation == "relu" else 0.02) + math.sqrt(target.rounding(2 * case.products))


def _zero_some(w: Array) -> None:
    """Set about one weight in seven to zero, with a stride that meets every row and every column."""
    stride = next(each for each in itertools.count(7) if math.gcd(each, w.shape[1]) == 1)
    w.reshape(-1)[1::stride] = 0


def _gradient_in_state(
    optimizer: str, workspace: "tazza.Workspace", prefix: str, name: str, change: Array, expected: Array
) -> Array:
    """The gradient that an adaptive optimizer got at its first step. The update hides its size; the state keeps it."""
    state, share = SQUARES[optimizer]
    size = np.sqrt(workspace.read(f"{prefix}{name}/{state}") / share)
    if optimizer == "adam":
        found = workspace.read(f"{prefix}{name}/first_moment") / 0.1
        require_close(f"the {state} of {name}", size, abs(found), RULE_TOLERANCE, UNDERFLOWS * size.size**0.5)
        return found
    return np.copysign(size, np.where(change == 0, expected, -change))  # a weight that did not move tells no sign
