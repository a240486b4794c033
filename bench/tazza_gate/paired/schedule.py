"""Decides which benchmarks get another pair, until all are decided or the time is up."""

import math
import time
from collections.abc import Callable, Iterable, Sequence

from tazza_gate.metrics import SamplePair
from tazza_gate.paired import rule
from tazza_gate.paired.trial import Trial

OVERTIME = 0.5  # of the budget, allowed beyond it to judge what looks slower and to explain a late verdict
LONG_RUN_SECONDS = 2.5  # a second of calls on each side, with the changes between them
SPARE = 1.5  # times the estimate of a budget, since the next run may meet a busier machine
OUT_OF_TIME = "the time budget ran out"

# Takes one pair of processes through some trials. It gives None for one that was withdrawn, or is to be done again.
SampleOnce = Callable[[Sequence[Trial]], Iterable[tuple[Trial, SamplePair | None]]]


class Budget:
    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds, self.clock, self.start = seconds, clock, clock()

    @property
    def spent(self) -> float:
        return self.clock() - self.start

    def is_spent(self, with_overtime: bool = True) -> bool:
        return self.spent >= self.seconds * (1 + with_overtime * OVERTIME)


def run_trials(trials: Sequence[Trial], suite_size: int, sample: SampleOnce, is_spent: Callable[[bool], bool]) -> None:
    """Measure the trials, and fill in the benchmarks of those that are not withdrawn, even after an interrupt."""
    why_stopped = "the gate was interrupted"
    try:
        for in_overtime in (False, True):
            while (chosen := _chosen(trials, in_overtime)) and not is_spent(in_overtime):
                for trial, samples in sample(chosen):
                    if samples:
                        trial.pairs.append(samples)
                        if len(trial.pairs) in rule.LOOKS:
                            trial.look(suite_size, is_last=False)
                    if is_spent(in_overtime):
                        break
        why_stopped = OUT_OF_TIME
    finally:
        for trial in trials:
            if trial.is_open:
                trial.look(suite_size, is_last=True)
            if not trial.is_withdrawn:
                trial.write_up(why_stopped)


def budget_needed(trials: Sequence[Trial], spent: float) -> int:
    """A budget that would probably see the trials through, going by what their pairs have cost."""
    live = [trial for trial in trials if not trial.is_withdrawn]
    usual = sum(trial.seconds for trial in live) / max(sum(len(trial.pairs) for trial in live), 1)
    seconds = spent
    for trial in live:
        count = len(trial.pairs)
        wanted = max(rule.LOOKS[1], min(2 * count, rule.LOOKS[-1])) if trial.is_open else count
        seconds += (wanted - count + 1) * (trial.seconds / count if count else usual)  # one pair traces allocations
        if trial.is_open and not (count and trial.pairs[-1].head.is_long):
            seconds += LONG_RUN_SECONDS
    step = 10 ** max(math.floor(math.log10(SPARE * seconds)) - 1, 1)
    return int(step * math.ceil(SPARE * seconds / step))


def usual_seconds(count: int) -> tuple[float, float]:
    """What timing so many quick benchmarks takes if a change reaches few of them, and if it may reach all."""
    return 3 + 0.1 * count, 6 + 1.4 * count


def _chosen(trials: Sequence[Trial], in_overtime: bool) -> list[Trial]:
    return [each for each in trials if each.is_open and each.has_pairs_left and (each.is_suspect or not in_overtime)]
