"""One saved run, whichever tool saved it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

SECONDS = (1e-15, 1e9)  # the least and the most that a call can take


@dataclass(frozen=True)
class Entry:
    """One benchmark with one choice of parameters."""

    value: float | Literal["failed", "skipped"]  # of a time, the median per call
    unit: str | None = "seconds"  # "bytes" for memory; None if nothing says
    iqr: float | None = None  # the distance between the quartiles of the samples
    samples: int | None = None
    conditions: Mapping[str, str] = field(default_factory=dict)  # what must be equal for values to be comparable


@dataclass(frozen=True)
class Machine:
    cpu: str | None = None  # the model's name
    cpu_id: str | None = None  # family and model numbers, since a cloud may give many models one name
    architecture: str | None = None
    cores: str | None = None
    system: str | None = None


@dataclass(frozen=True)
class Run:
    path: Path
    tool: Literal["pytest-benchmark", "asv"]
    entries: Mapping[str, Entry]
    machine: Machine
    python: str | None
    commit: str | None
    dirty: bool = False  # the work tree differed from the commit
