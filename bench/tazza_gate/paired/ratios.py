"""Estimates head's amounts over base's to a set precision. Where the gate asks for a verdict, this asks for a size."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from tazza_gate.metrics import MEMORY, TYPICAL_CALL, Reading
from tazza_gate.paired import rule, tensors
from tazza_gate.paired.pairs import Both, PairFactory
from tazza_gate.paired.sampling import Sampler
from tazza_gate.paired.schedule import Budget
from tazza_gate.paired.trial import Reach, Trial
from tazza_gate.paired.values import call_in_turns
from tazza_gate.probe.messages import Counted, Ending
from tazza_gate.result import Benchmark

FEWEST_PAIRS = 3  # that give an interval. So many are taken even when the budget is spent


class Precision(NamedTuple):
    """Pairs are added until the ratio's standard error is small enough, within these counts."""

    error: float  # of its logarithm
    least_pairs: int
    most_pairs: int

    def is_met(self, changes: Sequence[float]) -> bool:
        count = len(changes)
        return count >= self.most_pairs or (count >= self.least_pairs and rule.Estimate.of(changes).error <= self.error)


# A step of 5% between neighbours is then 8 standard errors. Fewer than six pairs say too little of their own noise.
USUAL = Precision(0.004, 6, 15)
CAREFUL = Precision(0.002, 15, 40)  # for a ratio whose error stays in all later values
ROUGH = Precision(math.inf, FEWEST_PAIRS, FEWEST_PAIRS)  # where only head's amount is wanted


class Ratio(NamedTuple):
    """One quantity of one benchmark: head's over base's, with its 95% interval, and each side's usual amount."""

    ratio: float
    low: float
    high: float
    base: float
    head: float
    pairs: int
    is_absolute: bool = False  # the amounts owe nothing to the machine, or have no ratio

    @classmethod
    def of(cls, readings: Sequence[Reading]) -> "Ratio":
        changes, base, head = zip(*readings, strict=True)
        estimate = rule.Estimate.of(changes)
        margin = estimate.margin(rule.INTERVAL) if len(readings) > 1 else 0
        ratio, low, high = (math.exp(estimate.value + each) for each in (0, -margin, margin))
        return cls(ratio, low, high, statistics.median(base), statistics.median(head), len(readings))

    @classmethod
    def absolute(cls, base: float, head: float, pairs: int) -> "Ratio":
        ratio = head / base if min(base, head) > 0 else 1
        return cls(ratio, ratio, ratio, base, head, pairs, is_absolute=True)

    def inverted(self) -> "Ratio":
        return Ratio(1 / self.ratio, 1 / self.high, 1 / self.low, self.head, self.base, self.pairs, self.is_absolute)


class Absence(NamedTuple):
    """Why a benchmark has no ratio."""

    outcome: Literal["failed", "skipped"]
    is_heads: bool  # if not, head may well run it beside another base
    message: str = ""


@dataclass
class Ratios:
    """What some pairs measured. Each table goes by the benchmarks' names."""

    times: dict[str, Ratio] = field(default_factory=dict)  # of the typical call
    memory: dict[str, Ratio] = field(default_factory=dict)  # resident at the peak, where the system tells
    values: dict[str, Ratio] = field(default_factory=dict)  # of the benchmarks that give one in place of a time
    counts: dict[str, Both[Mapping[str, int]]] = field(default_factory=dict)
    counted: dict[str, Both[Counted]] = field(default_factory=dict)  # of the benchmarks that use PyTorch
    absent: dict[str, Absence] = field(default_factory=dict)


def measure(
    factory: PairFactory, names: Sequence[str], precision: Precision, budget: Budget, tell: Callable[[str], None]
) -> Ratios:
    """Take the benchmarks through pairs of processes, each until it has the precision or the budget is spent."""

    def wants_more(changes: Sequence[float]) -> bool:
        is_late = len(changes) >= FEWEST_PAIRS and budget.is_spent(with_overtime=False)
        return not (is_late or precision.is_met(changes))

    found = Ratios()
    _time(factory, [name for name in names if not factory.routes.value_kind(name)], wants_more, found, tell)
    _read_values(factory, [name for name in names if factory.routes.value_kind(name)], wants_more, found, tell)
    return found


WantsMore = Callable[[Sequence[float]], bool]  # given the logarithm of each pair's ratio so far


def _time(
    factory: PairFactory, names: Sequence[str], wants_more: WantsMore, found: Ratios, tell: Callable[[str], None]
) -> None:
    def is_open(trial: Trial) -> bool:
        return not trial.is_withdrawn and wants_more([each.change for each in TYPICAL_CALL.read(trial.pairs)])

    # Only the typical call is wanted, and a trial that is unlikely to be reached gets no long run.
    thresholds = {TYPICAL_CALL.name: TYPICAL_CALL.default_threshold}  # sets the length of a pair
    trials = [Trial(Benchmark(name, "inconclusive"), thresholds, reach=Reach.UNLIKELY) for name in names]
    sampler = Sampler(factory)
    while waiting := [*filter(is_open, trials)]:
        tell(f"timing pair {len(waiting[0].pairs) + 1}: {len(waiting):,} of {len(trials):,} left")
        for trial, samples in sampler.sample(waiting):
            trial.pairs += [samples] if samples else []
    for trial in trials:
        if trial.is_withdrawn:
            found.absent[trial.name] = _absence(sampler.latest[trial.name])
            continue
        found.times[trial.name] = Ratio.of(TYPICAL_CALL.read(trial.pairs))
        found.counts[trial.name] = Both(*(ending.counts for ending in sampler.latest[trial.name]))
        if peaks := MEMORY.read(trial.pairs):
            found.memory[trial.name] = Ratio.of(peaks)
    found.counted = tensors.count(factory, sampler, {name: max(x.base, x.head) for name, x in found.times.items()})


def _read_values(
    factory: PairFactory, names: Sequence[str], wants_more: WantsMore, found: Ratios, tell: Callable[[str], None]
) -> None:
    waiting: dict[str, list[Both[float]]] = {name: [] for name in names}
    while waiting:
        tell(f"reading values: {len(waiting):,} of {len(names):,} left")
        for name, _, endings in factory.visit(list(waiting), call_in_turns):
            (base, head), pairs = endings, waiting[name]
            if base.value is None or head.value is None or not base.outcome == head.outcome == "passed":
                found.absent[name] = _absence(endings)
                del waiting[name]
                continue
            pairs.append(Both(base.value, head.value))
            is_exact = len(set(pairs)) == 1 and factory.routes.value_kind(name) != "peakmem"
            if is_exact or min(map(min, pairs)) <= 0:
                usual = Both(*map(statistics.median, zip(*pairs, strict=True)))
                ratio = Ratio.absolute(usual.base, usual.head, len(pairs))
                is_done = len(pairs) >= FEWEST_PAIRS
            else:
                readings = [Reading.of(*pair) for pair in pairs]
                ratio, is_done = Ratio.of(readings), not wants_more([each.change for each in readings])
            if is_done:
                found.values[name] = ratio
                del waiting[name]


def _absence(endings: Both[Ending]) -> Absence:
    is_heads = endings.head.outcome != "passed"
    ending = endings.head if is_heads else endings.base
    return Absence("skipped" if ending.outcome == "skipped" else "failed", is_heads, ending.message)
