"""What pytest's arguments on the command line select of an asv suite."""

import argparse
import ast
import os
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath

from tazza_gate.checkout.side import Side
from tazza_gate.system.errors import BadInput

# Options of pytest's whose value may be a path that selects nothing.
WITH_PATHS = ("-c", "-p", "-o", "--config-file", "--rootdir", "--confcutdir", "--basetemp", "--ignore-glob", "--cov")
WORD = re.compile(r"[^\s()]+")


@dataclass(frozen=True)
class Selection:
    """Paths, `-k` and `-m` mean what they would if asv's benchmarks were tests without markers."""

    paths: Sequence[PurePosixPath] = ()  # from the repository's root
    ignored: Sequence[PurePosixPath] = ()
    keywords: str = ""
    markers: str = ""

    @classmethod
    def parse(cls, arguments: Sequence[str], sides: Sequence[Side]) -> "Selection":
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        for option in ("-k", "-m", *WITH_PATHS):
            parser.add_argument(option, default="")
        parser.add_argument("--ignore", "--deselect", action="append", default=[])
        try:
            options, others = parser.parse_known_args(arguments)
        except argparse.ArgumentError as error:
            raise BadInput(f"the arguments after -- are wrong: {error}") from None
        head = sides[-1]

        def from_root(word: str) -> PurePosixPath:
            return PurePosixPath(os.path.relpath(head.cwd / head.moved(word).partition("::")[0], head.tree))

        def is_path(word: str) -> bool:
            exists = any(os.path.exists(side.tree / from_root(word)) for side in sides)
            return not word.startswith("-") and (exists or bool(re.search(r"/|::|\.py$", word)))

        paths = [from_root(word) for word in others if is_path(word)]
        return cls(paths, [from_root(word) for word in options.ignore if "::" not in word], options.k, options.m)

    def may_take_from(self, folder: str) -> bool:
        """Whether any benchmark of a suite could be selected. If none could, the suite need not be imported."""
        is_named = any(PurePosixPath(folder).is_relative_to(x) or x.is_relative_to(folder) for x in self.paths)
        is_ignored = any(map(PurePosixPath(folder).is_relative_to, self.ignored))
        return (is_named or not self.paths) and not is_ignored and _holds(self.markers, lambda _: False)

    def takes_file(self, file: str) -> bool:
        is_in = PurePosixPath(file).is_relative_to
        return (not self.paths or any(map(is_in, self.paths))) and not any(map(is_in, self.ignored))

    def takes(self, name: str, file: str) -> bool:
        return self.takes_file(file) and _holds(self.keywords, lambda word: word.lower() in f"{file} {name}".lower())


def _holds(expression: str, is_true: Callable[[str], bool]) -> bool:
    """The truth of words that are joined by `and`, `or`, `not` and brackets. An empty expression holds."""

    def truth(node: ast.expr) -> bool:
        match node:
            case ast.Constant(bool(value)):
                return value
            case ast.UnaryOp(ast.Not(), operand):
                return not truth(operand)
            case ast.BoolOp(operator, values):
                return (all if isinstance(operator, ast.And) else any)(map(truth, values))
            case ast.Call(marker):  # a marker with arguments
                return truth(marker)
        raise SyntaxError

    decided = WORD.sub(lambda x: x[0] if x[0] in ("and", "or", "not") else str(is_true(x[0])), expression)
    try:
        return not decided.strip() or truth(ast.parse(" ".join(decided.split()), mode="eval").body)
    except (SyntaxError, RecursionError, MemoryError):
        raise BadInput(f"{expression!r:.60} is no expression for -k or -m; try --bench REGEX") from None
