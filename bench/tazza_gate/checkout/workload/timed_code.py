"""Finds, from a file's source alone, which modules the code comes from that its benchmarks time."""

import ast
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
                    for name in (each.id for each in ast.walk(target) if isinstance(each, ast.Name)):
                        self.values[name].append(node.value)

    def timed(self) -> Iterator[set[str]]:
        """For each use of the `benchmark` fixture, the origins of the code that it runs."""
        for node in ast.walk(self.module):
            if isinstance(node, FUNCTIONS) and any(_root(each) == "benchmark" for each in node.decorator_list):
                yield self._origins(node, set())
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("benchmark", "benchmark.pedantic"):
                targets = node.args[:1] or [each.value for each in node.keywords if each.arg == "target"]
                yield {origin for target in targets for origin in self._origins(target, set())}

    def _origins(self, node: ast.AST, seen: set[tuple["Source", str]]) -> set[str]:
        """Where the code in a node comes from.

        For a function that is what it calls, for a fixture what it returns, and for a value the name it starts with.
        """
        if isinstance(node, FUNCTIONS) and any("fixture" in ast.unparse(each) for each in node.decorator_list):
            results = [each.value for each in ast.walk(node) if isinstance(each, ast.Return | ast.Yield) and each.value]
            return {origin for result in results for origin in self._origins(result, seen)}
        if isinstance(node, (*FUNCTIONS, ast.Lambda)):
            names = [_root(each.func) for each in ast.walk(node) if isinstance(each, ast.Call)]
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith("partial") and node.args:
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


def _root(node: ast.AST) -> str:
    """The name that an expression such as `a.b(c)[d]` starts with."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Call):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""
