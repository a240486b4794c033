"""How one benchmark is timed in one pair of processes."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tazza_gate.metrics import Sample, SamplePair
from tazza_gate.paired.pairs import Pair
from tazza_gate.probe.messages import ThreadUse, Time, Timing, WatchThreads
from tazza_gate.system import affinity

ROUND_SECONDS = 2.5e-4  # quicker calls are timed in groups, so that the clock's own cost does not count
SLICE_SECONDS = 2e-3  # short, since a shared machine changes speed many times a second
SIDE_SECONDS = 0.035  # what a side's slices add up to. More pairs tell more than longer ones, as each has its own luck
USUAL_SLICES = 10  # at least, so that a slowdown of every few calls is seen
SLOW_SIDE_SECONDS = 2.0  # but slow calls get as few as two, to stay near this
LEAST_KEPT = 0.1  # of a slice's time, when what it lost is taken off: the clocks that tell the loss are coarse
TICK = 1e-9  # stands for a time of zero, which has no ratio


@dataclass(frozen=True)
class Plan:
    """A side runs `slices` slices of `rounds` rounds of `calls` calls. Both sides of a pair do the same."""

    calls: int
    rounds: int
    slices: int
    hold: bool = False  # keep the calling thread on one core
    declared_warm_ups: int | None = None  # set for exactly the calls that the suite asked for

    @classmethod
    def sized(cls, seconds: float, has_setup: bool, hold: bool) -> "Plan":
        """For calls that take `seconds` on the slower side."""
        calls = 1 if has_setup else math.ceil(ROUND_SECONDS / seconds)
        rounds = max(round(SLICE_SECONDS / seconds / calls), 1)
        slices = max(SIDE_SECONDS / (seconds * calls * rounds), min(USUAL_SLICES, SLOW_SIDE_SECONDS / seconds), 2)
        return cls(calls, rounds, 2 * int(slices / 2), hold)

    @property
    def is_frugal(self) -> bool:
        """Whether no call can be spared."""
        return self.declared_warm_ups is not None or self.slices < USUAL_SLICES


def time_benchmark(pair: Pair, plan: Plan | None, as_declared: bool, effort: int) -> tuple[Plan, SamplePair]:
    """Time both sides, and return the plan for the next pair too. `effort` multiplies the slices."""
    declared, has_setup = pair.ready.declared, pair.ready.has_setup
    is_one_shot = declared and declared.rounds == declared.calls == 1 and not has_setup
    if plan is None and declared and (as_declared or is_one_shot):  # a second call might do other work
        plan = Plan(declared.calls, 1, declared.rounds, declared_warm_ups=declared.warm_up_rounds)
    if plan is None:
        plan = _fit_plan(pair)
    else:
        warm_up(pair, plan)
    keep = plan.is_frugal and plan.calls == 1  # a kept result is freed outside the timing, so it is the exception
    slices = pair.alternate(Time(plan.calls, plan.rounds, keep), plan.slices * (1 if plan.is_frugal else effort))
    if not keep:
        pair.ask(Time(1, 1, keep=True))  # for the test to check
    by_side = list(zip(*slices, strict=True))
    samples = SamplePair(*(_sample(timings, plan) for timings in by_side))
    if plan.declared_warm_ups is None:
        slower = max(min(timing.elapsed for timing in timings) for timings in by_side)
        plan = Plan.sized(slower / plan.calls / plan.rounds, has_setup, plan.hold)
    return plan, samples


def warm_up(pair: Pair, plan: Plan) -> None:
    """Make the first calls. They are never held to a core: a thread pool that they start would size itself for one."""
    if plan.hold:
        pair.place(on_core=True, hold=False)
    pair.alternate(Time(plan.calls, plan.rounds), 1 if plan.declared_warm_ups is None else plan.declared_warm_ups)
    if plan.hold:
        pair.place(on_core=True, hold=True)


def _fit_plan(pair: Pair) -> Plan:
    """Warm up with ever more calls until they fill a slice, and size a plan by those."""
    has_setup = pair.ready.has_setup
    pair.place(on_core=True, hold=False)
    pair.ask(Time(1, 1))  # it may compile, or fill caches
    pair.place(on_core=True, hold=False)
    for count in (4**power for power in itertools.count()):
        uses = pair.ask(WatchThreads(1, count) if has_setup else WatchThreads(count, 1))
        if (elapsed := max(use.elapsed for use in uses)) >= SLICE_SECONDS:
            break
    hold = all(map(_may_be_held, uses))
    pair.place(on_core=hold, hold=hold)
    return Plan.sized(elapsed / count, has_setup, hold)


def _may_be_held(use: ThreadUse) -> bool:
    """Whether holding takes no core from work that runs in parallel. If it did, a loss of that would go unseen."""
    return use.own_share > 0.5 and use.transient_share < 0.1 and use.helpers < len(affinity.cores())


def _sample(timings: Sequence[Timing], plan: Plan) -> Sample:
    best, means = zip(*(_per_call(timing, plan) for timing in timings), strict=True)
    return Sample(best, statistics.fmean(means))


def _per_call(timing: Timing, plan: Plan) -> tuple[float, float]:
    """A slice's best and mean seconds.

    A held thread loses time only to other programs, so that is taken off; but a GPU works on while the thread is away.
    """
    kept = max(1 - timing.lost / timing.elapsed, LEAST_KEPT) if plan.hold and not timing.uses_gpu else 1
    mean = max(kept * statistics.fmean(timing.seconds), TICK)
    return max(min(mean, *timing.seconds), TICK) / plan.calls, mean / plan.calls
