"""The many result files in one of asv's machine folders."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from tazza_gate.history.entries import SECONDS, Entry
from tazza_gate.saved import asv, cells, document
from tazza_gate.saved.document import Node
from tazza_gate.saved.run import SavedRun
from tazza_gate.system.errors import BadInput

LEADING = ["result", "params", "version"]  # the first columns of format 2


class AsvReader:
    """Checks a benchmark's row in full once. Of later rows like it, only the values are taken, which is quicker."""

    def __init__(self, folder: Path, warnings: list[str]) -> None:
        self._catalogue = _catalogue(folder, warnings)
        self._known: dict[str, tuple[list[Any], dict[str, Entry]]] = {}  # parameters and version, and the cases

    def parse(self, root: Node) -> SavedRun:
        columns, rows = root["result_columns"].value, root["results"].value
        if not (isinstance(columns, list) and columns[:3] == LEADING and isinstance(rows, dict)):
            return asv.parse(root, self._catalogue)

        def only(chosen: dict[str, Any]) -> SavedRun:
            return asv.parse(replace(root, value={**root.value, "results": chosen}), self._catalogue)

        entries: dict[str, Entry] = {}
        for benchmark, row in rows.items():
            if (cases := self._familiar(benchmark, row)) is None:
                cases = dict(only({benchmark: row}).entries)
                self._known[benchmark] = (row[1:3], cases)
            entries |= cases
            if len(entries) > document.MAX_BENCHMARKS:
                raise root["results"].too_many()
        return replace(only({}), entries=entries)

    def _familiar(self, benchmark: str, row: Any) -> dict[str, Entry] | None:
        layout, cases = self._known.get(benchmark, (None, {}))
        if not (isinstance(row, list) and row and row[1:3] == layout and isinstance(values := row[0], list)):
            return None
        if len(values) != len(cases) or not all(type(x) is float and SECONDS[0] <= x <= SECONDS[1] for x in values):
            return None
        pairs = zip(cases.items(), values, strict=True)
        return {name: Entry(value, like.unit, conditions=like.conditions) for (name, like), value in pairs}


def started(root: Node) -> str | None:
    """When asv measured, from a file that has been parsed. It orders commits of the same date."""
    columns, times = root["result_columns"].value, root["started_at"].value
    if isinstance(columns, list) and "started_at" in columns and isinstance(rows := root["results"].value, dict):
        column = columns.index("started_at")
        times = {name: row[column] for name, row in rows.items() if len(row) > column}
    return cells.moment(str(next(iter(times.values())))) if times and isinstance(times, dict) else None


def _catalogue(folder: Path, warnings: list[str]) -> Node:
    """asv's list of benchmarks. Without it, their names give their units."""
    for path in (folder / "benchmarks.json", folder.resolve().parent / "benchmarks.json"):
        if os.path.isfile(path):
            try:
                return document.load(path)
            except BadInput as error:
                warnings.append(f"skipped: {error}")
    return Node(None, folder)
