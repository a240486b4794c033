"""Finds where a changed benchmark's time moved. A profiler slows the code, so it has processes of its own."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from tazza_gate.checkout.side import INSTALLED, Side
from tazza_gate.metrics import shown_time
from tazza_gate.paired import rule
from tazza_gate.paired.pairs import Both, Pair, PairFactory, first_message
from tazza_gate.paired.schedule import OUT_OF_TIME, Budget
from tazza_gate.paired.slices import Plan, long_run_calls, long_slices, warm_up
from tazza_gate.paired.trial import Trial
from tazza_gate.probe.messages import Parts, Profile
from tazza_gate.result import Benchmark, Move

PROFILED_PAIRS = 3  # so that one process's luck does not name a function
PROFILED_SECONDS = 0.035  # of a side's slices in each pair
MOST_PROFILED_SLICES = 40  # bounds the cost of a suite that declares many rounds
MOST_EXPLAINED, MOST_PARTS = 12, 5  # a reader gets through no more, and each benchmark costs time
LEAST_SHARE = 0.1  # of the whole move. A part with less explains nothing
UNSEEN = "under the profiler, no function of the calling thread took longer by enough to account for it"

Seconds = Mapping[str, float]  # by part


def explain(
    factory: PairFactory,
    trials: Sequence[Trial],
    plans: Mapping[str, Plan],
    budget: Budget,
    tell: Callable[[str], None],
) -> None:
    """Profile the benchmarks whose time changed most. Each gets its `moved`, or else says why not in `unexplained`."""
    changed = {each.name: each for each in trials if each.benchmark.verdict == "faster" or each.benchmark.rises}
    chosen = set(sorted(changed, key=lambda name: _gravity(changed[name].benchmark))[:MOST_EXPLAINED])
    profiles: dict[str, list[Both[Seconds]]] = {name: [] for name in changed if name in chosen}
    reasons = dict.fromkeys(changed.keys() - chosen, f"only the {MOST_EXPLAINED} largest changes are; select it alone")
    left = itertools.count(PROFILED_PAIRS * len(profiles), -1)

    def profile(name: str, pair: Pair) -> bool:
        tell(f"profiling what changed: {next(left)} profile(s) left")
        profiles[name] += _profile(pair, plans[name], changed[name].benchmark)
        return True

    for visit in (visit for _ in range(PROFILED_PAIRS) for visit in factory.visit(list(profiles), profile)):
        if not visit.found:
            reasons[visit.name] = f"it failed under the profiler: {first_message(visit.endings)}"
        if budget.is_spent():
            break
    for name, trial in changed.items():
        _fill_in(trial.benchmark, profiles.get(name, []), reasons.get(name, OUT_OF_TIME))


def _fill_in(benchmark: Benchmark, profiles: Sequence[Both[Seconds]], why_none: str) -> None:
    by_mean = shown_time(benchmark.causes).profiled == "long run"
    parts = moved(profiles, -1 if benchmark.verdict == "faster" else 1, by_mean)
    measured = abs((benchmark.head_seconds or 0) - (benchmark.base_seconds or 0))
    if parts and sum(abs(part.head - part.base) for part in parts) >= LEAST_SHARE * measured:
        benchmark.moved, benchmark.unexplained = parts, ""
    elif benchmark.rises:
        benchmark.unexplained = UNSEEN if profiles else f"it was not profiled, because {why_none}"


def _profile(pair: Pair, plan: Plan, benchmark: Benchmark) -> list[Both[Seconds]]:
    """Adjacent profiles of both sides, of the calls that the benchmark's figures are about."""

    def named(profiles: Sequence[Both[Parts]]) -> Both[Seconds]:
        return Both(*map(_by_name, zip(*profiles, strict=True), pair.factory.sides))

    calls_of = shown_time(benchmark.causes).profiled
    if calls_of == "first call":
        return [named([pair.ask(Profile(1, 1))])]
    warm_up(pair, plan)
    if calls_of == "long run" and not plan.is_exact:  # a rare cost is in few slices, so they make one profile
        seconds = benchmark.base_seconds or 1
        calls = max(long_run_calls(pair.ready.asked, Both(seconds, seconds)), plan.calls * plan.rounds * plan.slices)
        order, count = long_slices(plan, calls, seconds)
        return [named(pair.alternate(Profile(order.calls, order.rounds), count))]
    slices = pair.alternate(
        Profile(plan.calls, plan.rounds), min(plan.slices_for(PROFILED_SECONDS), MOST_PROFILED_SLICES)
    )
    return [named(slices)] if calls_of == "long run" else [named([each]) for each in slices]


def moved(profiles: Sequence[Both[Seconds]], sign: int, by_mean: bool) -> list[Move]:
    """The parts that account for a change in the direction of `sign`, from adjacent profiles of base and head."""
    parts = []
    for name in dict.fromkeys(name for both in profiles for profile in both for name in profile):
        moves = [head.get(name, 0.0) - base.get(name, 0.0) for base, head in profiles]
        move = rule.Estimate.of(moves, 0 if by_mean else rule.TRIM)
        if sign * move.value > (move.margin(rule.MISSES) if len(moves) > 3 else 0):
            before = (statistics.fmean if by_mean else statistics.median)([base.get(name, 0.0) for base, _ in profiles])
            is_gone = all(name not in head for _, head in profiles)
            parts.append(Move(name, before, 0.0 if is_gone else max(before + move.value, 0.0)))
    parts.sort(key=lambda part: -abs(part.head - part.base))
    whole = sum(abs(part.head - part.base) for part in parts)
    return [part for part in parts if abs(part.head - part.base) >= LEAST_SHARE * whole][:MOST_PARTS] or parts[:1]


def _gravity(benchmark: Benchmark) -> tuple[bool, float]:
    """Sorts the largest slowdown first, and speedups last."""
    return benchmark.verdict == "faster", -abs(math.log(benchmark.ratio or 1))


def _by_name(profiles: Sequence[Parts], side: Side) -> Seconds:
    """The mean of some profiles, by names that are the same on both sides: they hold no line and no side's folder."""
    seconds: dict[str, float] = defaultdict(float)
    for part in (part for profile in profiles for part in profile.parts):
        file = part.file.removeprefix(f"{side.tree}/")
        for folder in (*INSTALLED, f"/python{side.python.version.rpartition('.')[0]}/", f"{side.folder}/"):
            file = file.rpartition(folder)[2]
        seconds[f"{part.name} ({file})" if part.file else part.name] += part.seconds / len(profiles)
    return seconds
