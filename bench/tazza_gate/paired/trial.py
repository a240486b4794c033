"""One benchmark on trial: what its pairs measured, and the verdict and figures that follow."""

import math
import statistics
from dataclasses import dataclass, field

from tazza_gate.metrics import MEMORY, SamplePair, shown_time
from tazza_gate.paired import rule
from tazza_gate.paired.rule import Decision, Estimate, Thresholds
from tazza_gate.result import Benchmark, Difference

INTERVAL = 0.025  # the chance on each side of a report's 95% interval
RESIDENT = "resident"


@dataclass
class Trial:
    benchmark: Benchmark
    thresholds: Thresholds
    pairs: list[SamplePair] = field(default_factory=list)
    decision: Decision = field(default_factory=Decision)
    is_withdrawn: bool = False  # it did not run on both sides

    @property
    def name(self) -> str:
        return self.benchmark.name

    @property
    def is_open(self) -> bool:
        return not self.is_withdrawn and not self.decision.is_settled

    def look(self, suite_size: int, is_last: bool) -> None:
        self.decision = rule.decide(self.pairs, self.thresholds, suite_size, is_last)

    def write_up(self) -> None:
        """Fill in the benchmark's verdict and figures."""
        benchmark, count = self.benchmark, len(self.pairs)
        benchmark.verdict, benchmark.causes = self.decision.verdict, list(self.decision.causes)
        shown = shown_time(benchmark.causes)
        benchmark.threshold, benchmark.pairs = self.thresholds[shown.name], count
        if benchmark.verdict == "inconclusive":
            late = f"the time budget ran out after {count} pair(s); raise --budget or select fewer benchmarks"
            noisy = f"still undecided after {count} pairs: it is too noisy, or near half its threshold"
            benchmark.note = late if count < rule.LOOKS[-1] else noisy
        if not (readings := shown.read(self.pairs)):
            return
        estimate = Estimate.of([reading.change for reading in readings])
        benchmark.ratio = math.exp(estimate.value)
        if len(readings) > 2:
            margin = estimate.margin(INTERVAL)
            benchmark.low, benchmark.high = math.exp(estimate.value - margin), math.exp(estimate.value + margin)
        benchmark.base_seconds = statistics.median(reading.base for reading in readings)
        benchmark.head_seconds = benchmark.base_seconds * benchmark.ratio  # a median of its own would not be paired
        if resident := MEMORY.read(self.pairs):
            _, base, head = map(statistics.median_low, zip(*resident, strict=True))
            benchmark.memory = [Difference(RESIDENT, base, head)]
