"""Tells which of a profile's functions are the project's, and which of those the change has edited."""

import filecmp
import functools
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath
from typing import NamedTuple

from tazza_gate.checkout.change import definitions, native, unused
from tazza_gate.checkout.side import Side
from tazza_gate.checkout.syntax import FUNCTIONS, parse
from tazza_gate.paired.pairs import Both
from tazza_gate.paired.stacks import Stack, Stacks, file_name
from tazza_gate.probe.messages import Part, Parts
from tazza_gate.probe.profiles.tree import WAITING

BUILD_SCRIPT = re.compile(r"(.*/)?(setup|build|hatch_build|pdm_build)\.py")
MOST_SOURCE_BYTES = 20_000_000  # of native sources that are read, which takes a few seconds


class Profiled(NamedTuple):
    """What one side did in one profile."""

    seconds: Stacks
    overhead: Stacks  # the seconds that tracing added, which have been taken off
    calls: Stacks  # their counts, if they were traced


class Edits:
    """It learns of a function as it gives that its name."""

    def __init__(self, sides: Both[Side]) -> None:
        self.sides = sides
        self.own = {WAITING}  # the project's functions, and those of dependencies that differ
        self.edited: set[str] = set()
        self.compiled: set[str] = set()  # the project's native functions
        self.reached: set[str] = set()  # the native functions that use anything changed

    def named(self, profiles: Sequence[Parts], side: Side, event_seconds: float) -> Profiled:
        """The mean of some profiles, by stacks of names."""
        seconds: dict[Stack, float] = defaultdict(float)
        overhead, calls = seconds.copy(), seconds.copy()
        for profile in profiles:
            stacks: list[Stack] = []
            for part in profile.parts:
                stacks.append(stack := (*(() if part.caller is None else stacks[part.caller]), self._name(part, side)))
                seconds[stack] += (part.seconds - part.events * event_seconds) / len(profiles)
                if part.events:
                    overhead[stack] += part.events * event_seconds / len(profiles)
                    calls[stack] += part.calls / len(profiles)
        return Profiled(dict(seconds), dict(overhead), dict(calls))

    def _name(self, part: Part, side: Side) -> str:
        """A function's name, which is the same on both sides: it holds no line and no side's folder."""
        if not part.file:
            return part.name
        file = file_name(part.file, side)
        is_python = file.endswith((".py", ">"))
        name = f"{part.name} ({file if is_python else PurePosixPath(file).name})"  # a build has a folder of its own
        if not is_python:
            self._note_native(name, part.name, file)
        elif side.is_own_file(part.file) or part.file.startswith(f"{side.packages}/"):
            self.own.add(name)
            if self._is_edited(file, part.name):
                self.edited.add(name)
        return name

    @functools.cached_property
    def files(self) -> list[str]:
        """Those that differ now that both sides have the same benchmark code."""
        return [file for file in self.sides.head.differing if not _is_same(file, *self.sides)]

    @functools.cached_property
    def is_rebuilt(self) -> bool:
        """Whether the change edits the sources of an extension."""
        return any(native.SOURCE.fullmatch(file) and not unused.is_aside(file, self.sides.head) for file in self.files)

    @functools.cached_property
    def has_other_dependencies(self) -> bool:
        return any(side.packages.is_dir() and any(side.packages.iterdir()) for side in self.sides)

    @functools.cached_property
    def is_confined(self) -> bool:
        """Whether all that differs is in functions: Python's that are `edited`, and native ones that are `reached`."""
        base, head = self.sides

        def is_understood(file: str) -> bool:
            if file in self._python and file in base.loaded | head.loaded:
                return all(each.nodes and isinstance(each.nodes[0], FUNCTIONS) for each in self._python[file])
            is_idle = unused.is_aside(file, head) or file.endswith((".py", ".pyi"))
            return bool(native.SOURCE.fullmatch(file)) or (is_idle and not BUILD_SCRIPT.fullmatch(file))

        is_alike = base.python == head.python and not self.has_other_dependencies
        return is_alike and self._native.reached is not None and all(map(is_understood, self.files))

    def _note_native(self, name: str, symbol: str, file: str) -> None:
        word = "".join(native.WORD.findall(re.sub(r"<.*>", "", symbol))[-1:])  # without its namespace or template
        is_mangled = file.endswith(native.CYTHON) or "__" in word  # Cython puts a class and a number before a name
        words = {word[at:] for at in range(len(word))} if is_mangled else {word}
        if words & self._native.functions:
            self.own.add(name)
            self.compiled.add(name)
        if words & self._native.edited:
            self.edited.add(name)
        if words & (self._native.reached or set()):
            self.reached.add(name)

    def _is_edited(self, file: str, qualified_name: str) -> bool:
        """Before Python 3.11, a name lacks its class."""
        outermost = qualified_name.partition(".<locals>")[0].split(".")
        return any(
            outermost[-1] in each.functions and outermost[-2:-1] in ([], [each.owner])
            for path, changed in self._python.items()
            if f"/{path}".endswith(f"/{file}")
            for each in changed
        )

    @functools.cached_property
    def _python(self) -> dict[str, list[definitions.Definition]]:
        """The definitions that differ, by file."""

        def changed(file: str) -> list[definitions.Definition]:
            old, new = ({file: parse(side.tree / file)} for side in self.sides)
            return definitions.affected(old, new, {}).changed

        return {file: changed(file) for file in self.files if file.endswith(".py")}

    @functools.cached_property
    def _native(self) -> native.Touched:
        paths = [[side.tree / file for file in side.files if native.SOURCE.fullmatch(file)] for side in self.sides]
        if sum(path.stat().st_size for path in paths[1] if path.is_file()) > MOST_SOURCE_BYTES:
            return native.Touched(set(), set(), None)
        return native.touched(*({str(x): x.read_text(errors="replace") for x in side if x.is_file()} for side in paths))


def _is_same(file: str, base: Side, head: Side) -> bool:
    old, new = base.tree / file, head.tree / file
    return old.is_file() and new.is_file() and filecmp.cmp(old, new, shallow=False)
