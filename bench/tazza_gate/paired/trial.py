"""Draws pairs until every benchmark is decided, or the time is up."""

import math
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from tazza_gate.paired import rule
from tazza_gate.paired.rule import Decision, Estimate, Reading
from tazza_gate.result import Benchmark, Change

INTERVAL = 0.025  # on each side
RESIDENT = "resident"


@dataclass
class Case:
    """One benchmark on trial."""

    benchmark: Benchmark
    threshold: float
    memory_threshold: float
    readings: list[Reading] = field(default_factory=list)
    decision: Decision = field(default_factory=lambda: Decision("inconclusive", [], False))
    withdrawn: bool = False  # it did not run on both sides


Round = Callable[[Sequence[Case]], Iterable[tuple[Case, Reading | None]]]  # one pair; no reading if it is to be redone


def run(cases: Sequence[Case], suite_size: int, measure: Round, is_late: Callable[[bool], bool]) -> None:
    """Fill in the benchmarks of the cases that are not withdrawn. `is_late(True)` allows for some overtime."""

    def look(case: Case, last: bool) -> None:
        case.decision = rule.decide(case.readings, case.threshold, case.memory_threshold, suite_size, last)

    def undecided() -> list[Case]:
        return [case for case in cases if not case.withdrawn and not case.decision.settled]

    def wants_more(case: Case, overtime: bool) -> bool:
        if not overtime:
            return len(case.readings) < rule.LOOKS[-1]
        is_suspect = all(each.typical > math.log1p(case.threshold) for each in case.readings)
        return is_suspect and 0 < len(case.readings) < rule.LOOKS[0]

    for overtime in (False, True):
        while (open_cases := [case for case in undecided() if wants_more(case, overtime)]) and not is_late(overtime):
            for case, reading in measure(open_cases):
                if reading:
                    case.readings.append(reading)
                    if len(case.readings) in rule.LOOKS:
                        look(case, last=False)
                if is_late(overtime):
                    break
    for case in undecided():
        look(case, last=True)
    for case in cases:
        if not case.withdrawn:
            _write_up(case)


def _write_up(case: Case) -> None:
    benchmark, readings = case.benchmark, case.readings
    benchmark.verdict, benchmark.causes, _ = case.decision
    benchmark.threshold, benchmark.pairs = case.threshold, len(readings)
    if benchmark.verdict == "inconclusive":
        late = f"the time budget ran out after {len(readings)} pair(s); raise --budget or select fewer benchmarks"
        noisy = f"still undecided after {len(readings)} pairs: it is too noisy, or near half its threshold"
        benchmark.note = late if len(readings) < rule.LOOKS[-1] else noisy
    if not readings:
        return
    by_mean = "some calls" in benchmark.causes
    estimate = Estimate.of([each.mean if by_mean else each.typical for each in readings])
    benchmark.ratio = math.exp(estimate.value)
    if len(readings) > 2:
        benchmark.low, benchmark.high = (
            math.exp(estimate.value + sign * estimate.margin(INTERVAL)) for sign in (-1, 1)
        )
    benchmark.base_seconds = statistics.median(
        each.mean_seconds if by_mean else each.typical_seconds for each in readings
    )
    benchmark.head_seconds = benchmark.base_seconds * benchmark.ratio  # a median of its own would not be paired
    if resident := [each.resident_bytes for each in readings if each.resident_bytes]:
        benchmark.memory = [Change(RESIDENT, *map(statistics.median_low, zip(*resident, strict=True)))]
