"""How long it takes to describe a large training graph."""

import gc
import tracemalloc
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from tazza_bench.core.checks import WrongResult
from tazza_bench.core.scenario import RunLength, Scenario, Size, Workload, flag
from tazza_bench.core.target import Target
from tazza_bench.scenarios.resnet_graph import training_net

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

TRAINED_TENSORS, TRAINED_VALUES, STATISTICS, CONVOLUTIONS = 214, 25_583_592, 106, 53  # in each replica, as in Caffe2


@dataclass(frozen=True)
class NetConstruct(Scenario):
    """Describe, and never run, a data-parallel ResNet-50 training graph."""

    name = "net_construct"
    revision = 1
    is_slow = True

    num_gpus: int = flag(1, "replicas of the model; no GPU is needed", short="devices", most=256)
    iterations: int = flag(10, "timed constructions")

    @classmethod
    def chosen(cls, size: Size) -> list[Self]:
        return [cls(devices) for devices in ((1, 2) if size == "smoke" else (1, 2, 4, 8))]

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        def step() -> "tazza.Net":
            return training_net(self.num_gpus)

        target.workspace()  # only to refuse a wrong target
        step()
        gc.collect()  # empties the free lists, whose reuse would hide a varying share of the allocations
        tracemalloc.start()
        try:
            operators = sum(bool(node.inputs) for node in step().nodes)
            _, peak_bytes = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
        return Workload(step, lambda: self.check(step()), operators, "operators", peak_bytes)

    def check(self, net: "tazza.Net") -> None:
        replicas, kinds = self.num_gpus, Counter(node.op.label for node in net.nodes)
        place = {node: number for number, node in enumerate(net.nodes)}
        updated = [p for p in net.trained.values() if p in net.updates]
        facts = {
            "trained values": (sum(p.type.size for p in updated), replicas * TRAINED_VALUES),
            "updates": (len(net.updates), replicas * (2 * TRAINED_TENSORS + STATISTICS + 1)),
            "all-reduces": (kinds["AllReduce"], TRAINED_TENSORS * (replicas > 1)),
            "filter gradients": (kinds["ConvFilterGrad"], replicas * CONVOLUTIONS),
            "operators before their inputs": (sum(place[x.node] >= place[n] for n in net.nodes for x in n.inputs), 0),
        }
        for what, (found, expected) in facts.items():
            if found != expected:
                raise WrongResult(f"the net has {found:,} {what}, not {expected:,}")

    def run_length(self, workload: Workload) -> RunLength:
        return RunLength(1, self.iterations, max(self.iterations // 5, 1))

    def metric(self, workload: Workload, seconds_per_step: float) -> tuple[float, str]:
        return seconds_per_step, "seconds"

    def target_notes(self, target: Target) -> Iterator[str]:
        if target.backend != "cpu":
            yield "the backend, the device and the precision have no effect here: the net is never run"
