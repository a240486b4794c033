"""What a runtime's module gives: a model that is loaded, with its inputs."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from tazza_bench.core.scenario import NodeTime
from tazza_bench.runtimes.loading import TITLES
from tazza_bench.runtimes.outline import Node
from tazza_gate.system.errors import BadInput

Arrays = Mapping[str, Any]

SOURCE_PLACE = re.compile(r"(Exception from|Check '.*' failed at) \S+:\d+:|\S+\.(cc|cpp|h):\d+ .*?\) ")


class Session(Protocol):
    @property
    def version(self) -> str:
        """The version of the library that was imported."""

    @property
    def threads(self) -> int: ...

    def run(self) -> object:
        """Run the model, and wait for its result."""

    def outputs(self) -> Arrays:
        """Run the model, and give copies of those of its outputs that are arrays of numbers."""

    def profiles(self, nodes: Sequence[Node]) -> Iterator[list[NodeTime]]:
        """Profile warm steps without end, in a second session. Rows are named after the file's `nodes`."""


@contextlib.contextmanager
def refusals(runtime: str, path: Path, fix: str = "") -> Iterator[None]:
    """Turn a runtime's error into a short one. Their exceptions share no class but Exception."""
    try:
        yield
    except (BadInput, MemoryError):
        raise
    except Exception as error:
        reason = " ".join(SOURCE_PLACE.sub("", str(error)).split()).rstrip(".")
        raise BadInput(f"{TITLES[runtime]} cannot run {path}: {reason:.500}{fix and '. '}{fix}") from None
