"""Keeps both sides' dependencies in step with what their processes turn out to load."""

import difflib
from collections.abc import Callable, Collection, Iterator, Sequence

from packaging.utils import canonicalize_name

from tazza_gate.checkout.dependencies import declared, distribution, usage
from tazza_gate.checkout.dependencies.declared import Declared
from tazza_gate.checkout.dependencies.distribution import Distribution
from tazza_gate.checkout.dependencies.requirement import Kind, Requirement
from tazza_gate.checkout.dependencies.store import Store
from tazza_gate.checkout.dependencies.versions import Resolver, Unobtainable, Versions, Wants, combine
from tazza_gate.checkout.imports import Missed
from tazza_gate.checkout.side import Side
from tazza_gate.result import Dependency, Result
from tazza_gate.system.errors import Broken


class WrongVersions(Exception):
    """The benchmarks load a distribution of which a side needs another version. What was measured so far is void."""


def run_with_own_versions(
    compare: Callable[[], None], base: Side, head: Side, result: Result, tell: Callable[[str], None]
) -> None:
    """Call `compare`, and call it anew each time that the sides turn out to need other versions than they had."""
    if base.python.program != head.python.program:  # the user has given each side its environment
        return compare()
    dependencies = Dependencies(base, head)
    base.after_imports = head.after_imports = dependencies.review
    warnings = [*result.warnings, *dependencies.warnings]
    while True:
        result.warnings = list(warnings)
        try:
            return compare()
        except WrongVersions:
            tell("giving each side its own dependencies")
            dependencies.install()
            result.dependencies = dependencies.differences()


class Dependencies:
    """At first both sides have the user's packages. `review` finds out when that is wrong, and `install` mends it."""

    def __init__(self, base: Side, head: Side) -> None:
        self.sides = base, head
        declarations = [declared.read(side) for side in self.sides]
        self.warnings = list(_unreadable(declarations, self.sides))
        own_names = declarations[0].own_names | declarations[1].own_names
        self.installed: dict[str, Distribution] = {}
        if set(declarations[0].requirements) != set(declarations[1].requirements):
            found = distribution.find(head.python.search_path, head.python.facts.markers)
            self.installed = {name: each for name, each in found.items() if name not in own_names}
        asked = [
            [each for each in self._with_extras(one.requirements) if each.name not in own_names] for one in declarations
        ]
        self.wants = [
            Wants(
                side.name,
                combine(own, set(others)),
                list(dict.fromkeys(declaration.pip_options)),
                {each.name for each in own if each.kind == Kind.REQUIRED},
                own_names,
            )
            for side, declaration, own, others in zip(self.sides, declarations, asked, asked[::-1], strict=True)
        ]
        old, new = (each.requirements for each in self.wants)
        self.differing = {name for name in old.keys() | new.keys() if old.get(name) != new.get(name)}
        self.resolver = Resolver(
            self.installed, self.differing, usage.runners(self.installed), Store(head.python, head.scratch)
        )
        self.used: set[str] = set()  # of the differing ones
        self.seen: set[Missed] = set()
        self.versions = [Versions(), Versions()]

    def review(self) -> None:
        """Look at what the sides have imported so far, and raise WrongVersions if a side needs other versions."""
        if not self.differing:
            return
        before = set(self.used), [set(wants.imported) for wants in self.wants]
        for side, wants, versions in zip(self.sides, self.wants, self.versions, strict=True):
            _require_own_versions(side, versions)
            present = {**self.installed, **versions.own}
            self.used |= usage.used(self.differing - self.used, side, present, self.resolver.runners)
            for lack in usage.lacks(side.imports.missed - self.seen, side):
                if name := self._provider(lack, versions.hidden):
                    self.used.add(name)
                    wants.imported.update([name] if lack.is_fatal or lack.skips else [])
            self.seen |= side.imports.missed
        if before != (self.used, [wants.imported for wants in self.wants]):
            previous, self.versions = self.versions, self._resolve(self.used)
            if self.versions != previous:
                raise WrongVersions

    def install(self) -> None:
        """Give the sides the versions that `review` has chosen. None of their processes may be running."""
        for side, versions in zip(self.sides, self.versions, strict=True):
            self.resolver.store.assemble(versions.own.values(), side.packages)
            replaced = {module.partition(".")[0] for each in versions.own.values() for module in each.top_modules}
            hidden = {module for name in versions.hidden for module in self.installed[name].top_modules}
            provided = {module for each in versions.own.values() for module in each.modules}  # as by a renamed one
            side.write_environment(replaced, hidden - provided - set(side.own_modules))
        self.seen.clear()

    def differences(self) -> list[Dependency]:
        """The distributions of which the sides have different versions."""

        def label(name: str, versions: Versions) -> str | None:
            present = versions.own.get(name) or (None if name in versions.hidden else self.installed.get(name))
            return present.label if present else None

        names = sorted({name for versions in self.versions for name in (*versions.own, *versions.hidden)})
        found = [Dependency(name, label(name, self.versions[0]), label(name, self.versions[1])) for name in names]
        return [each for each in found if each.base != each.head]

    def _resolve(self, names: set[str]) -> list[Versions]:
        base, head = self.wants
        versions = [self.resolver.resolve(base, head, names), self.resolver.resolve(head, base, names)]
        self.resolver.level(versions[0], versions[1], base)
        self.resolver.level(versions[1], versions[0], head)
        return versions

    def _with_extras(self, requirements: Sequence[Requirement]) -> Iterator[Requirement]:
        """The requirements, and those that their extras stand for, such as numexpr for `pandas[performance]`."""
        for each in requirements:
            yield each
            if each.extras and (installed := self.installed.get(each.name)):
                yield from (one for one in installed.requires(each.extras) if one not in installed.requires())

    def _provider(self, lack: usage.Lack, hidden: Collection[str]) -> str | None:
        """The differing distribution that would have given a side a module that it lacked, if any."""
        absent = [name for name in sorted(self.differing - self.installed.keys()) if self._may_install(name, lack)]
        for each in (each for versions in self.versions for each in versions.own.values()):
            if lack.module in each.modules and each.name in self.differing and each.name not in hidden:
                return each.name
        for name in (name for name in hidden if lack.module in self.installed[name].modules):
            added = [each for each in absent if not all(each in wants.requirements for wants in self.wants)]
            return self._search(lack, added) or name  # a fork, or a new name, may stand in for it
        if (guess := canonicalize_name(lack.module)) in absent:
            return guess
        if not lack.is_direct or any(side.has_module(lack.module) for side in self.sides):
            return None
        if not lack.is_fatal:
            added_or_dropped = set(self.wants[0].required) ^ set(self.wants[1].required)
            absent = [name for name in absent if guess in name or name in added_or_dropped]
        return self._search(lack, absent)

    def _may_install(self, name: str, lack: usage.Lack) -> bool:
        """Whether to try a distribution that the user lacks. An extra of both sides is left out, as the user chose."""
        asking = [wants for wants in self.wants if any(each.name == name for each in wants.asked)]
        return bool(asking) and (lack.is_fatal or len(asking) == 1 or any(name in wants.required for wants in asking))

    def _search(self, lack: usage.Lack, names: Sequence[str]) -> str | None:
        """Fetch distributions until one has the module. Nothing else tells that PyYAML holds `yaml`."""
        failure = None
        for name in sorted(names, key=lambda name: -difflib.SequenceMatcher(None, lack.module, name).ratio()):
            try:
                fetched = [each for versions in self._resolve({name}) for each in versions.own.values()]
            except Unobtainable as error:
                failure = failure or error
                continue
            if any(f"{module}.".startswith(f"{lack.module}.") for each in fetched for module in each.modules):
                return name
        if failure and lack.is_fatal:
            raise failure
        return None


def _unreadable(declarations: Sequence[Declared], sides: Sequence[Side]) -> Iterator[str]:
    """Raise for a changed file that cannot be read on head. On base it is a warning, or it could never be mended."""
    for declaration, side in zip(declarations, sides, strict=True):
        for file, reason in declaration.unreadable.items():
            if file in side.differing and side.name == "head":
                raise Broken(f"head's {file} has changed, but the dependencies in it cannot be read: {reason}")
            if file in side.differing:
                yield f"the dependencies in base's {file} were left out, because {reason}"


def _require_own_versions(side: Side, versions: Versions) -> None:
    """Raise if the user's version of a module was loaded in place of the side's own."""
    owners = {module: each for each in versions.own.values() for module in each.modules}
    for module, file in side.imports.loaded:
        if module in owners and not (side.cwd / file).is_relative_to(side.folder):
            wanted, fix = owners[module], "Remove what puts that folder first on sys.path."
            raise Broken(f"{side.name} loaded {module} from {file}, not from its {wanted.name} {wanted.version}. {fix}")
