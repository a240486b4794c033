"""Takes trials through live pairs of processes. Each gets a sample from both sides, or is withdrawn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tazza_gate.metrics import SamplePair
from tazza_gate.paired import rule
from tazza_gate.paired.pairs import Both, Pair, PairFactory
from tazza_gate.paired.slices import Plan, time_benchmark
from tazza_gate.paired.trial import Trial
from tazza_gate.probe.messages import Ending
from tazza_gate.result import Difference

NO_RESIDENT = "this system does not tell peak resident memory, so only Python's and NumPy's allocations were gated"


class Sampler:
    """It remembers what earlier pairs found out about each benchmark, by name."""

    def __init__(self, factory: PairFactory, tell: Callable[[str], None]) -> None:
        self.factory, self.tell = factory, tell
        self.plans: dict[str, Plan] = {}
        self.endings: dict[str, Both[Ending]] = {}  # of the withdrawn
        self.declares_calls: set[str] = set()
        self.needs_declared_calls: set[str] = set()

    def sample(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, SamplePair | None]]:
        by_name = {trial.name: trial for trial in trials}
        places = {name: place for place, name in enumerate(by_name, 1)}
        number = max(len(trial.pairs) for trial in trials) + 1
        effort = 1 if number <= rule.LOOKS[0] else 2  # with fewer benchmarks left, starting is most of a pair's cost

        def work(name: str, pair: Pair) -> tuple[Plan, SamplePair]:
            self.tell(f"pair {number}: {places[name]} of {len(places)} undecided")
            if pair.ready.declared:
                self.declares_calls.add(name)
            return time_benchmark(pair, self.plans.get(name), name in self.needs_declared_calls, effort)

        for name, found, endings in self.factory.visit(list(by_name), work):
            trial = by_name[name]
            if found and all(ending.outcome == "passed" for ending in endings):
                self.plans[name], samples = found
                trial.benchmark.counts = _differing_counts(endings)
                yield trial, self._with_memory(samples, endings)
                continue
            if self._may_need_declared_calls(name, endings):
                self.needs_declared_calls.add(name)
            else:
                trial.is_withdrawn, self.endings[name] = True, endings
            yield trial, None

    def _with_memory(self, samples: SamplePair, endings: Both[Ending]) -> SamplePair:
        if not all(ending.resident_bytes for ending in endings):
            self.factory.warnings.add(NO_RESIDENT)
        return SamplePair(
            replace(samples.base, resident_bytes=endings.base.resident_bytes),
            replace(samples.head, resident_bytes=endings.head.resident_bytes),
        )

    def _may_need_declared_calls(self, name: str, endings: Both[Ending]) -> bool:
        """Whether a failure may come from the gate's own calls: a test may count them, or run out of input."""
        is_untried = name in self.declares_calls and name not in self.needs_declared_calls and name not in self.plans
        has_failed = any(ending.outcome == "failed" for ending in endings)
        return is_untried and has_failed and not any(ending.is_lost for ending in endings)


def _differing_counts(endings: Both[Ending]) -> list[Difference]:
    base, head = endings.base.counts, endings.head.counts
    return [Difference(name, base[name], head[name]) for name in head if name in base and base[name] != head[name]]
