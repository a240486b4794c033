"""Makes an asv suite importable as it is under asv."""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from . import asv_marks

MARKS = "asv_runner.benchmarks.mark"


def prepare(folder: str) -> str:
    """Let a suite's folder be imported as a top-level package, wherever it lies. Returns the package's name."""
    sys.meta_path.insert(0, _SuiteFinder(folder))
    sys.meta_path.append(_MarksFinder())
    return os.path.basename(folder)


class _SuiteFinder:
    """It leaves the search path alone, so that the folder's neighbours hide no other module."""

    def __init__(self, folder: str) -> None:
        self.parent, self.name = os.path.split(folder)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return PathFinder.find_spec(name, [self.parent]) if name == self.name else None


class _MarksFinder:
    """It comes last, so an installed asv_runner wins."""

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=name != MARKS) if f"{MARKS}.".startswith(f"{name}.") else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        if module.__name__ == MARKS:
            public = {name: value for name, value in vars(asv_marks).items() if not name.startswith("_")}
            vars(module).update(public, __all__=asv_marks.__all__)
