"""Makes do without a build, where a side's benchmarks are only to be listed."""

import ast
import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from tazza_gate.checkout.build import place
from tazza_gate.checkout.side import Side
from tazza_gate.probe.formats.asv_discovery import KINDS
from tazza_gate.probe.formats.pytest_sources import FIXTURES, MARKER, MOST_SOURCE_BYTES, has_benchmarks


def borrow_built_files(side: Side) -> bool:
    """Add to a side's packages what only an installed copy has, such as extensions. Returns whether there was any.

    An editable install has them in the work tree. They may come from another commit, so nothing may be timed with them.
    """
    has_borrowed = False
    for folder in (each for each in side.paths if each.is_relative_to(side.tree)):
        packages = [name for name in side.own_modules if (folder / name / "__init__.py").exists()]
        in_work_tree = side.work_tree / folder.relative_to(side.tree)
        found = [(in_work_tree, each) for each in in_work_tree.glob("*.so")]
        for home in (in_work_tree, *side.python.search_path):
            found += [(home, file) for name in packages for file in _files(home / name)]
        for home, file in found:
            if not os.path.lexists(copy := folder / file.relative_to(home)) and _may_be_built(file):
                place(file.resolve(), copy)
                has_borrowed = True
    return has_borrowed


def _files(package: Path) -> Iterator[Path]:
    for folder, folders, names in os.walk(package):
        folders[:] = [each for each in folders if each.isidentifier() and each != "__pycache__"]
        yield from (Path(folder, name) for name in names)


def _may_be_built(file: Path) -> bool:
    is_small = file.is_file() and file.stat().st_size <= MOST_SOURCE_BYTES
    return (".so" in file.suffixes and file.is_file()) or (is_small and not has_benchmarks(file))


def pytest_names(file: Path, name: str) -> Iterator[str]:
    """The ids of the benchmarks in a file's source, without their parameters. `name` is the file's in an id."""
    body = _statements(file)
    for owner, function in _functions(body):
        around = [*body, *(owner.body if owner else ())]
        marks = [*function.decorator_list, *(owner.decorator_list if owner else ())]
        marks += [each.value for each in around if isinstance(each, ast.Assign)]
        takes_fixture = any(each.arg in FIXTURES for each in (*function.args.args, *function.args.kwonlyargs))
        if function.name.startswith("test") and (takes_fixture or any(MARKER.search(ast.unparse(x)) for x in marks)):
            yield "::".join([name, *([owner.name] if owner else []), function.name])


def asv_names(file: Path, folder: Path) -> Iterator[str]:
    """asv's names for the benchmarks in the source of a file in a suite's `folder`, without their parameters."""
    module = [part for part in file.relative_to(folder).with_suffix("").parts if part != "__init__"]
    for owner, function in _functions(_statements(file)):
        if any(kind.match(function.name) for kind in KINDS.values()) and not (owner and owner.name.startswith("_")):
            yield ".".join([*module, *([owner.name] if owner else []), function.name])


def _statements(file: Path) -> list[ast.stmt]:
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
        return ast.parse(file.read_bytes()).body if file.stat().st_size <= MOST_SOURCE_BYTES else []
    return []


def _functions(body: list[ast.stmt]) -> Iterator[tuple[ast.ClassDef | None, ast.FunctionDef | ast.AsyncFunctionDef]]:
    """A module's functions and methods, each with its class."""
    for statement in body:
        owner = statement if isinstance(statement, ast.ClassDef) else None
        members = owner.body if owner else [statement]
        yield from ((owner, each) for each in members if isinstance(each, ast.FunctionDef | ast.AsyncFunctionDef))
