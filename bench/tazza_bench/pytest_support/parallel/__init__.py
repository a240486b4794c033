"""Timing under pytest-xdist, which pytest-benchmark refuses by itself. docs/scenarios.md says what users see."""

from pathlib import Path
from typing import NamedTuple

from tazza_gate.system.errors import BadInput

MARKER = "whole_machine"
KEY = "tazza"  # in xdist's `workerinput`, and on the reports that workers send


class Instructions(NamedTuple):
    """What the controller tells each worker."""

    run: str  # an id, by which the workers of one run find each other
    paths: list[str]  # to collect, if xdist does not pass them on
    commit: str | None  # that a worker with its own copy of the project must be at


def checked_out() -> str | None:
    """The commit that pytest-benchmark would save with results from this folder."""
    from tazza_gate.system.git import Repository

    try:
        return Repository(Path.cwd()).find("HEAD")
    except BadInput:
        return None
