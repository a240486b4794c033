"""What the executors themselves cost."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from tazza_bench.core.checks import WrongResult
from tazza_bench.core.scenario import RunLength, Scenario, Size, Workload, flag
from tazza_bench.core.target import Target
from tazza_bench.scenarios.net_types import ALIASES, NetType, pool_size

if TYPE_CHECKING:
    from numpy.random import Generator


@dataclass(frozen=True)
class Dispatch(Scenario):
    """Chains of tiny operators, each adding 1 to four numbers, with fusion off."""

    name = "dispatch"
    revision = 1
    always_named = 2
    aliases = ALIASES

    net_type: NetType = flag("serial", "the executor", short="")
    operators: int = flag(1000, "operators in each chain", short="ops", most=20_000)
    chains: int = flag(1, "independent chains", short="chains", most=8)
    num_workers: int = flag(0, "workers of the pool; 0 is one per core", short="workers", least=0, most=256)
    steps: int = flag(10_000, "timed steps")

    @classmethod
    def chosen(cls, size: Size) -> list[Self]:
        if size == "smoke":
            return [cls(operators=20), cls("pool", 20, chains=3, num_workers=2)]
        if size == "pr":
            return [cls(), cls("pool", num_workers=2)]
        return [cls(operators=10_000), cls("pool", 250, chains=4, num_workers=2)]

    @property
    def is_pooled(self) -> bool:
        return self.net_type != "serial"

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        import tazza

        one, ends = tazza.constant(1), {}
        for name in map(str, range(self.chains)):
            ends[name] = tazza.input(name, (4,))
            with tazza.layer(f"chain{name}"):
                for _ in range(self.operators):
                    ends[name] = tazza.ops.add(ends[name], one)
        net = tazza.Net(ends)
        workers = pool_size(self.num_workers, target)
        program = target.workspace().compile(net, self.net_type, workers=workers, fuse=False)
        starts = {name: rng.integers(100, size=4) for name in ends}
        program.feed(**starts)
        count = self.operators * self.chains

        def check() -> None:
            if (ran := sum(program.operators.values())) != count:
                raise WrongResult(f"the step has {ran:,} operators, not {count:,}")
            if any((program.fetch(name) != start + self.operators).any() for name, start in starts.items()):
                raise WrongResult(f"a chain did not add {self.operators:,} to its input")

        return Workload(
            program.run, check, count, "operators", program.peak_bytes, threads=program.threads, programs=[program]
        )

    def run_length(self, workload: Workload) -> RunLength:
        return RunLength(10, self.steps, max(self.steps // 5, 1))

    def ignored_flags(self) -> Iterator[tuple[str, str]]:
        if self.net_type == "serial":
            yield "num_workers", "without --net_type pool"

    def target_notes(self, target: Target) -> Iterator[str]:
        if target.precision != "float32":
            yield "--precision has no effect here: it concerns products, and this workload has none"

    def wants_profile(self) -> bool:
        return self.net_type == "prof_dag"
