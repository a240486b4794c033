"""Checks one step of `resnet_train` against NumPy, closely enough that an error of 2% in one tensor fails."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tazza_bench.core.checks import require_close, require_update
from tazza_bench.scenarios.oracles import Array
from tazza_bench.scenarios.replicas import Replicas
from tazza_bench.scenarios.resnet_graph import MOMENTUM, WEIGHT_DECAY, is_cancelled_bias
from tazza_bench.scenarios.resnet_oracle import KINK_REACH, Pass, break_ties

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

Arrays = Mapping[str, Array]

UPDATE_TOLERANCE = 1e-3  # an update follows from the momentum by a few roundings
DAMPING = 0.02  # of each block's last scale; otherwise the blocks magnify rounding until no gradient is left in tf32
MOMENTUM_SHARE = 2**-13  # of each weight; much more, and the momentum's own last place would hide the gradient


class Tolerances(NamedTuple):
    """The relative errors allowed."""

    forward: float  # also for the classifier's gradient, which has no kink above it
    gradient: float


# With fewer bits, rounding still takes units across ReLU's kink. A gradient that is missing is off by 1.
TOLERANCES = {"float32": Tolerances(1e-3, 4e-3), "tf32": Tolerances(0.02, 0.35), "bfloat16": Tolerances(0.05, 0.6)}


class StepCheck(NamedTuple):
    """A training program, and the names of one replica's parameters."""

    workspace: "tazza.Workspace"
    program: "tazza.Program"
    names: Sequence[str]
    replicas: Replicas
    rate: float
    precision: str

    def __call__(self, batch: Arrays, rng: "Generator") -> None:
        """Check every tensor after one more step at the first rate, with the blocks' branches damped.

        ReLU and max pooling choose, and one choice that rounding tips moves a gradient by about 1%. So the images are
        changed until no window is nearly a tie, and each replica's biases until no unit lies near the kink.
        """
        workspace, prefixes = self.workspace, self.replicas.prefixes
        changed = [name for name in self.names if name.endswith(("/norm/bias", "/expand/norm/scale"))]
        kept = {prefix + name: workspace.read(prefix + name) for prefix in prefixes for name in changed}
        try:
            self._step(batch, rng)
        finally:
            for name, array in kept.items():
                workspace.write(name, array)

    def _step(self, batch: Arrays, rng: "Generator") -> None:
        workspace, replicas, first = self.workspace, self.replicas, self.replicas.prefixes[0]
        weights = {name: workspace.read(first + name) for name in self.names if not name.endswith("/momentum")}
        weights |= {name: DAMPING * scale for name, scale in weights.items() if name.endswith("/expand/norm/scale")}
        passes = []
        for prefix in replicas.prefixes:
            break_ties(weights["stem/w"], batch[f"{prefix}data"], rng)
            own = Pass(weights, batch[f"{prefix}data"], batch[f"{prefix}label"])
            own.gradients = {name: _sample(gradient) for name, gradient in own.gradients.items()}
            passes.append(own)
            self._write_start(prefix, weights, own.biases)
        self.program.feed(**batch)
        self.program.run()

        sums = [sum(own.gradients[name] for own in passes) for name in passes[0].gradients]
        totals = zip(passes[0].gradients, replicas.total(sums), strict=True)
        gradients = {name: total / replicas.count for name, total in totals}
        statistics = replicas.gather([passes[0].statistics])[0]
        before, tolerances = weights | passes[0].biases, TOLERANCES[self.precision]

        def compare() -> None:
            for prefix, own in zip(replicas.prefixes, passes, strict=True):
                require_close(f"{prefix}loss", self.program.fetch(f"{prefix}loss"), own.loss, tolerances.forward)
            for name in gradients:
                self._compare(name, _sample(before[name]), _momentum(name, _sample(weights[name])), gradients)
            for name, value in statistics.items():
                found, kept = workspace.read(first + name), 0.9 * weights[name]
                require_close(f"the next {name}", found, kept + 0.1 * value, tolerances.forward)
                require_update(f"the update of {name}", kept, found - kept, 0.1 * value, tolerances.gradient)

        replicas.check_everywhere(compare)

    def _write_start(self, prefix: str, weights: Arrays, biases: Arrays) -> None:
        self.workspace.write(f"{prefix}iteration", [0])
        for name in self.names:
            if name.endswith("/momentum"):
                trained = name.removesuffix("/momentum")
                self.workspace.write(prefix + name, _momentum(trained, weights[trained]))
            elif name in biases or name.endswith("/expand/norm/scale"):
                self.workspace.write(prefix + name, biases.get(name, weights[name]))

    def _compare(self, name: str, p: Array, momentum: Array, gradients: Arrays) -> None:
        """Check the gradient, which the momentum reveals, and that the weights moved by Nesterov's rule."""
        full_name, (forward, tolerance) = self.replicas.prefixes[0] + name, TOLERANCES[self.precision]
        next_p, next_momentum = (_sample(self.workspace.read(full_name + end)) for end in ("", "/momentum"))
        step = next_momentum - MOMENTUM * momentum.astype(float)
        found = step / self.rate - (WEIGHT_DECAY * p if name.endswith(("/w", "/scale")) else 0)
        slack = 2**-23 * float(np.linalg.norm(momentum)) / self.rate  # the momentum's last places
        if is_cancelled_bias(name):
            slack += max(forward, 0.01) * float(abs(gradients[name[:-1] + "w"]).max())
        tolerance = forward if name.startswith("classifier") else tolerance
        require_close(f"the gradient of {name}", found, gradients[name], tolerance, slack)
        require_update(f"the update of {name}", p, next_p - p, -(MOMENTUM * next_momentum + step), UPDATE_TOLERANCE)


def _momentum(name: str, p: Array) -> Array:
    """A momentum that moves each weight by far more than its last place, wherever a replica has put its bias."""
    return MOMENTUM_SHARE * (abs(p) + KINK_REACH if name.endswith("/norm/bias") else p)


def _sample(tensor: Array) -> Any:
    """Of a large tensor every 17th element, which meets every channel and every place in a kernel."""
    return tensor.ravel()[:: 17 if tensor.size > 100_000 else 1].copy()
