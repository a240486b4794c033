"""`tazza gate`, from a request to a result."""

import dataclasses
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tazza_gate import settings as policy
from tazza_gate.checkout import interpreter, suite
from tazza_gate.checkout.side import Side
from tazza_gate.paired import inspection, roster, trial
from tazza_gate.paired.pair import Rig
from tazza_gate.paired.process import Message
from tazza_gate.paired.rounds import Rounds
from tazza_gate.result import COMPARED, Benchmark, Origin, Result
from tazza_gate.settings import Acceptance, Policy
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch, scratch
from tazza_gate.system.text import first_few

WORK_TREE = "work tree"
OVERRUN = 0.5  # of the budget, allowed beyond it to judge what looks slower and to explain a late verdict
PLUGIN = "tazza_bench.plugin"
MODEL_PATHS = (".", "pyproject.toml", "benchmarks", "perf")  # with any of these, that plugin collects the models

Tell = Callable[[str], None]


@dataclass(frozen=True)
class Request:
    folder: Path
    base: str | None = None
    head: str | None = None  # by default the work tree
    base_python: str | None = None
    head_python: str | None = None
    pytest_args: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # fields of Policy, which override the project's
    device: str | None = None  # for the suite's own --device, so that a suite without one refuses it
    only: Collection[str] = ()  # patterns; the other benchmarks that pytest selects are left out
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment, on both sides


def gate(request: Request, tell: Tell = lambda _: None) -> Result:
    started, repository = time.monotonic(), Repository.around(request.folder)
    result = Result("paired", *_origins(repository, request))
    with scratch(request.variables) as room:
        try:
            _run(request, repository, room, result, tell)
        except Broken as error:
            result.errors.append(str(error))
            result.benchmarks.clear()  # whatever was measured may have been the wrong thing
        except OSError as error:
            result.errors.append(f"the gate could not go on in {room.folder}: {error}")
            result.benchmarks.clear()
    result.seconds = time.monotonic() - started
    return result


def _origins(repository: Repository, request: Request) -> tuple[Origin, Origin]:
    def origin(label: str, commit: str) -> Origin:
        return Origin(label, commit, repository.subject(commit))

    tip = repository.commit("HEAD" if request.head is None else request.head)
    head = Origin(WORK_TREE, tip) if request.head is None else origin(request.head, tip)
    if request.base is not None:
        return origin(request.base, repository.commit(request.base)), head
    if request.base_python != request.head_python:
        return head, head
    branch, commit = repository.fork_point(tip)
    return origin(f"merge base with {branch}", commit), head


def _run(request: Request, repository: Repository, room: Scratch, result: Result, tell: Tell) -> None:
    tell("exporting both sides")
    base = _export("base", result.base, request.base_python, request, repository, room)
    head = _export("head", result.head, request.head_python, request, repository, room)
    result.base = dataclasses.replace(result.base, python=base.python.version)
    result.head = dataclasses.replace(result.head, python=head.python.version)
    base.differing = head.differing = suite.differing(base, head)
    rules = dataclasses.replace(_policy(base, head, result), **request.settings)
    tell("building both sides")
    builders = ThreadPoolExecutor()
    try:
        list(builders.map(lambda side: side.build(rules.build, rules.source_paths), (head, base)))
    finally:
        builders.shutdown(wait=False)  # an interrupt must not wait for a compiler

    tell("collecting benchmarks")
    device = [f"--device={request.device}"] if request.device else []
    rig = Rig((base, head), [*(request.pytest_args or rules.pytest_args), *device], rules.timeout)
    with rig.processes(None) as (both, collected):
        for process in both:
            process.await_exit()
    listed = roster.call(*collected).narrowed(request.only)
    result.benchmarks = [*listed.benchmarks, *listed.skipped_files, *listed.removed]
    if collected[0].get("lost"):
        result.warnings.append("base's own suite could not be collected, so removed benchmarks are not listed")
    if not request.only and _misses_models(head, collected[1]):
        result.warnings.append(
            "the models in pyproject.toml were not measured, because pytest does not load tazza's plugin in time; "
            f"add `-p {PLUGIN}` to pytest's `addopts`"
        )
    if not listed.benchmarks:
        result.errors.append(
            "no benchmark was selected: pytest found no test on head that uses the `benchmark` fixture"
        )
        return
    edited = suite.benchmark_code(
        head.differing, listed.files, head.project.relative_to(head.tree), rules.benchmark_paths
    )
    _measure(rig, listed.benchmarks, edited, rules, tell)
    if result.verdict == "inconclusive" and not any(each.pairs for each in result.benchmarks):
        result.errors.append("the time budget ran out before anything was measured; raise --budget")
    result.warnings += [*_cautions(repository, rig, result, edited), *sorted(rig.shortcomings)]
    result.warnings += _accept(repository, result)


def _export(
    name: str, origin: Origin, python: str | None, request: Request, repository: Repository, room: Scratch
) -> Side:
    assert origin.commit
    start = request.folder.resolve().relative_to(repository.root)
    project = next((each for each in (start, *start.parents) if (repository.root / each / ".venv").is_dir()), start)
    side = Side(name, interpreter.choose(python, repository.root / project, room), repository.root, room, start)
    repository.export(None if origin.label == WORK_TREE else origin.commit, side.tree)
    side.take_stock()
    repository.lend_history(origin.commit, side.tree)
    return side


def _policy(base: Side, head: Side, result: Result) -> Policy:
    """Base's, so that a change cannot loosen its own gate. Head's is checked, or a slip would block later changes."""
    proposed = policy.read(head.project / "pyproject.toml", "head")
    try:
        current = policy.read(base.project / "pyproject.toml", "base")
    except BadInput as error:
        result.warnings.append(f"the default settings were used, because of {error}")
        return Policy()
    if proposed != current:
        result.warnings.append(
            "head changes [tool.tazza.gate]; base's settings were used, and head's apply once merged"
        )
    return current


def _misses_models(head: Side, collected: Message) -> bool:
    """Whether head lists models that pytest cannot see, unless `-k` or the paths would have left them out anyway."""
    if collected["sees_models"] or (collected["keyword"] and collected["benchmarks"]):
        return False
    named = {(head.cwd / each).resolve() for each in collected["paths"] or ["."]}
    is_wanted = not named.isdisjoint((head.project / each).resolve() for each in MODEL_PATHS)
    return is_wanted and bool(policy.settings(head.project / "pyproject.toml").get("models"))


def _measure(rig: Rig, benchmarks: list[Benchmark], edited: list[str], rules: Policy, tell: Tell) -> None:
    """With head's benchmark code; then, for old benchmarks whose new code base cannot run, with base's."""
    base, deadline = rig.sides[0], time.monotonic() + rules.budget

    def is_late(overrun: bool = True) -> bool:
        return time.monotonic() > deadline + overrun * OVERRUN * rules.budget

    def stage(chosen: list[Benchmark]) -> list[trial.Case]:
        cases, rounds = (
            [trial.Case(each, *rules.limits(each.renamed_from or each.name)) for each in chosen],
            Rounds(rig, tell),
        )
        trial.run(cases, len(benchmarks), rounds, is_late)
        for case in filter(lambda case: case.withdrawn, cases):
            roster.explain_withdrawal(case.benchmark, rounds.endings[case.benchmark.name], bool(case.readings))
        measured = [case for case in cases if case.readings and not case.withdrawn]
        tell("inspecting allocations and changes")
        for inspect in (inspection.trace, inspection.explain):
            inspect(rig, measured, rounds.plans, is_late)
        return [
            case for case in cases if case.withdrawn and rounds.endings[case.benchmark.name][1]["outcome"] == "passed"
        ]

    old, new = (suite.set_aside(edited, side) for side in rig.sides)
    suite.lay(edited, new, base)
    unrun = [case.benchmark for case in stage(benchmarks) if not case.readings]
    if edited and (older := [each for each in unrun if not each.added and not each.renamed_from]):
        for side in rig.sides:
            suite.lay(edited, old, side)
        retried = [Benchmark(each.name, "inconclusive") for each in older]
        base_failed = [case.benchmark for case in stage(retried)]
        for first, second in zip(older, retried, strict=True):
            if second.verdict in COMPARED:
                second.note = second.note or "base cannot run head's version of it, so both sides ran base's"
            elif second not in base_failed:
                second = Benchmark(first.name, "new", note="it was rewritten, and neither version runs on both sides")
            vars(first).update(vars(second))


def _cautions(repository: Repository, rig: Rig, result: Result, edited: Sequence[str]) -> Iterator[str]:
    base, head = rig.sides
    if not head.differing and base.python == head.python:
        yield "base and head are the same files on the same Python, so nothing could have changed"
    for unfit in {side.python.instead_of for side in rig.sides} - {None}:
        yield f"{unfit} cannot run pytest-benchmark, so {head.python.program} and its packages were measured"
    if silenced := sum(each.note.startswith(roster.HEAD_ONLY) for each in result.benchmarks):
        yield f"{silenced} benchmark(s) that base runs are skipped on head, so they were not gated"
    if used := [file for file in edited if file in head.loaded or file in base.loaded or suite.is_data(file)]:
        yield f"both sides ran the same benchmark code, so the changes in {first_few(used)} were not measured"
    if repository.try_git("merge-base", "--is-ancestor", str(result.base.commit), str(result.head.commit)) is None:
        yield "base is not a known ancestor of head, so a difference may come from base's own commits"


def _accept(repository: Repository, result: Result) -> Iterator[str]:
    for trailer in repository.trailers(policy.TRAILER, str(result.base.commit), str(result.head.commit)):
        pattern, reason = Acceptance.parse(trailer)
        named = [each for each in result.benchmarks if policy.matches(pattern, each.name)]
        if not reason:
            yield f"'{policy.TRAILER}: {trailer}' gives no reason, so it was ignored; write 'PATTERN: reason'"
        elif not named:
            yield f"'{policy.TRAILER}: {pattern}' matches no benchmark"
        for benchmark in named if reason else ():
            if benchmark.verdict == "slower":
                benchmark.verdict, benchmark.note = "accepted", reason
