"""Finds the benchmarks whose own code differs between the sides, so that they may do other work."""

import ast
import functools
import re
from collections import defaultdict
from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from tazza_gate.checkout.change import definitions
from tazza_gate.checkout.change.definitions import Definition
from tazza_gate.checkout.side import Side
from tazza_gate.checkout.suite import is_data
from tazza_gate.checkout.syntax import parse
from tazza_gate.probe.formats import pytest_sources
from tazza_gate.probe.messages import Listed

# asv and pytest call these for the benchmarks beside them, which name none.
HOOK = re.compile(r"(?i)setup(_\w+)?|pytest_generate_tests")
LOADED_ABOVE = ("conftest.py", "__init__.py")  # with any module in their folder or below it


def edited(benchmarks: Mapping[str, Listed], shared: Collection[str], base: Side, head: Side) -> set[str]:
    """Name those of head's benchmarks that an edit of the benchmark code reaches. `shared` are its differing files.

    It reaches one through its function, its parameters, its setup, a fixture or a helper that those name, or its data.
    A further benchmark reaches none of the others, nor does a module that their file does not load.
    """
    edit, by_file = _Edit(shared, base, head), defaultdict[str, dict[str, Listed]](dict)
    for name, listed in benchmarks.items() if shared else ():
        by_file[listed.file][name] = listed
    return {name for holder, own in by_file.items() for name in edit.reached(holder, own)}


class _Edit:
    """The differing files of the benchmark code."""

    def __init__(self, shared: Collection[str], base: Side, head: Side) -> None:
        self.old = functools.cache(lambda file: parse(base.tree / file))
        self.new = functools.cache(lambda file: parse(head.tree / file))
        self.text = functools.cache(lambda file: pytest_sources.read(head.tree / file))
        self.sources = {file for file in shared if file.endswith(".py")}
        self.data = [PurePosixPath(file) for file in shared if is_data(file)]
        folders = {folder for file in shared for folder in PurePosixPath(file).parents}
        nearby = {str(folder / each.name) for folder in folders for each in (head.tree / folder).glob("*.py")}
        self.modules = defaultdict(list)  # those near the edit, by the name that an import gives them
        for file in nearby | self.sources:
            self.modules[PurePosixPath(file.removesuffix("/__init__.py")).stem].append(file)

    def reached(self, holder: str, benchmarks: Mapping[str, Listed]) -> Collection[str]:
        """Name the edited ones among one file's benchmarks."""
        files = self._loaded_with(holder)
        if any(self._reads(holder, files, data) for data in self.data):
            return benchmarks
        if not (sources := files & self.sources):
            return ()
        old, new = ({file: syntax(file) for file in sources} for syntax in (self.old, self.new))
        others = {file: self.new(file) for file in files - sources}
        affected = [each for part in definitions.affected(old, new, others, with_parameters=True) for each in part]
        owners = {each.owner for each in affected if _acts_unnamed(each) and (each.file == holder or not each.owner)}
        owners |= {name for each in affected if each.is_class for name in each.binds}  # a base class may be edited
        functions = {(each.owner, name) for each in affected for name in each.functions}

        def is_edited(name: str, listed: Listed) -> bool:
            owner, function = _place(name, listed)
            is_scenario = ("", function.removeprefix("test_")) in functions and listed.description is not None
            return is_scenario or (owner, function) in functions or not owners.isdisjoint({"", owner})

        return [name for name, listed in benchmarks.items() if is_edited(name, listed)]

    def _loaded_with(self, holder: str) -> set[str]:
        """A file, those that are loaded above it, and the nearby modules that any of them may import."""
        found, waiting = set[str](), {holder}
        while waiting:
            found.add(file := waiting.pop())
            above = (str(folder / name) for folder in PurePosixPath(file).parents for name in LOADED_ABOVE)
            imported = (each for name in _module_names(self.new(file)) for each in self.modules.get(name, ()))
            waiting |= {*above, *imported} - found
        return found

    def _reads(self, holder: str, files: Collection[str], data: PurePosixPath) -> bool:
        """Whether any of some files names a file of data, or the one with the benchmarks names its folder."""
        folder = rf"""["'/]{re.escape(data.parent.name)}["'/]"""
        names_folder = data.parent not in PurePosixPath(holder).parents and re.search(folder, self.text(holder))
        return bool(names_folder) or any(data.name in self.text(file) for file in files)


def _module_names(module: ast.Module) -> set[str]:
    """The parts of the names in a module's imports, and in its strings, which may name a plugin."""
    names = set()
    for node in ast.walk(module):
        match node:
            case ast.alias(name) | ast.ImportFrom(str(name)) | ast.Constant(str(name)):
                names.update(name.split("."))
    return names


def _acts_unnamed(definition: Definition) -> bool:
    """Whether it acts on benchmarks that do not name it: a hook, an autouse fixture or a statement such as a loop."""
    return not definition.binds or any(map(HOOK.fullmatch, definition.binds)) or bool(definition.decorators("autouse"))


def _place(name: str, listed: Listed) -> tuple[str, str]:
    """The names of a benchmark's class, which is empty if it has none, and of its function."""
    if listed.asv:
        return (listed.asv.attribute, listed.asv.method) if listed.asv.method else ("", listed.asv.attribute)
    *owners, function = name.partition("::")[2].partition("[")[0].split("::")
    return "".join(owners[-1:]), function
