"""`tazza gate`, from a request to a result."""

import dataclasses
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

from tazza_gate import acceptance
from tazza_gate.checkout import prepare, submodules
from tazza_gate.checkout.dependencies.both_sides import run_with_own_versions
from tazza_gate.checkout.side import Side
from tazza_gate.checkout.suite import BenchmarkCode
from tazza_gate.paired import matching, nothing_selected, overview, shards
from tazza_gate.paired.measuring import Task, measure
from tazza_gate.paired.pairs import Both, PairFactory
from tazza_gate.paired.reach import Change
from tazza_gate.paired.request import Request, Tell
from tazza_gate.paired.routes import Routes
from tazza_gate.probe.messages import Listing
from tazza_gate.result import Result, Shard
from tazza_gate.settings import GateSettings
from tazza_gate.system.errors import Broken
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch, scratch


class Interrupted(KeyboardInterrupt):
    """An interrupt, with the verdicts that the gate had reached."""

    def __init__(self, result: Result) -> None:
        self.result = result


class Prepared(NamedTuple):
    """A request's two sides, exported and built."""

    request: Request
    repository: Repository
    sides: Both[Side]
    routes: Routes
    settings: GateSettings

    def factory(self) -> PairFactory:
        return self.request.factory(self.sides, self.routes, self.settings)


Compare = Callable[[Prepared, Result, Tell], None]  # it is called anew whenever a side needs other dependencies


def gate(request: Request, tell: Tell = lambda _: None, compare: Compare | None = None) -> Result:
    """Compare two versions of a repository. `tell` is given what the gate is doing.

    `compare` is other work to do on the prepared sides, in place of judging their benchmarks.
    """
    started, repository = time.monotonic(), Repository.around(request.folder)
    result = Result("paired", *request.origins(repository))
    if request.shard:
        result.shard = Shard(*request.shard, shards.digest_of_edits(repository) if result.head.has_edits else "")
    with scratch(request.variables) as temporary:
        try:
            _run(request, repository, temporary, result, compare or _judge, tell)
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


def _run(
    request: Request, repository: Repository, temporary: Scratch, result: Result, compare: Compare, tell: Tell
) -> None:
    """Prepare both sides and compare them. What is found goes into `result` at once."""
    tell("exporting both sides")
    base = prepare.export("base", result.base, request.base_python, request.folder, repository, temporary)
    head = prepare.export("head", result.head, request.head_python, request.folder, repository, temporary)
    chosen = dataclasses.replace(prepare.gate_settings(base, head, result.warnings), **request.settings)
    routes = request.routes(Both(base, head), chosen, result.warnings)
    result.asv_suites = {suite.folder: suite.config for suite in routes.asv_suites}
    result.base = dataclasses.replace(result.base, python=base.python.version, interpreter=str(base.python.program))
    result.head = dataclasses.replace(result.head, python=head.python.version, interpreter=str(head.python.program))
    with submodules.naming_missing(base, head, result):
        overview.refuse_before_building(request, Both(base, head), routes, chosen)
        tell("building both sides")
        prepare.build(base, head, chosen)
        prepared = Prepared(request, repository, Both(base, head), routes, chosen)
        run_with_own_versions(lambda: compare(prepared, result, tell), base, head, result, tell)


def _judge(prepared: Prepared, result: Result, tell: Tell) -> None:
    """Match the sides' benchmarks and measure them."""
    request, repository, (base, head), routes, chosen = prepared
    result.errors.clear()
    tell("collecting benchmarks")
    factory = prepared.factory()
    whole, listing = _list_benchmarks(factory, request, chosen, result)
    matched = shards.part_of(whole, result.shard) if result.shard else whole
    result.benchmarks = matched.all
    if result.shard:
        selection = [each.replace(str(repository.root), ".") for each in factory.arguments]  # the same on any machine
        shards.describe(result.shard, whole, chosen, request.is_full, selection)
    change = Change(factory, matched.files, tell)
    code = BenchmarkCode(base, head, matched.files, chosen.benchmark_paths, routes.asv_suites)
    trailers = repository.trailers(acceptance.TRAILER, str(result.base.commit), str(result.head.commit))
    may_hurry = request.is_pass_or_fail and not request.is_full and not trailers  # a trailer may accept a regression
    task = Task(chosen, len(whole.all), request.is_full, may_hurry)
    try:
        result.suggested_budget = measure(factory, matched, change, code, task, tell)
    finally:  # the verdicts so far are reported after an interrupt
        result.warnings += acceptance.accept(whole.all, trailers)
    if not whole.in_head and result.verdict != "regression":
        result.errors.append(request.explain_nothing(factory, listing))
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
    result.errors += request.unseen_models(head)
    return matching.match_benchmarks(base, head, request.only, chosen.bench), head


def _warnings(repository: Repository, factory: PairFactory, result: Result, code: BenchmarkCode) -> Iterator[str]:
    base, head = factory.sides
    if not head.differing and base.python == head.python:
        yield "base and head are the same files on the same Python, so nothing could have changed"
    if silenced := sum(each.note.startswith(matching.HEAD_ONLY) for each in result.benchmarks):
        yield f"{silenced} benchmark(s) that base runs are skipped on head, so they were not gated"
    yield from code.warnings(has_slower=result.verdict == "regression")
    if repository.try_git("merge-base", "--is-ancestor", str(result.base.commit), str(result.head.commit)) is None:
        yield "base is not a known ancestor of head, so a difference may come from base's own commits"
