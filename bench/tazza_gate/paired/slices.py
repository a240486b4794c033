"""How one benchmark is timed in one pair of processes."""

import functools
import itertools
import math
import statistics
from dataclasses import dataclass, replace
from typing import NamedTuple

from tazza_gate.metrics import Sample, SamplePair
from tazza_gate.paired.pairs import BASE, HEAD, Both, Pair
from tazza_gate.probe.messages import Counts, Keep, Limits, Ready, ThreadUse, Time, Timing, WatchThreads
from tazza_gate.system import affinity

ROUND_SECONDS = 2.5e-4  # quicker calls are timed in groups, so that the clock's own cost does not count
SLICE_SECONDS = 2e-3  # short, since a shared machine changes speed many times a second
USUAL_SLICES = 6  # at least. More pairs tell more than longer ones, as each has its own luck
USUAL_CALLS = 10  # at least, so that a slowdown of every few calls is seen
SLOW_SIDE_SECONDS = 2.0  # but slow calls get as few as two, to stay near this
LONG_SLICE_SECONDS = 0.02  # in a long run only the mean counts, and changing sides less often saves time
MOST_LONG_SECONDS = 10.0  # for a side's long run, unless the suite's own limit is higher: it may be repeated six times
LEAST_KEPT = 0.1  # of a slice's time, when what it lost is taken off: the clocks that tell the loss are coarse
MOST_RECOMPILING_CALLS = 3  # that count as part of the first. A benchmark may compile in every call
TICK = 1e-9  # stands for a time of zero, which has no ratio


class WarmUp(NamedTuple):
    calls: int  # in each round
    rounds: int


@dataclass(frozen=True)
class Plan:
    """A side runs `slices` slices of `rounds` rounds of `calls` calls. Both sides of a pair do the same."""

    calls: int
    rounds: int
    slices: int
    hold: bool = False  # keep the calling thread on one core
    is_solitary: bool = False  # that thread does all the work, so the other side can run on another core meanwhile
    is_exact: bool = False  # these are the very calls that the suite asked for
    warm_up: WarmUp | None = None  # if the suite declared one
    slice_seconds: float = math.inf  # on the slower side

    def resized(self, seconds: float, has_setup: bool) -> "Plan":
        """For calls that take `seconds` on the slower side."""
        calls = 1 if has_setup else math.ceil(ROUND_SECONDS / seconds)
        rounds = max(round(SLICE_SECONDS / seconds / calls), 1)
        usual = max(USUAL_SLICES, USUAL_CALLS / (calls * rounds))
        slice_seconds = seconds * calls * rounds
        slices = max(min(usual, SLOW_SIDE_SECONDS / slice_seconds), 2)
        return replace(self, calls=calls, rounds=rounds, slices=2 * int(slices / 2), slice_seconds=slice_seconds)

    def slices_for(self, seconds: float) -> int:
        """Its slices, or more if they take less than some seconds."""
        return max(self.slices, 2 * round(seconds / self.slice_seconds / 2))

    @property
    def is_frugal(self) -> bool:
        """Whether no call can be spared."""
        return self.is_exact or self.slices * self.rounds * self.calls < USUAL_CALLS


class Slice(NamedTuple):
    """The same calls on both sides, one right after the other. Its seconds are for each call."""

    order: Time
    timings: Both[Timing]

    @property
    def calls(self) -> int:
        return self.order.calls * self.order.rounds

    @property
    def has_compiled(self) -> bool:
        return any(timing.has_compiled for timing in self.timings)

    def joined(self, other: "Slice") -> "Slice":
        """Two single calls as one."""
        timings = (
            replace(a, seconds=[sum(a.seconds + b.seconds)], elapsed=a.elapsed + b.elapsed, lost=a.lost + b.lost)
            for a, b in zip(self.timings, other.timings, strict=True)
        )
        return Slice(self.order, Both(*timings))

    def mean_seconds(self, side: int, is_held: bool) -> float:
        """A held thread loses time only to other programs, so that is taken off; but a GPU works on meanwhile."""
        timing = self.timings[side]
        kept = max(1 - timing.lost / timing.elapsed, LEAST_KEPT) if is_held and not timing.uses_gpu else 1
        return max(kept * statistics.fmean(timing.seconds), TICK) / self.order.calls

    def best_seconds(self, side: int, is_held: bool) -> float:
        return min(self.mean_seconds(side, is_held), max(min(self.timings[side].seconds), TICK) / self.order.calls)


class Effort(NamedTuple):
    is_exact: bool = False  # make only the calls that the suite asks for, or else one
    is_long: bool = False  # go on for as many calls as the suite's own tool would make
    side_seconds: float = 0  # that a side's slices should add up to
    is_side_by_side: bool = False  # in a long run, the sides may run at once


def time_benchmark(pair: Pair, plan: Plan | None, effort: Effort) -> tuple[Plan, SamplePair]:
    """Time both sides, and return the plan for the next pair too."""
    if plan := plan or _exact_plan(pair.ready, effort.is_exact):
        first, early = warm_up(pair, plan)
    else:
        (plan, first), early = _fit_plan(pair), []
    # A kept result is freed outside the timing, so keeping one is the exception.
    result: Keep = "replay" if effort.is_exact else "result"  # a replay holds all of a generator's values in memory
    keep: Keep = "nothing" if plan.calls > 1 or not plan.is_frugal else result
    slices = _time(pair, Time(plan.calls, plan.rounds, keep), plan.slices_for(effort.side_seconds))
    seconds = Both(*(min(each.timings[side].elapsed / each.calls for each in slices) for side in (BASE, HEAD)))

    lacking = 0 if plan.is_exact else long_run_calls(pair.ready.asked, seconds) - sum(each.calls for each in slices)
    further = []
    if plan.is_exact and not plan.warm_up and slices[0].has_compiled:
        first = slices[0]
    if effort.is_long and lacking > 0:
        order, count = long_slices(plan, lacking, max(seconds))
        at_once = effort.is_side_by_side and plan.is_solitary and not any(x.uses_gpu for x in slices[-1].timings)
        further = [*early, *(Slice(order, x) for x in (pair.side_by_side if at_once else pair.alternate)(order, count))]
    if keep == "nothing" or further:
        pair.ask(Time(1, 1, result))  # for the test to check

    def sample(side: int) -> Sample:
        best = [each.best_seconds(side, plan.hold) for each in slices]
        timed = [*slices, *further]
        mean = statistics.fmean([each.mean_seconds(side, plan.hold) for each in timed], [each.calls for each in timed])
        first_seconds = first.mean_seconds(side, plan.hold) if first else None
        is_long, has_compiled = effort.is_long or lacking <= 0, bool(first and first.has_compiled)
        return Sample(best, mean, first_seconds=first_seconds, is_long=is_long, has_compiled=has_compiled)

    next_plan = plan if plan.is_exact else plan.resized(max(seconds), pair.ready.has_setup)
    return next_plan, SamplePair(sample(BASE), sample(HEAD))


def warm_up(pair: Pair, plan: Plan) -> tuple[Slice | None, list[Slice]]:
    """Make the first calls. Where the suite declared no warm-up, it returns the very first, and the next few.

    They are never held to a core: a thread pool that they start would size itself for one.
    """
    if plan.hold:
        pair.place(on_core=True, hold=False)
    first, early = None, []
    if plan.warm_up:
        _make_calls(pair, plan.warm_up, plan.is_exact)
    elif not plan.is_exact:
        first = _first_call(pair)
    if not plan.is_frugal:
        early = _time(pair, Time(plan.calls, math.ceil(plan.rounds / 4)), 1)
    if plan.hold:
        pair.place(on_core=True, hold=True)
    return first, early


def long_run_calls(asked: Counts | Limits, seconds: Both[float]) -> int:
    """How many calls the suite's own tool would time on head, if a call takes `seconds` on each side."""
    if isinstance(asked, Counts):
        usual, most_seconds = float(asked.rounds * asked.calls), MOST_LONG_SECONDS
    else:
        usual, most_seconds = (
            max(asked.seconds / seconds.head, asked.least_rounds),
            max(asked.seconds, MOST_LONG_SECONDS),
        )
    return int(min(usual, max(most_seconds / max(seconds), Limits.least_rounds)))


def long_slices(plan: Plan, calls: int, seconds: float) -> tuple[Time, int]:
    """A slice of a long run, and how many of them make up some calls of `seconds` each."""
    rounds = math.ceil(min(LONG_SLICE_SECONDS / seconds, calls) / plan.calls)
    return Time(plan.calls, rounds), math.ceil(calls / rounds / plan.calls)


def _exact_plan(ready: Ready, is_needed: bool) -> Plan | None:
    """The suite's own counts, if it needs them or has asked for one call: a second might do other work."""
    counts = ready.asked if isinstance(ready.asked, Counts) else None
    if not (is_needed or (counts and counts.rounds == counts.calls == 1 and not ready.has_setup)):
        return None
    counts = counts or Counts(1, 1, 0)
    return Plan(counts.calls, 1, counts.rounds, is_exact=True, warm_up=_declared_warm_up(counts))


def _declared_warm_up(asked: Counts | Limits) -> WarmUp | None:
    """The warm-up that a suite has declared by its counts, or has made itself."""
    if isinstance(asked, Limits):
        return WarmUp(1, 0) if asked.is_warm else None
    return WarmUp(asked.calls, asked.warm_up_rounds) if asked.warm_up_rounds else None


def _fit_plan(pair: Pair) -> tuple[Plan, Slice | None]:
    """Warm up, then make ever more calls until they fill a slice, and size a plan by those."""
    asked, has_setup, first = pair.ready.asked, pair.ready.has_setup, None
    pair.place(on_core=True, hold=False)
    declared = _declared_warm_up(asked)
    if declared:
        _make_calls(pair, declared)
    elif isinstance(asked, Limits) and asked.warm_up_calls:
        declared = _warm_up_within(pair, asked)
    else:
        first = _first_call(pair)
    pair.place(on_core=True, hold=False)
    for count in (4**power for power in itertools.count()):
        uses = pair.ask(WatchThreads(1, count) if has_setup else WatchThreads(count, 1))
        if (elapsed := max(use.elapsed for use in uses)) >= SLICE_SECONDS:
            break
    hold = all(map(_may_be_held, uses))
    pair.place(on_core=hold, hold=hold)
    is_solitary = hold and len(affinity.cores()) > 1 and not any(use.helpers for use in uses)
    return Plan(1, 1, 1, hold, is_solitary, warm_up=declared).resized(elapsed / count, has_setup), first


def _warm_up_within(pair: Pair, limits: Limits) -> WarmUp:
    """Warm both sides up alike, until the faster one has had the calls or the time that its own tool would give it."""
    pair.ask(Time(1, 1))  # that tool's time starts after it
    made, faster, slower, most_seconds = 0, TICK, TICK, max(limits.seconds, MOST_LONG_SECONDS)
    while made < limits.warm_up_calls:
        affordable = math.ceil(made * min(limits.seconds / faster, most_seconds / slower))
        if (calls := min(max(affordable, limits.least_rounds), limits.warm_up_calls, 2 * made + 1) - made) <= 0:
            break
        elapsed = [timing.elapsed for timing in pair.ask(Time(calls, 1))]
        made, faster, slower = made + calls, faster + min(elapsed), slower + max(elapsed)
    rounds = min(made + 1, math.ceil(slower))  # of about a second, so that none is taken for a hang
    return WarmUp(math.ceil((made + 1) / rounds), rounds)


def _make_calls(pair: Pair, calls: WarmUp, is_exact: bool = False) -> None:
    made = _time(pair, Time(calls.calls, 1), calls.rounds)
    if made and made[-1].has_compiled and not is_exact:
        _recompilations(pair)


def _first_call(pair: Pair) -> Slice:
    """Time the first call. If it compiles, the calls that go on compiling right after it are part of it."""
    (first,) = _time(pair, Time(1, 1), 1)
    return functools.reduce(Slice.joined, _recompilations(pair), first) if first.has_compiled else first


def _recompilations(pair: Pair) -> list[Slice]:
    """Make calls until one compiles nothing. The second often does, as when the first has made an optimizer's state."""
    calls = (_time(pair, Time(1, 1), 1)[0] for _ in range(MOST_RECOMPILING_CALLS))
    return list(itertools.takewhile(lambda call: call.has_compiled, calls))


def _may_be_held(use: ThreadUse) -> bool:
    """Whether holding takes no core from work that runs in parallel. If it did, a loss of that would go unseen."""
    return use.own_share > 0.5 and use.transient_share < 0.1 and use.helpers < len(affinity.cores())


def _time(pair: Pair, order: Time, count: int) -> list[Slice]:
    return [Slice(order, timings) for timings in pair.alternate(order, count)]
