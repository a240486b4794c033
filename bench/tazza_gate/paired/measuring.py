"""Measures the matched benchmarks: with head's benchmark code, and then with base's where that did not work."""

from collections.abc import Callable, Sequence

from tazza_gate.checkout.suite import BenchmarkCode
from tazza_gate.metrics import METRICS
from tazza_gate.paired import allocations, explanation, matching
from tazza_gate.paired.pairs import PairFactory
from tazza_gate.paired.rule import Thresholds
from tazza_gate.paired.sampling import Sampler
from tazza_gate.paired.schedule import Budget, run_trials
from tazza_gate.paired.trial import Trial
from tazza_gate.result import COMPARED, Benchmark
from tazza_gate.settings import Policy


def measure(
    factory: PairFactory,
    benchmarks: Sequence[Benchmark],
    code: BenchmarkCode,
    settings: Policy,
    tell: Callable[[str], None],
) -> None:
    """Fill in the benchmarks."""
    base, head = factory.sides
    judge = _Judge(factory, settings, len(benchmarks), tell)
    with code.version_of(head):
        never_ran_on_base = [trial.benchmark for trial in judge.run(benchmarks) if not trial.pairs]
    if code.may_hide_a_slowdown():
        with code.version_of(head, with_kept=True):
            _look_for_hidden_slowdowns(judge, [each for each in benchmarks if each.verdict in ("same", "faster")])
    old = [each for each in never_ran_on_base if not each.added and not each.renamed_from]
    if not (code.shared and old):
        return

    retries = [Benchmark(each.name, "inconclusive") for each in old]
    with code.version_of(base):
        failed_on_base = {trial.name for trial in judge.run(retries)}
    for benchmark, retry in zip(old, retries, strict=True):
        if retry.verdict in COMPARED:
            retry.note = retry.note or "base cannot run head's version of it, so both sides ran base's"
        elif retry.name not in failed_on_base:
            retry = Benchmark(retry.name, "new", note="it was rewritten, and neither version runs on both sides")
        vars(benchmark).update(vars(retry))


def _look_for_hidden_slowdowns(judge: "_Judge", passed: Sequence[Benchmark]) -> None:
    """Measure benchmarks that passed once more, now that the files beside them are the same on both sides."""
    retries = [
        Benchmark(each.name, "inconclusive", added=each.added, renamed_from=each.renamed_from) for each in passed
    ]
    judge.run(retries)
    for benchmark, retry in zip(passed, retries, strict=True):
        if retry.verdict in ("slower", "inconclusive"):
            retry.note = retry.note or "both sides ran head's version of the changed files beside it"
            vars(benchmark).update(vars(retry))


class _Judge:
    """Runs trials on whichever benchmark code the sides have, all within one budget."""

    def __init__(self, factory: PairFactory, settings: Policy, suite_size: int, tell: Callable[[str], None]) -> None:
        self.factory, self.settings, self.suite_size, self.tell = factory, settings, suite_size, tell
        self.budget = Budget(settings.budget)

    def run(self, benchmarks: Sequence[Benchmark]) -> list[Trial]:
        """Time the benchmarks, trace their allocations and explain their changes. Returns those that only head ran."""
        trials = [Trial(each, _thresholds(self.settings, each.renamed_from or each.name)) for each in benchmarks]
        sampler = Sampler(self.factory, self.tell)
        run_trials(trials, self.suite_size, sampler.sample, self.budget.is_spent)
        withdrawn = [trial for trial in trials if trial.is_withdrawn]
        for trial in withdrawn:
            matching.explain_withdrawal(trial.benchmark, sampler.endings[trial.name], has_run=bool(trial.pairs))

        self.tell("inspecting allocations and changes")
        timed = [trial for trial in trials if trial.pairs and not trial.is_withdrawn]
        allocations.check(self.factory, timed, sampler.plans, self.budget)
        explanation.explain(self.factory, [trial.benchmark for trial in timed], sampler.plans, self.budget)
        return [trial for trial in withdrawn if sampler.endings[trial.name].head.outcome == "passed"]


def _thresholds(settings: Policy, name: str) -> Thresholds:
    return {cause: settings.threshold_of(metric, name) for cause, metric in METRICS.items()}
