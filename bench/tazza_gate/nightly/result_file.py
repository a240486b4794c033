"""Adds values to one of asv's result files, and keeps all that it already holds."""

import itertools
import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tazza_gate.history.entries import Missing
from tazza_gate.saved import asv, document, steady
from tazza_gate.saved.naming import StoreName
from tazza_gate.system.files import write_text

FORMAT = 2  # asv's
COLUMNS = ("result", "params", "version", "started_at", "duration")
LOW, HIGH, PAIRS = "stats_ci_99_a", "stats_ci_99_b", "stats_repeat"
STATS = (LOW, HIGH, "stats_q_25", "stats_q_75", "stats_number", PAIRS)

Labels = tuple[str, ...]  # of one case's parameters
Cells = dict[str, object]  # by column


class Value(NamedTuple):
    """One case's result. One that has had pairs has an interval."""

    value: float
    low: float
    high: float
    pairs: int = 0


@dataclass
class _Row:
    """One benchmark, with each case's cells apart, so that its lists of parameters can grow."""

    own: Cells = field(default_factory=dict)
    cases: dict[Labels, Cells] = field(default_factory=dict)

    @classmethod
    def parse(cls, cells: Cells) -> "_Row":
        axes = cells.get("params")
        cases = list(itertools.product(*(axes if isinstance(axes, list) else [])))
        row = cls({column: cell for column, cell in cells.items() if not _is_per_case(column)}, {x: {} for x in cases})
        for column in filter(_is_per_case, cells):
            listed = cell if isinstance(cell := cells[column], list) else [cell]
            for labels, each in zip(cases, listed, strict=False):
                row.cases[labels][column] = each
        return row

    def cells(self, columns: list[str]) -> list[object]:
        axes = [list(dict.fromkeys(labels)) for labels in zip(*self.cases, strict=True)]
        cases = [self.cases.get(labels, {"result": math.nan}) for labels in itertools.product(*axes)]

        def cell(column: str) -> object:
            if not _is_per_case(column):
                return axes if column == "params" else self.own.get(column)
            listed = [case.get(column) for case in cases]
            return None if all(each is None for each in listed) else listed

        return [cell(column) for column in columns]


class ResultFile:
    """A file as it is on disk, with the values that have been added since. A damaged one raises BadInput."""

    def __init__(self, path: Path) -> None:
        self.root = document.load(path) if os.path.lexists(path) else document.Node(None, path)
        self.notes = steady.Notes()
        self.columns: list[str] = []
        self.rows: dict[str, _Row] = {}
        if os.path.lexists(path):
            asv.parse(self.root, document.Node(None, path))
            self.notes = steady.notes(self.root)
            self.columns = [column.text() for column in self.root["result_columns"].elements()]
            rows = self.root["results"].value.items()
            self.rows = {name: _Row.parse(dict(zip(self.columns, row, strict=False))) for name, row in rows}
        self.columns += [column for column in (*COLUMNS, *STATS) if column not in self.columns]

    def value(self, name: StoreName, version: str | None) -> Value | None:
        """A case's value, if the file has one of that version of the benchmark."""
        row = self.rows.get(name.benchmark, _Row())
        cells = row.cases.get(name.labels, {}) if row.own.get("version") == version else {}
        if (value := _number(cells.get("result"))) is None:
            return None
        low, high, pairs = (_number(cells.get(column)) for column in (LOW, HIGH, PAIRS))
        return Value(value, low or value, high or value, int(pairs or 0))

    def add(self, name: StoreName, version: str | None, value: Value | Missing, started_at: object) -> None:
        """Add a case, unless the file has a value for it, or has its benchmark in another version or shape."""
        row = self.rows.setdefault(name.benchmark, _Row({"version": version, "started_at": started_at}))
        is_alike = version in (None, row.own.get("version")) and all(len(x) == len(name.labels) for x in row.cases)
        if not is_alike or _number(row.cases.get(name.labels, {}).get("result")) is not None:
            return
        if isinstance(value, str):
            row.cases[name.labels] = {"result": None if value == "failed" else math.nan}
            return
        # asv takes the ± that it prints from the quartiles, and fails on a result that has only the interval.
        stats = zip(STATS, (value.low, value.high, value.low, value.high, 1, value.pairs), strict=True)
        row.cases[name.labels] = {"result": value.value, **dict(stats if value.pairs else ())}

    def started_at(self, name: StoreName) -> object:
        return self.rows.get(name.benchmark, _Row()).own.get("started_at")

    def save(self, of_a_new_file: Mapping[str, object], notes: Mapping[str, object]) -> None:
        """Write it whole. Both arguments hold keys of the top level, and the file's own win over the first."""
        results = {name: row.cells(self.columns) for name, row in self.rows.items()}
        content = {**of_a_new_file, **(self.root.value or {}), **notes, "version": FORMAT}
        write_text(self.root.path, json.dumps(content | {"result_columns": self.columns, "results": results}))


def _is_per_case(column: str) -> bool:
    return column in ("result", "samples") or column.startswith("stats_")


def _number(cell: object) -> float | None:
    return float(cell) if isinstance(cell, int | float) and abs(cell) < asv.MOST_TRACKED else None
