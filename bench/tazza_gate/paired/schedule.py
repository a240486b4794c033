"""Decides which benchmarks get another pair, until all are decided or the time is up."""

import math
import time
from collections.abc import Callable, Iterable, Sequence

from tazza_gate.metrics import TYPICAL_CALL, SamplePair
from tazza_gate.paired import rule
from tazza_gate.paired.trial import Trial

OVERTIME = 0.5  # of the budget, allowed beyond it to judge what looks slower and to explain a late verdict

# Takes one pair of processes through some trials. It gives None for one that was withdrawn, or is to be done again.
SampleOnce = Callable[[Sequence[Trial]], Iterable[tuple[Trial, SamplePair | None]]]


class Budget:
    def __init__(self, seconds: float, clock: Callable[[], float] = time.monotonic) -> None:
        self.seconds, self.clock, self.start = seconds, clock, clock()

    def is_spent(self, with_overtime: bool = True) -> bool:
        return self.clock() - self.start >= self.seconds * (1 + with_overtime * OVERTIME)


def run_trials(trials: Sequence[Trial], suite_size: int, sample: SampleOnce, is_spent: Callable[[bool], bool]) -> None:
    """Measure the trials, and fill in the benchmarks of those that are not withdrawn."""
    for in_overtime, wants_more in ((False, _has_pairs_left), (True, _is_unproven_suspect)):
        while (chosen := [each for each in trials if each.is_open and wants_more(each)]) and not is_spent(in_overtime):
            for trial, samples in sample(chosen):
                if samples:
                    trial.pairs.append(samples)
                    if len(trial.pairs) in rule.LOOKS:
                        trial.look(suite_size, is_last=False)
                if is_spent(in_overtime):
                    break
    for trial in trials:
        if trial.is_open:
            trial.look(suite_size, is_last=True)
        if not trial.is_withdrawn:
            trial.write_up()


def _has_pairs_left(trial: Trial) -> bool:
    return len(trial.pairs) < rule.LOOKS[-1]


def _is_unproven_suspect(trial: Trial) -> bool:
    """Whether every pair so far was over the threshold, but they are too few for a verdict."""
    limit, readings = math.log1p(trial.thresholds[TYPICAL_CALL.name]), TYPICAL_CALL.read(trial.pairs)
    return 0 < len(readings) < rule.LOOKS[0] and all(reading.change > limit for reading in readings)
