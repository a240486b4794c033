"""Gives a path to each module that has run, without being told which is the model."""

from __future__ import annotations

from collections import Counter
from typing import Any, Iterator, NamedTuple, Sequence

from . import profiler_internals as internals


class Address(NamedTuple):
    root: str  # the class of the outermost module. A second one of that class is `Net#2`
    path: str  # from there, as `named_modules` has it
    kind: str  # the module's own class


class ModulePaths:
    """A root is a module that has run, and that is no part of another that has."""

    def __init__(self, modules: Sequence[Any]) -> None:
        """`modules` are in the order in which they ran."""
        roots: dict[int, Any] = {}
        parts: set[int] = set()
        for module in modules:
            if id(module) not in parts:
                own = {id(part) for _, part in _walk(module)}
                for earlier in own & roots.keys():
                    del roots[earlier]
                roots[id(module)] = module
                parts |= own
        self.homes: dict[int, list[tuple[Any, str]]] = {}  # by module, each root and path at which it is held
        for root in roots.values():
            for path, part in _walk(root):
                self.homes.setdefault(id(part), []).append((root, path))
        self.start_call()

    def start_call(self) -> None:
        """Number the roots anew, since each call of a benchmark may make its own."""
        self.roots: dict[int, Address] = {}
        self.counts: Counter[str] = Counter()

    def address(self, module: Any, caller: Address | None) -> Address:
        """A shared module has the path that is nearest to its caller's. One that no module holds lies under that."""
        kind, homes = internals.class_name(module), self.homes.get(id(module), [(module, "")])
        if caller:
            near = [path for root, path in homes if self._is_under(root, path, caller)]
            if near:
                return Address(caller.root, min(near, key=len), kind)
        root, path = homes[0]
        if id(root) not in self.roots:
            if caller and root is module and not any(internals.children(module)):
                return Address(caller.root, _joined(caller.path, kind), kind)
            name = internals.class_name(root)
            self.counts[name] += 1
            self.roots[id(root)] = Address(f"{name}#{self.counts[name]}" if self.counts[name] > 1 else name, "", name)
        return Address(self.roots[id(root)].root, path, kind)

    def _is_under(self, root: Any, path: str, caller: Address) -> bool:
        known = self.roots.get(id(root))
        is_below = not caller.path or f"{path}.".startswith(f"{caller.path}.")
        return known is not None and known.root == caller.root and is_below


def _walk(module: Any, path: str = "", above: tuple[int, ...] = ()) -> Iterator[tuple[str, Any]]:
    """A module and all its parts, with every path to each. A part may hold its parent."""
    if id(module) not in above:
        yield path, module
        for name, child in internals.children(module):
            yield from _walk(child, _joined(path, name), (*above, id(module)))


def _joined(path: str, name: str) -> str:
    return ".".join(filter(None, (path, name)))
