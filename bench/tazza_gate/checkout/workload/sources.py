"""The rules by which a file in the suite's folders is found to only make the workload."""

import ast
import functools
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path, PurePosixPath

from tazza_gate.checkout.syntax import FUNCTIONS
from tazza_gate.checkout.workload.import_graph import ELSEWHERE, ImportGraph
from tazza_gate.checkout.workload.timed_code import Source

TEST_FOLDERS = {"test", "tests", "benchmarks", "benches"}  # unlike `perf` or `bench`, hardly the name of a product
TEST_FILES = ("test_*.py", "*_test.py", "conftest.py")
TEST = re.compile(rb"\b(def test|class Test)")  # a product may have a `load_test.py` too
SOURCE_SUFFIXES = {
    *(".c", ".cc", ".cpp", ".cu", ".cuh", ".cxx", ".f", ".f90", ".go", ".h", ".hpp", ".java", ".jl", ".js", ".lua"),
    *(".pxd", ".pxi", ".pyx", ".rs", ".sh", ".so", ".zig"),
}
IMPORT = re.compile(rb"\b(?:from|import) [^\n(]*(?:\([^)]*)?")  # the text of a statement, or of prose like one
LITERALS = (ast.Constant, ast.Name, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.BinOp, ast.UnaryOp, ast.Subscript)


class SuiteSources:
    """One side's files: the tests, the modules beside them in the suite's folders, and the modules outside."""

    def __init__(
        self,
        tree: Path,
        files: Collection[str],
        holders: Collection[str],
        folders: Collection[Path],
        own_modules: Collection[str],
    ) -> None:
        """`holders` are the files that hold benchmarks, and `own_modules` the project's top-level modules."""
        self.tree, self.folders, self.own_modules = tree, folders, own_modules
        modules = {file for file in files if file.endswith(".py")}
        inside = {file for file in modules if any(map(Path(file).is_relative_to, folders))}
        tests = {file for file in modules if any(map(PurePosixPath(file).match, TEST_FILES))}
        self.holders = modules.intersection(holders)
        self.fixtures = {file for file in inside - self.holders if self._has_fixtures(file)}
        self.fixtures |= {file for file in tests if PurePosixPath(file).name == "conftest.py"}
        self.tests = self.holders | self.fixtures | {file for file in tests & inside if TEST.search(self._read(file))}
        self.beside, self.outside = inside - self.tests, modules - inside - tests - self.holders
        self.graph = ImportGraph(tree, self.beside, self.outside)

    def only_makes_workload(self, file: str) -> bool:
        """Whether a file in the suite's folders is a test, sets sizes, makes inputs or is an input."""
        if not file.endswith(".py"):
            return self._is_input(file)
        if file in self.tests:
            return True
        is_imported = file in self._imported or file.endswith("/__init__.py")
        return is_imported and not self._may_be_timed(file) and file not in self._measured

    def imported_from_outside(self) -> set[str]:
        """The modules beside the benchmarks that the code outside the suite's folders imports."""
        return self.graph.imported_by(self._importers_outside())

    def _is_input(self, file: str) -> bool:
        """Whether a file is data that the benchmarks read, and the measured code does not."""
        path = PurePosixPath(file)
        is_code = path.suffix in SOURCE_SUFFIXES or self._read(file, 2) == b"#!"
        if is_code or _mentions(self._measured_text, path.name):
            return False
        subfolders = [each.name for each in path.parents if any(map(Path(each).parent.is_relative_to, self.folders))]
        return not self._measured or _mentions(self._workload_text, path.stem, *subfolders)

    def _may_be_timed(self, file: str) -> bool:
        """Whether a module beside the benchmarks may hold code that they are there to measure."""
        module = self.graph.syntax(file)
        is_parsed = bool(module.body) or _is_comments(self._read(file))
        if not is_parsed or all(map(_is_constant, module.body)):
            return not is_parsed
        importers = [each for each in self.holders | self.fixtures if file in self.graph.imported_by({each})]
        users = importers if self.fixtures.isdisjoint(importers) else self.holders
        if any(Path(file).is_relative_to(each) for each in self.folders if each.name.lower() in TEST_FOLDERS):
            return not (self._imports_project(file) or self._time_code_elsewhere(users, any))
        if _can_run_later(module) or any(_passes_on(self.graph.syntax(each), module) for each in importers):
            return True
        return not self._time_code_elsewhere(users, all)

    def _imports_project(self, file: str) -> bool:
        """Whether a module imports the project's code from outside the suite's folders."""
        elsewhere = {each.module for each in self.graph.imports(file) if each.origin == ELSEWHERE}
        return any(module.partition(".")[0] in self.own_modules for module in elsewhere & self.graph.outside_names)

    def _time_code_elsewhere(self, holders: Collection[str], how_many: Callable[[Iterable[bool]], bool]) -> bool:
        """Whether `all` or `any` of each file's timed calls run code from elsewhere, and none at all code here."""
        if not holders or any(origins & self.beside for calls in self._timed.values() for origins in calls):
            return False
        return all(self._timed[each] and how_many(ELSEWHERE in call for call in self._timed[each]) for each in holders)

    @functools.cached_property
    def _imported(self) -> set[str]:
        """The modules beside the benchmarks that those import."""
        return self.graph.imported_by(self.holders | self.fixtures)

    @functools.cached_property
    def _timed(self) -> dict[str, list[set[str]]]:
        """For each file of benchmarks, and each timed call in it, where the code comes from that the call runs."""
        syntax, imports = self.graph.syntax, self.graph.imports
        fixtures = [Source(syntax(file), imports(file)) for file in self.fixtures]
        return {file: list(Source(syntax(file), imports(file), fixtures).timed()) for file in self.holders}

    @functools.cached_property
    def _measured(self) -> set[str]:
        """The modules beside the benchmarks that may be timed or run as a child, and what measured code imports."""
        tests = self._join(self.holders | self.fixtures)
        named = {file for file in self.beside - self._imported if _is_quoted(tests, PurePosixPath(file).stem)}
        roots = named | set(filter(self._may_be_timed, self._imported))
        return roots | self.graph.imported_by(roots | self._importers_outside())

    def _importers_outside(self) -> set[str]:
        """The modules outside whose imports name something here. To parse all of a large project would take long."""
        words = {folder.name for folder in self.folders}
        names = (name.split(".") for name in self.graph.by_name.keys() - self.graph.outside_names)
        words |= {parts[0] for parts in names if words.isdisjoint(parts)}
        return {file for file in self.outside if _mentions(b"\n".join(IMPORT.findall(self._read(file))), *words)}

    @functools.cached_property
    def _measured_text(self) -> bytes:
        """The source of the measured code that could open a file in the suite's folders."""
        names = [folder.name for folder in self.folders]
        return self._join([*self._measured, *(file for file in self.outside if _mentions(self._read(file), *names))])

    @functools.cached_property
    def _workload_text(self) -> bytes:
        return self._join(self.holders | self.fixtures | (self._imported - self._measured))

    def _has_fixtures(self, file: str) -> bool:
        source = self._read(file)
        return b"pytest" in source and bool(re.search(rb"(?m)^@(pytest\.)?fixture\b", source))

    def _join(self, files: Collection[str]) -> bytes:
        return b"\n".join(map(self._read, files))

    def _read(self, file: str, size: int = -1) -> bytes:
        if not (self.tree / file).is_file():
            return b""
        with (self.tree / file).open("rb") as content:
            return content.read(size)


def _is_constant(statement: ast.stmt) -> bool:
    """Whether a statement is a docstring, or gives a name a value that is written out, such as `[10, 2**8]`."""
    is_plain = all(isinstance(node, LITERALS) for node in ast.walk(statement) if isinstance(node, ast.expr))
    return is_plain and isinstance(statement, ast.Assign | ast.AnnAssign | ast.Expr)


def _is_comments(source: bytes) -> bool:
    return not re.sub(rb"#.*", b"", source).strip()


def _can_run_later(module: ast.Module) -> bool:
    """Whether a module's code can run after its functions have returned: it has a method, a closure or a generator."""
    deferred = (*FUNCTIONS, ast.Lambda, ast.Yield, ast.YieldFrom)
    plain: set[ast.AST] = {node for node in module.body if isinstance(node, ast.FunctionDef)}
    plain |= {node.value for node in ast.walk(module) if isinstance(node, ast.keyword) and node.arg == "key"}
    return any(
        (isinstance(node, deferred) and node not in plain)
        or (isinstance(node, ast.Return) and isinstance(node.value, ast.GeneratorExp))
        for node in ast.walk(module)
    )


def _passes_on(importer: ast.Module, module: ast.Module) -> bool:
    """Whether an importer passes a function of a module on, so that other code may call it. `setup=` is not timed."""
    functions = {node.name for node in module.body if isinstance(node, FUNCTIONS)}
    nodes = list(ast.walk(importer))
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
    choices = "|".join(map(re.escape, words))
    return bool(words and re.search(rf"(?<!\w)({choices})(?!\w)".encode(errors="replace"), source))


def _is_quoted(source: bytes, module: str) -> bool:
    """Whether a string names a module, as one does that starts a child process or imports by name."""
    return bool(re.search(rf"""["'][^"'\n]*\b{re.escape(module)}\b[^"'\n]*["']""".encode(errors="replace"), source))
