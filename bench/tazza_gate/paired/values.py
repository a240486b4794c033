"""Judges the benchmarks that give a value and no time: asv's `track_`, `mem_` and `peakmem_`. Higher is worse."""

import math
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tazza_gate.metrics import MEMORY, VALUE, Reading
from tazza_gate.paired import matching, rule
from tazza_gate.paired.pairs import Both, Pair, PairFactory
from tazza_gate.paired.schedule import OUT_OF_TIME, Budget
from tazza_gate.probe.messages import Ending, Time
from tazza_gate.result import Benchmark, Value, Verdict
from tazza_gate.settings import GateSettings

QUICK_PAIRS = 3  # so many that agree closely clear a value. Two would agree too often for a noisy count
CLOSE = 0.25  # of a threshold
LEAST_PEAK_RISE = 1_000_000  # bytes. The same code's peaks differ by up to a few hundred kilobytes
# A value is its benchmark's only metric, so it has all of that benchmark's false alarms.
_METRIC = replace(VALUE, alarm_share=1)


@dataclass
class ValueTrial:
    benchmark: Benchmark
    threshold: float
    least_rise: float = 0
    is_full: bool = False  # it is not to be cleared before the first look
    unit: str = ""
    pairs: list[Both[float]] = field(default_factory=list)
    outcome: rule.Outcome = "open"
    is_withdrawn: bool = False

    @property
    def is_positive(self) -> bool:
        return min(map(min, self.pairs)) > 0

    @property
    def is_exact(self) -> bool:
        return len(set(self.pairs)) == 1

    @property
    def base(self) -> float:
        return statistics.median_low(pair.base for pair in self.pairs)

    @property
    def scale(self) -> float:
        """What a change is a share of, where there is no ratio: base's usual size, or any size if that is zero."""
        sizes = [abs(pair.base) for pair in self.pairs]
        return statistics.median(sizes) or max(sizes) or max(abs(pair.head) for pair in self.pairs) or 1

    @property
    def assessment(self) -> rule.Assessment:
        if self.is_positive:
            readings = [Reading(math.log(head) - math.log(base), base, head) for base, head in self.pairs]
            limit = replace(_METRIC, least_rise=self.least_rise).limit(self.threshold, self.base)
        else:
            scale = self.scale
            readings = [Reading((head - base) / scale, base, head) for base, head in self.pairs]
            limit = self.threshold if any(pair.base for pair in self.pairs) else 0  # any rise from zero is too much
        return rule.Assessment(_METRIC, self.outcome, readings, limit)

    def look(self, suite_size: int, is_last: bool = False) -> None:
        """An exact value is compared as it is, once a rise has shown in as many pairs as the first look needs."""
        assessment, count = self.assessment, len(self.pairs)
        changes, limit = assessment.excesses, assessment.limit * (1 + 1e-9)  # a rise of just the threshold passes
        if count < rule.LOOKS[0] and (self.is_full or count < QUICK_PAIRS):
            return
        if self.is_exact and changes[0] <= limit:
            self.outcome = "less" if changes[0] < -limit else "same"
        elif count < rule.LOOKS[0] or max(map(abs, changes)) == 0:
            self.outcome = "same" if max(map(abs, changes)) <= CLOSE * limit else "open"
        elif self.is_exact:
            self.outcome = "more"
        elif is_last or count in rule.LOOKS:
            self.outcome = rule.judge(_METRIC, changes, limit, rule.Terms(suite_size), is_last)

    def write_up(self, why_stopped: str) -> None:
        """Fill in the benchmark's verdict and figures. `why_stopped` is for one that has not had all its pairs."""
        benchmark, count = self.benchmark, len(self.pairs)
        verdicts: dict[rule.Outcome, Verdict] = {"more": "slower", "same": "same", "less": "faster"}
        benchmark.verdict, benchmark.causes = verdicts.get(self.outcome, "inconclusive"), []
        benchmark.threshold, benchmark.pairs = self.threshold, count
        benchmark.note, benchmark.blocking, benchmark.looks_worse = "", False, False
        benchmark.screened = self.outcome == "same" and count < rule.LOOKS[0] and not self.is_exact
        if count:
            self._write_figures()
        if self.outcome == "more":
            benchmark.causes = [VALUE.name]
        elif self.outcome == "open":
            has_pairs_left = count < rule.MOST_PAIRS
            is_unmeasured = count < rule.LOOKS[0] or not self.assessment.rules_out_twice_the_limit
            benchmark.looks_worse = bool(count) and self.assessment.looks_worse
            benchmark.blocking = benchmark.looks_worse or (has_pairs_left and is_unmeasured)
            stop = why_stopped if has_pairs_left else "its value is too noisy, or near its threshold: still undecided"
            benchmark.note = f"{stop} after {count} pair{'s' * (count != 1)}"

    def _write_figures(self) -> None:
        """Head's value follows from the change, as a time does, unless it never varied."""
        benchmark, assessment, base = self.benchmark, self.assessment, self.base
        change, is_exact = assessment.estimate.value, self.is_exact
        head = base * math.exp(change) if self.is_positive else base + change * self.scale
        benchmark.value = Value(self.unit, base, self.pairs[0].head if is_exact else head)
        benchmark.ratio = benchmark.value.head / base if self.is_positive else None
        benchmark.low = benchmark.high = None
        if self.is_positive and not is_exact and max(map(abs, assessment.interval)) < math.log(1e100):
            benchmark.low, benchmark.high = map(math.exp, assessment.interval)


class Values:
    """The trials of those among some benchmarks that give values."""

    def __init__(
        self,
        factory: PairFactory,
        benchmarks: Sequence[Benchmark],
        settings: GateSettings,
        suite_size: int,
        is_full: bool,
        tell: Callable[[str], None],
    ) -> None:
        self.factory, self.suite_size, self.tell = factory, suite_size, tell
        self.trials: dict[str, ValueTrial] = {}
        self.endings: dict[str, Both[Ending]] = {}  # of those that never ran on both sides
        for benchmark in benchmarks:
            if kind := factory.routes.value_kind(benchmark.name):
                metric, name = VALUE if kind == "track" else MEMORY, benchmark.renamed_from or benchmark.name
                least_rise = LEAST_PEAK_RISE if kind == "peakmem" else 0
                threshold = settings.threshold_of(metric, name)
                self.trials[benchmark.name] = ValueTrial(benchmark, threshold, least_rise, is_full)

    def start(self, budget: Budget) -> None:
        """Take them to their first look, which decides all but the noisy ones. Those wait for the timed benchmarks."""
        self._run(rule.LOOKS[0], budget, is_last=False)

    def finish(self, budget: Budget) -> None:
        self._run(rule.MOST_PAIRS, budget, is_last=True)

    def _run(self, most_pairs: int, budget: Budget, is_last: bool) -> None:
        why_stopped = "the gate was interrupted"
        try:
            while names := [
                x.benchmark.name for x in self._open() if len(x.pairs) < most_pairs and _has_time(x, budget)
            ]:
                self.tell(f"reading values: {len(names):,} of {len(self.trials):,} left")
                self._run_pair(names, budget)
            why_stopped = OUT_OF_TIME
        finally:
            for trial in self._open() if is_last else ():
                if trial.pairs:
                    trial.look(self.suite_size, is_last=True)
            for trial in self.trials.values():
                if not trial.is_withdrawn:
                    trial.write_up(why_stopped if is_last else "the gate was interrupted")

    def _run_pair(self, names: Sequence[str], budget: Budget) -> None:
        for name, _, endings in self.factory.visit(names, call_in_turns):
            trial, (base, head) = self.trials[name], endings
            if base.value is None or head.value is None or not base.outcome == head.outcome == "passed":
                trial.is_withdrawn, trial.benchmark.blocking = True, False
                matching.explain_withdrawal(trial.benchmark, endings, has_run=bool(trial.pairs))
                if not trial.pairs:
                    self.endings[name] = endings
            else:
                trial.pairs.append(Both(base.value, head.value))
                trial.unit = head.unit
                trial.look(self.suite_size)
            if not _has_time(trial, budget):
                return

    def _open(self) -> list[ValueTrial]:
        return [each for each in self.trials.values() if each.outcome == "open" and not each.is_withdrawn]


def call_in_turns(name: str, pair: Pair) -> None:
    """A value may be a time that the benchmark takes itself, so the other side is suspended meanwhile."""
    pair.place(on_core=True, hold=False)
    pair.ask(Time(1, 1))


def _has_time(trial: ValueTrial, budget: Budget) -> bool:
    """One that looks higher may go on beyond the budget, as a time may."""
    return not budget.is_spent(with_overtime=bool(trial.pairs) and trial.assessment.is_over_the_line)
