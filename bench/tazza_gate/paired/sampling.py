"""Takes trials through live pairs of processes. Each gets a sample from both sides, or is withdrawn."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from tazza_gate.metrics import SamplePair
from tazza_gate.paired import matching, pair_length, rule
from tazza_gate.paired.pairs import Both, Pair, PairFactory
from tazza_gate.paired.slices import Effort, Plan, time_benchmark
from tazza_gate.paired.trial import Trial
from tazza_gate.probe.messages import Counts, Ending
from tazza_gate.result import Difference

NO_RESIDENT = "this system does not tell peak resident memory, so only Python's and NumPy's allocations were gated"
UNSEEDED = (
    "two tests or the two sides drew the same random name or port and clashed, so each drew its own random inputs"
)
CLASH = re.compile(r"already|exists|duplicate|\bunique\b", re.IGNORECASE)


class Sampler:
    """It remembers what earlier pairs found out about each benchmark, by name."""

    def __init__(self, factory: PairFactory) -> None:
        self.factory = factory
        factory.checked.clear()  # the benchmark code may be another version
        self.plans: dict[str, Plan] = {}
        self.endings: dict[str, Both[Ending]] = {}  # of those that never ran on both sides
        self.latest: dict[str, Both[Ending]] = {}  # how each one's latest pair ended
        self.have_run: set[str] = set()
        self.have_children: set[str] = set()
        self.have_clashed: set[str] = set()
        self.may_be_exact: set[str] = set()  # those that declare their calls, or whose result the probe uses up
        self.must_be_exact: set[str] = set()
        self.had_long_run: set[str] = set()  # or began one. Only the first is made side by side

    def sample(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, SamplePair | None]]:
        """Those that are to compile anew get a pair of their own, so that the others need not."""
        cold = {trial.name for trial in trials if trial.wants_cold_run and trial.name in self.factory.compiled}
        for is_cold in (False, True):
            yield from self._sample([trial for trial in trials if (trial.name in cold) == is_cold], is_cold)

    def _sample(self, trials: Sequence[Trial], is_cold: bool) -> Iterator[tuple[Trial, SamplePair | None]]:
        by_name, side_by_side = {trial.name: trial for trial in trials}, set()
        cached = set() if is_cold else set(self.factory.compiled)

        def work(name: str, pair: Pair) -> tuple[Plan, SamplePair]:
            trial = by_name[name]
            is_long, plan = trial.wants_long_run, self.plans.get(name)
            seconds = pair_length.side_seconds(
                trial, plan.slice_seconds if plan and not plan.is_exact else 0, len(trials)
            )
            effort = Effort(name in self.must_be_exact, is_long, seconds, is_long and name not in self.had_long_run)
            if is_long:
                self.had_long_run.add(name)
            if effort.is_side_by_side and plan and plan.is_solitary:
                side_by_side.add(name)
            try:
                return time_benchmark(pair, plan, effort)
            finally:
                if isinstance(pair.ready.asked, Counts) or pair.uses_up_result:
                    self.may_be_exact.add(name)

        start = self.factory.clock()
        for name, found, endings in self.factory.visit(list(by_name), work, is_cold):
            trial, previous, start = by_name[name], start, self.factory.clock()
            trial.seconds += start - previous
            self.latest[name] = endings
            if found and all(ending.outcome == "passed" for ending in endings):
                self.plans[name], samples = found
                self.have_run.add(name)
                self.factory.checked.add(name)
                trial.benchmark.counts = _differing_counts(endings)
                if any(ending.has_children for ending in endings):
                    self.have_children.add(name)
                if name in self.have_clashed:
                    self.factory.warnings.add(UNSEEDED)
                yield trial, self._completed(samples, endings, name in cached)
                continue
            if name not in side_by_side and not self._arranges_another_try(trial, endings):  # they may share a file
                trial.is_withdrawn = True
                matching.explain_withdrawal(trial.benchmark, endings, has_run=name in self.have_run)
                if name not in self.have_run:
                    self.endings[name] = endings
            yield trial, None

    def _completed(self, samples: SamplePair, endings: Both[Ending], is_cached: bool) -> SamplePair:
        if not all(ending.resident_bytes for ending in endings):
            self.factory.warnings.add(NO_RESIDENT)
        return SamplePair(
            replace(samples.base, resident_bytes=endings.base.resident_bytes, is_cached=is_cached),
            replace(samples.head, resident_bytes=endings.head.resident_bytes, is_cached=is_cached),
        )

    def _arranges_another_try(self, trial: Trial, endings: Both[Ending]) -> bool:
        """Give up a liberty that the gate has taken, if that may be why a test failed. Returns whether it did."""
        name, failures = trial.name, [ending for ending in endings if ending.outcome == "failed"]
        if not failures or any(ending.is_lost for ending in endings):
            return False
        messages = [ending.message for ending in failures if not matching.LACKING.match(ending.message)]
        if name not in self.have_clashed and any(map(CLASH.search, messages)):
            self.have_clashed.add(name)
            self.factory.shares_seed = False
            return True
        # A test may count its calls, or run out of input.
        if name in self.may_be_exact and name not in self.must_be_exact:
            self.must_be_exact.add(name)
            self.plans.pop(name, None)
            trial.pairs, trial.decision = [], rule.Decision()  # they measured other calls
            return True
        return False


def _differing_counts(endings: Both[Ending]) -> list[Difference]:
    base, head = endings.base.counts, endings.head.counts
    return [Difference(name, base[name], head[name]) for name in head if name in base and base[name] != head[name]]
