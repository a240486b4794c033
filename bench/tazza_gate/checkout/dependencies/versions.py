"""Picks the version of each distribution that each side gets."""

import contextlib
import dataclasses
import functools
import operator
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from packaging.specifiers import SpecifierSet

from tazza_gate.checkout.dependencies.distribution import Distribution, needed_by
from tazza_gate.checkout.dependencies.requirement import Requirement
from tazza_gate.checkout.dependencies.store import Store, Unobtainable
from tazza_gate.checkout.dependencies.usage import loaded_by_pytest
from tazza_gate.checkout.dependencies.wants import Wants


@dataclass
class Versions:
    """How one side's distributions differ from the user's."""

    own: dict[str, Distribution] = field(default_factory=dict)  # in place of the user's, or in addition
    hidden: set[str] = field(default_factory=set)  # the user's, which it runs without


@dataclass
class Resolver:
    base: Wants
    head: Wants
    installed: Mapping[str, Distribution]  # in the user's environment
    project_names: Collection[str]  # the distributions that the commits themselves are
    store: Store

    @functools.cached_property
    def differing(self) -> set[str]:
        """The distributions that the sides ask for differently."""
        old, new = self.base.requirements, self.head.requirements
        return {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}

    def resolve(self, names: Collection[str]) -> tuple[Versions, Versions]:
        """Base's and head's versions of some differing distributions, with whatever those versions need."""
        base, head = self._resolve_side(names, self.base, self.head), self._resolve_side(names, self.head, self.base)
        self._copy_users_versions(base, head, self.base)
        self._copy_users_versions(head, base, self.head)
        return base, head

    def _resolve_side(self, names: Collection[str], wants: Wants, other: Wants) -> Versions:
        own = {}
        for name in sorted(names):
            if (wanted := self._wanted(name, wants, other)) and (fetched := self._pick(wanted, wants, other)):
                own[name] = fetched
        self._add_requirements(own, wants)
        if not wants.asked:  # a project that declares nothing relies on the whole environment
            return Versions(own)
        undeclared = map(Requirement, {*wants.indispensable, *loaded_by_pytest(self.installed)})
        needed = needed_by([*wants.asked.values(), *undeclared], {**self.installed, **own})
        return Versions(own, hidden=(other.asked.keys() & self.installed.keys() & set(names)) - needed)

    def _wanted(self, name: str, wants: Wants, other: Wants) -> Requirement | None:
        """A side's own requirement, within the limits that its unchanged dependencies set."""
        declared = wants.requirements.get(name)
        if declared and declared.is_exact:
            return declared
        unchanged = {each: found for each, found in self.installed.items() if each not in self.differing}
        dependents = [unchanged[each] for each in sorted(needed_by(wants.asked.values(), unchanged) & unchanged.keys())]
        limits = [each for one in dependents for each in one.requires() if each.name == name and not each.source]
        if declared or limits:
            return functools.reduce(operator.and_, filter(None, [declared, *limits]))
        if name in wants.indispensable and name not in self.installed:  # such as base, running head's benchmarks
            borrowed = other.requirements[name]
            return dataclasses.replace(borrowed, pip_options=(*other.pip_options, *borrowed.pip_options))
        return None

    def _pick(self, wanted: Requirement, wants: Wants, other: Wants) -> Distribution | None:
        """Fetch the version that a side should have, unless that is the user's.

        Where both sides allow the user's, a raised upper limit still counts: a fresh install would get a newer one.
        """
        users, others = self.installed.get(wanted.name), other.requirements.get(wanted.name, Requirement(wanted.name))
        if not users or not wanted.allows(users.version):
            return self.store.fetch(wanted, wants)
        if not others.allows(users.version) or not wanted.may_allow_newer_than(others):
            return None
        try:
            newest = self.store.fetch(wanted, wants)
        except Unobtainable:
            if wants is self.head:  # what the raised limit lets in is the very change to judge
                raise
            return None
        return None if others.allows(newest.version) else newest

    def _add_requirements(self, own: dict[str, Distribution], wants: Wants) -> None:
        """Fetch what a side's own versions need and the user's environment lacks. The side's pins overrule them."""

        def requirements_of(distribution: Distribution) -> list[Requirement]:
            declared = wants.requirements.get(distribution.name)
            return distribution.requires(declared.extras) if declared else distribution.requires()

        demands: dict[str, list[Requirement]] = defaultdict(list)
        waiting = [each for distribution in own.values() for each in requirements_of(distribution)]
        while waiting:
            demand = waiting.pop(0)
            name = demand.name
            if demand in demands[name] or demand.unreadable or name in self.project_names:
                continue
            demands[name].insert(0, demand)
            wanted = wants.requirements.get(name, demand)
            if not wanted.is_exact:
                wanted = functools.reduce(operator.and_, [*demands[name], wanted])
            present = own.get(name) or self.installed.get(name)
            if not present or not (demand.allows(present.version) or wanted.allows(present.version)):
                present = own[name] = self.store.fetch(wanted, wants)
                waiting += requirements_of(present)
            waiting += present.requires_for_extras(demand.extras)

    def _copy_users_versions(self, versions: Versions, other: Versions, wants: Wants) -> None:
        """Give a side its own copy of the user's version of each distribution that was fetched for the other side.

        Then the sides differ in the version alone, not in where it lies, who built it or whether it has bytecode.
        """
        replaced = other.own.keys() | other.hidden if other.own else set()  # a hidden one may have a new name there
        for name in (replaced & self.installed.keys()) - versions.own.keys() - versions.hidden:
            if (users := self.installed[name]).is_from_wheel:
                versions.own[name] = users
            elif not users.is_editable:
                with contextlib.suppress(Unobtainable, ValueError):  # the user's build is still the right version
                    versions.own[name] = self.store.fetch(Requirement(name, SpecifierSet(f"=={users.version}")), wants)
