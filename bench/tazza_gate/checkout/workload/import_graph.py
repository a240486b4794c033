"""Which of the modules beside the benchmarks a file imports."""

import ast
import functools
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from tazza_gate.checkout.syntax import FUNCTIONS, parse

ELSEWHERE = "elsewhere"  # stands for any module that is neither beside the benchmarks nor in the standard library


class Import(NamedTuple):
    name: str  # that it binds
    module: str  # that it names
    origin: str  # a file beside the benchmarks, or ELSEWHERE


class ImportGraph:
    def __init__(self, tree: Path, beside: Collection[str], outside: Collection[str]) -> None:
        """`beside` are the modules beside the benchmarks, and `outside` the project's others."""
        self.outside = outside
        self.syntax = functools.cache(lambda file: parse(tree / file))
        self.imports = functools.cache(lambda file: list(self._imports(file)))
        self.by_name = defaultdict(set)  # the files beside the benchmarks, by each name that they might be imported by
        for file in beside:
            for name in _module_names(file):
                self.by_name[name].add(file)
        self.outside_names = {name for file in outside for name in _module_names(file)} | sys.stdlib_module_names

    def imported_by(self, files: Collection[str]) -> set[str]:
        """The files beside the benchmarks that some files import, directly or through each other."""
        found, waiting = set[str](), list(files)
        while waiting:
            new = {each.origin for each in self.imports(waiting.pop())} - found - {ELSEWHERE}
            found |= new
            waiting += new
        return found

    def _imports(self, file: str) -> Iterator[Import]:
        for node in ast.walk(self.syntax(file)):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    name = alias.asname or alias.name.partition(".")[0]
                    yield from (Import(name, alias.name, origin) for origin in self._origins(file, alias.name))
            elif isinstance(node, ast.ImportFrom):
                package = PurePosixPath(file).parts[: -node.level] if node.level else ()
                module = ".".join([*package, *filter(None, [node.module])])
                for alias in node.names:
                    submodule = f"{module}.{alias.name}".lstrip(".")
                    for origin in self._origins(file, submodule if submodule in self.by_name else module):
                        names = _defined(self.syntax(origin)) if alias.name == "*" else [alias.asname or alias.name]
                        yield from (Import(name, module, origin) for name in names)

    def _origins(self, importer: str, module: str) -> Collection[str]:
        """Where a module may come from. If its name is also one outside, code outside is taken to mean that one."""
        if module in self.by_name and not (module in self.outside_names and importer in self.outside):
            return self.by_name[module]
        return () if module.partition(".")[0] in {*sys.stdlib_module_names, "pytest"} else [ELSEWHERE]


def _module_names(file: str) -> list[str]:
    """`a/b/c.py` is `a.b.c`, `b.c` or `c`, depending on the search path."""
    parts = file.removesuffix(".py").removesuffix("/__init__").split("/")
    return [".".join(parts[start:]) for start in range(len(parts))]


def _defined(module: ast.Module) -> list[str]:
    """The names that `import *` may bind."""
    stored = [node.id for node in ast.walk(module) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return ["*", *stored, *(node.name for node in module.body if isinstance(node, (*FUNCTIONS, ast.ClassDef)))]
