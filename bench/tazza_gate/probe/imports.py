"""Makes a side import its own code, and tells the gate what it loaded."""

from __future__ import annotations

import contextlib
import importlib.machinery
import os
import sys
from typing import Any


class OwnCodeFirst:
    """Finds the project's modules on the search path, ahead of any import hook that an editable install has added."""

    def __init__(self, names: list[str]) -> None:
        self.names = set(names)

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        return importlib.machinery.PathFinder.find_spec(name, path) if name.partition(".")[0] in self.names else None


class LoadedModules:
    def __init__(self) -> None:
        self.reported: set[str] = set()

    def new(self) -> dict[str, str]:
        """The files of the modules that were loaded since the last call, by name."""
        files = {}
        for name in set(sys.modules) - self.reported:
            with contextlib.suppress(Exception):  # looked up directly, so that a lazy module stays unloaded
                files[name] = os.fspath(object.__getattribute__(sys.modules[name], "__dict__")["__file__"])
            self.reported.add(name)
        return files


def write_no_bytecode_in(folder: str) -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    write = loader.set_data

    def write_elsewhere(self: Any, path: str, *rest: Any, **options: Any) -> None:
        if not os.path.realpath(path).startswith(folder + os.sep):
            write(self, path, *rest, **options)

    loader.set_data = write_elsewhere
