"""Follows the versions in the user's environment, which can change under the same commit."""

import contextlib
from collections.abc import Mapping, Sequence

from packaging.specifiers import SpecifierSet

from tazza_gate.checkout.dependencies import declared, distribution, usage, wants
from tazza_gate.checkout.dependencies.both_sides import Dependencies
from tazza_gate.checkout.dependencies.distribution import Distribution
from tazza_gate.checkout.dependencies.requirement import Requirement
from tazza_gate.checkout.dependencies.store import Store, Unobtainable
from tazza_gate.checkout.dependencies.versions import Resolver
from tazza_gate.checkout.side import Side
from tazza_gate.result import Dependency

PYTHON = "python"  # stands for the interpreter among the distributions


def of_user(side: Side) -> dict[str, Distribution]:
    """The distributions in the environment of a side's interpreter."""
    return distribution.find(side.python.search_path, side.python.facts.markers)


def versions(distributions: Mapping[str, Distribution], side: Side) -> dict[str, str]:
    """The versions of some distributions, and that of a side's interpreter."""
    return {name: each.version for name, each in sorted(distributions.items())} | {PYTHON: side.python.version}


def loaded_by(side: Side, users: Mapping[str, Distribution]) -> dict[str, str]:
    """The versions that a side's benchmarks have loaded, of its own distributions or of the user's."""
    present = {**users, **distribution.find([side.packages], side.python.facts.markers)}
    return versions({name: present[name] for name in usage.used(set(present), side, present)}, side)


def changes_since(old: Mapping[str, str], side: Side) -> list[Dependency]:
    """List the distributions of which the user no longer has the `old` version.

    One whose new version the side's commit forbids is left out. A later commit has asked for that, and is judged by it.
    """
    now = versions(of_user(side), side)
    asked = wants.combine(side.name, declared.read(side).requirements, set(), ()).requirements

    def is_forbidden(name: str) -> bool:
        return name in asked and name in now and asked[name].allows(old[name]) and not asked[name].allows(now[name])

    differing = [name for name in sorted(old) if old[name] != now.get(name)]
    return [Dependency(name, old[name], now.get(name)) for name in differing if not is_forbidden(name)]


def give_versions(changes: Sequence[Dependency], base: Side, head: Side) -> list[str]:
    """Give base the old versions, and head its own copy of the new ones. Return the names of those that it could."""
    declaration, users = declared.read(head), of_user(head)

    def pinned(side: Side, by_name: Mapping[str, str | None]) -> wants.Wants:
        pins = [Requirement(name, SpecifierSet(f"==={version}")) for name, version in by_name.items()]
        return wants.combine(side.name, pins, set(), declaration.pip_options)

    # On an index, the name of one that came from a folder or a URL may belong to another project.
    indexed = [x for x in changes if x.name in users and not users[x.name].installed.read_text("direct_url.json")]
    old, new = pinned(base, {x.name: x.base for x in indexed}), pinned(head, {x.name: x.head for x in indexed})
    resolver = Resolver(old, new, users, declaration.project_names, Store(head.python, head.scratch))
    dependencies, given = Dependencies(base, head, resolver), list[str]()
    for change in indexed:
        with contextlib.suppress(Unobtainable):
            dependencies.versions = resolver.resolve([*given, change.name])
            given.append(change.name)
    dependencies.install()
    return given
