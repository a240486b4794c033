"""Gates the peak of what a benchmark's calls allocate. Tracing slows the code, so it has processes of its own."""

import math
from collections.abc import Mapping, Sequence

from tazza_gate.metrics import MEMORY
from tazza_gate.paired.pairs import Pair, PairFactory
from tazza_gate.paired.schedule import Budget
from tazza_gate.paired.slices import Plan
from tazza_gate.paired.trial import Trial
from tazza_gate.probe.messages import Trace
from tazza_gate.result import Difference

ALLOCATED, ON_GPU = "allocated in calls", "on the GPU"
TRACED_CALLS = 5  # enough for a leak to add up beyond one call's temporaries
MAX_TRACED_SECONDS = 1.0  # tracing can make a call ten times slower
CONFIRMATIONS = 6  # pairs that must all show a rise, as many as a verdict on time takes


def check(factory: PairFactory, trials: Sequence[Trial], plans: Mapping[str, Plan], budget: Budget) -> None:
    """Fail the benchmarks whose peak rises in every pair. The machine adds no noise to it, so one pair can clear it."""
    suspects = {trial.name: trial for trial in trials if (trial.benchmark.head_seconds or 0) < MAX_TRACED_SECONDS}
    risen = {name: {ALLOCATED, ON_GPU} for name in suspects}  # the peaks that rose in every pair so far
    for _ in range(CONFIRMATIONS):
        for name, peaks, _ in factory.visit(list(suspects), lambda name, pair: _peaks(pair, plans[name])):
            trial = suspects.pop(name)
            if peaks:
                benchmark = trial.benchmark
                benchmark.memory = [each for each in benchmark.memory if each.name not in (ALLOCATED, ON_GPU)] + peaks
                risen[name] &= {peak.name for peak in peaks if _has_risen(peak, trial.thresholds[MEMORY.name])}
                if risen[name] and MEMORY.name not in benchmark.causes:
                    suspects[name] = trial
            if budget.is_spent():
                factory.warnings.add("the time budget ran out before all allocations were traced")
                return
    for name, trial in suspects.items():
        trial.benchmark.verdict, trial.benchmark.note = "slower", ""
        trial.benchmark.causes.append(MEMORY.name)
        trial.benchmark.memory.sort(key=lambda peak: peak.name not in risen[name])


def _peaks(pair: Pair, plan: Plan) -> list[Difference]:
    pair.place(on_core=plan.hold, hold=False)
    base, head = pair.ask(Trace(min(plan.calls * plan.rounds, TRACED_CALLS)))
    peaks = [Difference(ALLOCATED, base.allocated_bytes, head.allocated_bytes)]
    if base.gpu_bytes or head.gpu_bytes:
        peaks.append(Difference(ON_GPU, base.gpu_bytes, head.gpu_bytes))
    return peaks


def _has_risen(peak: Difference, threshold: float) -> bool:
    base, head = max(peak.base, 1), max(peak.head, 1)
    return math.log(head / base) > MEMORY.limit(threshold, base)
