"""Position embeddings, looked up or computed."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

from tazza_bench.core.checks import require_close
from tazza_bench.core.scenario import PeerInputs, RunLength, Scenario, Size, Variant, Workload, batch_count, flag
from tazza_bench.core.target import Target
from tazza_bench.scenarios.feeding import Batch, queued_step

if TYPE_CHECKING:
    from numpy.random import Generator

Implementation = Literal["sinusoid", "table"]
Positions = Literal["tiled", "random"]

DISTINCT_BATCHES = 4  # of random positions, so that a step does not meet those of the step before
TOLERANCE = 1e-5  # an embedding is a copy or a single sine, so no rounding adds up


@dataclass(frozen=True)
class Embedding(Scenario):
    """Position embeddings, looked up in a table or computed as sinusoids."""

    name = "embedding"
    revision = 1
    always_named = 2
    peers = dict.fromkeys(["pytorch", "torch-compile", "onnxruntime", "numpy"], "embedding")

    implementation: Implementation = flag("sinusoid", "how an embedding is made", short="")
    positions: Positions = flag("tiled", "tiled: row t holds t, as in Caffe2; random: any below seq_length", short="")
    embedding_size: int = flag(512, "numbers in an embedding", short="e", most=2**20)
    batch_size: int = flag(16, "sequences in a batch", short="n")
    seq_length: int = flag(128, "positions in a sequence", short="t")
    data_size: int = flag(10_000, "sequences in all", most=2**63)
    iters_to_report: int = flag(20, "batches between progress lines")

    @classmethod
    def chosen(cls, size: Size) -> list[Self]:
        shapes = {"smoke": [(19, 3, 7)], "pr": [(512, 16, 128)], "nightly": [(64, 16, 128), (1024, 64, 512)]}[size]
        kinds: tuple[Implementation, ...] = ("table", "sinusoid")
        orders: tuple[Positions, ...] = ("tiled", "random")
        return [cls(kind, order, *shape) for shape, order, kind in itertools.product(shapes, orders, kinds)]

    @classmethod
    def versus_cases(cls) -> Mapping[str, Mapping[str, Self]]:
        sinusoids = {"Sinusoid, tiled": cls("sinusoid", "tiled"), "Sinusoid, random": cls("sinusoid", "random")}
        return {"table": {**sinusoids, "Table lookup": cls("table")}}

    @property
    def variants(self) -> Sequence[Variant]:
        return [Variant(self.implementation, self.case_name.partition("-")[2])]

    def peer_tolerance(self, name: str) -> float:
        """The scenario's own tolerance, and more for long sequences, since the peers round the angle to float32."""
        return TOLERANCE + 1e-7 * self.seq_length

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        import numpy as np

        import tazza
        from tazza_bench.scenarios import oracles

        shape, entries = (self.seq_length, self.batch_size), self.seq_length * self.batch_size
        workspace = target.workspace(self.embedding_size * (20 * entries + 24 * self.seq_length) + 64 * entries)
        positions = tazza.input("positions", shape, "int64")
        with tazza.layer("embedding"):
            if self.implementation == "table":
                table = tazza.parameter("table", (self.seq_length, self.embedding_size), tazza.nn.init.gaussian())
                embeddings = tazza.ops.gather(table, positions)
            else:
                embeddings = tazza.ops.sinusoid(positions, self.embedding_size)
        program = workspace.compile(net := tazza.Net({"embeddings": embeddings}))
        tiled = np.repeat(np.arange(self.seq_length)[:, None], self.batch_size, axis=1)
        batches = (
            [tiled] if self.positions == "tiled" else rng.integers(self.seq_length, size=(DISTINCT_BATCHES, *shape))
        )

        def check() -> None:
            is_table = self.implementation == "table"
            rows = workspace.read("table") if is_table else oracles.sinusoids(tiled[:, 0], self.embedding_size)
            other = rng.integers(self.seq_length, size=shape)  # first, so that the step cannot pass on old output
            program.feed(positions=other)
            program.run()
            require_close("the embeddings", program.fetch("embeddings"), rows[other], TOLERANCE)
            arrays = step().arrays
            require_close("a step's embeddings", program.fetch("embeddings"), rows[arrays["positions"]], TOLERANCE)

        queued = [Batch.of(target, workspace, program, positions=batch) for batch in batches]
        step, peer_inputs = queued_step(queued), PeerInputs(workspace, net, [each[:2] for each in queued])
        return Workload(
            step,
            check,
            entries,
            "embeddings",
            program.peak_bytes,
            threads=program.threads,
            programs=[program],
            peer_inputs=peer_inputs,
        )

    def __post_init__(self) -> None:
        super().__post_init__()
        batch_count(self.data_size, self.batch_size)

    def run_length(self, workload: Workload) -> RunLength:
        return RunLength.of_batches(batch_count(self.data_size, self.batch_size), self.iters_to_report, workload)

    def target_notes(self, target: Target) -> Iterator[str]:
        if target.precision != "float32":
            yield "--precision has no effect here: it concerns products, and this workload has none"
        has_repeats = (self.implementation, self.positions) == ("sinusoid", "tiled") and self.batch_size > 1
        if has_repeats and target.backend == "cpu":
            yield f"1 embedding in {self.batch_size} is computed and the rest are its copies; see --positions random"
