"""Maps the gate's ids of benchmarks to their names in asv's store, and back.

    The gate's id                   In the store
    sorting.time_sort(100)          sorting.time_sort(100)
    perf/test_a.py::test_fc[b16]    pr.fc.track_seconds('b16'), for a scenario or a model
    bench/test_a.py::test_x[1]      pytest.test_a.test_x.track_seconds('bench/test_a.py::test_x[1]')

asv makes a file's name, a part of an address and an argument from a benchmark's name, but takes any text as a
parameter. So a test's whole id is the parameter. The name only groups the cases, and two functions may share it.
"""

import ast
import re
from pathlib import PurePosixPath
from typing import NamedTuple

TESTS = "pytest"  # the first part of every test's name
TIME, TENSORS = "track_seconds", "track_peak_bytes"  # the second is the engine's own count of a scenario's tensors
MEMORY = "track_gate_memory"  # the peak of a timed benchmark. It follows that benchmark's name
OF_MEMORY = " (memory)"  # follows the name of its series
MOST_PART = 80  # characters of a file's or a function's name. With two, asv's files stay under 255 bytes

TEST = re.compile(rf"{TESTS}\.\w+\.\w+\.{TIME}\((?P<label>'.*'|\".*\")\)")
SCENARIO = re.compile(rf"(?:pr|nightly)\.(?P<name>\w+)\.(?:{TIME}|{TENSORS})\((?P<label>'.*'|\".*\")\)")


class StoreName(NamedTuple):
    """One case of one of asv's benchmarks."""

    benchmark: str
    labels: tuple[str, ...] = ()  # of its parameters

    def __str__(self) -> str:
        return f"{self.benchmark}({', '.join(self.labels)})" if self.labels else self.benchmark


def of_test(test: str) -> StoreName:
    """Name the time of a pytest-benchmark or CodSpeed test, given its id."""
    file, _, function = test.partition("::")
    parts = (PurePosixPath(file).stem, function.partition("[")[0].replace("::", "_"))
    plain = (re.sub("[^a-z0-9]", "_", part.lower())[:MOST_PART] or "_" for part in parts)
    label = ascii(test).replace("<", r"\x3c").replace("&", r"\x26")  # asv's legends take a label for HTML
    return StoreName(".".join([TESTS, *plain, TIME]), (label,))


def of_memory(timed: StoreName) -> StoreName:
    """Name the peak memory of a benchmark, given the name of its time."""
    return StoreName(f"{timed.benchmark}.{MEMORY}", timed.labels)


def series(stored: str) -> str:
    """Give the name that users see for a case in the store: a test's id, or else asv's own name."""
    benchmark, bracket, labels = stored.partition("(")
    if benchmark.endswith(f".{MEMORY}"):
        return series(benchmark.removesuffix(f".{MEMORY}") + bracket + labels) + OF_MEMORY
    test = _text(found["label"]) if (found := TEST.fullmatch(stored)) else None
    return test if test is not None and str(of_test(test)) == stored else stored


def gate_ids(name: str) -> list[str]:
    """List what the gate may call the benchmark of a series, the most exact first.

    A scenario's name in the store lacks its file, so its id starts at the `::`.
    """
    name = name.removesuffix(OF_MEMORY)
    found = SCENARIO.fullmatch(name)
    return [name, f"::test_{found['name']}[{_text(found['label'])}]"] if found else [name]


def _text(label: str) -> str | None:
    """Read a label that is one string, as Python writes it."""
    try:
        value = ast.literal_eval(label)
    except (ValueError, SyntaxError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, str) else None
