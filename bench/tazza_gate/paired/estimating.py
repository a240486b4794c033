"""Compares two commits for the nightly, on sides that are prepared as the gate's are.

Each function raises Broken if a side cannot be built or its suite cannot be listed.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from tazza_gate.checkout.change import benchmarks
from tazza_gate.checkout.dependencies import installed
from tazza_gate.checkout.suite import BenchmarkCode
from tazza_gate.paired import gate, matching, ratios
from tazza_gate.paired.gate import Prepared
from tazza_gate.paired.pairs import Both, PairFactory
from tazza_gate.paired.ratios import Precision, Ratios
from tazza_gate.paired.reach import Change
from tazza_gate.paired.request import Request, Tell
from tazza_gate.paired.schedule import Budget
from tazza_gate.probe.messages import Listing
from tazza_gate.result import Dependency, Result
from tazza_gate.system.errors import Broken

Choose = Callable[[Listing], Collection[str]]  # picks the benchmarks to measure among head's


@dataclass
class Comparison:
    listing: Listing = field(default_factory=Listing)  # head's, as far as the settings select it
    ratios: Ratios = field(default_factory=Ratios)
    loaded: Both[dict[str, str]] = field(default_factory=lambda: Both[dict[str, str]]({}, {}))  # their versions
    installed: dict[str, str] = field(default_factory=dict)  # the user's versions of head's, whatever it asked for
    warnings: list[str] = field(default_factory=list)
    changes: list[Dependency] = field(default_factory=list)  # of the environment, if that is what was compared
    lost: list[str] = field(default_factory=list)  # the names of those changes whose old version could not be had


def commits(request: Request, choose: Choose, precision: Precision, unless_edited: bool, tell: Tell) -> Comparison:
    """Estimate head over base, with head's benchmark code on both.

    With `unless_edited`, the benchmarks whose code differs between the commits are left out.
    """
    found = Comparison()

    def compare(prepared: Prepared, _: Result, tell: Tell) -> None:
        _estimate(prepared, choose, precision, unless_edited, found, tell)

    _run(request, compare, tell)
    return found


def environments(request: Request, old: Mapping[str, str], choose: Choose, tell: Tell) -> Comparison:
    """Estimate one commit with the user's packages over the same with the `old` versions of them, if any differ."""
    found = Comparison()

    def compare(prepared: Prepared, _: Result, tell: Tell) -> None:
        base, head = prepared.sides
        found.changes = installed.changes_since(old, head)
        if found.changes:
            tell("fetching the old versions")
            given = installed.give_versions(found.changes, base, head)
            found.lost = [each.name for each in found.changes if each.name not in given]
            _estimate(prepared, choose if given else lambda _: (), ratios.CAREFUL, False, found, tell)

    _run(request, compare, tell)
    return found


def unreached(request: Request, tell: Tell) -> tuple[Listing, set[str]]:
    """List head's benchmarks, and name those for which nothing that runs differs from base. It times nothing."""
    answers = []

    def compare(prepared: Prepared, _: Result, tell: Tell) -> None:
        factory = prepared.factory()
        listing = _selected(matching.require_collected(factory.list_benchmarks().head), prepared)
        change = Change(factory, _holders(listing), tell)
        for side in prepared.sides:
            side.end_listing()
        answers.append((listing, change.out_of_reach(list(listing.benchmarks))))

    _run(request, compare, tell)
    return answers[-1]


def _run(request: Request, compare: gate.Compare, tell: Tell) -> None:
    if errors := gate.gate(request, tell, compare).errors:
        raise Broken("\n".join(errors))


def _estimate(
    prepared: Prepared, choose: Choose, precision: Precision, unless_edited: bool, found: Comparison, tell: Tell
) -> None:
    """Fill in a comparison. It starts again whenever a side needs other dependencies."""
    (base, head), settings, factory = prepared.sides, prepared.settings, prepared.factory()
    tell("collecting benchmarks")
    whole = _list_head(factory, prepared)
    found.listing, holders = _selected(whole, prepared), _holders(whole)
    code = BenchmarkCode(base, head, holders, settings.benchmark_paths, prepared.routes.asv_suites)
    chosen = set(choose(found.listing))
    if unless_edited:
        chosen -= benchmarks.edited(whole.benchmarks, code.shared, base, head)
    names = [name for name in found.listing.benchmarks if name in chosen]
    with code.version_of(head):
        found.ratios = ratios.measure(factory, names, precision, Budget(settings.budget, factory.clock), tell)
    if names:
        users = installed.of_user(head)
        found.loaded = Both(*(installed.loaded_by(side, users) for side in prepared.sides))
        found.installed = {name: x for name, x in installed.versions(users, head).items() if name in found.loaded.head}
    found.warnings = sorted(factory.warnings)


def _list_head(factory: PairFactory, prepared: Prepared) -> Listing:
    listing = matching.require_collected(factory.list_head())
    for error in prepared.request.unseen_models(listing):
        raise Broken(error)
    if not listing.benchmarks:
        raise Broken(prepared.request.explain_nothing(factory, listing))
    return listing


def _selected(listing: Listing, prepared: Prepared) -> Listing:
    matched = matching.match_benchmarks(Listing(), listing, prepared.request.only, prepared.settings.bench)
    return Listing({each.name: listing.benchmarks[each.name] for each in matched.in_head})


def _holders(listing: Listing) -> set[str]:
    return {listed.file for listed in listing.benchmarks.values()}
