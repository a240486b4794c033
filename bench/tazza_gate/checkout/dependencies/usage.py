"""Tells from a side's imports which distributions its benchmarks use."""

import linecache
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from tazza_gate.checkout.dependencies.distribution import Distribution, needed_by
from tazza_gate.checkout.imports import Missed, survives_missing_module
from tazza_gate.checkout.side import Side

COMMAND = "<string>"  # the file of a child's `-c`


def is_pytest(name: str) -> bool:
    return name == "pytest" or name.startswith("pytest-")


def runners(installed: Mapping[str, Distribution]) -> set[str]:
    """pytest, its plugins and what they need. A process loads these whatever its benchmarks do."""
    return needed_by([name for name, each in installed.items() if is_pytest(name) or each.is_pytest_plugin], installed)


def used(names: Collection[str], side: Side, present: Mapping[str, Distribution], runners: Collection[str]) -> set[str]:
    """Those of `names` that a side's benchmarks have loaded. `present` are the distributions that it has.

    One of the `runners` counts only if the project imports it, or something else that was loaded requires it.
    """
    modules = {each.module for each in side.imports.loaded if not _is_projects(each.file, side)}
    libraries = {name: each for name, each in present.items() if not is_pytest(name)}

    def is_loaded(name: str) -> bool:
        if name not in libraries:
            return False
        if libraries[name].is_only_metadata:  # it stands for what it requires
            required = {each.name for each in libraries[name].requires()}.intersection(libraries).difference(runners)
            return any(not modules.isdisjoint(libraries[each].modules) for each in required)
        return not modules.isdisjoint(libraries[name].modules)

    found = set(filter(is_loaded, names))
    if found.isdisjoint(runners):
        return found
    files = {side.cwd / each.file for each in side.imports.loaded if _is_projects(each.file, side)}
    source = b"\n".join(file.read_bytes() for file in files if file.suffix == ".py" and file.is_file())
    direct = [name for name in filter(is_loaded, libraries) if name not in runners or _imports(source, libraries[name])]
    return found & needed_by(direct, libraries)


@dataclass(frozen=True)
class Lack:
    """A module that a side's project looked for, itself or through a dependency, and did not find."""

    module: str
    is_direct: bool  # the project's own code names it
    is_fatal: bool  # nothing catches the error
    skips: bool  # pytest's `importorskip` catches it


def lacks(missed: Collection[Missed], side: Side) -> Iterator[Lack]:
    for module, stack in sorted(missed):
        callers = [line for line in stack if not line.file.startswith(f"{side.folder}/probe/")]  # it catches all
        projects = [number for number, line in enumerate(callers) if _is_projects(line.file, side)]
        if projects and module.partition(".")[0] not in sys.stdlib_module_names:
            lines, first = callers[: projects[-1] + 1], callers[projects[0]]
            linecache.checkcache(first.file)  # the sides' benchmark code is swapped
            is_direct = first.file == COMMAND or module.partition(".")[0] in linecache.getline(first.file, first.number)
            skips = any("/_pytest/" in line.file for line in lines)
            yield Lack(module, is_direct, not skips and not any(map(survives_missing_module, lines)), skips)


def _is_projects(file: str, side: Side) -> bool:
    return (
        file == COMMAND
        or file.startswith((f"{side.tree}/", f"{side.site}/"))
        or not (Path(file).is_absolute() or file.startswith("<"))
    )


def _imports(source: bytes, distribution: Distribution) -> bool:
    """Whether some source names a distribution's module in an import, or alone in a string."""
    names = "|".join(map(re.escape, distribution.top_modules))
    return bool(re.search(rf"""\b(from|import|import [\w., ]+,)\s+({names})\b|["']({names})["'.]""".encode(), source))
