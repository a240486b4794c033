"""One benchmark on trial: what its pairs measured, and the verdict and figures that follow."""

import enum
import math
import statistics
from dataclasses import dataclass, field

from tazza_gate.metrics import MEMORY, TYPICAL_CALL, SamplePair, shown_time
from tazza_gate.paired import rule
from tazza_gate.paired.rule import Assessment, Decision, Terms, Thresholds
from tazza_gate.result import Benchmark, Difference
from tazza_gate.system import figures

RESIDENT = "resident"


class Reach(enum.IntEnum):
    """How near a change comes to a benchmark, the nearest first. It orders the work, and each one is timed."""

    SEEN = 0  # it runs changed code, or opens a changed file
    POSSIBLE = 1  # it runs something that uses those, or the change is of a kind that cannot be followed
    UNLIKELY = 2  # it comes last, and gets a long run only if it looks slower


@dataclass
class Trial:
    benchmark: Benchmark
    thresholds: Thresholds
    pairs: list[SamplePair] = field(default_factory=list)
    decision: Decision = field(default_factory=Decision)
    is_withdrawn: bool = False  # it did not run on both sides
    seconds: float = 0  # that its pairs have taken
    reach: Reach = Reach.POSSIBLE
    is_full: bool = False  # it may not pass by the screen
    is_hurried: bool = False  # the gate fails anyway, so one short pair may pass it
    has_more_tensors: bool = False  # it fails by those, so its time need only be bounded

    @property
    def name(self) -> str:
        return self.benchmark.name

    @property
    def is_open(self) -> bool:
        return not self.is_withdrawn and not self.decision.is_settled

    @property
    def has_pairs_left(self) -> bool:
        if self.has_more_tensors and all(each.rules_out_twice_the_limit for each in self.decision.having("open")):
            return any(each.looks_worse for each in self.decision.having("open")) and len(self.pairs) < rule.MOST_PAIRS
        return len(self.pairs) < (rule.LOOKS[-1] if self.is_suspect else rule.MOST_PAIRS)

    @property
    def is_suspect(self) -> bool:
        """Whether it looks slower without being proven so."""
        return any(assessment.is_over_the_line for assessment in self.decision.having("open"))

    @property
    def is_unsteady(self) -> bool:
        """Whether two of its pairs lie as far apart as a large slowdown would put them."""
        changes = typical.excesses if (typical := self.decision.assessments.get(TYPICAL_CALL.name)) else [0]
        return max(changes) - min(changes) > rule.LARGE * math.log1p(self.thresholds[TYPICAL_CALL.name])

    @property
    def has_had_long_run(self) -> bool:
        return any(pair.head.is_long for pair in self.pairs)

    @property
    def lacks_long_run(self) -> bool:
        """Whether it cannot be settled without its first long run."""
        return self.reach != Reach.UNLIKELY and not self.has_had_long_run and not self.is_hurried

    @property
    def wants_long_run(self) -> bool:
        """Whether the next pair is to be long. A suspect's waits, since a few short pairs may make it needless."""
        if self.has_had_long_run:
            return any(assessment.wants_long_run for assessment in self.decision.assessments.values())
        return self.lacks_long_run and len(self.pairs) >= (rule.LOOKS[0] - 1 if self.is_suspect else 1)

    @property
    def wants_cold_run(self) -> bool:
        """Whether the next pair is to compile anew."""
        return not self.pairs or any(assessment.is_cold for assessment in self.decision.having("open"))

    def look(self, suite: Terms, is_last: bool) -> None:
        """Judge the pairs so far. `suite` has the terms that all benchmarks share."""
        if self.is_suspect and len(self.pairs) >= rule.LOOKS[0] - 1:  # so the change does seem to reach it
            self.reach = min(self.reach, Reach.POSSIBLE)
        screen: rule.Screen = "none" if self.is_full else "quick" if self.is_hurried else "careful"
        terms = suite._replace(screen=screen, needs_long_run=self.lacks_long_run)
        self.decision = rule.decide(self.pairs, self.thresholds, terms, is_last)

    def write_up(self, why_stopped: str) -> None:
        """Fill in the benchmark's verdict and figures. `why_stopped` is for one that has not had all its pairs."""
        benchmark, assessments = self.benchmark, self.decision.assessments
        benchmark.verdict, benchmark.causes = self.decision.verdict, self.decision.causes
        shown = shown_time(benchmark.causes)
        benchmark.threshold, benchmark.pairs = self.thresholds[shown.name], len(self.pairs)
        benchmark.screened = benchmark.verdict == "same" and len(self.pairs) < rule.LOOKS[0]
        if benchmark.verdict == "inconclusive":
            self._explain_doubt(why_stopped)
        elif self.has_pairs_left and (hidden := self.decision.hidden_causes):
            benchmark.blocking, benchmark.note = True, f"{why_stopped}, with its {hidden[0].metric.noun} in doubt"
        elif any(assessment.is_cold for assessment in self.decision.having("more")):
            benchmark.note = "it compiles more slowly: the first call's figures are with empty compile caches"
        if not assessments:
            return
        times = _difference(assessments[shown.name])
        benchmark.ratio, benchmark.base_seconds, benchmark.head_seconds = times.ratio, times.base, times.head
        if math.isfinite((interval := assessments[shown.name].interval)[0]):
            benchmark.low, benchmark.high = map(math.exp, interval)
        benchmark.rises = [_difference(assessments[name]) for name in benchmark.causes if name != MEMORY.name]
        benchmark.unexplained = "the gate stopped before it was profiled" if benchmark.rises else ""
        if MEMORY.name in assessments:
            _, base, head = map(statistics.median_low, zip(*assessments[MEMORY.name].readings, strict=True))
            benchmark.memory = [Difference(RESIDENT, base, head)]

    def _explain_doubt(self, why_stopped: str) -> None:
        """Say why there is no verdict, and whether that keeps the gate from passing."""
        benchmark, count, undecided = self.benchmark, len(self.pairs), self.decision.having("open")
        worse = [assessment for assessment in undecided if assessment.looks_worse]
        is_unmeasured = count < rule.LOOKS[0] or not all(each.rules_out_twice_the_limit for each in undecided)
        benchmark.looks_worse = bool(worse)
        benchmark.blocking = bool(worse) or (self.has_pairs_left and is_unmeasured)
        pairs = f"{count} pair{'s' * (count != 1)}"
        stop = f"{why_stopped if self.has_pairs_left else 'still undecided'} after {pairs}"
        if worse:
            benchmark.note = f"its {_described(worse[0])} looks worse, which is not yet proven: {stop}"
        elif count >= rule.LOOKS[0] and undecided[0].metric is not TYPICAL_CALL:
            benchmark.note = f"{stop}, with its {_described(undecided[0])} in doubt"
        else:
            benchmark.note = stop if self.has_pairs_left else f"{stop}: it is too noisy, or near half its threshold"


def _difference(assessment: Assessment) -> Difference:
    """Head's amount follows from the change, since a median of its own would not be paired."""
    base = statistics.median(reading.base for reading in assessment.readings)
    return Difference(assessment.metric.name, base, base * math.exp(assessment.estimate.value))


def _described(assessment: Assessment) -> str:
    interval = figures.interval(*map(math.exp, assessment.interval))
    change = ", ".join(filter(None, [figures.change(math.exp(assessment.estimate.value)), interval]))
    return f"{assessment.metric.noun} ({change})"
