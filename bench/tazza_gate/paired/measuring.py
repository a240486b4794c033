"""Measures the matched benchmarks: with head's benchmark code, and then with base's where that did not work."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from tazza_gate.checkout.suite import BenchmarkCode
from tazza_gate.metrics import METRICS
from tazza_gate.paired import allocations, explanation, matching
from tazza_gate.paired.pairs import Both, PairFactory, first_message
from tazza_gate.paired.reach import Change
from tazza_gate.paired.rule import Thresholds
from tazza_gate.paired.sampling import Sampler
from tazza_gate.paired.schedule import OUT_OF_TIME, Budget, Schedule, budget_needed
from tazza_gate.paired.trial import Reach, Trial
from tazza_gate.paired.values import Values
from tazza_gate.probe.messages import Ending
from tazza_gate.result import COMPARED, Benchmark
from tazza_gate.settings import GateSettings

SURVEY_SHARE = 0.5  # of the budget, at most. The survey measures nothing

Withdrawn = dict[str, Both[Ending]]  # how the tests ended that never ran on both sides, by name


class Task(NamedTuple):
    """What a gate asks of its measuring."""

    settings: GateSettings
    suite_size: int  # the benchmarks that share the false alarms, those of other shards included
    is_full: bool  # each benchmark gets a full trial, whatever changed
    may_hurry: bool  # once there is a regression


def measure(
    factory: PairFactory,
    matched: matching.Matched,
    change: Change,
    code: BenchmarkCode,
    task: Task,
    tell: Callable[[str], None],
) -> int | None:
    """Fill in the benchmarks. If the budget was too small for that, it returns one that would do."""
    (base, head), settings = factory.sides, task.settings
    judge = _Judge(factory, task, tell)
    untouched = set() if task.is_full else change.out_of_reach([each.name for each in matched.in_head])
    for benchmark in (each for each in matched.in_head if each.name in untouched):
        benchmark.verdict, benchmark.reached = "same", False
    reached = [each for each in matched.in_head if each.reached]
    with code.version_of(head):
        judge.reach = change.reach([each.name for each in reached], code.shared, SURVEY_SHARE * settings.budget)
        withdrawn = judge.run(reached)
    if code.may_hide_a_slowdown():
        with code.version_of(head, with_kept=True):
            _look_for_hidden_slowdowns(judge, [each for each in reached if each.verdict in ("same", "faster")])

    not_run = {name for name, endings in withdrawn.items() if endings.head.outcome != "failed"}
    old = [each for each in matched.in_head if each.name in not_run and not each.added and not each.renamed_from]
    if code.shared and (old := [*old, *matched.dropped()]):
        with code.version_of(base):
            renamed = {each.renamed_from for each in matched.in_head if each.verdict in COMPARED}
            _retry_in_bases_version(judge, old, renamed)
    if hurried := sum(each.is_hurried and each.benchmark.verdict == "same" for each in judge.trials):
        factory.warnings.add(f"the gate fails anyway, so {hurried:,} benchmark(s) had only a quick look")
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

    def __init__(self, factory: PairFactory, task: Task, tell: Callable[[str], None]) -> None:
        self.factory, self.task, self.tell = factory, task, tell
        self.budget = Budget(task.settings.budget, factory.clock)
        self.reach: dict[str, Reach] = {}
        self.trials: list[Trial] = []  # all so far

    def run(self, benchmarks: Sequence[Benchmark]) -> Withdrawn:
        values = Values(
            self.factory, benchmarks, self.task.settings, self.task.suite_size, self.task.is_full, self.tell
        )
        values.start(self.budget)
        withdrawn = self._time([each for each in benchmarks if each.name not in values.trials])
        values.finish(self.budget)
        return withdrawn | values.endings

    def _time(self, benchmarks: Sequence[Benchmark]) -> Withdrawn:
        """Time the benchmarks, trace their allocations and explain their changes."""
        trials = [Trial(each, _thresholds(self.task.settings, each.renamed_from or each.name)) for each in benchmarks]
        for trial in trials:
            trial.reach, trial.is_full = self.reach.get(trial.name, Reach.POSSIBLE), self.task.is_full
        self.trials += trials
        sampler = Sampler(self.factory)
        foresee = functools.partial(allocations.foresee, self.factory, sampler, self.budget, self.tell)
        Schedule(trials, self.task.suite_size, self.budget, self.task.may_hurry, self.tell, foresee).run(sampler.sample)

        timed = [trial for trial in trials if trial.pairs and not trial.is_withdrawn]
        thorough = [trial for trial in timed if not trial.is_hurried or trial.benchmark.causes]
        allocations.check(self.factory, thorough, sampler, self.budget, self.tell)
        explanation.explain(self.factory, timed, sampler.plans, self.budget, self.tell)
        return sampler.endings


def _thresholds(settings: GateSettings, name: str) -> Thresholds:
    return {cause: settings.threshold_of(metric, name) for cause, metric in METRICS.items()}
