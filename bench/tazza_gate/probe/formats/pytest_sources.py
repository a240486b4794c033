"""Tells from a file's source alone whether it seems to hold benchmarks for pytest."""

from __future__ import annotations

import re
from pathlib import Path

FIXTURES = frozenset({"benchmark", "codspeed_benchmark"})
MOST_SOURCE_BYTES = 1 << 20  # that are searched; a larger file is generated

_NAME = r"\b(?:codspeed_)?benchmark\b"
MARKER = re.compile(rf"\bmark\.{_NAME}")
TAKES_FIXTURE = re.compile(rf"\bdef (\w+)\([^)]{{0,2000}}{_NAME}")
ASKS_FOR_FIXTURE = re.compile(rf"(?:getfixturevalue|usefixtures)\([^)]{{0,200}}{_NAME}|\bbenchmark\.pedantic\(")
# Without one of these, or a test's name, `benchmark` may be any parameter, as of one of asv's benchmarks.
IS_FOR_PYTEST = re.compile(r"pytest|\bbenchmark\(|@benchmark\b")


def read(file: Path) -> str:
    """The start of a file's source. It is empty for a link that leads nowhere."""
    if not file.is_file():
        return ""
    with file.open("rb") as source:
        return source.read(MOST_SOURCE_BYTES).decode(errors="replace")


def has_benchmarks(file: Path) -> bool:
    """Whether a file has a benchmark marker, or a function that takes a benchmark fixture."""
    if "benchmark" not in (source := read(file)):
        return False
    names = TAKES_FIXTURE.findall(source)
    is_fixture = any(name.startswith(("test", "bench")) for name in names) or (names and IS_FOR_PYTEST.search(source))
    return bool(is_fixture or MARKER.search(source) or ASKS_FOR_FIXTURE.search(source))
