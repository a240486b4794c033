"""What marks one of asv's result files as holding steady values, and what the nightly notes in it.

A steady value is an anchor commit's level times a paired ratio. The columns `stats_ci_99_a` and `stats_ci_99_b` hold
its 95% interval. docs/reference/files.md describes the files.
"""

from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from tazza_gate.result import Dependency
from tazza_gate.saved.document import Node

PARAMETER, MARK = "values", "paired"  # among the file's `params`, so that asv gives it graphs of its own
SUFFIX = f"-{MARK}"  # follows the name of the environment that has the raw values
KEY = "tazza"  # holds the notes, at the top of the file. asv passes over it

Ratio = Annotated[float, msgspec.Meta(ge=1e-30, le=1e30)]  # bounded, so that logarithms and products stay finite


@dataclass
class Usage:
    """What a call of a benchmark does with PyTorch. The fields are those of a saved result."""

    framework: dict[str, str]  # its name and version
    device: str
    threads: int
    flops: int | None
    peak_bytes: int


@dataclass
class Notes:
    """What the nightly knows of a run beside its values."""

    format: int = 1
    packages: dict[str, str] = field(default_factory=dict)  # the versions that the benchmarks loaded, and Python's
    carried: bool = False  # nothing was timed: the values repeat those of the commit before
    environment_changes: list[Dependency] = field(default_factory=list)  # under the same code, since the run before
    # By case, the ratio by which those changes moved it, and the ends of its interval. The values include that.
    environment: dict[str, tuple[Ratio, Ratio, Ratio]] = field(default_factory=dict)
    usage: dict[str, Usage] = field(default_factory=dict)  # by the gate's id


def is_steady(root: Node) -> bool:
    return root.optional_text("params", PARAMETER) == MARK


def notes(root: Node) -> Notes:
    """Read a result file's notes. They are empty if it has none."""
    try:
        return msgspec.convert(root[KEY].value or {}, Notes)
    except msgspec.ValidationError as error:
        raise root[KEY].fault(f"is damaged ({error!s:.200})", "delete the file, and backfill its commit") from None
