"""Keeps both sides' dependencies in step with what their processes turn out to load."""

import contextlib
from collections.abc import Callable, Iterator

from tazza_gate.checkout.dependencies import declared, distribution, missing, usage, wants
from tazza_gate.checkout.dependencies.declared import Declared
from tazza_gate.checkout.dependencies.store import Store
from tazza_gate.checkout.dependencies.versions import Resolver, Versions
from tazza_gate.checkout.imports import Missed
from tazza_gate.checkout.side import Side
from tazza_gate.result import Dependency, Result
from tazza_gate.system.errors import Broken


class WrongVersions(Exception):
    """The benchmarks load a distribution of which a side needs another version. What was measured so far is void."""


def run_with_own_versions(
    compare: Callable[[], None], base: Side, head: Side, result: Result, tell: Callable[[str], None]
) -> None:
    """Call `compare`, and call it anew each time that a side turns out to need other versions than it had."""
    if base.python.program != head.python.program:  # the user has given each side its environment
        return compare()
    old, new = declared.read(base), declared.read(head)
    result.warnings += _unreadable_files(old, new, head)
    if set(old.requirements) == set(new.requirements):
        return compare()

    dependencies, warnings = Dependencies(base, head, _resolver(old, new, head)), list(result.warnings)
    while True:
        with contextlib.suppress(WrongVersions), dependencies.watching():
            return compare()
        tell("giving each side its own dependencies")
        dependencies.install()
        result.dependencies, result.warnings = dependencies.differences(), list(warnings)


class Dependencies:
    """At first both sides have the user's packages. `watching` finds out when that is wrong, and `install` mends it."""

    def __init__(self, base: Side, head: Side, resolver: Resolver) -> None:
        self.sides, self.resolver = (base, head), resolver
        self.used: set[str] = set()  # the differing distributions that matter to the benchmarks
        self.reviewed: set[Missed] = set()
        self.versions = Versions(), Versions()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Raise WrongVersions from the sides' processes, as soon as their imports call for other versions.

        What they load while the suite is listed does not count at first, since its other tests are imported too. It
        counts if the gate gets no further, which a wrong version may be the cause of.
        """
        for side in self.sides:
            side.is_listed, side.after_imports = False, self._review
        try:
            yield
        except Broken:
            self._review(with_listing=True)
            raise
        self._review(with_listing=True)

    def install(self) -> None:
        """Give the sides the versions that were chosen. None of their processes may be running."""
        for side, versions in zip(self.sides, self.versions, strict=True):
            own = versions.own.values()
            self.resolver.store.assemble(own, side.packages)
            provided = {module for each in own for module in each.top_modules}
            hidden = {module for name in versions.hidden for module in self.resolver.installed[name].top_modules}
            side.write_environment(provided, hidden - provided)  # a fork has the modules of what it replaces
        self.reviewed.clear()

    def differences(self) -> list[Dependency]:
        """The distributions of which the sides have different versions."""

        def label(name: str, versions: Versions) -> str | None:
            present = versions.own.get(name) or self.resolver.installed.get(name)
            return present.label if present and name not in versions.hidden else None

        base, head = self.versions
        names = sorted({*base.own, *base.hidden, *head.own, *head.hidden})
        found = [Dependency(name, label(name, base), label(name, head)) for name in names]
        return [each for each in found if each.base != each.head]

    def _review(self, with_listing: bool = False) -> None:
        """Look at what the sides have imported so far, and raise WrongVersions if a side needs other versions."""
        resolver = self.resolver
        before = self._progress()
        for side, versions in zip(self.sides, self.versions, strict=True):
            _require_own_versions(side, versions)
            counts_all = side.is_listed or with_listing
            if counts_all:
                self.used |= usage.used(resolver.differing - self.used, side, {**resolver.installed, **versions.own})
            self._review_missing(side, with_optional=counts_all)
        if self._progress() != before and (versions_now := resolver.resolve(self.used)) != self.versions:
            self.versions = versions_now
            raise WrongVersions

    def _review_missing(self, side: Side, with_optional: bool) -> None:
        base, head = self.sides
        other, wanted = (head, self.resolver.base) if side is base else (base, self.resolver.head)
        for missed in sorted(side.imports.missed - self.reviewed):
            module = missing.describe(missed, side, other)
            is_indispensable = module and (module.fails or module.skips)
            if module and not (is_indispensable or with_optional):
                continue
            self.reviewed.add(missed)
            if module and (name := missing.provider(module, self.resolver)):
                self.used.add(name)
                if is_indispensable:
                    wanted.indispensable.add(name)

    def _progress(self) -> int:
        """A count that grows with all that is learnt from the imports."""
        return len(self.used) + len(self.resolver.base.indispensable) + len(self.resolver.head.indispensable)


def _resolver(old: Declared, new: Declared, head: Side) -> Resolver:
    project_names = old.project_names | new.project_names
    found = distribution.find(head.python.search_path, head.python.facts.markers)
    installed = {name: each for name, each in found.items() if name not in project_names}
    left_alone = {*project_names, *head.fixed_versions}
    of_base, of_head = (
        [each for each in wants.with_extras(one.requirements, installed) if each.name not in left_alone]
        for one in (old, new)
    )
    return Resolver(
        wants.combine("base", of_base, set(of_head), old.pip_options),
        wants.combine("head", of_head, set(of_base), new.pip_options),
        installed,
        project_names,
        Store(head.python, head.scratch),
    )


def _unreadable_files(old: Declared, new: Declared, head: Side) -> list[str]:
    """Raise for a changed file that cannot be read on head. On base it is a warning, or it could never be mended."""
    for file, reason in new.unreadable.items():
        if file in head.differing:
            raise Broken(f"head's {file} has changed, but the dependencies in it cannot be read: {reason}")
    changed = [file for file in old.unreadable if file in head.differing]
    return [f"the dependencies in base's {file} were left out, because {old.unreadable[file]}" for file in changed]


def _require_own_versions(side: Side, versions: Versions) -> None:
    """Raise if the user's version of a module was loaded in place of the side's own."""
    owners = {module: each for each in versions.own.values() for module in each.modules}
    for module, file in side.imports.loaded:
        if module in owners and not (side.cwd / file).is_relative_to(side.folder):
            wanted, fix = owners[module], "Remove what puts that folder first on sys.path."
            raise Broken(f"{side.name} loaded {module} from {file}, not from its {wanted.name} {wanted.version}. {fix}")
