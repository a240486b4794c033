"""`tazza gate --list`: what a gate would run on head. Nothing is built or timed."""

import contextlib
import dataclasses
import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from tazza_gate import settings
from tazza_gate.checkout import formats, prepare, unbuilt
from tazza_gate.checkout.build import is_package
from tazza_gate.checkout.builder import both_sides as builder
from tazza_gate.checkout.interpreter import Interpreter
from tazza_gate.checkout.side import Side
from tazza_gate.paired import matching, nothing_selected, shards
from tazza_gate.paired.pairs import Both, PairFactory
from tazza_gate.paired.request import Request
from tazza_gate.paired.routes import Routes
from tazza_gate.paired.selection import Selection
from tazza_gate.probe.formats.pytest_sources import has_benchmarks
from tazza_gate.probe.messages import Ending, Listed, Listing
from tazza_gate.result import Shard
from tazza_gate.settings import GateSettings
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import scratch

PATH_NOT_FOUND = "file or directory not found"  # as pytest says it
BORROWED = "it was listed with built files from your installed copy; the gate builds its own"


class NothingSelected(Broken):
    """The request selects no benchmark on head."""


@dataclass
class Overview:
    python: Interpreter
    budget: float
    names: list[str] = field(default_factory=list)
    formats: Counter[str] = field(default_factory=Counter)  # the number of benchmarks in each
    needs_build: bool = False  # which the cache does not have
    is_whole: bool = True  # or else some names come from the sources, and lack their parameters
    warnings: list[str] = field(default_factory=list)


def overview(request: Request) -> Overview:
    """List head's benchmarks under head's own settings. It raises as a gate would break if there are none."""
    repository = Repository.around(request.folder)
    if request.base is not None:
        repository.commit(request.base)  # only to refuse a wrong name
    with scratch(request.variables) as temporary:
        origin = request.head_origin(repository)
        head = prepare.export("head", origin, request.head_python, request.folder, repository, temporary)
        chosen = dataclasses.replace(settings.read(head.project / settings.FILE, "head"), **request.settings)
        sides, warnings = Both(head, head), list[str]()
        routes = dataclasses.replace(request, base_python=request.head_python).routes(sides, chosen, warnings)
        found = Overview(head.python, chosen.budget, warnings=warnings)
        found.needs_build = chosen.build and is_package(head.package) and not _has_cached_build(head)
        head.find_paths(chosen.source_paths)
        has_borrowed = found.needs_build and unbuilt.borrow_built_files(head)
        factory = request.factory(sides, routes, chosen)
        listing = _list(factory, found)
        matched = matching.match_benchmarks(Listing(), listing, request.only, chosen.bench)
        if not matched.in_head:
            raise NothingSelected(request.explain_nothing(factory, listing))
        matched = shards.part_of(matched, Shard(*request.shard, "")) if request.shard else matched
        found.names = [each.name for each in matched.in_head]
        files = Counter(listing.benchmarks[name].file for name in found.names)
        for file, count in files.items():
            found.formats[_format(file, factory, listing)] += count
    found.warnings += [BORROWED] * has_borrowed
    found.warnings += [f"{file} is skipped: {ending.message}" for file, ending in listing.uncollected.items()]
    found.warnings += [*nothing_selected.bystander_warnings(listing), *request.unseen_models(listing)]
    return found


def refuse_before_building(request: Request, sides: Both[Side], routes: Routes, chosen: GateSettings) -> None:
    """Raise the error that a gate would end with, where that is certain and the builds would only delay it.

    The files can only suggest that there is no suite, or that a path is wrong. A listing then confirms it.
    """
    if not (chosen.build and is_package(sides.head.package)):
        return
    has_suite = bool(routes.suites.asv) or any(any(formats.pytest_files(side)) for side in sides)
    words = [each.partition("::")[0] for each in request.pytest_args or chosen.pytest_args]
    named = [each for before, each in itertools.pairwise(["", *words]) if "-" not in (before[:1], each[:1])]
    if has_suite and all(os.path.exists(sides.head.cwd / sides.head.moved(each)) for each in named):
        return
    try:
        overview(dataclasses.replace(request, settings=vars(chosen)))
    except (BadInput, Broken) as error:  # any other may come from the want of a build
        if (isinstance(error, NothingSelected) and not has_suite) or PATH_NOT_FOUND in str(error):
            raise


def _has_cached_build(head: Side) -> bool:
    """Give head its build, if the cache has one."""
    with contextlib.suppress(builder.NotBuilt):
        builder.build([head], only_from_cache=True)
        return True
    return False


def _list(factory: PairFactory, found: Overview) -> Listing:
    """Head's listing. Where the want of a build may have kept a file from being collected, its source stands in."""
    answer = factory.list_head()
    listing = answer if isinstance(answer, Listing) else Listing(uncollected={"the whole suite": answer})
    lacking = {file: each for file, each in listing.uncollected.items() if _may_lack_build(each)}
    is_wrong_usage = isinstance(answer, Ending) and re.search(f"unrecognized|{PATH_NOT_FOUND}", answer.usage_error)
    if is_wrong_usage or not (found.needs_build and lacking):
        return matching.require_collected(answer)
    others = {file: each for file, each in listing.uncollected.items() if file not in lacking}
    known = {*others, *(each.file for each in listing.benchmarks.values())}
    read = {name: Listed(file, name) for name, file in _from_sources(factory) if file not in known}
    if not (read or listing.benchmarks):
        return listing
    listing = dataclasses.replace(listing, benchmarks=listing.benchmarks | read, uncollected=others)
    reason = next(iter(lacking.values()))
    found.is_whole = False
    found.warnings.append(
        f"not all of the suite could be collected without a build. Names that were read from its sources lack their "
        f"parameters. Install the project or run the gate once, and list again. The error was: {reason.message}"
    )
    return matching.require_collected(listing)


def _may_lack_build(ending: Ending) -> bool:
    """Whether a file that was not collected might be once the project is built."""
    if ending.outcome == "skipped":
        return "could not import" in ending.message
    return not re.match("(Syntax|Indentation)Error", ending.message)


def _from_sources(factory: PairFactory) -> Iterator[tuple[str, str]]:
    """The name and the file of each selected benchmark that the sources show."""
    head, routes = factory.sides.head, factory.routes
    modules = sorted(file for file in head.files if file.endswith(".py"))
    selection = Selection.parse(factory.arguments, [head])
    for file in modules if routes.suites.has_pytest else ():
        if (path := head.tree / file).is_relative_to(head.project) and has_benchmarks(path):
            names = unbuilt.pytest_names(path, file)
            yield from ((name, file) for name in names if selection.takes(name, file))
    for suite in routes.asv_suites:
        for file in (each for each in modules if PurePosixPath(each).is_relative_to(suite.folder)):
            names = unbuilt.asv_names(head.tree / file, head.tree / suite.folder)
            yield from ((name, file) for name in names if routes.selection.takes(name, file))


def _format(file: str, factory: PairFactory, listing: Listing) -> str:
    """The name of the format that a file's benchmarks are written in."""
    head, routes = factory.sides.head, factory.routes
    suite = next((each for each in routes.asv_suites if PurePosixPath(file).is_relative_to(each.folder)), None)
    if suite and file not in routes.suites.pytest_files:
        return f"asv ({suite.config})"
    source = (head.tree / file).read_text("utf-8", "replace") if (head.tree / file).is_file() else ""
    if "tazza_bench" in source or file.endswith(settings.FILE):
        return "tazza's scenarios"
    has_only_codspeed = "pytest_codspeed" in listing.modules and "pytest-benchmark" not in head.python.facts.packages
    is_timed_whole = re.search(r"mark\.benchmark\b.*\s+(async )?def \w+\((?![^)]*\bbenchmark\b)", source)
    return "CodSpeed" if has_only_codspeed or is_timed_whole or "codspeed" in source else "pytest-benchmark"
