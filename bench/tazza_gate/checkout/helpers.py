"""Tells which files beside the benchmarks only make their workload. Nothing is run.

A folder named `perf` or `tests` may hold the very code that is measured, and to share that would hide its slowdown. So
a file counts as a helper only where its source shows it.
"""

import ast
import functools
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path, PurePosixPath

from tazza_gate.checkout.imports import parse
from tazza_gate.checkout.timed_code import ELSEWHERE, FUNCTIONS, Import, Source

TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")
SOURCE_SUFFIXES = {
    *(".c", ".cc", ".cpp", ".cu", ".cuh", ".cxx", ".f", ".f90", ".go", ".h", ".hpp", ".java", ".jl", ".js", ".lua"),
    *(".pxd", ".pxi", ".pyx", ".rs", ".sh", ".so", ".zig"),
}
LITERALS = (ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.BinOp, ast.UnaryOp, ast.Subscript)


class Suite:
    """One side's files: the benchmark code, the modules beside it in the suite's `folders`, and the rest."""

    def __init__(self, tree: Path, files: Collection[str], holders: Collection[str], folders: Collection[Path]) -> None:
        self.tree, self.folders = tree, folders
        self.syntax = functools.cache(lambda file: parse(tree / file))
        self.imports = functools.cache(lambda file: list(self._imports(file)))
        modules = {file for file in files if file.endswith(".py")}
        inside = {file for file in modules if any(map(Path(file).is_relative_to, folders))}
        tests = {file for file in modules if any(map(PurePosixPath(file).match, TEST_FILES))}
        self.holders = modules.intersection(holders)
        self.fixtures = {file for file in inside - self.holders if self._has_fixtures(file)}
        self.fixtures |= {file for file in tests if PurePosixPath(file).name == "conftest.py"}
        self.code = self.holders | self.fixtures | (tests & inside)
        self.beside, self.outside = inside - self.code, modules - inside - tests - self.holders
        self.by_name = defaultdict(set)  # every name that a module beside the benchmarks might be imported by
        taken = {name for file in self.outside for name in _module_names(file)} | sys.stdlib_module_names
        for file in self.beside:
            for name in _module_names(file):
                self.by_name[name].add(file)
        self.ambiguous = taken & self.by_name.keys()

    def only_makes_workload(self, file: str) -> bool:
        """Whether a file in the suite's folders is benchmark code, or sets sizes, makes inputs or is an input."""
        if file.endswith(".py"):
            is_imported = file in self._reached or file.endswith("/__init__.py")
            return file in self.code or (is_imported and file not in self._product and not self._may_be_timed(file))
        path = PurePosixPath(file)
        if (
            path.suffix in SOURCE_SUFFIXES
            or self._source(file, 2) == b"#!"
            or _mentions(self._product_source, path.name)
        ):
            return False
        inner_folders = [
            each.name for each in path.parents if any(Path(each).parent.is_relative_to(one) for one in self.folders)
        ]
        workload_source = b"\n".join([self._code_source, *map(self._source, self._reached - self._product)])
        return not self._product or _mentions(workload_source, path.stem, *inner_folders)

    @functools.cached_property
    def _reached(self) -> set[str]:
        """The modules beside the benchmarks that those import, directly or not."""
        return self._imported_by(self.holders | self.fixtures)

    @functools.cached_property
    def _product(self) -> set[str]:
        """The modules beside the benchmarks that may be measured code, with all that they import."""
        named = {
            file for file in self.beside - self._reached if _is_quoted(self._code_source, PurePosixPath(file).stem)
        }
        roots = named | set(filter(self._may_be_timed, self._reached))
        words = {part for name in self.by_name for part in name.split(".")}
        importers = {file for file in self.outside if _mentions(self._source(file), *words)}
        return roots | self._imported_by(roots | importers)

    @functools.cached_property
    def _code_source(self) -> bytes:
        return b"\n".join(map(self._source, self.holders | self.fixtures))

    @functools.cached_property
    def _product_source(self) -> bytes:
        names = [folder.name for folder in self.folders]
        near = [source for source in map(self._source, self.outside) if _mentions(source, *names)]
        return b"\n".join([*map(self._source, self._product), *near])

    @functools.cached_property
    def _timed(self) -> dict[str, list[set[str]]]:
        """For each file of benchmarks, and each timed call in it, where the code comes from that the call runs."""
        fixtures = [Source(self.syntax(file), self.imports(file)) for file in self.fixtures]
        return {file: list(Source(self.syntax(file), self.imports(file), fixtures).timed()) for file in self.holders}

    def _may_be_timed(self, file: str) -> bool:
        """False for a module of constants, and for one of plain functions that only feed code elsewhere."""
        module = self.syntax(file)
        if all(map(_is_constant, module.body)) and (module.body or _is_comments(self._source(file))):  # else unparsed
            return False
        if not _has_only_plain_functions(module) or any(
            each & self.beside for calls in self._timed.values() for each in calls
        ):
            return True
        importers = [each for each in self.holders | self.fixtures if file in self._imported_by({each})]
        functions = {node.name for node in module.body if isinstance(node, FUNCTIONS)}
        if not importers or any(_hands_on(self.syntax(each), functions) for each in importers):
            return True
        users = importers if self.fixtures.isdisjoint(importers) else self.holders
        return not all(self._timed[each] and all(ELSEWHERE in call for call in self._timed[each]) for each in users)

    def _imported_by(self, files: Collection[str]) -> set[str]:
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
                    yield from (
                        Import(alias.asname or alias.name.partition(".")[0], each)
                        for each in self._origins(file, alias.name)
                    )
            elif isinstance(node, ast.ImportFrom):
                package = PurePosixPath(file).parts[: -node.level] if node.level else ()
                module = ".".join([*package, *filter(None, [node.module])])
                for alias in node.names:
                    is_module = (name := f"{module}.{alias.name}".lstrip(".")) in self.by_name
                    for origin in self._origins(file, name if is_module else module):
                        names = _defined(self.syntax(origin)) if alias.name == "*" else [alias.asname or alias.name]
                        yield from (Import(each, origin) for each in names)

    def _origins(self, importer: str, module: str) -> Collection[str]:
        if module in self.by_name and not (module in self.ambiguous and importer in self.outside):
            return self.by_name[module]
        return () if module.partition(".")[0] in {*sys.stdlib_module_names, "pytest"} else [ELSEWHERE]

    def _has_fixtures(self, file: str) -> bool:
        source = self._source(file)
        return b"pytest" in source and bool(re.search(rb"(?m)^@(pytest\.)?fixture\b", source))

    def _source(self, file: str, size: int = -1) -> bytes:
        if not (self.tree / file).is_file():
            return b""
        with (self.tree / file).open("rb") as content:
            return content.read(size)


def _module_names(file: str) -> list[str]:
    """`a/b/c.py` is `a.b.c`, `b.c` or `c`, depending on the search path."""
    parts = file.removesuffix(".py").removesuffix("/__init__").split("/")
    return [".".join(parts[start:]) for start in range(len(parts))]


def _defined(module: ast.Module) -> list[str]:
    stored = [node.id for node in ast.walk(module) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)]
    return ["*", *stored, *(node.name for node in module.body if isinstance(node, (*FUNCTIONS, ast.ClassDef)))]


def _is_constant(statement: ast.stmt) -> bool:
    """Whether a statement is a docstring, or gives a name a value that is written out, such as `[10, 2**8]`."""
    is_plain = all(isinstance(node, LITERALS) for node in ast.walk(statement) if isinstance(node, ast.expr))
    return is_plain and isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr)


def _is_comments(source: bytes) -> bool:
    return not re.sub(rb"#.*", b"", source).strip()


def _has_only_plain_functions(module: ast.Module) -> bool:
    """Whether all of a module's code has run once its functions have returned: no method, closure or generator."""
    deferred = (*FUNCTIONS, ast.Lambda, ast.Yield, ast.YieldFrom)
    nodes = (node for statement in module.body for node in ast.walk(statement))
    return bool(module.body) and not any(
        (isinstance(node, deferred) and not (isinstance(node, ast.FunctionDef) and node in module.body))
        or (isinstance(node, ast.Return) and isinstance(node.value, ast.GeneratorExp))
        for node in nodes
    )


def _hands_on(module: ast.Module, functions: Collection[str]) -> bool:
    """Whether a module passes one of some functions on, so that other code may call it. `setup=` is not timed."""
    nodes = list(ast.walk(module))
    harmless = {node.func for node in nodes if isinstance(node, ast.Call)}
    harmless |= {node.value for node in nodes if isinstance(node, ast.keyword) and node.arg in ("setup", "teardown")}
    aliases = {node.asname for node in nodes if isinstance(node, ast.alias) and node.name in functions}
    names = (
        node.id if isinstance(node, ast.Name) else node.attr
        for node in nodes
        if isinstance(node, ast.Name | ast.Attribute) and node not in harmless
    )
    return any(name in functions or name in aliases for name in names)


def _mentions(source: bytes, *words: str) -> bool:
    return bool(words) and bool(
        re.search(rf"(?<!\w)({'|'.join(map(re.escape, words))})(?!\w)".encode(errors="replace"), source)
    )


def _is_quoted(source: bytes, module: str) -> bool:
    """Whether a string names a module, as one does that starts a child process or imports by name."""
    return bool(re.search(rf"""["'][^"'\n]*\b{re.escape(module)}\b[^"'\n]*["']""".encode(errors="replace"), source))
