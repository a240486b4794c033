"""Finds the benchmarks in an asv suite's modules, and gives each the name that asv gives it."""

from __future__ import annotations

import functools
import inspect
import itertools
import re
from collections import Counter
from types import ModuleType
from typing import Any, Iterator, NamedTuple

from ..messages import AsvKind

KINDS: dict[AsvKind, re.Pattern[str]] = {
    "time": re.compile(r"(time_|Time[A-Z_])."),
    "timeraw": re.compile(r"(timeraw_|Timeraw[A-Z_])."),
    "peakmem": re.compile(r"(peakmem_|PeakMem[A-Z_])."),
    "mem": re.compile(r"(mem_|Mem[A-Z_])."),
    "track": re.compile(r"(track_|Track[A-Z_])."),
}
ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+(?=>)")
PLAIN = (str, bytes, int, float, type(None))  # these parameters are written the same in every process


class Case(NamedTuple):
    """A benchmark with one choice of its parameters."""

    name: str
    arguments: tuple[Any, ...]
    labels: tuple[str, ...]  # the arguments as its name has them


class Benchmark:
    """A function of a module, or a method of a new instance of one of its classes."""

    def __init__(self, module: ModuleType, attribute: str, method: str, kind: AsvKind) -> None:
        self.attribute, self.method, self.kind = attribute, method, kind
        found = getattr(module, attribute)
        instances = [found()] if method else []
        self.function = getattr(instances[0], method) if method else found
        self.owners = [self.function, *instances, module]  # of its settings, the one that wins first
        parts = [*module.__name__.split(".")[1:], found.__name__, *filter(None, [method])]
        self.name = str(getattr(self.function, "benchmark_name", ".".join(parts)))

    def setting(self, name: str, default: Any = None) -> Any:
        values = (getattr(owner, name, None) for owner in self.owners)
        return next((value for value in values if value is not None), default)

    def hooks(self, name: str) -> list[Any]:
        """Its own, its class's and its module's function of a name, in any case of letters, as in `setUp`."""
        found = (getattr(owner, key) for owner in self.owners for key in dir(owner) if key.lower() == name)
        return [hook for hook in found if hook is not None]

    def cases(self, root: str) -> list[Case]:
        """One for each combination of its parameters. A path in a name is given from `root`, the side's tree."""
        return self._cases(self.axes, root)

    @functools.cached_property
    def axes(self) -> list[list[Any]]:
        """The values of each parameter."""
        params = list(self.setting("params", ()))
        return [params] if params and not isinstance(params[0], (list, tuple)) else [list(axis) for axis in params]

    def _cases(self, axes: list[list[Any]], root: str) -> list[Case]:
        labelled = itertools.product(*(_labels(axis, root) for axis in axes))
        return [
            Case(f"{self.name}({', '.join(labels)})" if axes else self.name, arguments, labels)
            for arguments, labels in zip(itertools.product(*axes), labelled)
        ]

    def case(self, name: str, index: int, root: str) -> Case | None:
        """The case of a name; or the one in its place, if the names differ only in how some object prints itself."""
        chosen, rest = [], index
        for axis in reversed(self.axes):  # to write out all the names for each case would take quadratic time
            rest, place = divmod(rest, len(axis) or 1)
            chosen.append(axis[place : place + 1])
        for case in self._cases(chosen[::-1], root):
            if case.name == name:
                return case
        cases = self.cases(root)
        if found := next((each for each in cases if each.name == name), None):
            return found
        for case in cases[index : index + 1]:
            parts = [re.escape(text) if isinstance(x, PLAIN) else ".*" for x, text in zip(case.arguments, case.labels)]
            if re.fullmatch(rf"{re.escape(self.name)}\({', '.join(parts)}\)", name, re.DOTALL):
                return case
        return None

    def fingerprint(self) -> str:
        """Text that is the same for a benchmark that was only renamed or moved."""
        code = getattr(inspect.unwrap(self.function), "__code__", None)
        if code is None:
            return self.name
        constants = [each for each in code.co_consts if isinstance(each, PLAIN) and ".<locals>." not in repr(each)]
        return repr([self.kind, code.co_names, code.co_varnames, constants])


def benchmarks_of(module: ModuleType) -> Iterator[Benchmark]:
    """Those that a module defines or imports, with the inherited methods of its classes."""
    for attribute, found in list(vars(module).items()):
        is_class = inspect.isclass(found) and not inspect.isabstract(found)
        for method in () if attribute.startswith("_") else dir(found) if is_class else [""]:
            if benchmark := find(module, attribute, method):
                yield benchmark


def find(module: ModuleType, attribute: str, method: str) -> Benchmark | None:
    """The benchmark in a module's attribute, or in a method of that; or None if what is there is no benchmark."""
    function = getattr(module, attribute, None)
    function = getattr(function, method, None) if method else function
    is_function = inspect.isfunction(function) or (method and inspect.ismethod(function))
    if not is_function or getattr(function, "skip_benchmark", False):
        return None
    name = str(getattr(function, "benchmark_name", method or attribute)).rpartition(".")[2]
    kind = next((kind for kind, pattern in KINDS.items() if pattern.match(name)), None)
    return Benchmark(module, attribute, method, kind) if kind else None


def _labels(values: list[Any], root: str) -> list[str]:
    """Each value as Python prints it, without what differs between processes. Those that print alike are numbered."""
    texts = [(repr(x) if isinstance(x, PLAIN) else ADDRESS.sub("", repr(x))).replace(f"{root}/", "") for x in values]
    numbers = {text: itertools.count() for text, count in Counter(texts).items() if count > 1}
    return [f"{text} ({next(numbers[text])})" if text in numbers else text for text in texts]
