"""The project's Python files that a benchmark's process may run."""

import ast
import re
from collections.abc import Collection, Iterator
from pathlib import PurePosixPath

from tazza_gate.checkout.side import Side
from tazza_gate.checkout.syntax import try_parse

DYNAMIC_IMPORTS = {"import_module", "__import__", "iter_modules", "walk_packages"}
TELLING = {ast.Import, ast.ImportFrom, ast.Constant, ast.Call, ast.Set, ast.Tuple}  # matching each node would be slow
PATH = re.compile(r"(?!.*://)(\S+|[\w./ -]+\.\w+)")  # no address, and no sentence
MAX_NAME = 200  # characters. A longer string names no module and no file


class RunningCode:
    """Some files of a side, and all that they import anywhere, in a function or by a name in a string too."""

    def __init__(self, side: Side, first: Collection[str]) -> None:
        self.tree, self.exported = side.tree, set(side.files)
        self.roots = [
            PurePosixPath(each.relative_to(side.tree)) for each in side.paths if each.is_relative_to(side.tree)
        ]
        self.strings: set[str] = set()  # that could be a path or a part of one
        self.choices: set[str] = set()  # those among several in a set or a tuple, which are seldom made into a path
        self.files: set[str] = set()
        self.is_complete = True  # unless one could not be parsed, as when it is for a newer Python
        waiting = {file for file in self.exported.intersection(first) if file.endswith(".py")}
        while waiting:
            self.files |= waiting
            waiting = {each for file in waiting for each in self._read(file)} - self.files

    def _read(self, file: str) -> Iterator[str]:
        """Note a file's strings, and yield the files that it may import."""
        if not (module_syntax := try_parse(self.tree / file)):
            self.is_complete = False
            return
        folder = PurePosixPath(file).parent
        roots = [*self.roots, *(each for each in (folder, *folder.parents) if not self.is_package(each))]
        absolute, listed, is_in_package = set(), set(), self.is_package(folder)
        for node in (each for each in ast.walk(module_syntax) if type(each) in TELLING):
            match node:
                case ast.Import(names):
                    absolute |= {alias.name for alias in names}
                case ast.ImportFrom(module, names, 0):
                    absolute |= {f"{module}.{alias.name}" for alias in names}
                case ast.ImportFrom(module, names, level):
                    root = PurePosixPath(*PurePosixPath(file).parts[:-level])
                    yield from (each for x in names for each in self._find(root, f"{module or ''}.{x.name}"))
                case ast.Set(elements) | ast.Tuple(elements) if len(elements) > 1:
                    listed.update(elements)
                case ast.Constant(str(text)) if len(text) < MAX_NAME and PATH.fullmatch(text):
                    (self.choices if node in listed else self.strings).add(text)
                    if "." in text.strip("."):
                        absolute.add(text)
                case ast.Call(ast.Name(name) | ast.Attribute(attr=name)) if name in DYNAMIC_IMPORTS and is_in_package:
                    yield from (x for x in self.exported if x.startswith(f"{folder}/") and x.endswith(".py"))
        yield from (each for root in set(roots) for module in absolute for each in self._find(root, module))

    def _find(self, root: PurePosixPath, module: str) -> Iterator[str]:
        """The files that importing a module from a folder runs: its own, and its packages'."""
        path = "".join(f"{part}/" for part in root.parts)
        for part in filter(None, module.split(".")):
            yield from self.exported & {f"{path}{part}.py", f"{path}{part}/__init__.py"}
            path += f"{part}/"

    def is_package(self, folder: PurePosixPath) -> bool:
        return str(folder / "__init__.py") in self.exported
