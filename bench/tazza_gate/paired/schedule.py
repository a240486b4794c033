"""Decides which benchmarks get another pair, until all are decided or the time is up."""

import math
import statistics
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from tazza_gate.metrics import SamplePair
from tazza_gate.paired import rule
from tazza_gate.paired.trial import Reach, Trial

OVERTIME = 0.5  # of the budget, allowed beyond it to judge what looks slower and to explain a late verdict
FEW = 12  # benchmarks take about as long to time as a pair takes to start, so they are neither ranked nor put off
MANY = 50  # benchmarks can be judged in full within about a minute, so they are even if the gate has failed
URGENT_PAIRS = 20  # a suspect that so many have not decided lies near the line, and no longer holds the others up
STUBBORN_PAIRS = 8  # a trial that so many have not decided may take many more, so its memory is looked at first
LONG_RUN_SECONDS = 1.2  # a second of calls on both sides at once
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


@dataclass
class Schedule:
    trials: Sequence[Trial]
    suite_size: int  # the benchmarks that share the false alarms, those of other shards included
    budget: Budget
    may_hurry: bool = False  # one regression fails the gate, since no trailer could accept it
    tell: Callable[[str], None] = lambda _: None
    foresee: Callable[[Sequence[Trial]], None] = lambda _: None  # is given the stubborn trials, once each
    told_at: float = -math.inf  # in seconds of the budget

    def run(self, sample: SampleOnce) -> None:
        """Measure the trials, and fill in the benchmarks of those that are not withdrawn, even after an interrupt."""
        why_stopped = "the gate was interrupted"
        try:
            for in_overtime in (False, True):
                while (chosen := self._chosen(in_overtime)) and not self.budget.is_spent(in_overtime):
                    self._run_pair(chosen, sample, in_overtime)
                    if not self.budget.is_spent(in_overtime):
                        self.foresee([each for each in chosen if each.is_open and len(each.pairs) == STUBBORN_PAIRS])
            why_stopped = OUT_OF_TIME
        finally:
            terms = self._terms()
            for trial in self.trials:
                if trial.is_open:
                    trial.look(terms, is_last=True)
                if not trial.is_withdrawn:
                    trial.write_up(why_stopped)

    def _chosen(self, in_overtime: bool) -> list[Trial]:
        """The trials for the next pair: the most urgent ones, or all if the others would not hold those up for long."""
        waiting = [x for x in self.trials if x.is_open and x.has_pairs_left and (x.is_suspect or not in_overtime)]
        if sum(not each.pairs or each.lacks_long_run for each in waiting) <= FEW:
            return waiting
        first = min(map(_urgency, waiting))
        return [each for each in waiting if _urgency(each) == first]

    def _run_pair(self, chosen: Sequence[Trial], sample: SampleOnce, in_overtime: bool) -> None:
        terms = self._terms()
        self._tell_progress()
        for trial, samples in sample(chosen):
            if samples:
                trial.pairs.append(samples)
                if _is_time_to_look(trial):
                    trial.look(terms, is_last=False)
                if self.may_hurry and trial.decision.causes and trial.decision.is_settled:
                    self._hurry(terms)
            if self.budget.is_spent(in_overtime):
                return
            self._tell_progress()

    def _terms(self) -> rule.Terms:
        """Other shards are taken to be as unsteady as this one, and the early looks' false alarms are shared too."""
        shards = self.suite_size / max(len(self.trials), 1)
        return rule.Terms(self.suite_size, shards * (1 + sum(each.is_unsteady for each in self.trials)) - 1)

    def _hurry(self, terms: rule.Terms) -> None:
        """The gate's verdict can no longer change, so a large suite gets only a quick look, but for a few."""
        self.may_hurry = False
        seen = [each for each in self.trials if each.reach == Reach.SEEN]
        kept = {each.name for each in (self.trials if len(self.trials) <= MANY else seen[:FEW])}
        for trial in (each for each in self.trials if each.name not in kept and each.is_open):
            trial.is_hurried = True
            if _is_time_to_look(trial):
                trial.look(terms, is_last=False)

    def _tell_progress(self) -> None:
        """It goes through all the trials, so it does that only once a second."""
        if (spent := self.budget.spent) >= self.told_at + 1:
            self.told_at, left = spent, sum(each.is_open for each in self.trials)
            seconds = min(seconds_left(self.trials), max(self.budget.seconds - spent, 0))
            duration = f"{seconds / 60:.0f} min" if seconds > 100 else f"{5 * math.ceil(seconds / 5 or 1)} s"
            measured = sum(bool(each.pairs) for each in self.trials)  # the first one's cost is mostly the start
            estimate = f", about {duration}" if measured >= min(len(self.trials), 3) else ""
            self.tell(f"timing: {left:,} of {len(self.trials):,} left{estimate}")


def seconds_left(trials: Sequence[Trial]) -> float:
    """What the open trials will probably still take, going by what their pairs have cost."""
    costs = [trial.seconds / len(trial.pairs) for trial in trials if trial.pairs and not trial.is_withdrawn]
    usual = statistics.median(costs or [0])
    seconds = 0.0
    for trial in (each for each in trials if each.is_open):
        count = len(trial.pairs)
        first_look = rule.LOOKS[0] if trial.is_full or count > 2 else 2 if trial.is_hurried else 3  # on average
        wanted = first_look if count < first_look else min(2 * count, rule.LOOKS[-1])
        seconds += (wanted - count) * (trial.seconds / count if count else usual)
        seconds += LONG_RUN_SECONDS * trial.lacks_long_run
    return seconds


def budget_needed(trials: Sequence[Trial], spent: float) -> int:
    """A budget that would probably see the trials through. A third more goes on tracing allocations."""
    seconds = SPARE * (spent + seconds_left(trials)) * 4 / 3
    step = 10 ** max(math.floor(math.log10(seconds)) - 1, 1)
    return int(step * math.ceil(seconds / step))


def usual_seconds(count: int) -> tuple[float, float]:
    """What timing so many quick benchmarks takes if a change reaches few of them, and if it may reach all."""
    return 3 + 0.2 * count, 6 + (0.2 + LONG_RUN_SECONDS) * count


def _urgency(trial: Trial) -> int:
    """Suspects come first, then those that have had no pair, the nearest to the change first, and then the rest."""
    if (trial.is_suspect or trial.decision.causes) and len(trial.pairs) < URGENT_PAIRS:
        return -1
    return len(Reach) if trial.pairs else trial.reach


def _is_time_to_look(trial: Trial) -> bool:
    """The screen looks after every pair. It fails nothing, so it spends none of the false alarms."""
    return len(trial.pairs) < rule.LOOKS[0] or len(trial.pairs) in rule.LOOKS
