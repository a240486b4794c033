"""A pytest plugin that collects little besides the wanted benchmarks, since every pair of processes collects anew."""

from __future__ import annotations

import os
from typing import Any, Callable, Iterator, Sequence

import pytest


class OnlyWanted:
    """It leaves out files, functions and parameters; but all of them stay where a plugin seems to rename tests."""

    def __init__(self, wanted: Sequence[str], name: Callable[[Any], str]) -> None:
        """`name` gives the id of one of pytest's nodes."""
        self.name = name
        self.functions: dict[str, set[str]] = {}  # by file, as `Class::function` or `function`
        self.parameters: dict[str, set[str]] = {}  # their ids, by the function's
        for each in wanted:
            file, _, test = each.partition("::")
            function, _, parameters = test.partition("[")
            self.functions.setdefault(file, set()).add(function)
            self.parameters.setdefault(f"{file}::{function}", set()).add(parameters[:-1])

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: Any) -> Iterator[None]:
        is_module = isinstance(collector, pytest.Module) and not isinstance(collector, pytest.Package)  # as in pytest 7
        if is_module and os.path.isfile(collector.path) and not self.wanted_in(collector):
            vars(collector)["collect"] = list
        yield

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, collector: Any, name: str, obj: object) -> list[Any] | None:
        if isinstance(obj, type) or not collector.istestfunction(obj, name):
            return None
        wanted = self.wanted_in(collector)
        if name in wanted or any(name in each.split("::") for each in wanted):
            return None
        return [] if all(_defines(collector.module, each) for each in wanted) else None

    @pytest.hookimpl(hookwrapper=True)
    def pytest_generate_tests(self, metafunc: Any) -> Iterator[None]:
        yield
        wanted = self.parameters.get(self.name(metafunc.definition))
        calls = getattr(metafunc, "_calls", None)  # private, and some plugins put an object of their own there
        if wanted and type(calls) is list and len(kept := [each for each in calls if each.id in wanted]) == len(wanted):
            calls[:] = kept

    def wanted_in(self, collector: Any) -> set[str]:
        return self.functions.get(self.name(collector).partition("::")[0], set())


def _defines(owner: object, function: str) -> bool:
    for name in function.split("::"):
        owner = getattr(owner, name, None)
    return owner is not None
