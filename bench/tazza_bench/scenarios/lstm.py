"""An LSTM with a softmax loss, forward or with gradients. As in Caffe2's script, no optimizer runs."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from random import Random
from typing import TYPE_CHECKING, Literal, Self

from tazza_bench.core.checks import TOLERANCE, WrongResult, require_close
from tazza_bench.core.scenario import PeerInputs, RunLength, Scenario, Size, Variant, Workload, batch_count, flag
from tazza_bench.core.target import Target
from tazza_bench.machine.quota import usable_cores
from tazza_bench.scenarios import drawing
from tazza_bench.scenarios.feeding import Batch, queued_step
from tazza_bench.scenarios.net_types import pool_size
from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

Implementation = Literal["own", "static", "static_dag", "fused", "cudnn"]

FORMS: dict[str, Literal["stepped", "unrolled", "fused"]] = {
    "own": "stepped",
    "static": "unrolled",
    "static_dag": "unrolled",
    "fused": "fused",
}
WEIGHTS = ("w_in", "b_in", "w_rec", "b_rec")
DISTINCT_BATCHES = 4  # of a fixed shape, so that a step does not meet the inputs of the step before
MAX_LENGTHS = 24  # of random shapes; each needs a program of its own
MAX_CELLS = 20_000  # timesteps times layers, in all the programs; it bounds the time and memory of compiling
MAX_UNROLLED_CELLS = 4_000  # each takes several milliseconds to compile
STATIC_DAG_WORKERS = 4  # as in Caffe2's script
GRADIENT_TOLERANCE = 1e-3  # a gradient gathers the roundings of every timestep, forward and back


@dataclass(frozen=True)
class LSTM(Scenario):
    """An LSTM, stepped, unrolled or fused, forward or with gradients."""

    name = "lstm"
    revision = 1
    always_named = 2
    aliases = {"cudnn": "fused"}  # noqa: RUF012
    peers = dict.fromkeys(["pytorch", "torch-compile", "onnxruntime", "numpy"], "lstm")
    random_outputs = ("weights",)

    implementation: Implementation = flag("own", "own: a loop; static: unrolled; fused: a layer at once", short="")
    hidden_dim: int = flag(800, "width of each layer", short="h")
    input_dim: int = flag(40, "features of a timestep", short="d")
    batch_size: int = flag(128, "sequences in a batch", short="n")
    seq_length: int = flag(20, "timesteps of the longest batch", short="t", most=MAX_CELLS)
    num_layers: int = flag(1, "layers", short="l", most=256)
    fixed_shape: bool = flag(False, "give every batch seq_length timesteps", short="fixed")
    forward_only: bool = flag(False, "compute no gradients", short="forward")
    memory_optimization: bool = flag(False, "recompute the gates going backward", short="recompute")
    rnn_executor: bool = flag(False, "overlap layers and timesteps on a pool", short="pool")
    rnn_executor_num_threads: int | None = flag(None, "workers of that pool (one per core)", short="workers", most=256)
    rnn_executor_max_cuda_streams: int | None = flag(None, "on a GPU, its streams (those workers, or 2)", most=32)
    data_size: int = flag(1_000_000, "entries in all, if every batch were full", most=2**63)
    iters_to_report: int = flag(20, "batches between progress lines")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.implementation.startswith("static") and not self.fixed_shape:
            raise BadInput(f"--implementation {self.implementation} is unrolled for one length; add --fixed_shape")
        limit = MAX_UNROLLED_CELLS if FORMS[self.implementation] == "unrolled" else MAX_CELLS
        if (cells := sum(self.lengths) * self.num_layers) > limit:
            fix = "lower --seq_length or --num_layers" + ("" if self.fixed_shape else ", or add --fixed_shape")
            raise BadInput(f"{cells:,} LSTM cells (timesteps times layers) are past the limit of {limit:,}; {fix}")

    @classmethod
    def chosen(cls, size: Size) -> list[Self]:
        forms: tuple[Implementation, ...] = ("own", "static", "fused")

        def pooled(case: Self) -> Self:
            return replace(case, rnn_executor=True, rnn_executor_num_threads=2)

        def variants(base: Self) -> list[Self]:
            """Each form forward and training; then recomputing, random shapes, and two layers on both executors."""
            own, static, fused = each = [replace(base, implementation=form) for form in forms]
            deep = [replace(case, num_layers=2) for case in (own, fused)]
            return [
                *[replace(case, forward_only=forward) for forward, case in itertools.product((True, False), each)],
                *[replace(case, memory_optimization=True) for case in (own, fused)],
                *[replace(case, fixed_shape=False) for case in (own, fused)],
                *deep,
                pooled(deep[0]),
                replace(static, implementation="static_dag", num_layers=2, rnn_executor_num_threads=2),
            ]

        if size == "smoke":
            return variants(cls(hidden_dim=19, input_dim=5, batch_size=7, seq_length=5, fixed_shape=True))
        if size == "pr":
            wide = cls("fused", batch_size=24, seq_length=3, fixed_shape=True)
            return [
                *variants(cls(hidden_dim=128, batch_size=16, fixed_shape=True)),
                replace(wide, forward_only=True),
                wide,
            ]
        medium = cls(hidden_dim=256, batch_size=32, seq_length=50, num_layers=4, fixed_shape=True)
        return [
            *variants(cls(fixed_shape=True)),
            *[cls(form, forward_only=True) for form in ("own", "fused")],
            *[cls("static_dag", fixed_shape=True, forward_only=forward) for forward in (True, False)],
            cls("static", fixed_shape=True, memory_optimization=True),
            *[replace(medium, implementation=form) for form in forms],
            pooled(medium),
            pooled(replace(medium, forward_only=True)),
            pooled(replace(medium, memory_optimization=True)),
            *[cls(form, 512, batch_size=1, seq_length=100, fixed_shape=True, forward_only=True) for form in forms],
        ]

    @classmethod
    def versus_cases(cls) -> Mapping[str, Mapping[str, Self]]:
        large, table = cls("fused", fixed_shape=True), {}
        for size, case in {"Large": large, "Small": replace(large, hidden_dim=128, batch_size=16)}.items():
            table[f"{size} LSTM, forward"] = replace(case, forward_only=True)
            table[f"{size} LSTM, training"] = case
        return {"table": table}

    @classmethod
    def random_cases(cls, random: Random) -> Iterator[tuple[Self, int]]:
        while True:
            hidden, features, batch, steps = drawing.sizes(random, (32, 1024), (8, 512), (1, 128), (4, 50))
            layers, forward = drawing.pick(random, 1, 1, 2), drawing.pick(random, False, True)
            case = cls("fused", hidden, features, batch, steps, layers, fixed_shape=True, forward_only=forward)
            yield case, 8 * hidden * (features + (2 * layers - 1) * hidden) * batch * steps

    @property
    def trains(self) -> bool:
        return not self.forward_only

    @property
    def variants(self) -> Sequence[Variant]:
        """Its implementation. static_dag always runs on the pool, so it goes with the cases with as many workers."""
        if self.implementation != "static_dag":
            return [Variant(self.implementation, self.case_name.partition("-")[2])]
        if not self.rnn_executor_num_threads:  # no other implementation has its default number of workers
            return []
        (pooled,) = replace(self, implementation="static", rnn_executor=True).variants
        return [Variant(self.implementation, pooled.settings)]

    def peer_obstacles(self) -> Mapping[str, str]:
        return {"numpy": "it has no automatic gradients"} if self.trains else {}

    def peer_tolerance(self, name: str) -> float:
        return GRADIENT_TOLERANCE if name.endswith("/gradient") else TOLERANCE

    @property
    def batches(self) -> int:
        return batch_count(self.data_size, self.batch_size * self.seq_length)

    @property
    def lengths(self) -> list[int]:
        """The timesteps of each batch in a step.

        Caffe2 draws each from 1 to seq_length - 1. Here a step covers that range evenly, so all steps cost the same.
        """
        count = min(self.seq_length - 1, self.batches - 1, MAX_LENGTHS)
        if self.fixed_shape or not count:
            return [self.seq_length]
        return [1 + (2 * k + 1) * (self.seq_length - 1) // (2 * count) for k in range(count)]

    @property
    def is_pooled(self) -> bool:
        return self.rnn_executor or self.implementation == "static_dag"

    def workers(self, target: Target) -> int:
        """The number of the pool's workers, which on a GPU are streams."""
        asked = (self.rnn_executor_max_cuda_streams if target.is_gpu else None) or self.rnn_executor_num_threads
        if self.implementation == "static_dag" and not asked:
            return STATIC_DAG_WORKERS if target.is_gpu else min(STATIC_DAG_WORKERS, usable_cores())
        return pool_size(asked, target)

    def net(self, length: int) -> "tazza.Net":
        import tazza
        from tazza import nn, ops

        model, x = nn.Model(), tazza.input("x", (length, self.batch_size, self.input_dim))
        layers = model.lstm_weights("lstm", x, [self.hidden_dim] * self.num_layers)
        h_all, h_last, _, _ = nn.lstm(
            x,
            tazza.parameter("lengths", (self.batch_size,), nn.init.given(self.seq_length), "state", "int32"),
            layers,
            form=FORMS[self.implementation],
            drop_states=True,
            recompute=self.memory_optimization and not self.forward_only,
        )
        weights = model.uniform("weights", (length,))
        with tazza.layer("loss"):
            _, loss = ops.softmax_with_loss(h_all, tazza.input("labels", (length,), "int32"), weights)
        model.updates.update((state, h_last) for layer in layers for state in (layer.h0, layer.c0))
        if not self.forward_only:  # nothing reads the gradients, so they are stored to keep their work alive
            trained = {f"lstm/{k}/{name}": getattr(layer, name) for k, layer in enumerate(layers) for name in WEIGHTS}
            for name, gradient in zip(trained, tazza.gradients(loss, trained.values()), strict=True):
                assert isinstance(gradient, tazza.Value)
                model.updates[tazza.parameter(f"{name}/gradient", gradient.shape, role="state")] = gradient
        return model.net({"loss": loss, "weights": weights})

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        states = (
            self.seq_length * self.batch_size * self.hidden_dim * (12 + 6 * self.num_layers * (not self.forward_only))
        )
        weights = 4 * self.hidden_dim * (self.input_dim + (2 * self.num_layers - 1) * self.hidden_dim)
        data = (sum(self.lengths) + DISTINCT_BATCHES * self.seq_length) * self.batch_size * self.input_dim
        workspace = target.workspace(8 * (states + 4 * weights + data))
        executor, workers = "pool" if self.is_pooled else "serial", self.workers(target)
        nets = {length: self.net(length) for length in reversed(self.lengths)}
        # Real training changes the weights at every step, so only a forward pass may pack them once and for all.
        programs = {
            length: workspace.compile(net, executor, workers=workers, hoist=self.forward_only)
            for length, net in nets.items()
        }

        def batch(length: int) -> Batch:
            x = rng.random((length, self.batch_size, self.input_dim), "float32")
            labels = rng.integers(self.batch_size * self.hidden_dim, size=length, dtype="int32")
            return Batch.of(target, workspace, programs[length], x=x, labels=labels)

        def check() -> None:
            before = workspace.read("weights/counter")  # each batch adds one to it
            step()
            if (ran := (workspace.read("weights/counter") - before).item()) != len(programs):
                raise WrongResult(f"a step ran {ran} batches, not {len(programs)}")
            for length in {min(programs), max(programs)}:
                self.check(target, workspace, batch(length))

        order = rng.permutation(self.lengths).tolist() * (DISTINCT_BATCHES if self.fixed_shape else 1)
        step = queued_step(queued := list(map(batch, order)), per_step=len(programs))
        return Workload(
            step,
            check,
            items=sum(programs) * self.batch_size,
            unit="entries",
            peak_bytes=workspace.peak_bytes,
            flops=sum(program.flops for program in programs.values()),
            threads=programs[max(programs)].threads,
            batches=len(programs),
            programs=list(programs.values()),
            peer_inputs=PeerInputs(workspace, nets[max(nets)], [each[:2] for each in queued]),
        )

    def check(self, target: Target, workspace: "tazza.Workspace", batch: Batch) -> None:
        from tazza_bench.scenarios import oracles

        program, arrays, resident = batch
        # A cell forgets, so the roundings of early timesteps fade, and only the layers count.
        rounding = target.rounding(2 * self.num_layers)
        prefixes = [f"lstm/{k}/" for k in range(self.num_layers)]
        layers = [{name: workspace.read(prefix + name) for name in ("h0", "c0", *WEIGHTS)} for prefix in prefixes]
        program.feed(**resident)
        program.run()
        expected = oracles.lstm(layers, arrays["x"], arrays["labels"], program.fetch("weights"), not self.forward_only)
        require_close("the loss", program.fetch("loss"), expected.loss, TOLERANCE + rounding)
        for prefix, name in itertools.product(prefixes, ("h0", "c0")):
            require_close(
                f"the next {prefix}{name}", workspace.read(prefix + name), expected.h_last, TOLERANCE + rounding
            )
        for prefix, gradients in zip(prefixes, expected.gradients, strict=False):
            for name, gradient in gradients.items():
                found = workspace.read(f"{prefix}{name}/gradient")
                require_close(f"the gradient of {prefix}{name}", found, gradient, GRADIENT_TOLERANCE + 2 * rounding)

    def run_length(self, workload: Workload) -> RunLength:
        return RunLength.of_batches(self.batches, self.iters_to_report, workload)

    def ignored_flags(self) -> Iterator[tuple[str, str]]:
        if self.forward_only:
            yield "memory_optimization", "with --forward_only"
        if self.implementation == "static_dag":
            yield "rnn_executor", "on static_dag, which always runs on the pool"
        if not self.is_pooled:
            yield "rnn_executor_num_threads", "without --rnn_executor"
            yield "rnn_executor_max_cuda_streams", "without --rnn_executor"

    def target_notes(self, target: Target) -> Iterator[str]:
        if self.is_pooled and self.rnn_executor_max_cuda_streams and not target.is_gpu:
            yield "--rnn_executor_max_cuda_streams has no effect on a CPU"
        elif self.is_pooled and self.rnn_executor_max_cuda_streams and self.rnn_executor_num_threads:
            yield "--rnn_executor_num_threads has no effect beside --rnn_executor_max_cuda_streams"
        if (target.precision, self.implementation) == ("bfloat16", "fused"):
            yield "in bfloat16 the fused form is made of products and gates, not of cuDNN's or oneDNN's LSTM"
