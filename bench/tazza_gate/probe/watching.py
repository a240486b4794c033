"""Notes whether a test runs changed code, or opens a changed file."""

from __future__ import annotations

import os
import sys
import threading
from types import FrameType
from typing import Any

from .messages import Sighting, Watch


class Watcher:
    """From its making on, it sees the files that Python opens. It sees calls only during a test."""

    def __init__(self, watch: Watch, root: str) -> None:
        self.paths = {os.path.realpath(os.path.join(root, file)) for file in watch.files}
        self.functions: dict[str, dict[str, Sighting]] = {}
        for file, names in watch.dependent.items():
            self.functions[file] = dict.fromkeys(names, "dependent")
        for file, names in watch.changed.items():
            self.functions.setdefault(file, {}).update(dict.fromkeys(names, "changed"))
        self.sighting: Sighting = "nothing"
        self.has_opened = False  # what was read may be kept, so this holds for all later tests
        if self.paths:
            sys.addaudithook(self._audit)

    def start_test(self) -> None:
        self.sighting = "dependent" if self.has_opened else "nothing"
        if self.functions:
            threading.settrace(self._trace)
            sys.settrace(self._trace)

    def end_test(self) -> Sighting:
        sys.settrace(None)
        return self.sighting

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_named = event == "open" and isinstance(arguments[0], (str, bytes, os.PathLike))
        if is_named and os.path.realpath(os.fsdecode(arguments[0])) in self.paths:
            self.has_opened, self.sighting = True, "changed"

    def _trace(self, frame: FrameType, event: str, argument: object) -> None:
        """Called as each function starts. By returning nothing, it is not called for the lines."""
        code = frame.f_code
        names = self.functions.get(code.co_filename.rpartition("/")[2])
        if names and self.sighting != "changed":
            self.sighting = names.get(code.co_name, self.sighting)
