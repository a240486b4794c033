"""What a side's processes imported, and what they looked for in vain."""

import ast
import os
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tazza_gate.checkout.startup import FIELD_END, RECORD_END

CAUGHT_BY = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
ONLY_LOOKING = ("<frozen importlib.util>", "/importlib/util.py")  # where `find_spec` is, which raises nothing


class Line(NamedTuple):
    file: str
    number: int


class Loaded(NamedTuple):
    module: str
    file: str


class Missed(NamedTuple):
    module: str
    callers: tuple[Line, ...]  # the innermost first


@dataclass
class ImportLog:
    """The file to which `startup.py` appends, and what has been read of it."""

    file: Path
    loaded: set[Loaded] = field(default_factory=set)
    missed: set[Missed] = field(default_factory=set)
    bytes_read: int = 0

    def clear(self) -> None:
        self.file.write_bytes(b"")
        self.loaded, self.missed, self.bytes_read = set(), set(), 0

    def read(self, reported: Iterable[Loaded]) -> set[Loaded]:
        """Take in the records that were added since the last call, and `reported` ones. Returns the new modules."""
        with self.file.open("rb") as file:
            file.seek(self.bytes_read)
            whole, end, _ = file.read().rpartition(RECORD_END.encode())
        self.bytes_read += len(whole + end)
        new = set(reported)
        for record in set(os.fsdecode(whole).split(RECORD_END)) if whole else ():
            module, origin, *callers = record.split(FIELD_END)
            if origin:
                new.add(Loaded(module, origin))
            else:
                self.missed.add(Missed(module, tuple(map(Line, callers[::2], map(int, callers[1::2])))))
        new -= self.loaded
        self.loaded |= new
        return new


def survives_missing_module(line: Line) -> bool:
    """Whether the code at a line goes on if an import fails there, as it does in `try: ... except ImportError`."""
    if line.file.endswith(ONLY_LOOKING):
        return True
    return any(body[0].lineno <= line.number <= (body[-1].end_lineno or 0) for body in _guarded(parse(Path(line.file))))


def parse(file: Path) -> ast.Module:
    """A Python file's syntax tree. It is empty if the file is missing or cannot be parsed."""
    try:
        with warnings.catch_warnings(action="ignore"):  # of the user's escapes
            return ast.parse(file.read_bytes())
    except (OSError, SyntaxError, ValueError, RecursionError):
        return ast.Module([], [])


def _guarded(tree: ast.Module) -> Iterator[list[ast.stmt]]:
    """The blocks whose ImportError is caught. A handler that raises, exits or skips only passes the failure on."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Try):
            handler = next((each for each in node.handlers if not each.type or _names(each.type) & CAUGHT_BY), None)
            if handler and not any(map(_gives_up, handler.body)):
                yield node.body
        elif isinstance(node, ast.With):
            names = set().union(*map(_names, node.items))
            if "suppress" in names and names & CAUGHT_BY:
                yield node.body


def _gives_up(statement: ast.stmt) -> bool:
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return isinstance(statement, ast.Raise) or (is_call and not _names(statement).isdisjoint({"exit", "skip", "fail"}))


def _names(tree: ast.AST) -> set[str]:
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(tree)}
