"""What is looked at after timing, since the tools for it slow the code: allocations, and where the time moved."""

import math
import statistics
from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from tazza_gate.checkout.side import INSTALLED, Side
from tazza_gate.paired import rule
from tazza_gate.paired.pair import Rig, Turns
from tazza_gate.paired.slices import USUAL_SLICES, Plan, warm_up
from tazza_gate.paired.trial import Case
from tazza_gate.result import Change

PEAKS = {"peak_bytes": "allocated in calls", "gpu_bytes": "on the GPU"}
TRACED_CALLS = 5
MAX_TRACED_SECONDS = 1.0  # tracing can make a call ten times slower
CONFIRMATIONS = 6  # pairs that must all show a rise in allocations
PROFILED_PAIRS = 3
MOST_EXPLAINED, MOST_PARTS = 12, 5
LEAST_SHARE = 0.1  # of the whole move

Parts = Mapping[str, float]


def trace(rig: Rig, cases: Sequence[Case], plans: Mapping[str, Plan], is_late: Callable[[], bool]) -> None:
    """Gate the peak of what the first calls allocate. The machine adds no noise to it, so one pair can clear it."""
    suspects = {each.benchmark.name: each for each in cases if (each.benchmark.head_seconds or 0) < MAX_TRACED_SECONDS}
    risen = {name: set(PEAKS.values()) for name in suspects}  # in every pair so far

    def work(name: str, turns: Turns) -> list[Change]:
        plan = plans[name]
        turns.place(core=plan.hold, hold=False)
        calls = min(plan.calls * plan.rounds, TRACED_CALLS)
        base, head = turns.alternate(1, "trace", calls=calls)[0]
        found = [Change(label, base[key], head[key]) for key, label in PEAKS.items()]
        return found if base["gpu_bytes"] or head["gpu_bytes"] else found[:1]

    for _ in range(CONFIRMATIONS):
        for name, peaks, _ in rig.visit(list(suspects), work):
            case = suspects.pop(name)
            if peaks:
                memory = case.benchmark.memory
                memory[:] = [*(each for each in memory if each.name not in PEAKS.values()), *peaks]
                risen[name] &= {each.name for each in peaks if _has_risen(each, case.memory_threshold)}
                if risen[name] and "memory" not in case.benchmark.causes:
                    suspects[name] = case
            if is_late():
                rig.shortcomings.add("the time budget ran out before all allocations were traced")
                return
    for name, case in suspects.items():
        case.benchmark.verdict, case.benchmark.note = "slower", ""
        case.benchmark.causes.append("memory")
        case.benchmark.memory.sort(key=lambda each: each.name not in risen[name])


def _has_risen(peak: Change, threshold: float) -> bool:
    return math.log(max(peak.head, 1) / max(peak.base, 1)) > rule.memory_limit(peak.base, threshold)


def explain(rig: Rig, cases: Sequence[Case], plans: Mapping[str, Plan], is_late: Callable[[], bool]) -> None:
    """Profile the benchmarks whose time changed most."""
    changed = [
        case.benchmark
        for case in cases
        if case.benchmark.verdict == "faster" or set(case.benchmark.causes) - {"memory"}
    ]
    gravest_first = sorted(changed, key=lambda each: (each.verdict == "faster", -abs(math.log(each.ratio or 1))))
    chosen = gravest_first[:MOST_EXPLAINED]
    profiles: dict[str, list[list[Parts]]] = {each.name: [] for each in changed if each in chosen}

    def work(name: str, turns: Turns) -> None:
        plan = plans[name]
        warm_up(turns, plan)
        for couple in turns.alternate(
            min(plan.slices, 4 * USUAL_SLICES), "profile", calls=plan.calls, rounds=plan.rounds
        ):
            profiles[name].append([_named(each["parts"], side) for each, side in zip(couple, rig.sides, strict=True)])

    for _ in range(PROFILED_PAIRS):
        for _ in rig.visit(list(profiles), work):
            if is_late():
                break
        if is_late():
            break
    for benchmark in chosen:
        if couples := profiles[benchmark.name]:
            sign = -1 if benchmark.verdict == "faster" else 1
            parts = moved(couples, sign, by_mean="some calls" in benchmark.causes)
            measured = abs((benchmark.head_seconds or 0) - (benchmark.base_seconds or 0))
            if sum(abs(each.head - each.base) for each in parts) >= LEAST_SHARE * measured:  # or the profiler hid it
                benchmark.moved = parts


def moved(couples: Sequence[Sequence[Parts]], sign: int, by_mean: bool) -> list[Change]:
    """The parts that account for a change in the direction of `sign`, from adjacent profiles of base and head."""
    changes = []
    for name in dict.fromkeys(name for couple in couples for parts in couple for name in parts):
        moves = [head.get(name, 0.0) - base.get(name, 0.0) for base, head in couples]
        move = rule.Estimate.of(moves, 0 if by_mean else rule.TRIM)
        if sign * move.value > (move.margin(rule.MISSES) if len(moves) > 3 else 0):
            before = (statistics.fmean if by_mean else statistics.median)([base.get(name, 0.0) for base, _ in couples])
            changes.append(Change(name, before, max(before + move.value, 0.0)))
    changes.sort(key=lambda each: -abs(each.head - each.base))
    whole = sum(abs(each.head - each.base) for each in changes)
    return [each for each in changes if abs(each.head - each.base) >= LEAST_SHARE * whole][:MOST_PARTS] or changes[:1]


def _named(parts: Sequence[tuple[str, str, float]], side: Side) -> Parts:
    """Names that are the same on both sides, so they hold no line numbers and no folder of a side."""
    seconds: Counter[str] = Counter()
    for file, name, spent in parts:
        short = file.removeprefix(f"{side.tree}/")
        for folder in (*INSTALLED, f"/python{side.python.version.rpartition('.')[0]}/", f"{side.folder}/"):
            short = short.rpartition(folder)[2]
        seconds[f"{name} ({short})" if file else name] += spent  # type: ignore[assignment]
    return seconds
