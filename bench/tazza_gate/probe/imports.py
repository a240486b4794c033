"""Tells the gate which modules the measured process has loaded."""

from __future__ import annotations

import contextlib
import os
import sys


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
