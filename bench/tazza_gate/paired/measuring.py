"""Measures the matched benchmarks: with head's benchmark code, and then with base's where that did not work."""

from collections.abc import Callable, Collection, Sequence

from tazza_gate.checkout.suite import BenchmarkCode
from tazza_gate.metrics import METRICS
from tazza_gate.paired import allocations, explanation, matching
from tazza_gate.paired.pairs import Both, PairFactory, first_message
from tazza_gate.paired.rule import Thresholds
from tazza_gate.paired.sampling import Sampler
from tazza_gate.paired.schedule import OUT_OF_TIME, Budget, budget_needed, run_trials
from tazza_gate.paired.trial import Trial
from tazza_gate.probe.messages import Ending
from tazza_gate.result import COMPARED, Benchmark
from tazza_gate.settings import GateSettings

Withdrawn = dict[str, Both[Ending]]  # how the tests ended that never ran on both sides, by name


def measure(
    factory: PairFactory,
    matched: matching.Matched,
    suite_size: int,
    code: BenchmarkCode,
    settings: GateSettings,
    tell: Callable[[str], None],
) -> int | None:
    """Fill in the benchmarks. If the budget was too small for that, it returns one that would do.

    The false-alarm rate is shared among `suite_size` benchmarks, which counts those of the other shards too.
    """
    base, head = factory.sides
    judge = _Judge(factory, settings, suite_size, tell)
    with code.version_of(head):
        withdrawn = judge.run(matched.in_head)
    if code.may_hide_a_slowdown():
        with code.version_of(head, with_kept=True):
            _look_for_hidden_slowdowns(judge, [each for each in matched.in_head if each.verdict in ("same", "faster")])

    not_run = {name for name, endings in withdrawn.items() if endings.head.outcome != "failed"}
    old = [each for each in matched.in_head if each.name in not_run and not each.added and not each.renamed_from]
    if code.shared and (old := [*old, *matched.dropped()]):
        with code.version_of(base):
            renamed = {each.renamed_from for each in matched.in_head if each.verdict in COMPARED}
            _retry_in_bases_version(judge, old, renamed)
    is_short = any(each.blocking and OUT_OF_TIME in each.note for each in matched.all)
    return max(budget_needed(judge.trials, judge.budget.spent), 2 * round(settings.budget)) if is_short else None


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


def _retry_in_bases_version(judge: "_Judge", benchmarks: Sequence[Benchmark], renamed: Collection[str | None]) -> None:
    """Judge the benchmarks that head removes, skips or has rewritten, so that doing so cannot hide a slowdown."""
    retries = [Benchmark(each.name, "inconclusive") for each in benchmarks]
    withdrawn = judge.run(retries)
    for benchmark, retry in zip(benchmarks, retries, strict=True):
        is_dropped, endings = benchmark.verdict in ("removed", "skipped"), withdrawn.get(retry.name)
        if retry.name in renamed and retry.verdict in ("same", "faster"):  # its new name has the verdict
            continue
        if retry.verdict in COMPARED:
            reasons = {"removed": "head removes it", "skipped": "head skips it"}
            reason = reasons.get(benchmark.verdict, "base cannot run head's version of it")
            retry.note = "; ".join(filter(None, [f"{reason}, so both sides ran base's version", retry.note]))
        elif is_dropped:
            if endings and endings.base.outcome == "passed":
                benchmark.details = f"Base's version does not run on head: {first_message(endings)}"
            continue
        elif not endings or endings.head.outcome != "passed":
            retry = Benchmark(retry.name, "new", note="it was rewritten, and neither version runs on both sides")
        vars(benchmark).update(vars(retry))


class _Judge:
    """Runs trials on whichever benchmark code the sides have, all within one budget."""

    def __init__(
        self, factory: PairFactory, settings: GateSettings, suite_size: int, tell: Callable[[str], None]
    ) -> None:
        self.factory, self.settings, self.suite_size, self.tell = factory, settings, suite_size, tell
        self.budget = Budget(settings.budget)
        self.trials: list[Trial] = []  # all so far

    def run(self, benchmarks: Sequence[Benchmark]) -> Withdrawn:
        """Time the benchmarks, trace their allocations and explain their changes."""
        trials = [Trial(each, _thresholds(self.settings, each.renamed_from or each.name)) for each in benchmarks]
        self.trials += trials
        sampler = Sampler(self.factory, self.tell)
        run_trials(trials, self.suite_size, sampler.sample, self.budget.is_spent)

        self.tell("inspecting allocations and changes")
        timed = [trial for trial in trials if trial.pairs and not trial.is_withdrawn]
        allocations.check(self.factory, timed, sampler.plans, sampler.have_children, self.budget)
        explanation.explain(self.factory, timed, sampler.plans, self.budget)
        return sampler.endings


def _thresholds(settings: GateSettings, name: str) -> Thresholds:
    return {cause: settings.threshold_of(metric, name) for cause, metric in METRICS.items()}
