"""Finds where a changed benchmark's time moved. A profiler slows the code, so it has processes of its own."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tazza_gate.metrics import shown_time
from tazza_gate.paired import blame, native_frames, stacks
from tazza_gate.paired.blame import LEAST_SHARE, Blame
from tazza_gate.paired.edits import Edits, Profiled
from tazza_gate.paired.pairs import Both, Pair, PairFactory, first_message
from tazza_gate.paired.schedule import OUT_OF_TIME, Budget
from tazza_gate.paired.slices import Plan, long_run_calls, long_slices, warm_up
from tazza_gate.paired.stacks import Stacks
from tazza_gate.paired.trial import Trial
from tazza_gate.probe.messages import Parts, Profile, Profiler
from tazza_gate.result import Benchmark, Flame, Move

PROFILED_PAIRS = 3  # at most, so that one process's luck does not name a function
BEYOND_LUCK = 0.2  # of a function's own time. A larger move needs no second pair
PROFILED_SECONDS = 0.035  # of a side's slices in each pair
SAMPLED_SECONDS, SAMPLED_SLICES = 0.3, 20  # likewise. Samples must be many to show a small change
MOST_PROFILED_SLICES = 40  # bounds the cost of a suite that declares many rounds
MOST_EVENTS = 1_500_000  # calls and returns that a side may trace in a pair, which takes a second or two
UNEVEN = 0.05  # of the time that tracing adds: so much may differ between two processes
MOST_EXPLAINED = 50  # as many as a report shows in full. Each costs a second or so
ENOUGH = {"operators": 0.25, "tracing": 0.5, "sampling": 0.5}  # of the change, to need no other profiler
UNSEEN = "under the profiler, no function of the calling thread took longer by enough to account for it"


class Finding(NamedTuple):
    """What one profiler shows."""

    moved: list[Move]
    flame: Flame
    share: float  # of the measured change, that those account for
    is_enough: bool

    @property
    def is_beyond_luck(self) -> bool:
        large = [each for each in self.moved if blame.size(each) > BEYOND_LUCK * min(each.base, each.head)]
        return self.is_enough and large == self.moved


def explain(
    factory: PairFactory,
    trials: Sequence[Trial],
    plans: Mapping[str, Plan],
    budget: Budget,
    tell: Callable[[str], None],
) -> None:
    """Profile the benchmarks whose time changed. Each gets its `moved` and its `flames`, or else says why not."""
    changed = sorted((each.benchmark for each in trials if _has_changed(each.benchmark)), key=_gravity)
    if not changed:
        return
    edits, spy = Edits(factory.sides), native_frames.Spy()
    studies = {each.name: Study(each, plans[each.name], edits) for each in changed[:MOST_EXPLAINED]}
    waiting = dict.fromkeys(studies)

    def profile(name: str, pair: Pair) -> bool:
        tell(f"profiling what changed: {len(waiting)} left")
        studies[name].add(pair, spy)
        return True

    for visit in (visit for _ in range(PROFILED_PAIRS) for visit in factory.visit(list(waiting), profile)):
        study = studies[visit.name]
        if not visit.found:
            study.why_none = f"it failed under the profiler: {first_message(visit.endings)}"
        if (finding := study.best()) and finding.is_beyond_luck:
            del waiting[visit.name]
        if budget.is_spent():
            break
    for benchmark in changed[MOST_EXPLAINED:]:
        _leave_out(benchmark, f"only the {MOST_EXPLAINED} largest changes are; select it alone")
    for study in studies.values():
        study.fill_in()


class Study:
    """One benchmark's profiles. The profilers are tried in turn, until one accounts for the change."""

    def __init__(self, benchmark: Benchmark, plan: Plan, edits: Edits) -> None:
        self.benchmark, self.plan, self.edits = benchmark, plan, edits
        self.calls_of = shown_time(benchmark.causes).profiled
        self.sign = -1 if benchmark.verdict == "faster" else 1
        self.change = abs((benchmark.head_seconds or 0) - (benchmark.base_seconds or 0))
        self.is_repeatable = self.calls_of != "first call" and not plan.is_exact
        self.profilers: list[Profiler] = ["operators", "tracing", "sampling"]  # that are still worth a try
        self.profiles: dict[Profiler, list[Both[Profiled]]] = defaultdict(list)
        self.findings: dict[Profiler, Finding] = {}
        self.calls: Both[Stacks] = Both({}, {})  # their counts, if they were traced
        self.native: Both[Stacks] | str | None = None  # samples, or why there are none though they would help
        self.why_none = OUT_OF_TIME

    def add(self, pair: Pair, spy: native_frames.Spy) -> None:
        """Profile in one more pair."""
        if self.calls_of != "first call":
            warm_up(pair, self.plan)
        for by in list(self.profilers):
            replies, failure = self._take(pair, by)
            if failure:
                self.why_none = failure
            else:
                self.profiles[by] += replies
                self.findings[by] = self._find(by)
                if self.findings[by].is_enough:
                    break
            if failure or (not self.is_repeatable and by != self.profilers[-1]):
                self.profilers.remove(by)
            if not self.is_repeatable and not (failure and by == "operators"):  # its calls are used up
                break
        if self.native is None and (best := self.best()) and best.flame.of == "functions":
            seconds = self._typical(next(by for by, each in self.findings.items() if each is best))
            if native_frames.would_help(seconds, self.sign, self.edits):
                self.native = spy.sample(pair, self.plan, self.edits) if self.is_repeatable else native_frames.NO_REPEAT

    def best(self) -> Finding | None:
        findings = list(self.findings.values())
        return next((x for x in findings if x.is_enough), max(findings, key=lambda x: x.share, default=None))

    def fill_in(self) -> None:
        benchmark, best = self.benchmark, self.best()
        if not best:
            _leave_out(benchmark, self.why_none)
            return
        benchmark.moved, benchmark.flames = best.moved if best.share >= LEAST_SHARE else [], [best.flame]
        if isinstance(self.native, str):
            benchmark.undrawn = f"Native frames are missing, because {self.native}"
        elif self.native:
            native_frames.fill_in(benchmark, self.native, self.edits, self.calls)
        benchmark.unexplained = UNSEEN if benchmark.rises and not benchmark.moved else ""

    def _take(self, pair: Pair, by: Profiler) -> tuple[list[Both[Profiled]], str]:
        """Adjacent profiles of the calls that the benchmark's figures are about, or why there are none."""
        order, count = self._order(pair, by)
        replies = [pair.ask(order)]
        events = max(sum(part.events for part in each.parts) for each in replies[0]) * order.calls * order.rounds
        if by == "tracing":
            self.calls = Both(*(each.calls for each in self._named(replies)))
        is_dear = events * count > MOST_EVENTS and self.is_repeatable
        if not (is_dear or any(each.failure for each in replies[0])):
            replies += pair.alternate(order, count - 1)
        if failure := next((each.failure for both in replies for each in both if each.failure), "") or is_dear:
            return [], failure if isinstance(failure, str) else "it makes too many calls to trace"
        is_one = self.calls_of == "long run"  # a rare cost is in few slices, so they make one profile
        return [self._named(replies)] if is_one else [self._named([each]) for each in replies], ""

    def _order(self, pair: Pair, by: Profiler) -> tuple[Profile, int]:
        """A slice, and how many of them to profile."""
        plan, seconds = self.plan, self.benchmark.base_seconds or 1
        if self.calls_of == "first call":
            return Profile(1, 1, by), 1
        if self.calls_of == "long run" and not plan.is_exact:
            calls = long_run_calls(pair.ready.asked, Both(seconds, seconds))
            order, count = long_slices(plan, max(calls, plan.calls * plan.rounds * plan.slices), seconds)
            return Profile(order.calls, order.rounds, by), count
        if by == "sampling" and not plan.is_exact:
            joined = math.ceil(SAMPLED_SECONDS / SAMPLED_SLICES / plan.slice_seconds)
            return Profile(plan.calls, plan.rounds * joined, by), plan.slices_for(SAMPLED_SECONDS / joined)
        return Profile(plan.calls, plan.rounds, by), min(plan.slices_for(PROFILED_SECONDS), MOST_PROFILED_SLICES)

    def _named(self, replies: Sequence[Both[Parts]]) -> Both[Profiled]:
        """The mean of some profiles. The same cost of tracing is taken off both sides, so that it cancels out."""
        event_seconds = min(each.event_seconds for each in replies[0])
        by_side = zip(zip(*replies, strict=True), self.edits.sides, strict=True)
        return Both(*itertools.starmap(lambda parts, side: self.edits.named(parts, side, event_seconds), by_side))

    def _typical(self, by: Profiler) -> Both[Stacks]:
        seconds = [Both(base.seconds, head.seconds) for base, head in self.profiles[by]]
        return stacks.typical(seconds, by_mean=self.calls_of == "long run")

    def _find(self, by: Profiler) -> Finding:
        profiles, seconds = self.profiles[by], self._typical(by)
        blamed = Blame.of(seconds, self.calls, self.edits.own, self.edits.edited)
        by_function = [Both(*(blamed.by_function(each.seconds) for each in both)) for both in profiles]
        found = blame.moved(by_function, self.sign, by_mean=self.calls_of == "long run")
        base, head = (blamed.by_function(each.overhead) for each in profiles[0])

        def is_sure(move: Move) -> bool:
            """Whether the time that tracing adds cannot have made it."""
            old, new = base.get(move.name, 0), head.get(move.name, 0)
            return blame.size(move) > self.sign * (new - old) + UNEVEN * new

        moved = list(map(blamed.detailed, itertools.takewhile(is_sure, found)))
        if by == "operators":  # a part may be named as "module: operator"
            moved = [replace(each, module=each.name.rpartition(": ")[0]) for each in moved]
        share = sum(map(blame.size, moved)) / (self.change or math.inf)
        flame = Flame("operators" if by == "operators" else "functions", stacks.frames(_split(seconds, by)))
        return Finding(moved, flame, share, share >= ENOUGH[by])


def _split(seconds: Both[Stacks], by: Profiler) -> Both[Stacks]:
    """Make a stack of each part that is named as "module.path: operator"."""

    def stack_of(name: str) -> stacks.Stack:
        module, _, operator = name.rpartition(": ")
        return (*filter(None, module.split(".")), operator)

    return (
        Both(*({stack_of(x[0]): own for x, own in side.items()} for side in seconds)) if by == "operators" else seconds
    )


def _has_changed(benchmark: Benchmark) -> bool:
    return benchmark.verdict == "faster" or bool(benchmark.rises)


def _leave_out(benchmark: Benchmark, why: str) -> None:
    if benchmark.rises:
        benchmark.unexplained = f"it was not profiled, because {why}"
    else:
        benchmark.undrawn = f"It was not profiled, because {why}"


def _gravity(benchmark: Benchmark) -> tuple[bool, float]:
    """Sorts the largest slowdown first, and speedups last."""
    return benchmark.verdict == "faster", -abs(math.log(benchmark.ratio or 1))
