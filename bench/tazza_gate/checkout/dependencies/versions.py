"""Which version of each distribution one side gets."""

import contextlib
import dataclasses
import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet

from tazza_gate.checkout.dependencies.distribution import Distribution, closure
from tazza_gate.checkout.dependencies.requirement import Kind, Requirement
from tazza_gate.checkout.dependencies.store import Store, Unavailable
from tazza_gate.system.errors import Broken


class Unobtainable(Broken):
    """A side cannot have a version that it asks for."""


def combine(requirements: Iterable[Requirement], others: Collection[Requirement]) -> dict[str, Requirement]:
    """Make one requirement for each distribution of all that a side declares. `others` are the other side's."""
    by_name = defaultdict(list)
    for each in requirements:
        by_name[each.name].append(each)
    return {name: _combined(group, others) for name, group in by_name.items()}


def _combined(group: list[Requirement], others: Collection[Requirement]) -> Requirement:
    """Where files disagree, what changed wins over what did not, so that a stale lock file hides no change."""
    required = [each for each in group if each.kind == Kind.REQUIRED and not each.unreadable]

    def is_alternative(each: Requirement) -> bool:  # such as an extra that tests an old version
        return each.kind == Kind.OPTIONAL and bool(each.pin) and not all(one.allows(each.pin or "") for one in required)

    ranked = sorted((each for each in group if not is_alternative(each)), key=lambda each: (each in others, each.kind))
    changed = [each for each in ranked if not each.is_exact and each not in others]
    exact = (
        each for each in ranked if each.is_exact and (not each.pin or all(one.allows(each.pin) for one in changed))
    )
    ranges = [each for each in ranked if not each.is_exact and (each in changed or each.kind != Kind.OPTIONAL)]
    extras = frozenset[str]().union(*(each.extras for each in ranked))
    kind = min((each.kind for each in group if each.kind != Kind.CONSTRAINT), default=Kind.CONSTRAINT)
    return dataclasses.replace(next(exact, None) or _all_of(ranges or ranked[:1]), extras=extras, kind=kind)


def _all_of(ranges: Sequence[Requirement]) -> Requirement:
    return dataclasses.replace(
        ranges[0], specifier=functools.reduce(operator.and_, (each.specifier for each in ranges))
    )


@dataclass
class Wants:
    """What one side asks for."""

    name: str  # the side's
    requirements: Mapping[str, Requirement]
    pip_options: Sequence[str]
    required: Collection[str]  # what it declares outright, not as an extra or a constraint
    own_names: Collection[str]  # the distributions that its commit is
    imported: set[str] = field(default_factory=set)  # what it cannot do without, whether it declares that or not

    @property
    def asked(self) -> list[Requirement]:
        """The requirements that ask for a distribution, and do not only limit its version."""
        return [each for each in self.requirements.values() if each.kind != Kind.CONSTRAINT]


@dataclass
class Versions:
    """What one side gets in place of the user's environment."""

    own: dict[str, Distribution] = field(default_factory=dict)
    hidden: set[str] = field(default_factory=set)


@dataclass
class Resolver:
    installed: Mapping[str, Distribution]  # in the user's environment
    differing: Collection[str]  # the distributions that the sides ask for differently
    runners: Collection[str]  # pytest, its plugins and what they need
    store: Store

    def resolve(self, wants: Wants, other: Wants, names: Collection[str]) -> Versions:
        """Give a side its version of some differing distributions, and whatever those versions need."""
        versions = Versions()
        for name in sorted(names):
            if (wanted := self._wanted(name, wants, other)) and (fetched := self._pick(wanted, wants, other)):
                versions.own[name] = fetched
        self._add_requirements(versions, wants)
        if wants.asked:  # a project that declares nothing relies on the whole environment
            roots = [*wants.asked, *map(Requirement, [*wants.imported, *self.runners])]
            kept = {each.name for each in closure(roots, {**self.installed, **versions.own})}
            asked_by_other = {each.name for each in other.asked}
            versions.hidden = {name for name in names if name in self.installed and name in asked_by_other} - kept
        return versions

    def level(self, versions: Versions, other: Versions, wants: Wants) -> None:
        """Give a side a copy of the user's version of each distribution that was fetched for the other side.

        Then the sides differ in the version alone, not in where it lies, who built it or whether it has bytecode.
        """
        replaced = other.own.keys() | other.hidden if other.own else set()  # a hidden one may have a new name there
        for name in (replaced & self.installed.keys()) - versions.own.keys() - versions.hidden:
            if (users := self.installed[name]).is_from_wheel:
                versions.own[name] = users
            elif not users.is_editable:
                with contextlib.suppress(Unavailable, ValueError):  # the user's build is still the right version
                    same = Requirement(name, SpecifierSet(f"=={users.version}"))
                    versions.own[name] = self.store.fetch(same, wants.pip_options)

    def _wanted(self, name: str, wants: Wants, other: Wants) -> Requirement | None:
        """A side's own requirement, within the limits that its other dependencies set."""
        unchanged = {each: one for each, one in self.installed.items() if each not in self.differing}
        declared = wants.requirements.get(name)
        if declared and declared.is_exact:
            return declared
        reached = {each.name for each in closure(wants.asked, unchanged)} & unchanged.keys()
        limits = [
            one for each in sorted(reached) for one in unchanged[each].requires() if one.name == name and not one.source
        ]
        if declared or limits:
            return _all_of([declared, *limits] if declared else limits)
        if name in wants.imported and name not in self.installed:  # such as base, running head's benchmarks
            borrowed = other.requirements.get(name)
            return borrowed and dataclasses.replace(borrowed, pip_options=(*other.pip_options, *borrowed.pip_options))
        return None

    def _pick(self, wanted: Requirement, wants: Wants, other: Wants) -> Distribution | None:
        """Fetch the version that a side should have, unless that is the user's.

        The user's will do if it is allowed, unless a fresh install would get one that only this side allows.
        """
        users, others = self.installed.get(wanted.name), other.requirements.get(wanted.name, Requirement(wanted.name))
        if not users or not wanted.allows(users.version):
            return self._fetch(wanted, wants)
        if not others.allows(users.version) or not wanted.may_allow_newer_than(others):
            return None
        try:
            newest = self._fetch(wanted, wants)
        except Unobtainable:
            if wants.name == "head":  # what a raised limit lets in is the very change to judge
                raise
            return None
        return None if others.allows(newest.version) or newest.version == users.version else newest

    def _add_requirements(self, versions: Versions, wants: Wants) -> None:
        """Fetch what the fetched versions need and the user's environment does not have. A side's own pin overrules."""
        demands: dict[str, list[Requirement]] = defaultdict(list)

        def needs(distribution: Distribution) -> list[Requirement]:
            return distribution.requires(wants.requirements.get(distribution.name, Requirement("")).extras)

        waiting = [each for distribution in versions.own.values() for each in needs(distribution)]
        while waiting:
            demand = waiting.pop(0)
            if demand in demands[name := demand.name] or demand.unreadable or name in wants.own_names:
                continue
            demands[name].append(demand)
            current, declared = versions.own.get(name) or self.installed.get(name), wants.requirements.get(name)
            wanted = (
                declared
                if declared and declared.is_exact
                else _all_of([*demands[name][::-1], *filter(None, [declared])])
            )
            if not current or not (demand.allows(current.version) or wanted.allows(current.version)):
                current = versions.own[name] = self._fetch(wanted, wants)
                waiting += needs(current)
            waiting += [each for each in current.requires(demand.extras) if each not in current.requires()]

    def _fetch(self, wanted: Requirement, wants: Wants) -> Distribution:
        if wanted.unreadable:
            fix = f"write it as pip reads it, such as {wanted.name}==1.0"
            raise Unobtainable(f"{wants.name}'s {wanted.file} has the line {wanted.unreadable!r:.80}; {fix}")
        try:
            return self.store.fetch(wanted, wants.pip_options)
        except Unavailable as error:
            raise Unobtainable(
                f"{wants.name} needs {wanted} (from {wanted.file}) for its benchmarks, but it could not be installed. "
                f"Let pip find it, or give each side an environment with --base-python and --head-python.\n{error}"
            ) from None
