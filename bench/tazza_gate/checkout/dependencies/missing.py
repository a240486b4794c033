"""Modules that a side looked for and did not find, and which differing distribution would have provided each.

A side may lack a dependency that it declares, since the user's environment was made for another commit. Or it may lack
one on purpose, because only the other side declares it.
"""

import ast
import difflib
import linecache
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_name

from tazza_gate.checkout.dependencies.store import Unobtainable
from tazza_gate.checkout.dependencies.versions import Resolver
from tazza_gate.checkout.imports import COMMAND, Line, Missed
from tazza_gate.checkout.side import Side
from tazza_gate.checkout.syntax import parse

CATCHING = {"ImportError", "ModuleNotFoundError", "Exception", "BaseException"}
FIND_SPEC = ("<frozen importlib.util>", "/importlib/util.py")  # the files of `find_spec`, which raises nothing


@dataclass(frozen=True)
class MissingModule:
    name: str
    is_direct: bool  # the project's own code names it, and it is none of the project's modules
    fails: bool  # nothing catches the error
    skips: bool  # pytest's `importorskip` catches it


def describe(missed: Missed, side: Side, other: Side) -> MissingModule | None:
    """What a failed import means for a side. None if the project's code had no part in it."""
    top = missed.module.partition(".")[0]
    callers = [line for line in missed.callers if not line.file.startswith(f"{side.folder}/probe/")]  # it catches all
    own = [line for line in callers if side.is_own_file(line.file)]
    if not own or top in sys.stdlib_module_names:
        return None
    callers = callers[: callers.index(own[-1]) + 1]
    linecache.checkcache(own[0].file)  # benchmark code is swapped between the sides
    is_named = own[0].file == COMMAND or top in linecache.getline(*own[0])
    is_direct = is_named and not side.has_module(top) and not other.has_module(top)
    skips = any("/_pytest/" in line.file for line in callers)
    return MissingModule(missed.module, is_direct, not skips and not any(map(_carries_on, callers)), skips)


def provider(module: MissingModule, resolver: Resolver) -> str | None:
    """The differing distribution that holds a missing module, if one does.

    Only a distribution's files tell, as PyYAML holds `yaml`, so the likely ones among those that the user lacks are
    fetched. If the import is optional, or a known holder would do, fewer are likely: those with a similar name, and
    those that one side alone requires, such as a fork of the holder.
    """
    base, head, guess = resolver.base, resolver.head, canonicalize_name(module.name)
    known = {each.name: each for each in (*resolver.installed.values(), *resolver.store.fetched.values())}
    holders = [name for name in sorted(resolver.differing & known.keys()) if module.name in known[name].top_modules]
    one_sided, required = base.asked.keys() ^ head.asked.keys(), {*base.required, *head.required}

    def is_likely(name: str) -> bool:
        if module.fails and not holders:
            return module.is_direct or name == guess
        if guess in name:
            return name in one_sided or name in required
        return name in one_sided and name in required and (module.is_direct or bool(holders))

    absent = (resolver.differing & {*base.asked, *head.asked}) - resolver.installed.keys()
    return _search(module, sorted(filter(is_likely, absent)), resolver) or next(iter(holders), None)


def _search(module: MissingModule, names: Sequence[str], resolver: Resolver) -> str | None:
    """Fetch distributions, those with a similar name first, until one has the module."""
    failures = []
    for name in sorted(names, key=lambda name: -difflib.SequenceMatcher(None, module.name, name).ratio()):
        try:
            fetched = [each for versions in resolver.resolve({name}) for each in versions.own.values()]
        except Unobtainable as error:
            if module.fails or name == canonicalize_name(module.name):
                failures.append(error)
            continue
        if any(f"{held}.".startswith(f"{module.name}.") for each in fetched for held in each.modules):
            return name
    if failures:
        raise failures[0]
    return None


def _carries_on(line: Line) -> bool:
    """Whether the code at a line goes on if an import fails there, as it does in `try: ... except ImportError`."""
    blocks = _guarded_blocks(parse(Path(line.file)))
    is_guarded = any(block[0].lineno <= line.number <= (block[-1].end_lineno or 0) for block in blocks)
    return is_guarded or line.file.endswith(FIND_SPEC)


def _guarded_blocks(tree: ast.Module) -> Iterator[list[ast.stmt]]:
    """The blocks whose ImportError is caught. A handler that raises, exits or skips only passes the failure on."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Try):
            handler = next((each for each in node.handlers if not each.type or _names(each.type) & CATCHING), None)
            if handler and not any(map(_gives_up, handler.body)):
                yield node.body
        elif isinstance(node, ast.With):
            names = set().union(*map(_names, node.items))
            if "suppress" in names and names & CATCHING:
                yield node.body


def _gives_up(statement: ast.stmt) -> bool:
    is_call = isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call)
    return isinstance(statement, ast.Raise) or (is_call and not _names(statement).isdisjoint({"exit", "skip", "fail"}))


def _names(tree: ast.AST) -> set[str]:
    return {getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(tree)}
