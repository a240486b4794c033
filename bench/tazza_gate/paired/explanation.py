"""Finds where a changed benchmark's time moved. A profiler slows the code, so it has processes of its own."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence

from tazza_gate.checkout.side import INSTALLED, Side
from tazza_gate.metrics import MEAN_CALL, METRICS
from tazza_gate.paired import rule
from tazza_gate.paired.pairs import Both, Pair, PairFactory
from tazza_gate.paired.schedule import Budget
from tazza_gate.paired.slices import USUAL_SLICES, Plan, warm_up
from tazza_gate.probe.messages import Parts, Profile
from tazza_gate.result import Benchmark, Difference

PROFILED_PAIRS = 3  # so that one process's luck does not name a function
MOST_PROFILED_SLICES = 4 * USUAL_SLICES  # bounds the cost of a suite that declares many rounds
MOST_EXPLAINED, MOST_PARTS = 12, 5  # a reader gets through no more, and each benchmark costs time
LEAST_SHARE = 0.1  # of the whole move. A part with less explains nothing

Seconds = Mapping[str, float]  # by part


def explain(factory: PairFactory, benchmarks: Sequence[Benchmark], plans: Mapping[str, Plan], budget: Budget) -> None:
    """Profile the benchmarks whose time changed most, and fill in their `moved`."""
    changed = [each for each in benchmarks if each.verdict == "faster" or _takes_longer(each)]
    gravest_first = sorted(changed, key=lambda each: (each.verdict == "faster", -abs(math.log(each.ratio or 1))))
    chosen = gravest_first[:MOST_EXPLAINED]
    profiles: dict[str, list[Both[Seconds]]] = {each.name: [] for each in changed if each in chosen}

    def profile(name: str, pair: Pair) -> None:
        plan, sides = plans[name], factory.sides
        warm_up(pair, plan)
        for base, head in pair.alternate(Profile(plan.calls, plan.rounds), min(plan.slices, MOST_PROFILED_SLICES)):
            profiles[name].append(Both(_by_name(base, sides.base), _by_name(head, sides.head)))

    for _ in range(PROFILED_PAIRS):
        if any(budget.is_spent() for _ in factory.visit(list(profiles), profile)):
            break
    for benchmark in chosen:
        if adjacent := profiles[benchmark.name]:
            parts = moved(adjacent, -1 if benchmark.verdict == "faster" else 1, MEAN_CALL.name in benchmark.causes)
            measured = abs((benchmark.head_seconds or 0) - (benchmark.base_seconds or 0))
            if sum(abs(part.head - part.base) for part in parts) >= LEAST_SHARE * measured:  # or the profiler hid it
                benchmark.moved = parts


def moved(profiles: Sequence[Both[Seconds]], sign: int, by_mean: bool) -> list[Difference]:
    """The parts that account for a change in the direction of `sign`, from adjacent profiles of base and head."""
    parts = []
    for name in dict.fromkeys(name for both in profiles for profile in both for name in profile):
        moves = [head.get(name, 0.0) - base.get(name, 0.0) for base, head in profiles]
        move = rule.Estimate.of(moves, 0 if by_mean else rule.TRIM)
        if sign * move.value > (move.margin(rule.MISSES) if len(moves) > 3 else 0):
            before = (statistics.fmean if by_mean else statistics.median)([base.get(name, 0.0) for base, _ in profiles])
            parts.append(Difference(name, before, max(before + move.value, 0.0)))
    parts.sort(key=lambda part: -abs(part.head - part.base))
    whole = sum(abs(part.head - part.base) for part in parts)
    return [part for part in parts if abs(part.head - part.base) >= LEAST_SHARE * whole][:MOST_PARTS] or parts[:1]


def _takes_longer(benchmark: Benchmark) -> bool:
    return any(METRICS[cause].unit == "s" for cause in benchmark.causes)


def _by_name(profile: Parts, side: Side) -> Seconds:
    """Sum a profile by names that are the same on both sides: they hold no line number and no folder of a side."""
    seconds: dict[str, float] = defaultdict(float)
    for part in profile.parts:
        file = part.file.removeprefix(f"{side.tree}/")
        for folder in (*INSTALLED, f"/python{side.python.version.rpartition('.')[0]}/", f"{side.folder}/"):
            file = file.rpartition(folder)[2]
        seconds[f"{part.name} ({file})" if part.file else part.name] += part.seconds
    return seconds
