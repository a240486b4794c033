"""Tells from a side's imports which distributions its benchmarks use."""

import re
from collections.abc import Mapping

from tazza_gate.checkout.dependencies.distribution import Distribution, needed_by
from tazza_gate.checkout.dependencies.requirement import Requirement
from tazza_gate.checkout.side import Side


def loaded_by_pytest(installed: Mapping[str, Distribution]) -> set[str]:
    """pytest, its plugins and what they need. A process loads these whatever its benchmarks do."""
    roots = [Requirement(name) for name, each in installed.items() if _is_pytest(name) or each.is_pytest_plugin]
    return needed_by(roots, installed)


def used(names: set[str], side: Side, present: Mapping[str, Distribution]) -> set[str]:
    """Those of `names` that a side's benchmarks have used. `present` are the distributions that the side has.

    One that pytest loads anyway counts only if the project imports it, or another loaded one requires it.
    """
    modules = {each.module for each in side.imports.loaded if not side.is_own_file(each.file)}
    libraries = {name: each for name, each in present.items() if not _is_pytest(name)}
    pytests = loaded_by_pytest(present)

    def is_loaded(name: str) -> bool:
        library = libraries[name]
        if library.is_only_metadata:  # it stands for what it requires
            required = ({each.name for each in library.requires()} & libraries.keys()) - pytests
            return any(not modules.isdisjoint(libraries[each].modules) for each in required)
        return not (modules.isdisjoint(library.modules) and side.imports.programs.isdisjoint(library.programs))

    found = set(filter(is_loaded, names & libraries.keys()))
    if found.isdisjoint(pytests):
        return found
    files = {side.cwd / each.file for each in side.imports.loaded if side.is_own_file(each.file)}
    source = b"\n".join(file.read_bytes() for file in files if file.suffix == ".py" and file.is_file())
    direct = [name for name in filter(is_loaded, libraries) if name not in pytests or _imports(source, libraries[name])]
    return found & needed_by(map(Requirement, direct), libraries)


def _is_pytest(name: str) -> bool:
    return name == "pytest" or name.startswith("pytest-")


def _imports(source: bytes, distribution: Distribution) -> bool:
    """Whether some source names a distribution's module in an import, or alone in a string."""
    names = "|".join(map(re.escape, distribution.top_modules))
    return bool(re.search(rf"""\b(from|import|import [\w., ]+,)\s+({names})\b|["']({names})["'.]""".encode(), source))
