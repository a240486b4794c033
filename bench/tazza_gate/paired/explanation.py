"""Finds where each changed benchmark's time moved. A profiler slows the code, so it has processes of its own."""

import math
from collections.abc import Callable, Mapping, Sequence

from tazza_gate.paired.edits import Edits
from tazza_gate.paired.native_frames import Spy
from tazza_gate.paired.pairs import Pair, PairFactory, first_message
from tazza_gate.paired.schedule import Budget
from tazza_gate.paired.slices import Plan
from tazza_gate.paired.study import Study, leave_out
from tazza_gate.paired.trial import Trial
from tazza_gate.result import Benchmark

PROFILED_PAIRS = 3  # at most, so that one process's luck does not name a function
MOST_EXPLAINED = 50  # as many as a report shows in full. Each costs a second or so


def explain(
    factory: PairFactory,
    trials: Sequence[Trial],
    plans: Mapping[str, Plan],
    budget: Budget,
    tell: Callable[[str], None],
) -> None:
    """Profile the benchmarks that changed. Each gets its `moved` and its `flames`, or else says why not."""
    edits, spy, studies = Edits(factory.sides), Spy(), dict[str, Study]()
    for trial in sorted(trials, key=lambda trial: _gravity(trial.benchmark)):
        benchmark = trial.benchmark
        if not (benchmark.verdict == "faster" or benchmark.rises or benchmark.holders):
            continue
        if benchmark.causes[:1] == ["first call"] and trial.decision.assessments["first call"].is_cold:
            leave_out(benchmark, "its time went into compiling")
        elif len(studies) == MOST_EXPLAINED:
            leave_out(benchmark, f"only the {MOST_EXPLAINED} largest changes are; select it alone")
        else:
            compiles = any(sample.has_compiled for pair in trial.pairs for sample in pair)
            studies[benchmark.name] = Study(benchmark, plans[benchmark.name], edits, compiles)
    waiting = dict(studies)

    def profile(name: str, pair: Pair) -> bool:
        tell(f"profiling what changed: {len(waiting)} left")
        studies[name].add(pair, spy)
        return True

    for visit in (visit for _ in range(PROFILED_PAIRS) for visit in factory.visit(list(waiting), profile)):
        if not visit.found:
            studies[visit.name].why_none = f"it failed under the profiler: {first_message(visit.endings)}"
        if studies[visit.name].is_done:
            del waiting[visit.name]
        if budget.is_spent():
            break
    for study in studies.values():
        study.fill_in()


def _gravity(benchmark: Benchmark) -> tuple[bool, float]:
    """Sorts the largest slowdown first, and speedups last."""
    return benchmark.verdict == "faster", -abs(math.log(benchmark.ratio or 1))
