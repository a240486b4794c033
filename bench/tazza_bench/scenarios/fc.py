"""A stack of fully connected layers on one fixed batch."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from random import Random
from typing import TYPE_CHECKING, Any, Literal, Self

from tazza_bench.core.checks import TOLERANCE
from tazza_bench.core.scenario import PeerInputs, RunLength, Size, Workload, flag
from tazza_bench.core.target import Target
from tazza_bench.scenarios import drawing
from tazza_bench.scenarios.net_types import ALIASES, NetType, pool_size
from tazza_bench.scenarios.replicas import Replicas, Replicated, SingleReplica
from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

Optimizer = Literal["sgd", "rmsprop", "adam", "adagrad", "rms"]
Schedule = Literal["fixed", "step", "inv"]
Loss = Literal["cross_entropy", "euclidean"]
Activation = Literal["none", "relu", "sigmoid", "tanh"]
Batch = dict[str, Any]


@dataclass(frozen=True)
class FullyConnected(Replicated):
    """Fully connected layers, in training or inference."""

    name = "fc"
    revision = 1
    always_named = 4
    aliases = {**ALIASES, "rms": "rmsprop"}  # noqa: RUF012
    peers = dict.fromkeys(["pytorch", "torch-compile", "numpy"], "fc") | {"onnxruntime": "exported"}

    mode: Literal["train", "inference"] = flag("train", "with or without gradients and updates", short="")
    layer: int = flag(8, "hidden layers; the net has one product more", short="l", most=5000)
    node: int = flag(128, "width of the input and of each hidden layer", short="w")
    batch_size: int = flag(1, "samples in each replica's batch", short="n")
    output_dim: int | None = flag(None, "width of the output (that of --node)", short="out")
    activation: Activation = flag("none", "after each hidden layer", short="")
    loss: Loss = flag("cross_entropy", "what training lowers", short="")
    optimizer: Optimizer = flag("sgd", "the update rule", short="")
    schedule: Schedule | None = flag(None, "the rate's policy (step of size 1 for sgd, otherwise fixed)", short="")
    stepsize: int | None = flag(None, "steps between drops of the rate, for --schedule step", short="every")
    gamma: float = flag(0.999, "the drop of step, or the slope of inv", least=1e-12, most=1)
    power: float = flag(0.75, "the exponent of inv", least=1e-12, most=100)
    learning_rate: float | None = flag(None, "the base rate (0.1 / (node * (layer + 1)))", least=1e-12, most=1000)
    num_gpus: int = flag(1, "replicas of the model; on pytorch, a process each", short="devices", most=256)
    proto_type: NetType = flag("serial", "the executor", short="")
    intra_threads: int = flag(0, "workers of the pool; 0 defers to --async_threads", short="workers", least=0, most=256)
    async_threads: int = flag(0, "workers of the pool; 0 is one per core", least=0, most=256)
    profile: bool = flag(False, "also print the time of each operator")
    train_steps: int = flag(100, "timed steps")
    warmup_steps: int = flag(1, "steps before those", least=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.schedule == "step" and self.stepsize is None:
            raise BadInput("--schedule step needs a step size; add --stepsize N")

    @classmethod
    def chosen(cls, size: Size) -> list[Self]:
        optimizers: tuple[Optimizer, ...] = ("sgd", "rmsprop", "adam", "adagrad")
        schedules: tuple[Schedule, ...] = ("fixed", "step", "inv")
        losses: tuple[Loss, ...] = ("cross_entropy", "euclidean")
        activations: tuple[Activation, ...] = ("relu", "sigmoid", "tanh")

        def pooled(case: Self) -> Self:
            return replace(case, proto_type="pool", intra_threads=2)

        def recipes(base: Self) -> list[Self]:
            return [
                replace(
                    base,
                    loss=loss,
                    optimizer=optimizer,
                    schedule=schedule,
                    stepsize=100 if schedule == "step" else None,
                )
                for loss, optimizer, schedule in itertools.product(losses, optimizers, schedules)
            ]

        if size == "smoke":
            tiny = cls(layer=2, node=19, batch_size=7, output_dim=5)
            others = [replace(tiny, activation=activation) for activation in activations]
            return [*recipes(tiny), *others, pooled(tiny), replace(tiny, mode="inference")]
        small, medium = cls("train", 4, 128, 32, 10), cls("train", 4, 512, 128)
        if size == "pr":
            return [
                cls(),
                cls("inference"),
                *[replace(small, optimizer=optimizer) for optimizer in optimizers],
                replace(small, activation="tanh", loss="euclidean", schedule="inv"),
                medium,
                replace(medium, activation="relu", optimizer="adam"),
                pooled(medium),
                replace(medium, mode="inference", activation="relu"),
            ]
        large = cls("train", 4, 1024, 256, 1000)
        shapes = list(itertools.product((2, 8), (128, 512, 2048), (1, 16, 256)))
        return [
            cls(optimizer="rmsprop"),
            *[replace(large, optimizer=optimizer) for optimizer in optimizers],
            *[replace(large, activation=activation) for activation in activations],
            pooled(large),
            pooled(small),
            *recipes(small),
            *[cls("train", *shape) for shape in shapes],
            *[cls("inference", *shape) for shape in shapes],
        ]

    @classmethod
    def versus_cases(cls) -> Mapping[str, Mapping[str, Self]]:
        table = {}
        for size, case in {"Large": cls("train", 4, 1024, 256, 1000), "Small": cls("train", 4, 128, 32, 10)}.items():
            table[f"{size} FC, sgd"] = case
            table[f"{size} FC, rmsprop"] = replace(case, optimizer="rmsprop")
        return {"table": {**table, "Default FC": cls()}}

    @classmethod
    def random_cases(cls, random: Random) -> Iterator[tuple[Self, int]]:
        while True:
            layers, width, batch, outputs = drawing.sizes(random, (1, 8), (32, 2048), (1, 512), (2, 1000))
            mode = drawing.pick(random, "train", "train", "inference")
            activation = drawing.pick(random, "none", "relu", "tanh")
            optimizer: Optimizer = drawing.pick(random, "sgd", "rmsprop", "adam") if mode == "train" else "sgd"
            case = cls(mode, layers, width, batch, outputs, activation, optimizer=optimizer)
            yield case, 2 * batch * width * (layers * width + outputs)

    @property
    def is_pooled(self) -> bool:
        return self.proto_type != "serial"

    @property
    def widths(self) -> list[int]:
        return [*[self.node] * self.layer, self.output_dim or self.node]

    @property
    def rate(self) -> float:
        """The learning rate, which does not change the work. Caffe2's rate of 0.1 makes these nets diverge."""
        return self.learning_rate or 0.1 / (self.node * (self.layer + 1))

    @property
    def policy(self) -> tuple[Schedule, int]:
        return self.schedule or ("step" if self.optimizer == "sgd" else "fixed"), self.stepsize or 1

    @property
    def trains(self) -> bool:
        return self.mode == "train"

    def net(self, replicas: Replicas) -> "tazza.Net":
        import tazza
        from tazza import nn, ops

        model, y = nn.Model(), tazza.input("x", (self.batch_size, self.node))
        for k, width in enumerate(self.widths):
            y = model.dense(f"fc{k}", y, width)
            if self.activation != "none" and k < self.layer:
                with tazza.layer(f"{self.activation}{k}"):
                    y = getattr(ops, self.activation)(y)
        if self.mode == "inference" or self.loss == "cross_entropy":
            with tazza.layer("softmax"):
                y = ops.softmax(y)
        if self.mode == "inference":
            return model.net({"probabilities": y})
        with tazza.layer("loss"):
            if self.loss == "euclidean":
                loss = ops.mean(ops.squared_l2_distance(y, tazza.input("labels", y.shape)))
            else:
                loss = ops.mean(ops.label_cross_entropy(y, tazza.input("labels", (self.batch_size,), "int32")))
        kind = {"sgd": nn.SGD, "rmsprop": nn.RMSProp, "adam": nn.Adam, "adagrad": nn.Adagrad}[self.optimizer]
        optimizer = kind(self.rate, schedule=nn.Schedule(*self.policy, self.gamma, self.power))
        return replicas.train(model.net({"loss": loss}), optimizer)

    def in_one_process(self) -> Replicas:
        return Replicas(self.replica_count) if self.replica_count > 1 else SingleReplica()

    def prepare_replicas(self, target: Target, rng: "Generator", replicas: Replicas) -> Workload:
        tensors = [(self.node + self.batch_size) * width for width in self.widths]  # weights and activations
        batch_bytes = 16 * self.batch_size * self.node * len(replicas.prefixes)
        sums_bytes = 16 * sum(tensors) * (replicas.count > 1)
        workspace = replicas.workspace(target, 12 * sum(tensors) + 48 * max(tensors) + batch_bytes + sums_bytes)
        workers = pool_size(self.intra_threads or self.async_threads, target)
        program = workspace.compile(net := self.net(replicas), self.proto_type, workers=workers)
        batches = {prefix: self.batch(rng) for prefix in replicas.prefixes}
        program.feed(**{prefix + name: array for prefix, batch in batches.items() for name, array in batch.items()})

        def check() -> None:
            from tazza_bench.scenarios import fc_check

            schedule = *self.policy, self.gamma, self.power
            recipe = fc_check.Recipe(self.layer + 1, self.activation, self.optimizer, self.rate, schedule)
            if self.trains:
                fc_check.check_training(recipe, target, workspace, program, batches, replicas)
            else:
                fc_check.check_inference(recipe, target, workspace, program, batches[""]["x"])

        items, flops = self.batch_size * replicas.count, program.flops * replicas.processes
        peer_inputs = PeerInputs(workspace, net, [(program, batches[replicas.prefixes[0]])])
        return Workload(
            program.run,
            check,
            items,
            "samples",
            program.peak_bytes,
            flops,
            program.threads,
            programs=[program],
            peer_inputs=peer_inputs,
        )

    def batch(self, rng: "Generator") -> Batch:
        batch: Batch = {"x": rng.random((self.batch_size, self.node), "float32")}
        if self.mode == "train" and self.loss == "euclidean":
            batch["labels"] = rng.random((self.batch_size, self.widths[-1]), "float32")
        elif self.mode == "train":
            batch["labels"] = rng.integers(self.widths[-1], size=self.batch_size)
        return batch

    def peer_tolerance(self, name: str) -> float:
        """A peer's first step is compared as it is, so rounding takes some of its units across ReLU's kink."""
        if name.endswith(("/w", "/b")):
            return 0.25 if self.activation == "relu" else 0.02
        return TOLERANCE

    def run_length(self, workload: Workload) -> RunLength:
        return RunLength(self.warmup_steps, self.train_steps, max(self.train_steps // 5, 1))

    def metric(self, workload: Workload, seconds_per_step: float) -> tuple[float, str]:
        return workload.flops / seconds_per_step / 1e12, "TFLOPS"

    def ignored_flags(self) -> Iterator[tuple[str, str]]:
        policy, _ = self.policy
        if self.proto_type == "serial":
            yield from dict.fromkeys(("intra_threads", "async_threads"), "without --proto_type pool").items()
        elif self.intra_threads:
            yield "async_threads", "beside --intra_threads"
        for name, policies in {"stepsize": ["step"], "gamma": ["step", "inv"], "power": ["inv"]}.items():
            if policy not in policies:
                yield name, f"on the {policy} schedule"
        if self.mode == "inference":
            for name in ("loss", "optimizer", "schedule", "stepsize", "gamma", "power", "learning_rate", "num_gpus"):
                yield name, "in inference"

    def wants_profile(self) -> bool:
        return self.profile or self.proto_type == "prof_dag"
