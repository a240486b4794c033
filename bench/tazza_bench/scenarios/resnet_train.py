"""Training ResNet-50 on one fixed batch for each replica."""

import contextlib
import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tazza_bench.core.checks import WrongResult, require_close
from tazza_bench.core.scenario import PeerInputs, RunLength, Size, Workload, flag
from tazza_bench.core.target import Target
from tazza_bench.scenarios.net_types import ALIASES, NetType, pool_size
from tazza_bench.scenarios.replicas import Replicas, Replicated
from tazza_bench.scenarios.resnet_graph import BATCH_SIZE, CLASSES, IMAGE_SIZE, MOMENTUM, WEIGHT_DECAY, training_net
from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

Batch = Mapping[str, Any]

RATE_PER_IMAGE = 0.1 / 1024  # in proportion to the batch, so that a small one does not diverge
FEWEST_VALUES = 8  # of a channel in the last stage; over fewer, batch normalisation magnifies rounding beyond any check
CHECK_BYTES, CHECK_BYTES_PER_PIXEL = 600_000_000, 2500  # for the NumPy pass: copies of the weights, and its activations

UPDATE_TOLERANCE = 0.01  # an update follows from the momentum by a few roundings
DAMPING = 0.02  # of each block's last scale, while a lower precision is checked; `_damped` says why


class Tolerances(NamedTuple):
    """The relative errors allowed. Rounding puts some units on the other side of ReLU's kink, which moves gradients."""

    forward: float  # also for the classifier's gradient, which has no kink above it
    gradient: float


# The precisions with fewer bits move more units across the kink. A gradient that is missing is off by 1.
TOLERANCES = {"float32": Tolerances(0.01, 0.2), "tf32": Tolerances(0.02, 0.35), "bfloat16": Tolerances(0.05, 0.6)}


@dataclass(frozen=True)
class ResNetTrain(Replicated):
    """Train the ResNet-50 graph of net_construct, on one or several replicas."""

    name = "resnet_train"
    revision = 1
    always_named = 2
    aliases = ALIASES
    is_slow = True
    peers = dict.fromkeys(["pytorch", "torch-compile"], "resnet")

    batch_size: int = flag(BATCH_SIZE, "images in each replica's batch", short="n")
    image_size: int = flag(IMAGE_SIZE, "pixels along each side", short="px")
    num_gpus: int = flag(1, "replicas of the model; on pytorch, a process each", short="devices", most=256)
    net_type: NetType = flag("serial", "the executor", short="")
    num_workers: int = flag(0, "workers of the pool; 0 is one per core", short="workers", least=0, most=256)
    learning_rate: float | None = flag(None, "the base rate (0.1 for 1024 images a step)", least=1e-6, most=1000)
    iterations: int = flag(10, "timed steps")
    warmup_iterations: int = flag(1, "steps before those", least=0)
    layer_wise_benchmark: bool = flag(False, "also print the time of each operator")

    def __post_init__(self) -> None:
        super().__post_init__()
        if (values := self.batch_size * math.ceil(self.image_size / 32) ** 2) < FEWEST_VALUES:
            problem = f"the last stage would normalise over {values} value(s), and needs {FEWEST_VALUES}"
            raise BadInput(f"{problem}; raise --batch_size or --image_size")

    @classmethod
    def chosen(cls, size: Size) -> list[Self]:
        if size == "smoke":
            return [cls(2, 33)]
        if size == "pr":
            return [cls(4, 64)]
        return [cls(), cls(8), cls(4, num_gpus=2), cls(4, num_gpus=2, net_type="pool", num_workers=2)]

    @classmethod
    def versus_cases(cls) -> Mapping[str, Mapping[str, Self]]:
        return {"table": {"ResNet-50 training": cls(8)}}

    def peer_obstacles(self) -> Mapping[str, str]:
        return {"numpy": "it has no layers for whole models"}

    def peer_tolerance(self, name: str) -> float | None:
        if _is_cancelled_bias(name):
            return None
        is_precise = name.startswith(("loss", "classifier")) or name.endswith(("/mean", "/variance"))
        return TOLERANCES["float32"].forward if is_precise else TOLERANCES["float32"].gradient

    @property
    def is_pooled(self) -> bool:
        return self.net_type != "serial"

    @property
    def rate(self) -> float:
        """The learning rate, which does not change the work. Caffe2's rate of 0.1 makes a small batch's loss soar."""
        return self.learning_rate or RATE_PER_IMAGE * self.batch_size * self.num_gpus

    def prepare_replicas(self, target: Target, rng: "Generator", replicas: Replicas) -> Workload:
        pixels, prefixes = self.batch_size * self.image_size**2, replicas.prefixes
        workspace = replicas.workspace(target, CHECK_BYTES + pixels * (CHECK_BYTES_PER_PIXEL + 24 * len(prefixes)))
        net = training_net(replicas, self.batch_size, self.image_size, self.rate)
        program = workspace.compile(net, self.net_type, workers=pool_size(self.num_workers, target))
        fixed = self.batch(rng, prefixes)
        program.feed(**fixed)
        names = [name.removeprefix(prefixes[0]) for name in net.parameters if name.startswith(prefixes[0])]

        def loss() -> float:
            return statistics.fmean(program.fetch(f"{prefix}loss").item() for prefix in prefixes)

        def check_a_step() -> None:
            """Check a step on a new batch. On the one that the net has learnt, too little gradient is left."""
            with contextlib.nullcontext() if target.precision == "float32" else _damped(workspace, net):
                self.check(workspace, program, names, self.batch(rng, prefixes), replicas, TOLERANCES[target.precision])

        def check() -> None:
            if not (last := statistics.fmean(replicas.gather([loss()]))) <= 2 * math.log(CLASSES):
                raise WrongResult(f"the loss diverged to {last:.3g}; lower --learning_rate from {self.rate:.3g}")
            try:
                check_a_step()
            except WrongResult as first:  # seldom, one unit on the kink outweighs a small batch; a fault stays
                try:
                    check_a_step()
                except WrongResult:
                    raise first from None
            replicas.require_identical(workspace, names)
            program.feed(**fixed)

        return Workload(
            program.run,
            check,
            items=self.batch_size * self.num_gpus,
            unit="images",
            peak_bytes=program.peak_bytes,
            flops=program.flops * replicas.processes,
            threads=program.threads,
            programs=[program],
            loss=loss,
            peer_inputs=PeerInputs(workspace, net, [(program, fixed)]),
        )

    def batch(self, rng: "Generator", prefixes: Sequence[str]) -> Batch:
        arrays: dict[str, Any] = {}
        for prefix in prefixes:
            arrays[f"{prefix}data"] = rng.standard_normal((self.batch_size, 3, *[self.image_size] * 2), "float32")
            arrays[f"{prefix}label"] = rng.integers(CLASSES, size=self.batch_size)
        return arrays

    def check(
        self,
        workspace: "tazza.Workspace",
        program: "tazza.Program",
        names: Sequence[str],
        batch: Batch,
        replicas: Replicas,
        tolerances: Tolerances,
    ) -> None:
        """Check every tensor after one more step, from the present weights and at the first rate."""
        first = replicas.prefixes[0]
        for prefix in replicas.prefixes:
            workspace.write(f"{prefix}iteration", [0])
        before = {name: workspace.read(first + name) for name in names if not name.endswith("/momentum")}
        momenta = {name: _sample(workspace.read(first + name)) for name in names if name not in before}
        program.feed(**batch)
        program.run()
        losses, gradients, batch_statistics = self.expected(before, batch, replicas)

        def compare() -> None:
            for prefix, loss in zip(replicas.prefixes, losses, strict=True):
                require_close(f"{prefix}loss", program.fetch(f"{prefix}loss"), loss, tolerances.forward)
            for name, gradient in gradients.items():
                cancelled = _is_cancelled_bias(name)
                slack = tolerances.forward * float(abs(gradients[name[:-1] + "w"]).max()) if cancelled else 0.0
                old = _sample(before[name]), momenta[f"{name}/momentum"]
                new = _sample(workspace.read(first + name)), _sample(workspace.read(f"{first}{name}/momentum"))
                tolerance = tolerances.forward if name.startswith("classifier") else tolerances.gradient
                self.check_update(name, gradient, old, new, tolerance, slack)
            for name, value in batch_statistics.items():
                expected = 0.9 * before[name] + 0.1 * value
                require_close(f"the next {name}", workspace.read(first + name), expected, tolerances.forward)

        replicas.check_everywhere(compare)

    def expected(self, weights: Batch, batch: Batch, replicas: Replicas) -> tuple[list[float], Batch, Batch]:
        """The losses of the replicas here, a sample of the sum of all the gradients, and replica 0's statistics."""
        from tazza_bench.scenarios.resnet_oracle import Pass

        losses, batch_statistics, sums = [], [], dict[str, Any]()
        for prefix in replicas.prefixes:
            own = Pass(weights, batch[f"{prefix}data"], batch[f"{prefix}label"])
            losses.append(own.loss)
            batch_statistics.append(own.statistics)
            sums = {name: sums.get(name, 0) + _sample(gradient) for name, gradient in own.gradients.items()}
        totals = replicas.total(list(sums.values()))
        return losses, dict(zip(sums, totals, strict=True)), replicas.gather(batch_statistics)[0]

    def check_update(
        self, name: str, summed: Any, before: Sequence[Any], after: Sequence[Any], tolerance: float, slack: float
    ) -> None:
        """Check the gradient, which the momentum reveals, and that the weights moved by Nesterov's rule."""
        (p, momentum), (next_p, next_momentum) = before, after
        step = next_momentum - MOMENTUM * momentum
        decay = WEIGHT_DECAY * p if name.endswith(("/w", "/scale")) else 0
        require_close(f"the gradient of {name}", step / self.rate - decay, summed / self.num_gpus, tolerance, slack)
        expected = p - (MOMENTUM * next_momentum + step)
        last_places = 2**-22 * float(abs(p).max()) * p.size**0.5
        require_close(f"the update of {name}", next_p - p, expected - p, UPDATE_TOLERANCE, last_places)

    def run_length(self, workload: Workload) -> RunLength:
        return RunLength(self.warmup_iterations, self.iterations, max(self.iterations // 10, 1))

    def ignored_flags(self) -> Iterator[tuple[str, str]]:
        if self.net_type == "serial":
            yield "num_workers", "without --net_type pool"

    def wants_profile(self) -> bool:
        return self.layer_wise_benchmark or self.net_type == "prof_dag"


def _is_cancelled_bias(name: str) -> bool:
    """Whether this is a convolution's bias. Batch normalisation cancels it, so its gradient is rounding alone."""
    return name.startswith(("stem", "stage")) and name.endswith("/b")


@contextlib.contextmanager
def _damped(workspace: "tazza.Workspace", net: "tazza.Net") -> Iterator[None]:
    """Scale each block's branch down for a while.

    Otherwise the blocks magnify rounding until no gradient is left in tf32.
    """
    scales = {name: workspace.read(name) for name in net.parameters if name.endswith("/expand/norm/scale")}
    try:
        for name, scale in scales.items():
            workspace.write(name, DAMPING * scale)
        yield
    finally:
        for name, scale in scales.items():
            workspace.write(name, scale)


def _sample(tensor: Any) -> Any:
    """Of a large tensor every 17th element, which meets every channel and every place in a kernel."""
    return tensor.ravel()[:: 17 if tensor.size > 100_000 else 1].copy()
