"""A stack of fully connected layers on one fixed batch."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal, Self

from tazza_bench.scenario import RunLength, Scenario, Size, Target, Workload, WrongResult, flag, named, require_close
from tazza_bench.scenarios.net_types import ALIASES, NetType, pool_size
from tazza_gate.errors import BadInput

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

Optimizer = Literal["sgd", "rmsprop", "adam", "adagrad", "rms"]
Schedule = Literal["fixed", "step", "inv"]
Loss = Literal["cross_entropy", "euclidean"]
Activation = Literal["none", "relu", "sigmoid", "tanh"]


@dataclass(frozen=True)
class FullyConnected(Scenario):
    """Fully connected layers, in training or inference."""

    name = "fc"
    revision = 1
    always_named = 4
    aliases = {**ALIASES, "rms": "rmsprop"}  # noqa: RUF012

    mode: Literal["train", "inference"] = flag("train", "with or without gradients and updates", short="")
    layer: int = flag(8, "hidden layers; the net has one product more", short="l", most=5000)
    node: int = flag(128, "width of the input and of each hidden layer", short="w")
    batch_size: int = flag(1, "samples in the batch", short="n")
    output_dim: int | None = flag(None, "width of the output (that of --node)", short="out")
    activation: Activation = flag("none", "after each hidden layer", short="")
    loss: Loss = flag("cross_entropy", "what training lowers", short="")
    optimizer: Optimizer = flag("sgd", "the update rule", short="")
    schedule: Schedule | None = flag(None, "the rate's policy (step of size 1 for sgd, otherwise fixed)", short="")
    stepsize: int | None = flag(None, "steps between drops of the rate, for --schedule step", short="every")
    gamma: float = flag(0.999, "the drop of step, or the slope of inv", least=1e-12, most=1)
    power: float = flag(0.75, "the exponent of inv", least=1e-12, most=100)
    learning_rate: float | None = flag(None, "the base rate (0.1 / (node * (layer + 1)))", least=1e-12, most=1000)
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

    @property
    def widths(self) -> list[int]:
        return [*[self.node] * self.layer, self.output_dim or self.node]

    @property
    def rate(self) -> float:
        """Caffe2's rate of 0.1 makes these nets diverge. The rate does not change the work."""
        return self.learning_rate or 0.1 / (self.node * (self.layer + 1))

    @property
    def policy(self) -> tuple[Schedule, int]:
        return self.schedule or ("step" if self.optimizer == "sgd" else "fixed"), self.stepsize or 1

    def net(self) -> "tazza.Net":
        import tazza
        from tazza import nn, ops

        model, y = nn.Model(), tazza.input("x", (self.batch_size, self.node))
        for k, width in enumerate(self.widths):
            y = model.dense(f"fc{k}", y, width)
            if self.activation != "none" and k < self.layer:
                with named(f"{self.activation}{k}"):
                    y = getattr(ops, self.activation)(y)
        if self.mode == "inference" or self.loss == "cross_entropy":
            with named("softmax"):
                y = ops.softmax(y)
        if self.mode == "inference":
            return model.net({"probabilities": y})
        with named("loss"):
            if self.loss == "euclidean":
                loss = ops.mean(ops.squared_l2_distance(y, tazza.input("labels", y.shape)))
            else:
                loss = ops.mean(ops.label_cross_entropy(y, tazza.input("labels", (self.batch_size,), "int32")))
        kind = {"sgd": nn.SGD, "rmsprop": nn.RMSProp, "adam": nn.Adam, "adagrad": nn.Adagrad}[self.optimizer]
        optimizer = kind(self.rate, schedule=nn.Schedule(*self.policy, self.gamma, self.power))
        return nn.train(model.net({"loss": loss}), optimizer)

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        tensors = [(self.node + self.batch_size) * width for width in self.widths]  # weights and activations
        workspace = target.workspace(12 * sum(tensors) + 48 * max(tensors) + 16 * self.batch_size * self.node)
        workers = pool_size(self.intra_threads or self.async_threads)
        program = workspace.compile(self.net(), self.proto_type, workers=workers)
        batch: dict[str, Any] = {"x": rng.random((self.batch_size, self.node), "float32")}
        if self.mode == "train" and self.loss == "euclidean":
            batch["labels"] = rng.random((self.batch_size, self.widths[-1]), "float32")
        elif self.mode == "train":
            batch["labels"] = rng.integers(self.widths[-1], size=self.batch_size)
        program.feed(**batch)

        def check() -> None:
            self.check(workspace, program, batch)

        size, flops = program.peak_bytes, program.flops
        return Workload(
            program.run, check, self.batch_size, "samples", size, flops, program.threads, programs=[program]
        )

    def check(self, workspace: "tazza.Workspace", program: "tazza.Program", batch: dict[str, Any]) -> None:
        """The timed steps must not have diverged, and a step from the first weights must be the right one."""
        from tazza_bench.scenarios import oracles

        last = program.fetch("loss" if self.mode == "train" else "probabilities")
        workspace.reset()
        names = [(f"fc{k}/w", f"fc{k}/b") for k in range(self.layer + 1)]
        layers = [(workspace.read(w), workspace.read(b)) for w, b in names]
        if self.mode == "inference":
            require_close(
                "the output", last, oracles.softmax(oracles.mlp_forward(layers, batch["x"], self.activation)[-1])
            )
            return
        loss, gradients = oracles.mlp_gradients(layers, batch["x"], self.activation, batch["labels"])
        if not last <= 2 * loss + 1:
            raise WrongResult(
                f"the loss diverged from {loss:.3g} to {last:.3g}; lower --learning_rate from {self.rate:.3g}"
            )
        program.run()
        require_close("the loss", program.fetch("loss"), loss)
        rate = self.rate * oracles.first_rate_factor(*self.policy, self.gamma, self.power)
        tensors = zip(itertools.chain(*names), itertools.chain(*layers), itertools.chain(*gradients), strict=True)
        # In a large net, some unit lies within rounding of ReLU's kink, and its slope may rightly be either 0 or 1.
        tolerance = 0.25 if self.activation == "relu" else 0.02
        for name, before, gradient in tensors:
            after = (before - rate * oracles.first_step(self.optimizer, gradient)).astype("float32")
            last_places = 2**-22 * float(abs(before).max())
            require_close(
                f"the update of {name}", workspace.read(name) - before, after - before, tolerance, last_places
            )

    def run_length(self, workload: Workload) -> RunLength:
        return RunLength(self.warmup_steps, self.train_steps, max(self.train_steps // 5, 1))

    def metric(self, workload: Workload, seconds_per_step: float) -> tuple[float, str]:
        return workload.flops / seconds_per_step / 1e12, "TFLOPS"

    def inert(self) -> Iterator[tuple[str, str]]:
        policy, _ = self.policy
        if self.proto_type == "serial":
            yield from dict.fromkeys(("intra_threads", "async_threads"), "without --proto_type pool").items()
        elif self.intra_threads:
            yield "async_threads", "beside --intra_threads"
        for name, policies in {"stepsize": ["step"], "gamma": ["step", "inv"], "power": ["inv"]}.items():
            if policy not in policies:
                yield name, f"on the {policy} schedule"
        if self.mode == "inference":
            for name in ("loss", "optimizer", "schedule", "stepsize", "gamma", "power", "learning_rate"):
                yield name, "in inference"

    def wants_profile(self) -> bool:
        return self.profile or self.proto_type == "prof_dag"
