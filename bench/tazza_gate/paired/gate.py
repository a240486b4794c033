"""`tazza gate`, from a request to a result."""

import dataclasses
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tazza_gate import acceptance
from tazza_gate.checkout import formats, prepare, submodules
from tazza_gate.checkout.dependencies.both_sides import run_with_own_versions
from tazza_gate.checkout.prepare import WORK_TREE
from tazza_gate.checkout.side import Side
from tazza_gate.checkout.suite import BenchmarkCode
from tazza_gate.paired import matching, nothing_selected, shards
from tazza_gate.paired.measuring import Task, measure
from tazza_gate.paired.pairs import Both, PairFactory
from tazza_gate.paired.reach import Change
from tazza_gate.paired.routes import Routes
from tazza_gate.probe.messages import Listing
from tazza_gate.result import Origin, Result, Shard
from tazza_gate.settings import FILE, GateSettings, read_models
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch, scratch

UNSEEN_MODELS = {
    "inside the paths": "pytest does not load tazza's plugin in time; add `-p tazza_bench.plugin` to its `addopts`",
    "outside the paths": "the paths in `pytest_args` leave them out; add pyproject.toml there",
}

Tell = Callable[[str], None]


@dataclass(frozen=True)
class Request:
    folder: Path
    base: str | None = None
    head: str | None = None  # by default the work tree
    base_python: str | None = None
    head_python: str | None = None
    pytest_args: Sequence[str] = ()
    settings: Mapping[str, Any] = field(default_factory=dict)  # fields of GateSettings, which override the project's
    device: str | None = None  # for the suite's own --device, so that a suite without one refuses it
    only: Collection[str] = ()  # patterns; the other benchmarks that pytest selects are left out
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment, on both sides
    shard: tuple[int, int] | None = None  # its number, from 1, and how many there are
    is_full: bool = False  # give each benchmark a full trial, whatever changed


class Interrupted(KeyboardInterrupt):
    """An interrupt, with the verdicts that the gate had reached."""

    def __init__(self, result: Result) -> None:
        self.result = result


def gate(request: Request, tell: Tell = lambda _: None) -> Result:
    """Compare two versions of a repository. `tell` is given what the gate is doing."""
    started, repository = time.monotonic(), Repository.around(request.folder)
    result = Result("paired", *_origins(repository, request))
    if request.shard:
        result.shard = Shard(*request.shard, shards.digest_of_edits(repository) if result.head.has_edits else "")
    with scratch(request.variables) as temporary:
        try:
            _run(request, repository, temporary, result, tell)
        except Broken as error:
            result.errors.append(str(error))
            result.benchmarks.clear()  # whatever was measured may have been the wrong thing
        except OSError as error:
            result.errors.append(f"the gate could not go on in {temporary.folder}: {error}")
            result.benchmarks.clear()
        except KeyboardInterrupt:
            result.interrupted = True
    result.seconds = time.monotonic() - started
    if result.interrupted:
        raise Interrupted(result)
    return result


def _origins(repository: Repository, request: Request) -> tuple[Origin, Origin]:
    def origin(label: str, commit: str) -> Origin:
        return Origin(label, commit, repository.subject(commit))

    tip = repository.commit("HEAD" if request.head is None else request.head)
    head = (
        Origin(WORK_TREE, tip, has_edits=repository.has_edits()) if request.head is None else origin(request.head, tip)
    )
    if request.base is not None:
        return origin(request.base, repository.commit(request.base)), head
    if request.base_python != request.head_python:
        return head, head
    branch, commit = repository.fork_point(tip)
    return origin(f"merge base with {branch}", commit), head


def _run(request: Request, repository: Repository, temporary: Scratch, result: Result, tell: Tell) -> None:
    """Prepare both sides and compare them. What is found goes into `result` at once."""
    tell("exporting both sides")
    base = prepare.export("base", result.base, request.base_python, request.folder, repository, temporary)
    head = prepare.export("head", result.head, request.head_python, request.folder, repository, temporary)
    chosen = dataclasses.replace(prepare.gate_settings(base, head, result.warnings), **request.settings)
    routes = Routes.of(formats.find(base, head, chosen, result.warnings), request.pytest_args, (base, head))
    if routes.suites.has_pytest:
        prepare.require_pytest(base, request.base_python)
        prepare.require_pytest(head, request.head_python)
    elif request.device:
        raise BadInput("--device is an option for pytest, and only asv's benchmarks are selected; leave it out")
    result.warnings += sorted({side.python.notice for side in (base, head) if side.python.notice})
    result.asv_suites = {suite.folder: suite.config for suite in routes.asv_suites}
    result.base = dataclasses.replace(result.base, python=base.python.version, interpreter=str(base.python.program))
    result.head = dataclasses.replace(result.head, python=head.python.version, interpreter=str(head.python.program))
    with submodules.naming_missing(base, head, result):
        tell("building both sides")
        prepare.build(base, head, chosen)
        run_with_own_versions(
            lambda: _compare(request, repository, Both(base, head), routes, chosen, result, tell),
            base,
            head,
            result,
            tell,
        )


def _compare(
    request: Request,
    repository: Repository,
    sides: Both[Side],
    routes: Routes,
    chosen: GateSettings,
    result: Result,
    tell: Tell,
) -> None:
    """Match the sides' benchmarks and measure them. It starts again whenever a side needs other dependencies."""
    base, head = sides
    result.errors.clear()
    tell("collecting benchmarks")
    device = [f"--device={request.device}"] if request.device else []
    arguments = [*(request.pytest_args or chosen.pytest_args), *device]
    factory = PairFactory(sides, arguments, chosen.timeout, routes, models=[] if request.only else _listed_models(head))
    factory.uses_gpu = (request.device or "").lower().startswith("cuda")  # so that the first pair, too, takes turns
    whole, listing = _list_benchmarks(factory, request, chosen, result)
    matched = shards.part_of(whole, result.shard) if result.shard else whole
    result.benchmarks = matched.all
    if result.shard:
        selection = [each.replace(str(repository.root), ".") for each in arguments]  # wherever the checkout lies
        shards.describe(result.shard, whole, chosen, request.is_full, selection)
    change = Change(factory, matched.files, tell)
    code = BenchmarkCode(base, head, matched.files, chosen.benchmark_paths, routes.asv_suites)
    trailers = repository.trailers(acceptance.TRAILER, str(result.base.commit), str(result.head.commit))
    task = Task(chosen, len(whole.all), request.is_full, bool(trailers))
    try:
        result.suggested_budget = measure(factory, matched, change, code, task, tell)
    finally:  # the verdicts so far are reported after an interrupt
        result.warnings += acceptance.accept(whole.all, trailers)
    if not whole.in_head and result.verdict != "regression":
        asv_folders = [suite.folder for suite in routes.suites.asv]
        result.errors.append(nothing_selected.explain(head, listing, _command(request), arguments, asv_folders))
    elif result.verdict == "inconclusive" and not any(each.pairs or not each.reached for each in result.benchmarks):
        result.errors.append("the time budget ran out before anything was measured; raise --budget")
        result.suggested_budget = None  # there is nothing to go by
    result.warnings += [*_warnings(repository, factory, result, code), *sorted(factory.warnings)]


def _list_benchmarks(
    factory: PairFactory, request: Request, chosen: GateSettings, result: Result
) -> tuple[matching.Matched, Listing]:
    """Both sides' benchmarks, and head's own listing."""
    listings = factory.list_benchmarks()
    base, head = listings.base, matching.require_collected(listings.head)
    if not isinstance(base, Listing):
        problem = "base's own suite could not be collected, so removed benchmarks are not listed"
        result.warnings.append(f"{problem}: {base.message}")
        base = Listing()
    result.warnings += nothing_selected.bystander_warnings(head)
    # Paths on the command line are a choice for this one run. Those in the settings would leave models out for good.
    if head.unseen_models == "inside the paths" or (head.unseen_models and not request.pytest_args):
        problem = f"the models that {FILE} lists were not collected: {UNSEEN_MODELS[head.unseen_models]}"
        result.errors.append(f"{problem}. To gate without them, give pytest `-k 'not test_inference'`")
    return matching.match_benchmarks(base, head, request.only, chosen.bench), head


def _command(request: Request) -> list[str]:
    """The words that start a gate on the same sides."""
    pythons = {"--base-python": request.base_python, "--head-python": request.head_python}
    if request.base_python == request.head_python:
        pythons = {"--python": request.head_python}
    flags = [word for flag, python in pythons.items() if python for word in (flag, python)]
    return ["tazza", "gate", *filter(None, (request.base, request.head)), *flags]


def _listed_models(side: Side) -> list[str]:
    """The paths of the models that a pull request is to be gated on."""
    try:
        return [model.path for model in read_models(side.project / FILE) if model.size == "pr"]
    except BadInput as error:
        raise Broken(f"{side.name}'s {FILE}: {error}") from None


def _warnings(repository: Repository, factory: PairFactory, result: Result, code: BenchmarkCode) -> Iterator[str]:
    base, head = factory.sides
    if not head.differing and base.python == head.python:
        yield "base and head are the same files on the same Python, so nothing could have changed"
    if silenced := sum(each.note.startswith(matching.HEAD_ONLY) for each in result.benchmarks):
        yield f"{silenced} benchmark(s) that base runs are skipped on head, so they were not gated"
    yield from code.warnings(has_slower=result.verdict == "regression")
    if repository.try_git("merge-base", "--is-ancestor", str(result.base.commit), str(result.head.commit)) is None:
        yield "base is not a known ancestor of head, so a difference may come from base's own commits"
