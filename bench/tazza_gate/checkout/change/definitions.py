"""Finds the functions that a change of Python files has edited, and those that depend on what it has edited.

Names are matched as plain words, whatever their module or class. That finds too much rather than too little.
"""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import NamedTuple

from tazza_gate.checkout.syntax import FUNCTIONS

Modules = Mapping[str, ast.Module]  # by file


@dataclass(eq=False)
class Definition:
    """A function, a method, or one statement that runs as its module is imported."""

    file: str
    owner: str  # the class that it is in
    nodes: Sequence[ast.AST]
    binds: set[str]  # it is empty for a statement that is there for its effect, which could be anywhere

    def walk(self) -> Iterator[ast.AST]:
        return (each for node in self.nodes for each in ast.walk(node))

    @property
    def text(self) -> str:
        """The same wherever it stands in its file, and whatever its comments."""
        return repr([self.owner, *map(ast.dump, self.nodes)])

    @property
    def functions(self) -> set[str]:
        """The names that its code has at run time."""
        names = {node.name for node in self.walk() if isinstance(node, FUNCTIONS)}
        return names | {"<lambda>" for node in self.walk() if isinstance(node, ast.Lambda)}

    @property
    def is_class(self) -> bool:
        """Whether it is the head of a class: its name, bases and decorators."""
        return any(isinstance(node, ast.Name) for node in self.nodes[:1])

    def decorators(self, text: str) -> list[ast.expr]:
        """Those of a function's decorators that hold some text."""
        marks = (each for node in self.nodes if isinstance(node, FUNCTIONS) for each in node.decorator_list)
        return [each for each in marks if text in ast.unparse(each)]

    def mentions(self, with_parameters: bool) -> Iterator[str]:
        """The words that it uses. A test's parameters can be left out, since each benchmark runs only one of them."""
        left_out = [] if with_parameters else self.decorators(".parametrize(")
        for node in set(self.walk()).difference(*map(ast.walk, left_out)):
            match node:
                case ast.Name(word, ast.Load()) | ast.Attribute(attr=word) | ast.arg(word):  # an argument is a fixture
                    yield word
                case ast.Constant(str(word)) | ast.alias(word):
                    yield word.rpartition(".")[2]


class Affected(NamedTuple):
    changed: list[Definition]
    dependent: list[Definition]

    @property
    def has_unknown_effect(self) -> bool:
        return not all(each.binds for each in (*self.changed, *self.dependent))


def affected(old: Modules, new: Modules, others: Modules, with_parameters: bool = False) -> Affected:
    """Compare two versions of the changed files. `others` are the rest of the code that may run."""
    before, after = (list(_of_modules(modules)) for modules in (old, new))
    users = defaultdict(list)
    try:
        changed = [*_lacking(before, after), *_lacking(after, before)]
        changed += [Definition(file, "", [], set()) for file in new if _has_other_effects(old[file], new[file])]
        for definition in (*after, *_of_modules(others)):
            for word in set(definition.mentions(with_parameters)):
                users[word].append(definition)
    except (RecursionError, ValueError):  # generated code can be too deep, or hold too long a number, to be written out
        return Affected([Definition("", "", [], set())], [])
    found, waiting = dict.fromkeys(changed), list(changed)
    while waiting:
        further = [user for word in waiting.pop().binds for user in users.pop(word, ()) if user not in found]
        found |= dict.fromkeys(further)
        waiting += further
    return Affected(changed, list(found)[len(changed) :])


def _lacking(definitions: Sequence[Definition], others: Sequence[Definition]) -> list[Definition]:
    """The definitions that are not among the others, or not as often."""
    keys = {each: (each.file, each.text) for each in definitions}
    surplus = Counter(keys.values()) - Counter((each.file, each.text) for each in others)
    return [each for each, key in keys.items() if key in surplus]


def _has_other_effects(old: ast.Module, new: ast.Module) -> bool:
    """Whether a module's statements have changed places, or it imports something only for what that does."""
    before, after = (list(_of_statements("", "", module.body)) for module in (old, new))
    texts = [[each.text for each in part] for part in (before, after)]
    shared = set(texts[0]) & set(texts[1])
    if [text for text in texts[0] if text in shared] != [text for text in texts[1] if text in shared]:
        return True
    used = {node.id for module in (old, new) for node in ast.walk(module) if isinstance(node, ast.Name)}
    imports = [each for each in (*before, *after) if isinstance(each.nodes[-1], ast.alias) and each.text not in shared]
    return any(each.binds.isdisjoint(used) for each in imports)


def _of_modules(modules: Modules) -> Iterator[Definition]:
    for file, module in modules.items():
        yield from _of_statements(file, "", module.body)


def _of_statements(file: str, owner: str, statements: Iterable[ast.stmt]) -> Iterator[Definition]:
    def definition(nodes: Sequence[ast.AST], *names: str) -> Definition:
        """Whatever has an object may use any of its parts without naming it, as `+` or a library's base class does."""
        module = PurePosixPath(file.removesuffix("/__init__.py")).stem
        plain = {name for name in names if not name.endswith("__")}
        whole = {owner or module} if names and (owner or len(plain) < len(names)) else set()
        return Definition(file, owner, nodes, plain | whole)

    for statement in statements:
        match statement:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                shared = [x for node in ast.walk(statement) if isinstance(node, ast.Global) for x in node.names]
                yield definition([statement], name, *shared)
            case ast.ClassDef(name, bases, keywords, body, decorators):
                yield definition([ast.Name(name, ast.Store()), *bases, *keywords, *decorators], name)
                yield from _of_statements(file, name, body)
            case ast.Import(names) | ast.ImportFrom(names=names) if names[0].name != "*":
                origin = ast.Constant(f"{getattr(statement, 'level', 0)} {getattr(statement, 'module', '')} ")
                yield from (definition([origin, x], x.asname or x.name.partition(".")[0]) for x in names)
            case ast.Assign(targets):
                yield definition([statement], *_assigned(targets))
            case ast.AnnAssign(target) | ast.AugAssign(target):
                yield definition([statement], *_assigned([target]))
            case ast.Expr(ast.Constant()) | ast.Pass():
                yield definition([statement], "__doc__")
            case ast.If(ast.Compare(ast.Name("__name__")) | ast.Name("TYPE_CHECKING"), _, otherwise):
                yield from _of_statements(file, owner, otherwise)
            case _:
                yield definition([statement])


def _assigned(targets: Sequence[ast.expr]) -> list[str]:
    """The names that an assignment binds. To set an item or an attribute binds none."""
    nodes = [node for target in targets for node in ast.walk(target)]
    if any(isinstance(node, ast.Attribute | ast.Subscript) for node in nodes):
        return []
    return [node.id for node in nodes if isinstance(node, ast.Name)]
