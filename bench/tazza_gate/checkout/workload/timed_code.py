"""Finds, from a file's source alone, which modules the code comes from that its benchmarks time."""

import ast
import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from tazza_gate.checkout.syntax import FUNCTIONS
from tazza_gate.checkout.workload.import_graph import Import


class Source:
    """Follows the names in a file of benchmark code to the modules that their values come from. Scopes are ignored."""

    def __init__(self, module: ast.Module, imports: Collection[Import], fixtures: Collection["Source"] = ()) -> None:
        self.module, self.imports, self.fixtures = module, imports, fixtures
        self.values: dict[str, list[ast.AST]] = defaultdict(list)
        for node in ast.walk(module):
            if isinstance(node, FUNCTIONS):
                self.values[node.name].append(node)
            elif isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and node.value:
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    for name in {_root(each) for each in ast.walk(target)} - {""}:
                        self.values[name].append(node.value)
            elif isinstance(node, ast.Call) and _is_call(node, "parametrize") and len(node.args) > 1:
                for name in re.findall(r"\w+", ast.unparse(node.args[0])):
                    self.values[name].append(node.args[1])

    def timed(self) -> Iterator[set[str]]:
        """For each use of the `benchmark` fixture, the origins of the code that it runs."""
        for node in ast.walk(self.module):
            if isinstance(node, FUNCTIONS) and any(_root(each) == "benchmark" for each in node.decorator_list):
                yield self._origins(node, set())
            elif isinstance(node, ast.Call) and (targets := self._targets(node)):
                yield {origin for target in targets for origin in self._origins(target, set())}

    def _targets(self, call: ast.Call) -> list[ast.AST]:
        """What a call has timed: its first argument, and any function of this file's among the others.

        The call is one of the `benchmark` fixture, or of a helper that is given the fixture.
        """
        arguments = [*call.args, *(each.value for each in call.keywords if each.arg not in ("setup", "teardown"))]
        others: list[ast.AST] = [each for each in arguments if ast.unparse(each) != "benchmark"]
        if ast.unparse(call.func) not in ("benchmark", "benchmark.pedantic") and len(others) == len(arguments):
            return []
        named = [each.value for each in call.keywords if each.arg == "target"]
        handed_on = [each for one in (call.func, *others) for each in self._functions_in(one)]
        return [*(named or others[:1]), *handed_on]

    def _functions_in(self, node: ast.AST) -> Iterator[ast.AST]:
        """The lambdas and this file's plain functions that an expression holds or names, and does not call."""
        called = {each.func for each in ast.walk(node) if isinstance(each, ast.Call)}
        for part in set(ast.walk(node)) - called:
            values = self.values.get(part.id, ()) if isinstance(part, ast.Name) else [part]
            yield from (each for each in values if isinstance(each, (*FUNCTIONS, ast.Lambda)) and not _is_fixture(each))

    def _origins(self, node: ast.AST, seen: set[tuple["Source", str]]) -> set[str]:
        """Where the code in a node comes from.

        For a function that is what it calls, for a fixture what it returns, and for a value the name it starts with.
        """
        if _is_fixture(node):
            results = [each.value for each in ast.walk(node) if isinstance(each, ast.Return | ast.Yield) and each.value]
            return {origin for result in results for origin in self._origins(result, seen)}
        if isinstance(node, ast.List | ast.Tuple | ast.Dict) or _is_call(node, "param"):
            return {origin for each in ast.iter_child_nodes(node) for origin in self._origins(each, seen)}
        if isinstance(node, (*FUNCTIONS, ast.Lambda)):
            names = [_root(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)]
        elif isinstance(node, ast.Call) and _is_call(node, "partial", "getattr") and node.args:
            return self._origins(node.args[0], seen)
        else:
            names = [_root(node)]
        return {origin for name in names for source in (self, *self.fixtures) for origin in source._follow(name, seen)}

    def _follow(self, name: str, seen: set[tuple["Source", str]]) -> set[str]:
        if (self, name) in seen:
            return set()
        seen.add((self, name))
        imported = {each.origin for each in self.imports if each.name == name}
        return imported.union(*(self._origins(value, seen) for value in self.values.get(name, ())))


def _is_call(node: ast.AST, *functions: str) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in functions


def _is_fixture(node: ast.AST) -> bool:
    return isinstance(node, FUNCTIONS) and any("fixture" in ast.unparse(each) for each in node.decorator_list)


def _root(node: ast.AST) -> str:
    """The name that an expression such as `a.b(c)[d]` starts with. For `self.b` that is `b`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        if isinstance(node, ast.Attribute) and isinstance(node.value, ast.Name) and node.value.id == "self":
            return node.attr
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
