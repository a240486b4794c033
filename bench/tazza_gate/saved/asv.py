"""Reads asv's result files, in formats 1 and 2."""

import functools
import itertools
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from tazza_gate.history import units
from tazza_gate.history.entries import Entry, Missing
from tazza_gate.history.series import RANGE
from tazza_gate.saved import document, steady
from tazza_gate.saved.dates import iso_date
from tazza_gate.saved.document import Node
from tazza_gate.saved.run import SavedMachine, SavedRun

SETUP_FILES = ("machine.json", "benchmarks.json", "asv.conf.json")  # asv's JSON that holds no results
UNIT_BY_NAME = {
    "seconds": re.compile(r"time(raw)?_|Time(raw)?[A-Z_]|track_seconds$"),
    "bytes": re.compile(r"(peak)?mem_|(Peak)?Mem[A-Z_]|track_(peak_bytes|gate_memory)$"),
}
NO_UNIT = "unit"  # what asv records for a `track_` benchmark that declares none
MOST_BYTES = 1e18  # an exabyte
MOST_TRACKED = 1e300  # JSON's integers have no limit, and a float has


class Row(NamedTuple):
    """What a file holds for one benchmark, under the names of format 2's columns. Most list a value for each case."""

    node: Node
    cells: dict[str, Any]
    version: str | None

    def column(self, name: str) -> Node:
        return self.node.child(name, self.cells.get(name))


def parse(root: Node, catalogue: Node | None = None, *, with_spread: bool = True) -> SavedRun:
    """Read a result file's content.

    A reader of many files passes their benchmarks.json, so that it is loaded once, and leaves out the quartiles and
    counts of samples, which take most of the time.
    """
    version, results = root["version"], root["results"]
    if version.value not in (1, 2, None):
        raise version.fault("is not the number 1 or 2, the formats that tazza knows", "for a newer one, upgrade tazza")
    rows = _rows_1(root) if version.value != 2 and root["result_columns"].value is None else _rows_2(root)
    catalogue = catalogue or load_catalogue(root.path.resolve().parent)
    entries: dict[str, Entry] = {}
    is_steady = steady.is_steady(root)
    for benchmark, row in rows:
        for name, entry in _entries(benchmark, row, _unit(benchmark, row, catalogue), with_spread, is_steady):
            if name in entries:
                raise results.fault(f"repeats the name {name:.120}", "give each parameter value its own repr")
            entries[name] = entry
        if len(entries) > document.MAX_BENCHMARKS:
            raise results.too_many()
    param = root["params"].optional_text
    machine = SavedMachine(cpu=param("cpu"), architecture=param("arch"), cores=param("num_cpu"), system=param("os"))
    python = root.optional_text("python") or param("python")
    return SavedRun(root.path, "asv", entries, machine, python, root.optional_text("commit_hash"))


def load_catalogue(folder: Path) -> Node:
    """Load the benchmarks.json that asv keeps above a machine's folder, or a copy in it. Without one, give null."""
    for path in (folder / "benchmarks.json", folder.resolve().parent / "benchmarks.json"):
        if os.path.isfile(path):
            return document.load(path)
    return Node(None, folder)


def started_at(root: Node) -> str | None:
    """Return when asv measured the results in a file that `parse` has accepted."""
    columns, times = root["result_columns"].value, root["started_at"].value
    if isinstance(columns, list) and "started_at" in columns and isinstance(rows := root["results"].value, dict):
        column = columns.index("started_at")
        times = {name: row[column] for name, row in rows.items() if len(row) > column}
    return iso_date(str(next(iter(times.values())))) if times and isinstance(times, dict) else None


def _rows_2(root: Node) -> Iterator[tuple[str, Row]]:
    """Format 2 has a list for each benchmark, cut short where only nulls would follow."""
    columns = [column.text() for column in root["result_columns"].elements()]
    if "result" not in columns:
        raise root["result_columns"].fault('lacks "result"')
    for name, row in root["results"].members().items():
        cells = dict(zip(columns, row.values(), strict=False))
        yield name, Row(row, cells, row.child("version", cells.get("version")).optional_text())


def _rows_1(root: Node) -> Iterator[tuple[str, Row]]:
    """Format 1 has an object for each benchmark, or its bare result."""
    for name, row in root["results"].members().items():
        if not isinstance(row.value, dict):
            row = root["results"].child(name, {"result": row.value})
        stats = [] if row["stats"].value is None else _listed(row["stats"])
        spread = {f"stats_{key}": [each[key].value for each in stats] or None for key in ("q_25", "q_75", "repeat")}
        yield name, Row(row, row.value | spread, root["benchmark_version"][name].optional_text())


def _names(benchmark: str, params: Node) -> list[str]:
    """Name each case by its parameters' values, so that it keeps its name when the lists around it change."""
    if params.value in (None, []):
        return [benchmark]
    axes = [[each.text() for each in axis.elements()] for axis in params.elements()]
    if math.prod(map(len, axes)) > document.MAX_BENCHMARKS:
        raise params.too_many()
    if len(benchmark) + sum(max(map(len, axis), default=0) for axis in axes) > document.MAX_TEXT:
        raise params.fault(f"makes names of over {document.MAX_TEXT:,} characters", "give the values a shorter repr")
    return [f"{benchmark}({', '.join(values)})" for values in itertools.product(*axes)]


def _entries(
    benchmark: str, row: Row, unit: str | None, with_spread: bool, is_steady: bool
) -> Iterator[tuple[str, Entry]]:
    """Give each of the benchmark's cases with its entry."""
    names = _names(benchmark, row.column("params"))
    conditions = {"version": row.version} if row.version else {}
    started = row.column("started_at").optional_text()

    def per_case(*columns: str) -> list[tuple[Node, ...]]:
        return list(zip(*(_per_case(row.column(each), len(names)) for each in columns), strict=True))

    spreads = per_case("stats_q_25", "stats_q_75", "stats_repeat") if with_spread else []
    intervals = per_case("stats_ci_99_a", "stats_ci_99_b") if is_steady else []
    for case, result in enumerate(_per_case(row.column("result"), len(names))):
        value, iqr, samples, interval = _value(result, unit), None, None, None
        if spreads and unit == "seconds" and not isinstance(value, str):
            lower, upper, repeats = spreads[case]
            iqr, samples = lower.distance_to(upper), repeats.count()
        if intervals and not isinstance(value, str):
            interval = _interval(value, *intervals[case])
        yield names[case], Entry(value, unit, iqr, samples, conditions, interval, started)


def _interval(value: float, low: Node, high: Node) -> tuple[float, float] | None:
    """Read a steady value's interval. asv rounds the ends when it rewrites a file, so they may just miss the value."""
    ends = [each.value for each in (low, high) if type(each.value) in (int, float) and RANGE[0] < each.value < RANGE[1]]
    return (min(ends[0], value), max(ends[1], value)) if len(ends) == 2 else None


def _value(result: Node, unit: str | None) -> float | Missing:
    """asv saves null for a case that failed, and NaN for one that was skipped."""
    if result.value is None:
        return "failed"
    if isinstance(result.value, float) and math.isnan(result.value):
        return "skipped"
    if unit == "seconds":
        return result.seconds()
    if unit == "bytes":
        return result.number(0, MOST_BYTES, "bytes")
    is_number = isinstance(result.value, int | float) and abs(result.value) < MOST_TRACKED
    return float(result.value) if is_number else "skipped"  # a `track_` benchmark may return anything


def _per_case(column: Node, cases: int) -> list[Node]:
    """Return the column's value for each case. One null stands for a list of them."""
    if column.value in (None, [None]):
        return [column.child(0, None)] * cases
    if len(cells := _listed(column)) != cases:
        raise column.fault(f"has {len(cells)} value(s) for {cases} combination(s) of parameters")
    return cells


def _listed(node: Node) -> list[Node]:
    return node.elements() if isinstance(node.value, list) else [node]


def _unit(benchmark: str, row: Row, catalogue: Node) -> str | None:
    """Take the unit from the catalogue, if that lists this version of the benchmark, or else from the name."""
    function = benchmark.rpartition(".")[2]
    unit, version = catalogue.optional_text(benchmark, "unit"), catalogue.optional_text(benchmark, "version")
    if version and row.version not in (None, version):
        unit = None
    if unit and unit != NO_UNIT:
        return "seconds" if units.parse(unit) == units.Unit("seconds") else unit
    return _unit_by_name(function) or unit


@functools.lru_cache(maxsize=document.MAX_BENCHMARKS)
def _unit_by_name(function: str) -> str | None:
    """Tell a time or memory from asv's prefixes, and a rate from a name such as `track_images_per_second`."""
    if by_prefix := next((unit for unit, pattern in UNIT_BY_NAME.items() if pattern.match(function)), None):
        return by_prefix
    named = units.in_name(function)
    return named.name if named and units.direction(named.name) < 0 else None
