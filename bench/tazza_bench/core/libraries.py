"""Checks that a library still has the private names that tazza patches or reads.

Without the check, a patch of a renamed attribute would do nothing, and nobody would know. Each library's private names
are used in one module only, which is named below.
"""

import functools
import importlib
import importlib.metadata
from dataclasses import dataclass
from types import ModuleType
from typing import Any

from tazza_gate.system.errors import BadInput


@dataclass(frozen=True)
class Library:
    """A library whose private names tazza uses. Its methods raise `error` if one of them is missing."""

    name: str  # as pip knows it
    supported: str  # the versions that are known to have the names; a later one is refused only if it lacks one
    error: type[Exception] = BadInput

    def get(self, owner: object, path: str) -> Any:
        """An attribute of one of the library's objects. `path` may have dots."""
        try:
            return functools.reduce(getattr, path.split("."), owner)
        except AttributeError:
            raise self.lacks(f"{getattr(owner, '__name__', type(owner).__name__)}.{path}") from None

    def require(self, owner: object, *paths: str) -> None:
        for path in paths:
            self.get(owner, path)

    def patch(self, owner: object, **values: object) -> None:
        """Replace attributes, all of which must exist."""
        self.require(owner, *values)
        for name, value in values.items():
            setattr(owner, name, value)

    def module(self, name: str) -> ModuleType:
        try:
            return importlib.import_module(name)
        except ImportError:
            raise self.lacks(f"module {name}") from None

    def lacks(self, what: str) -> Exception:
        """The error for something that is missing, which names the versions that have it."""
        found = next((f" {each.version}" for each in importlib.metadata.distributions(name=self.name)), "")
        fix = f"install a supported version: pip install '{self.name}{self.supported}'"
        return self.error(f"{self.name}{found} has no {what}, which tazza relies on; {fix}")


ASV = Library("asv", ">=0.6.6,<0.7")  # in asv_support/internals.py
PYTEST = Library("pytest", ">=8.4,<9.3")  # in pytest_support/internals/of_pytest.py
PYTEST_BENCHMARK = Library("pytest-benchmark", ">=5.3.1,<5.4")  # in pytest_support/internals/of_benchmark.py
TORCH = Library("torch", ">=2.11,<2.15")  # in versus/peers/pytorch/internals.py
XDIST = Library("pytest-xdist", ">=3.9,<3.10")  # in pytest_support/internals/of_xdist.py
