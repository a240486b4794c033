"""asv's result files, in formats 1 and 2."""

import itertools
import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from tazza_gate.history import Entry
from tazza_gate.saved import document
from tazza_gate.saved.document import Node
from tazza_gate.saved.run import SavedMachine, SavedRun

Row = dict[str, Node]  # by the names of format 2's columns

STATS = ("stats_q_25", "stats_q_75", "stats_repeat")
UNIT_BY_NAME = {
    "seconds": re.compile(r"time(raw)?_|Time(raw)?[A-Z_]|track_seconds$"),
    "bytes": re.compile(r"(peak)?mem_|(Peak)?Mem[A-Z_]|track_peak_bytes$"),
}


def parse(root: Node, catalogue: Node | None = None) -> SavedRun:
    """A reader of many files passes their benchmarks.json, so that it is loaded once."""
    version, results = root["version"], root["results"]
    if version.value not in (1, 2, None):
        raise version.fault("is not the number 1 or 2, the formats that tazza knows", "for a newer one, upgrade tazza")
    rows = _rows_1(root) if version.value != 2 and root["result_columns"].value is None else _rows_2(root)
    catalogue = catalogue or _catalogue(root.path)
    entries: dict[str, Entry] = {}
    for benchmark, row in rows:
        for name, entry in _cases(benchmark, row, _unit(benchmark, row, catalogue)):
            if name in entries:
                raise results.fault(f"repeats the name {name:.120}", "give each parameter value its own repr")
            entries[name] = entry
        if len(entries) > document.MAX_BENCHMARKS:
            raise results.too_many()
    params = root["params"]
    machine = SavedMachine(
        params.optional_text("cpu"),
        None,
        params.optional_text("arch"),
        params.optional_text("num_cpu"),
        params.optional_text("os"),
    )
    python = root.optional_text("python") or params.optional_text("python")
    return SavedRun(root.path, "asv", entries, machine, python, root.optional_text("commit_hash"))


def case_names(catalogue: Node) -> Iterator[str]:
    """List the cases in a benchmarks.json, under the names that `parse` gives their results."""
    for benchmark, description in catalogue.members().items():
        if benchmark != "version":
            yield from _names(benchmark, description["params"])


def _names(benchmark: str, params: Node) -> list[str]:
    """Name each case by its parameters' values, so that it keeps its name when the lists around it change."""
    axes = [] if params.value is None else [[each.text() for each in axis.elements()] for axis in params.elements()]
    if math.prod(map(len, axes)) > document.MAX_BENCHMARKS:
        raise params.too_many()
    if len(benchmark) + sum(max(map(len, axis), default=0) for axis in axes) > document.MAX_TEXT:
        raise params.fault(f"makes names of over {document.MAX_TEXT:,} characters", "give the values a shorter repr")
    return [f"{benchmark}({', '.join(values)})" if values else benchmark for values in itertools.product(*axes)]


def _rows_2(root: Node) -> Iterator[tuple[str, Row]]:
    """A list per benchmark, cut short where only nulls would follow."""
    columns = {column.text(): index for index, column in enumerate(root["result_columns"].elements())}
    if "result" not in columns:
        raise root["result_columns"].fault('lacks "result"')
    for name, row in root["results"].members().items():
        cells = dict(enumerate(each.value for each in row.elements()))
        named = replace(
            row, value={key: cells.get(columns.get(key, -1)) for key in ("result", "params", "version", *STATS)}
        )
        yield name, named.members()


def _rows_1(root: Node) -> Iterator[tuple[str, Row]]:
    """An object per benchmark, or its bare result."""
    for name, row in root["results"].members().items():
        if not isinstance(row.value, dict):
            row = replace(row, value={"result": row.value})
        stats = [] if row["stats"].value is None else _listed(row["stats"])
        columns = {
            key: replace(row[key], value=[each[key.removeprefix("stats_")].value for each in stats] or None)
            for key in STATS
        }
        yield (
            name,
            {"result": row["result"], "params": row["params"], "version": root["benchmark_version"][name], **columns},
        )


def _cases(benchmark: str, row: Row, unit: str | None) -> Iterator[tuple[str, Entry]]:
    names = _names(benchmark, row["params"])
    conditions = {"version": version} if (version := row["version"].optional_text()) else {}
    columns = [_column(row[key], len(names)) for key in ("result", *STATS)]
    for name, result, lower, upper, repeat in zip(names, *columns, strict=True):
        if result.value is None:
            entry = Entry("failed")
        elif isinstance(result.value, float) and math.isnan(result.value):
            entry = Entry("skipped")
        elif unit == "seconds":
            entry = Entry(result.seconds(), iqr=lower.distance_to(upper), samples=repeat.count())
        elif unit == "bytes":
            entry = Entry(result.number(0, 1e18, "bytes"))
        else:  # a `track_` benchmark may return anything, and nothing is judged from it
            usable = isinstance(result.value, int | float) and abs(result.value) < 1e300
            entry = Entry(float(result.value) if usable else "skipped")
        yield name, replace(entry, unit=unit, conditions=conditions)


def _column(column: Node, size: int) -> list[Node]:
    """One null stands for a list of them."""
    if column.value in (None, [None]):
        return [replace(column, value=None)] * size
    if len(cells := _listed(column)) != size:
        raise column.fault(f"has {len(cells)} value(s) for {size} combination(s) of parameters")
    return cells


def _listed(node: Node) -> list[Node]:
    return node.elements() if isinstance(node.value, list) else [node]


def _catalogue(path: Path) -> Node:
    """The benchmarks.json that asv keeps above a machine's folder, or a copy beside the file."""
    for folder in path.resolve().parents[:2]:
        if os.path.isfile(catalogue := folder / "benchmarks.json") and catalogue != path.resolve():
            return document.load(catalogue)
    return Node(None, path)


def _unit(benchmark: str, row: Row, catalogue: Node) -> str | None:
    """asv's prefixes fix the unit, except `track_`. The catalogue speaks only for the version that it lists."""
    unit, version = catalogue.optional_text(benchmark, "unit"), catalogue.optional_text(benchmark, "version")
    if unit and (not version or row["version"].optional_text() in (None, version)):
        return "seconds" if unit.lower() in ("s", "sec", "second", "seconds") else unit
    function = benchmark.rpartition(".")[2]
    return next((unit for unit, pattern in UNIT_BY_NAME.items() if pattern.match(function)), None)
