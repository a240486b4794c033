"""Training ResNet-50 on one fixed batch for each replica."""

import math
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

from tazza_bench.core.checks import WrongResult
from tazza_bench.core.scenario import PeerInputs, RunLength, Size, Workload, flag
from tazza_bench.core.target import Target
from tazza_bench.scenarios.net_types import ALIASES, NetType, pool_size
from tazza_bench.scenarios.replicas import Replicas, Replicated
from tazza_bench.scenarios.resnet_graph import BATCH_SIZE, CLASSES, IMAGE_SIZE, is_cancelled_bias, training_net
from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    from numpy.random import Generator


Batch = Mapping[str, Any]

RATE_PER_IMAGE = 0.1 / 1024  # in proportion to the batch, so that a small one does not diverge
FEWEST_VALUES = 8  # of a channel in the last stage; over fewer, batch normalisation magnifies rounding beyond any check
CHECK_BYTES, CHECK_BYTES_PER_PIXEL = 600_000_000, 2500  # for the NumPy pass: copies of the weights, and its activations

# A peer's first step is compared as it is, so rounding takes some of its units across ReLU's kink.
PEER_TOLERANCE, PEER_GRADIENT_TOLERANCE = 0.01, 0.2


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
        if is_cancelled_bias(name):
            return None
        is_precise = name.startswith(("loss", "classifier")) or name.endswith(("/mean", "/variance"))
        return PEER_TOLERANCE if is_precise else PEER_GRADIENT_TOLERANCE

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

        def check() -> None:
            """Check a step on a new batch. On the one that the net has learnt, too little gradient is left."""
            from tazza_bench.scenarios.resnet_check import StepCheck

            if not (last := statistics.fmean(replicas.gather([loss()]))) <= 2 * math.log(CLASSES):
                raise WrongResult(f"the loss diverged to {last:.3g}; lower --learning_rate from {self.rate:.3g}")
            replicas.require_identical(workspace, names)
            check_step = StepCheck(workspace, program, names, replicas, self.rate, target.precision)
            try:
                check_step(self.batch(rng, prefixes), rng)
            except WrongResult:
                if target.precision == "float32":
                    raise
                check_step(self.batch(rng, prefixes), rng)  # seldom, units across the kink outweigh a small batch
            finally:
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

    def run_length(self, workload: Workload) -> RunLength:
        return RunLength(self.warmup_iterations, self.iterations, max(self.iterations // 10, 1))

    def ignored_flags(self) -> Iterator[tuple[str, str]]:
        if self.net_type == "serial":
            yield "num_workers", "without --net_type pool"

    def wants_profile(self) -> bool:
        return self.layer_wise_benchmark or self.net_type == "prof_dag"
