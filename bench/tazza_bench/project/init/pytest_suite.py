"""Finds the benchmarks that a repository has for pytest-benchmark or CodSpeed, from their sources."""

import ast
import configparser
import contextlib
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from tazza_gate.probe.formats import pytest_paths
from tazza_gate.probe.formats.pytest_sources import FIXTURES, MARKER, MOST_SOURCE_BYTES, read
from tazza_gate.system import toml
from tazza_gate.system.errors import BadInput

USUAL_PATTERNS = ["test_*.py", "*_test.py"]
INI_SECTIONS = {"pytest.ini": "pytest", ".pytest.ini": "pytest", "tox.ini": "pytest", "setup.cfg": "tool:pytest"}

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class PytestSuite:
    files: list[str]  # that hold benchmarks
    paths: list[str]  # to give pytest, so that it finds them all
    testpaths: list[str]  # where pytest looks if it is given none
    needs_codspeed: bool  # pytest-benchmark would not run them all


def find(root: Path, sources: Sequence[str]) -> PytestSuite:
    """`sources` are the repository's Python files."""
    patterns = _setting(root, "python_files") or USUAL_PATTERNS
    prefixes = ("test", *(each.partition("*")[0] for each in _setting(root, "python_functions") if each[0] != "*"))
    candidates = [
        x for x in sources if re.search("test|bench|perf", x) or pytest_paths.is_test_file(root / x, patterns)
    ]
    conftests = [parse(root / each, b"benchmark") for each in candidates if each.endswith("conftest.py")]
    shared = _fixtures(conftests, FIXTURES)
    files, needs_codspeed = [], False
    for name in (each for each in candidates if not each.endswith("conftest.py")):
        module = parse(root / name, b"benchmark", *(each.encode() for each in shared))
        tests = [each for each in _functions(module) if each.name.startswith(prefixes)]
        fixtures, text = _fixtures([module], shared), read(root / name) if tests else ""
        others = [each for each in tests if not _parameters(each) & fixtures]
        is_marked = any(MARKER.search(ast.unparse(x)) for each in others for x in each.decorator_list)
        is_marked |= bool(
            tests and others == tests and MARKER.search(re.sub("#.*", "", text))
        )  # by its class or module
        if is_marked or others != tests:
            files.append(name)
            needs_codspeed |= is_marked or "codspeed" in text
    # pytest collects a file with another name only if it is given that file, and not also a folder above it.
    unusual = {_folder_of(each) for each in files if not pytest_paths.is_test_file(root / each, patterns)}
    paths = {each if _folder_of(each) in unusual else _folder_of(each) for each in files}
    testpaths = sorted(str(PurePosixPath(each)) for each in _setting(root, "testpaths"))
    return PytestSuite(files, sorted(paths), testpaths, needs_codspeed)


def _folder_of(file: str) -> str:
    """The folder in which benchmarks like a file's will be added: the first that is named for them, or the top one."""
    path = PurePosixPath(file)
    named = (each for each in reversed(path.parents) if each.name.lower() in pytest_paths.FOLDERS)
    return str(next(named, path.parts[0]))


def parse(file: Path, *words: bytes) -> ast.Module:
    """A file's code, if it holds one of some words. Otherwise, or if it cannot be read, an empty module."""
    with contextlib.suppress(OSError, SyntaxError, ValueError, RecursionError):
        source = file.read_bytes() if file.stat().st_size <= MOST_SOURCE_BYTES else b""
        if any(word in source for word in words):
            return ast.parse(source)
    return ast.Module([], [])


def _fixtures(modules: Sequence[ast.Module], known: Collection[str]) -> set[str]:
    """The `known` fixtures that time a call, and those in some modules that take one of them."""
    found = set(known)
    functions = [each for module in modules for each in _functions(module)]
    fixtures = [each for each in functions if any("fixture" in ast.unparse(x) for x in each.decorator_list)]
    while new := {each.name for each in fixtures if _parameters(each) & found} - found:
        found |= new
    return found


def _functions(module: ast.Module) -> Iterator[Function]:
    return (node for node in ast.walk(module) if isinstance(node, Function))


def _parameters(function: Function) -> set[str]:
    return {each.arg for each in (*function.args.args, *function.args.kwonlyargs)}


def _setting(root: Path, key: str) -> list[str]:
    """The words of one of pytest's settings. A file that cannot be read is left to pytest to report."""
    tables: list[toml.Table] = []
    with contextlib.suppress(BadInput, configparser.Error, ValueError):
        own = toml.table(toml.load(root / "pyproject.toml"), "tool", "pytest")
        tables += [toml.table(toml.load(root / "pytest.toml"), "pytest"), own, toml.table(own, "ini_options")]
        for name, section in INI_SECTIONS.items():
            parser = configparser.ConfigParser(interpolation=None, strict=False)
            parser.read(root / name, "utf-8-sig")
            tables += [dict(parser[section])] if section in parser else []
    value = next((each[key] for each in tables if key in each), "")
    return " ".join(map(str, value if isinstance(value, list) else [value])).split()
