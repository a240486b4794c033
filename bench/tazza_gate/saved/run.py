"""One saved run, whichever tool saved it."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from tazza_gate.history import Entry


@dataclass(frozen=True)
class SavedMachine:
    """What a result file says of the machine that measured it."""

    cpu: str | None = None  # the model's name
    cpu_id: str | None = None  # family and model numbers, since a cloud may give many models one name
    architecture: str | None = None
    cores: str | None = None
    system: str | None = None


@dataclass(frozen=True)
class SavedRun:
    """The content of one result file."""

    path: Path
    tool: Literal["pytest-benchmark", "asv"]
    entries: Mapping[str, Entry]
    machine: SavedMachine
    python: str | None
    commit: str | None
    dirty: bool = False  # the work tree differed from the commit
