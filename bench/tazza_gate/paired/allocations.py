"""Gates the peaks that resident memory misses: allocations, tensors, the GPU's and child processes'.

Tracing slows the code, so it has processes of its own. PyTorch's exact counts are taken there too.
"""

import contextlib
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from tazza_gate.metrics import MEMORY, TYPICAL_CALL, least_memory_rise
from tazza_gate.paired import holders, tensors
from tazza_gate.paired.pairs import Both, Pair, PairFactory, first_message
from tazza_gate.paired.sampling import Sampler
from tazza_gate.paired.schedule import OUT_OF_TIME, Budget
from tazza_gate.paired.slices import Plan, warm_up
from tazza_gate.paired.trial import RESIDENT, Trial
from tazza_gate.probe.messages import Counted, FindHolders, Peaks, Trace
from tazza_gate.probe.pytorch import counting
from tazza_gate.result import Benchmark, Difference, memory_growth

ALLOCATED, ON_GPU, IN_CHILDREN = "allocated in calls", "on the GPU", "in child processes"
KINDS = frozenset((ALLOCATED, ON_GPU, IN_CHILDREN, *tensors.KINDS))
TRACED_CALLS = 5  # enough for a leak to add up beyond one call's temporaries
MAX_TRACED_SECONDS = 1.0  # tracing can make a call ten times slower
CONFIRMATIONS = 6  # pairs that must all show a rise, as many as a verdict on time takes


@dataclass
class _Tracing:
    """One benchmark's traced pairs."""

    trial: Trial
    plan: Plan
    has_children: bool
    has_torch: bool
    compiles: bool
    pairs: int = 0
    is_side_by_side: bool = False  # both sides are traced at once
    risen: frozenset[str] = KINDS  # the peaks that rose in every pair so far
    exact: frozenset[Difference] = frozenset()  # the peaks of tensors and the counts that all pairs agree on
    holders: list[Difference] = field(default_factory=list)  # of the tensors that rose in the first pair
    obstacle: str = ""  # why its tensors are not counted

    @property
    def order(self) -> Trace:
        seconds = min(reading.head for reading in TYPICAL_CALL.read(self.trial.pairs))
        calls = min(self.plan.calls * self.plan.rounds, TRACED_CALLS)
        counted_calls = tensors.counted_calls(self.plan, seconds, calls) if self.has_torch else None
        is_cold = self.compiles and self.plan.is_exact and not self.plan.warm_up  # it would trace the compiler
        return Trace(calls, seconds < MAX_TRACED_SECONDS and not is_cold, counted_calls)

    @property
    def is_needed(self) -> bool:
        return self.order.allocations or self.order.counted_calls is not None or self.has_children

    @property
    def is_proven(self) -> bool:
        """Whether a rise is sure. One of tensors is so once a second pair has repeated it to the byte."""
        return self.pairs >= CONFIRMATIONS or (self.pairs > 1 and any(each.name in self.risen for each in self.exact))

    def add(self, peaks: list[Difference], counted: Both[Counted]) -> None:
        benchmark, threshold = self.trial.benchmark, self.trial.thresholds[MEMORY.name]
        benchmark.memory = [each for each in benchmark.memory if each.name not in KINDS] + peaks
        self.risen &= {x.name for x in peaks if _has_risen(x, threshold) and not tensors.has_only_moved(x, counted)}
        counts = tensors.differing_counts(counted) if (self.order.counted_calls or 0) >= tensors.LEAST_CALLS else []
        exact = frozenset([*counts, *(each for each in peaks if each.name in tensors.KINDS)])
        if self.pairs:
            benchmark.counts = [each for each in benchmark.counts if each not in self.exact - exact]
        else:
            handed = {each.name for each in benchmark.counts}
            benchmark.counts += [each for each in counts if each.name not in handed]
        self.exact = self.exact & exact if self.pairs else exact
        self.pairs, self.obstacle = self.pairs + 1, counted.head.obstacle or counted.base.obstacle


def check(
    factory: PairFactory, trials: Sequence[Trial], sampler: Sampler, budget: Budget, tell: Callable[[str], None]
) -> None:
    """Fail the benchmarks whose peak rises in every pair. The machine adds no noise to it, so one pair can clear it."""

    def start(trial: Trial, name: str) -> _Tracing:
        compiles = name in factory.compiled or any(sample.has_compiled for sample in trial.pairs[0])
        plan, has_children = sampler.plans[name], name in sampler.have_children
        tracing = _Tracing(trial, plan, has_children, tensors.has_torch(sampler, name), compiles)
        tracing.is_side_by_side = plan.is_solitary and not has_children and not factory.uses_gpu
        return tracing

    tracings = [start(trial, trial.name) for trial in trials]
    _trace(factory, {each.trial.name: each for each in tracings if each.is_needed}, budget, tell)
    too_long = f"a call takes over {counting.MOST_SECONDS:g} s"
    reasons = [too_long if x.has_torch and x.order.counted_calls is None else x.obstacle for x in tracings]
    for reason in filter(None, set(reasons)):
        factory.warnings.add(f"the tensors of {reasons.count(reason):,} benchmark(s) were not gated, since {reason}")


def foresee(
    factory: PairFactory, sampler: Sampler, budget: Budget, tell: Callable[[str], None], trials: Sequence[Trial]
) -> None:
    """Mark the trials that will fail by their tensors. Two pairs prove that, where their time could take a hundred."""
    copies = [
        replace(each, benchmark=Benchmark(each.name, "inconclusive"))
        for each in trials
        if tensors.has_torch(sampler, each.name)
    ]
    check(replace(factory, warnings=set()), copies, sampler, budget, tell)
    failed = {each.name for each in copies if each.benchmark.causes}
    for trial in trials:
        trial.has_more_tensors = trial.name in failed


def _trace(factory: PairFactory, unchecked: dict[str, _Tracing], budget: Budget, tell: Callable[[str], None]) -> None:
    def trace(name: str, pair: Pair) -> bool:
        tell(f"tracing allocations: {len(unchecked):,} left")
        tracing = unchecked[name]
        tracing.add(*_peaks(pair, tracing))
        if tracing.pairs == 1 and tracing.risen & tensors.KINDS and not tracing.plan.is_exact:
            tracing.holders = holders.added(pair.ask(FindHolders()), tracing.risen)
        return True

    while unchecked:
        for name, is_traced, endings in factory.visit(list(unchecked), trace):
            tracing = unchecked.pop(name)
            benchmark = tracing.trial.benchmark
            if not is_traced and tracing.is_side_by_side:  # the sides may share a file
                tracing.is_side_by_side, unchecked[name] = False, tracing
            elif not is_traced:
                _leave_undecided(benchmark, f"it failed when traced ({first_message(endings)})")
            elif MEMORY.name in benchmark.causes:
                _put_first(benchmark, {RESIDENT, *(tracing.risen & tensors.KINDS)})
            elif tracing.risen and tracing.is_proven:
                _fail(benchmark, tracing.risen if tracing.pairs >= CONFIRMATIONS else tracing.risen & tensors.KINDS)
            elif tracing.risen:
                unchecked[name] = tracing
            if MEMORY.name in benchmark.causes and tracing.risen & tensors.KINDS:
                benchmark.holders = tracing.holders
            if budget.is_spent():
                for each in unchecked.values():
                    _leave_undecided(each.trial.benchmark, OUT_OF_TIME)
                return


def _fail(benchmark: Benchmark, risen: Collection[str]) -> None:
    benchmark.verdict, benchmark.note, benchmark.blocking, benchmark.looks_worse = "slower", "", False, False
    benchmark.causes.append(MEMORY.name)
    _put_first(benchmark, risen)


def _put_first(benchmark: Benchmark, risen: Collection[str]) -> None:
    """A trailer's size is held against the first peak, so that is the one which rose most."""
    benchmark.memory.sort(key=lambda peak: -memory_growth(peak) if peak.name in risen else 0)


def _leave_undecided(benchmark: Benchmark, reason: str) -> None:
    """A slower benchmark stays so, but a trailer can no longer make it pass."""
    if not benchmark.blocking and MEMORY.name not in benchmark.causes:
        benchmark.verdict = "slower" if benchmark.causes else "inconclusive"
        benchmark.blocking, benchmark.note = True, f"{reason}, so its memory was not checked"


def _peaks(pair: Pair, tracing: _Tracing) -> tuple[list[Difference], Both[Counted]]:
    if tracing.compiles:
        warm_up(pair, tracing.plan)
    base, head = pair.side_by_side(tracing.order, 1)[0] if tracing.is_side_by_side else _in_turns(pair, tracing)
    peaks = [Difference(ALLOCATED, base.allocated_bytes, head.allocated_bytes)] * tracing.order.allocations
    if base.gpu_bytes or head.gpu_bytes:
        peaks.append(Difference(ON_GPU, base.gpu_bytes, head.gpu_bytes))
    if tracing.has_children:
        watched = [process.children.peak_bytes() for process in pair.processes]
        peaks.append(Difference(IN_CHILDREN, *map(max, watched, (base.child_bytes, head.child_bytes))))
    counted = Both(base.counted, head.counted)
    return peaks + tensors.peaks(counted), counted


def _in_turns(pair: Pair, tracing: _Tracing) -> Both[Peaks]:
    pair.place(on_core=tracing.plan.hold, hold=False)
    with contextlib.ExitStack() as stack:
        for process in pair.processes if tracing.has_children else ():
            stack.enter_context(process.children.watching())
        return pair.ask(tracing.order)


def _has_risen(peak: Difference, threshold: float) -> bool:
    return peak.head - peak.base > max(threshold * peak.base, least_memory_rise(peak.name))
