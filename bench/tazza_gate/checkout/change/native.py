"""Finds the functions that a change of C, C++, Rust or Cython sources may have touched.

The sources are not compiled or parsed. Names are matched as plain words, which finds too much rather than too little.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

SOURCE = re.compile(r".*\.(c|cc|cpp|cxx|h|hh|hpp|hxx|inc|rs|pyx|pxd|pxi)")
CYTHON = (".pyx", ".pxd", ".pxi")
WORD = re.compile(r"\b[A-Za-z_]\w*")
DECLARED = re.compile(r"\b(?!(?:struct|enum|union)\b)([A-Za-z_]\w*)\s*(?:[,;:=\[(){}]|$)", re.M)
STRING = r""""(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
COMMENT = re.compile(rf"({STRING})|//[^\n]*|/\*.*?(?:\*/|\Z)", re.S)
MARK = re.compile(rf"{STRING}|^[ \t]*#[ \t]*[a-z](?:\\\n|[^\n])*|[{{}};]", re.M)
SCOPE = re.compile(r'\s*(template\s*<[^{]*>\s*|pub\S* |#\[.*\]\s*)*(namespace|extern "|impl|mod|trait|class)\b')
CYTHON_FUNCTION = re.compile(r"^\s*(?:async )?c?p?def [^=(\n]*?(\w+)\(", re.M)
ASSIGNED = re.compile(r"(\w+)\s*(?:\[[^\]\n]*\]\s*)?(?:[-+*/|&^]|<<|>>)?=(?!=)")


class Block(NamedTuple):
    """A piece of a file's top level."""

    kind: Literal["function", "macro", "data"]
    names: frozenset[str]  # that it defines. Without any, its effect could be anywhere
    text: str

    @property
    def words(self) -> set[str]:
        return set(WORD.findall(self.text))


class Touched(NamedTuple):
    functions: set[str]  # all that either version defines
    edited: set[str]  # of those
    reached: set[str] | None  # the edited ones and all that use anything changed, or None if that is not known


def touched(old: Mapping[str, str], new: Mapping[str, str]) -> Touched:
    """Compare two versions of a project's sources, given as texts by file."""
    before, after = (Counter(x for file, text in side.items() for x in blocks(file, text)) for side in (old, new))
    every, changed = list(before | after), list((before - after) | (after - before))
    functions = {name for block in every if block.kind == "function" for name in block.names}
    edited = {name for block in changed if block.kind == "function" for name in block.names}
    if not all(block.names for block in changed):
        return Touched(functions, edited, None)

    def defined(some: Iterable[Block]) -> set[str]:
        """A table that lists functions does not change them."""
        return {name for x in some for name in (x.names - functions if x.kind == "data" else x.names)}

    lines = [{line for x in side if x.kind == "function" for line in x.text.split("\n")} for side in (before, after)]
    written = {name for line in lines[0] ^ lines[1] for name in ASSIGNED.findall(line)}
    reached = defined(changed) | (written & defined(x for x in every if x.kind == "data"))
    # Callers count since a compiler may inline a function; but not Cython's special methods, whose names are shared.
    is_apart = {x: x.kind == "data" or any(name.endswith("__") for name in x.names) for x in every}
    uses = {x: x.words - functions if is_apart[x] else x.words for x in every}
    while users := [block for block, words in uses.items() if not words.isdisjoint(reached)]:
        reached |= defined(users)
        for block in users:
            del uses[block]
    return Touched(functions, edited, reached & functions)


def blocks(file: str, source: str) -> Iterator[Block]:
    for text in _by_indentation(source) if file.endswith(CYTHON) else _by_braces(COMMENT.sub(r"\1", source)):
        if text := "\n".join(filter(None, map(str.rstrip, text.strip().split("\n")))):
            yield _block(text, file.endswith(CYTHON))


def _block(text: str, is_cython: bool) -> Block:
    head, brace, _ = text.partition("{")
    if directive := re.match(r"#\s*(\w+):?\s*(\w*)", text):
        name = {"define": directive[2], "include": "#include"}.get(directive[1])
        return Block("macro", frozenset([name] if name else []), text)
    if function := CYTHON_FUNCTION.search(text) if is_cython else re.search(r"\bfn (\w+)", head):
        return Block("function", frozenset([function[1]]), text)
    if brace and not is_cython and "(" in head.partition("=")[0]:
        return Block("function", frozenset(re.findall(r"\b(\w+)\s*\(", head)) - {"__attribute__"}, text)
    declaration = head.partition("=")[0] if "=" in head else text if brace or is_cython else head.partition("(")[0]
    return Block("data", frozenset(DECLARED.findall(declaration)), text)


def _by_braces(source: str) -> Iterator[str]:
    """A function ends with its brace, and all else with a semicolon. Namespaces and the like are looked into."""
    start = depth = 0
    for mark in MARK.finditer(source):
        sign = mark[0].lstrip()[0]
        if sign == "{" and (depth or not SCOPE.match(source, start)):
            depth += 1
        elif depth:
            depth -= sign == "}"
            if not depth and "(" in re.split("[{]", source[start : mark.end()])[0]:
                yield source[start : (start := mark.end())]
        elif sign == "#" and not source[start : mark.start()].strip():
            yield source[start : (start := mark.end())]
        elif sign in "{};":
            text, start = source[start : mark.start()], mark.end()
            yield text
    yield f"#unbalanced {source[start:]}" if depth else source[start:]


def _by_indentation(source: str) -> Iterator[str]:
    """Each statement of a module or a class, with its decorators and what is indented under it."""
    lines: list[str] = []
    start = 0  # the indentation of the statement
    for line in source.split("\n"):
        code, indentation = line.strip(), len(line) - len(line.lstrip())
        if not code or (code.startswith("#") and not re.match(r"#\s*(cython|distutils):", code)):
            continue
        is_inside = indentation > start and not re.match(r"\s*(cdef )?class ", lines[-1] if lines else "")
        if not (is_inside or code[0] in ")]}" or (lines and lines[-1].lstrip().startswith("@"))):
            yield "\n".join(lines)
            lines, start = [], indentation
        lines.append(line)
    yield "\n".join(lines)
