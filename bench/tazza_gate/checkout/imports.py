"""Reads the log of what a side's processes imported, looked for in vain, and started."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tazza_gate.checkout.startup import FIELD_END, RECORD_END

COMMAND = "<string>"  # stands for the file of a child's `-c`


class Line(NamedTuple):
    file: str
    number: int


class Loaded(NamedTuple):
    module: str
    file: str


class Missed(NamedTuple):
    module: str
    callers: tuple[Line, ...]  # the innermost first


@dataclass
class ImportLog:
    """The file to which `startup.py` appends, and what has been read of it."""

    file: Path
    loaded: set[Loaded] = field(default_factory=set)
    missed: set[Missed] = field(default_factory=set)
    programs: set[str] = field(default_factory=set)  # the names of those that were started
    bytes_read: int = 0

    def __len__(self) -> int:
        return len(self.loaded) + len(self.missed) + len(self.programs)

    def clear(self) -> None:
        self.file.write_bytes(b"")
        self.loaded, self.missed, self.programs, self.bytes_read = set(), set(), set(), 0

    def read(self, reported: Iterable[Loaded]) -> set[Loaded]:
        """Take in the records that were added since the last call, and `reported` ones. Returns the new modules."""
        with self.file.open("rb") as file:
            file.seek(self.bytes_read)
            whole, end, _ = file.read().rpartition(RECORD_END.encode())
        self.bytes_read += len(whole + end)
        new = set(reported)
        for record in set(os.fsdecode(whole).split(RECORD_END)):
            match record.split(FIELD_END):
                case ["loaded", module, origin]:
                    new.add(Loaded(module, origin))
                case ["missed", module, *callers]:
                    self.missed.add(Missed(module, tuple(map(Line, callers[::2], map(int, callers[1::2])))))
                case ["started", program]:
                    self.programs.add(program)
        new -= self.loaded
        self.loaded |= new
        return new
