"""Gates the peaks that resident memory misses: allocations, the GPU's and child processes'.

Tracing slows the code, so it has processes of its own.
"""

import contextlib
import math
from collections.abc import Callable, Collection, Mapping, Sequence

from tazza_gate.metrics import MEMORY, TYPICAL_CALL
from tazza_gate.paired.pairs import Pair, PairFactory, first_message
from tazza_gate.paired.schedule import OUT_OF_TIME, Budget
from tazza_gate.paired.slices import Plan
from tazza_gate.paired.trial import Trial
from tazza_gate.probe.messages import Trace
from tazza_gate.result import Benchmark, Difference

ALLOCATED, ON_GPU, IN_CHILDREN = "allocated in calls", "on the GPU", "in child processes"
KINDS = frozenset((ALLOCATED, ON_GPU, IN_CHILDREN))
TRACED_CALLS = 5  # enough for a leak to add up beyond one call's temporaries
MAX_TRACED_SECONDS = 1.0  # tracing can make a call ten times slower
CONFIRMATIONS = 6  # pairs that must all show a rise, as many as a verdict on time takes


def check(
    factory: PairFactory,
    trials: Sequence[Trial],
    plans: Mapping[str, Plan],
    have_children: Collection[str],
    budget: Budget,
    tell: Callable[[str], None],
) -> None:
    """Fail the benchmarks whose peak rises in every pair. The machine adds no noise to it, so one pair can clear it."""
    unchecked = {trial.name: trial for trial in trials if _is_quick(trial) or trial.name in have_children}
    risen = dict.fromkeys(unchecked, KINDS)  # the peaks that rose in every pair so far

    def trace(name: str, pair: Pair) -> list[Difference]:
        tell(f"tracing allocations: {len(unchecked):,} left")
        return _peaks(pair, plans[name], _is_quick(unchecked[name]), name in have_children)

    for number in range(1, CONFIRMATIONS + 1):
        for name, peaks, endings in factory.visit(list(unchecked), trace):
            trial, benchmark = unchecked[name], unchecked[name].benchmark
            if peaks:
                benchmark.memory = [each for each in benchmark.memory if each.name not in KINDS] + peaks
                risen[name] &= {peak.name for peak in peaks if _has_risen(peak, trial.thresholds[MEMORY.name])}
            if not peaks:
                _leave_undecided(unchecked.pop(name).benchmark, f"it failed when traced ({first_message(endings)})")
            elif not risen[name] or MEMORY.name in benchmark.causes:
                del unchecked[name]
            elif number == CONFIRMATIONS:
                _fail(unchecked.pop(name).benchmark, risen[name])
            if budget.is_spent():
                for trial in unchecked.values():
                    _leave_undecided(trial.benchmark, OUT_OF_TIME)
                return


def _fail(benchmark: Benchmark, risen: Collection[str]) -> None:
    benchmark.verdict, benchmark.note, benchmark.blocking, benchmark.looks_worse = "slower", "", False, False
    benchmark.causes.append(MEMORY.name)
    benchmark.memory.sort(key=lambda peak: peak.name not in risen)


def _leave_undecided(benchmark: Benchmark, reason: str) -> None:
    """A slower benchmark stays so, but a trailer can no longer make it pass."""
    if not benchmark.blocking and MEMORY.name not in benchmark.causes:
        benchmark.verdict = "slower" if benchmark.causes else "inconclusive"
        benchmark.blocking, benchmark.note = True, f"{reason}, so its memory was not checked"


def _is_quick(trial: Trial) -> bool:
    return min(reading.head for reading in TYPICAL_CALL.read(trial.pairs)) < MAX_TRACED_SECONDS


def _peaks(pair: Pair, plan: Plan, with_allocations: bool, with_children: bool) -> list[Difference]:
    pair.place(on_core=plan.hold, hold=False)
    with contextlib.ExitStack() as stack:
        for process in pair.processes if with_children else ():
            stack.enter_context(process.children.watching())
        base, head = pair.ask(Trace(min(plan.calls * plan.rounds, TRACED_CALLS), with_allocations))
    peaks = [Difference(ALLOCATED, base.allocated_bytes, head.allocated_bytes)] * with_allocations
    if base.gpu_bytes or head.gpu_bytes:
        peaks.append(Difference(ON_GPU, base.gpu_bytes, head.gpu_bytes))
    if with_children:
        watched = [process.children.peak_bytes() for process in pair.processes]
        peaks.append(Difference(IN_CHILDREN, *map(max, watched, (base.child_bytes, head.child_bytes))))
    return peaks


def _has_risen(peak: Difference, threshold: float) -> bool:
    base, head = max(peak.base, 1), max(peak.head, 1)
    return math.log(head / base) > MEMORY.limit(threshold, base)
