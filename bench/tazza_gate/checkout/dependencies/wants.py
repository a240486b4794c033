"""What each side asks for: one requirement for each distribution, however many of its files name it."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from tazza_gate.checkout.dependencies.distribution import Distribution
from tazza_gate.checkout.dependencies.requirement import Kind, Requirement


@dataclass
class Wants:
    side: str  # its name
    requirements: Mapping[str, Requirement]
    required: Collection[str]  # the names that it declares outright: not in an extra, a constraint or a lock file
    pip_options: Sequence[str]
    indispensable: set[str] = field(default_factory=set)  # what its code cannot run without, declared or not

    @property
    def asked(self) -> dict[str, Requirement]:
        """The requirements that ask for a distribution, and do not only limit its version."""
        return {name: each for name, each in self.requirements.items() if each.kind != Kind.CONSTRAINT}


def with_extras(requirements: Sequence[Requirement], installed: Mapping[str, Distribution]) -> Iterator[Requirement]:
    """The requirements, and those that their extras stand for, such as numexpr for `pandas[performance]`."""
    for each in requirements:
        yield each
        if each.extras and each.name in installed:
            yield from installed[each.name].requires_for_extras(each.extras)


def combine(side: str, own: Sequence[Requirement], others: set[Requirement], pip_options: Sequence[str]) -> Wants:
    """Join all that a side declares. `others` is what the other side declares."""
    by_name = defaultdict(list)
    for each in own:
        by_name[each.name].append(each)
    requirements = {name: _combine_one(group, others) for name, group in by_name.items()}
    return Wants(side, requirements, {each.name for each in own if each.kind == Kind.REQUIRED}, pip_options)


def _combine_one(group: list[Requirement], others: set[Requirement]) -> Requirement:
    """Narrow one distribution's version by each requirement in turn, until one version is left.

    Those that changed come first, so that a stale lock file hides no change.
    """
    ranked = [each for each in group if not _is_alternative(each, group)]
    ranked.sort(key=lambda each: (each in others, each.kind))
    combined = ranked[0]
    for each in ranked[1:]:
        if combined.is_exact:
            break
        if each.is_exact and (not each.pin or combined.allows(each.pin)):
            combined = each
        elif not each.is_exact and (each.kind != Kind.OPTIONAL or each not in others):
            combined &= each
    extras = frozenset[str]().union(*(each.extras for each in ranked))
    kind = min((each.kind for each in group if each.kind != Kind.CONSTRAINT), default=Kind.CONSTRAINT)
    return dataclasses.replace(combined, extras=extras, kind=kind)


def _is_alternative(requirement: Requirement, group: Sequence[Requirement]) -> bool:
    """Whether an extra or a group pins a version that the project itself forbids, as one does to test an old one."""
    if requirement.kind != Kind.OPTIONAL or not requirement.pin:
        return False
    return any(each.kind == Kind.REQUIRED and not each.allows(requirement.pin) for each in group)
