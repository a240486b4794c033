"""Reads the results in a table's rows, each under its benchmark's name and in its unit."""

import functools
from collections import defaultdict

from tazza_gate.history import Entry, units
from tazza_gate.history.calibration import is_calibration
from tazza_gate.history.entries import SECONDS
from tazza_gate.history.series import RANGE
from tazza_gate.history.units import Unit
from tazza_gate.saved.csv_file.columns import FAILURE, Column
from tazza_gate.saved.csv_file.layout import ANY_RESULT, Layout
from tazza_gate.saved.csv_file.numbers import is_missing
from tazza_gate.saved.csv_file.table import Table
from tazza_gate.system.text import first_few

BY_DEFAULT = Unit("seconds")
HOW_TO_SAY = "give a time, a size or a rate its unit, as in `(s)`, `(MB)` or `(ops/s)`"


def read_entries(table: Table, layout: Layout, skipped: list[str], doubts: list[str]) -> list[dict[str, Entry]]:
    """Return each row's entries. Cells that are no results go to `skipped`, and units that are unclear to `doubts`."""
    entries: list[dict[str, Entry]] = [{} for _ in table.rows]
    with_heading = sum(not is_calibration(column.heading) for column in layout.results) > 1
    for column in layout.results:
        naming = [] if is_calibration(column.heading) else layout.benchmark
        reader = _UnitReader(column, layout)
        faults: dict[str, list[str]] = defaultdict(list)
        for index, (cell, number) in enumerate(zip(column.cells, column.numbers, strict=True)):
            if is_missing(cell):
                continue
            benchmark = " ".join(filter(None, (each.cells[index] for each in naming)))
            labels = tuple(each.cells[index] for each in [*naming, *layout.parameters] if not each.is_numeric)
            unit = (number and number.unit) or reader.unit(labels, layout.unit.cells[index] if layout.unit else "")
            least, most = SECONDS if unit.name == "seconds" else RANGE
            name = _name(benchmark, column, layout, index, with_heading)
            if number and least <= (value := number.value * unit.factor) <= most:
                entries[index][name] = Entry(value, unit.name)
            elif number and number.value == 0 and units.direction(unit.name) < 0:
                entries[index][name] = Entry(0, unit.name)
            else:
                if FAILURE.fullmatch(cell) and not cell.lower().startswith(("skip", "#")):
                    entries[index][name] = Entry("failed", unit.name)
                wanted = "a time between zero and 30 years" if unit.name == "seconds" else "a number above zero"
                faults[wanted].append(f"{cell!r:.40} on line {table.rows[index].line}")
        skipped += [f"{column.title}: not {wanted}: {first_few(cells)}" for wanted, cells in faults.items()]
        doubts += reader.doubts()
    return entries


def _name(benchmark: str, column: Column, layout: Layout, index: int, with_heading: bool) -> str:
    """Name a result as pytest would, such as `matmul[size=100]`. The heading counts only where it tells any apart."""
    details = [f"{each.heading}={each.labels[index]}" for each in layout.parameters if each.labels[index]]
    if benchmark and with_heading:
        details.append(column.heading)
    return (benchmark or column.heading) + (f"[{', '.join(details)}]" if details else "")


class _UnitReader:
    """Finds the unit of the numbers in a column that spell none themselves, and remembers where it is unclear."""

    def __init__(self, column: Column, layout: Layout) -> None:
        self.column = column
        self.heading_unit = column.declared_unit or _in_heading(column)
        # In a column that may hold anything, each benchmark's name tells its unit.
        self.is_general = bool(ANY_RESULT.fullmatch(column.words)) or column.words == "score"
        # A column of units is for the columns without a unit of their own, or else for the only one.
        self.takes_row_units = self.is_general or self.heading_unit in (None, BY_DEFAULT) or len(layout.results) == 1
        self.unclear: dict[str, list[str]] = defaultdict(list)  # the benchmarks, by what is unclear about them
        self.unit = functools.cache(self._unit)

    def _unit(self, labels: tuple[str, ...], row_unit: str) -> Unit:
        """Return the unit of a row, given the text that names its benchmark and its cell in the column of units."""
        benchmark = " ".join(labels)
        if self.takes_row_units and not is_missing(row_unit):
            unit: Unit | None = units.parse(row_unit) or Unit(row_unit)
        else:
            unit = (_in_labels(labels) if self.is_general else None) or self.heading_unit
        if unit is None and self.column.words in ("value", "result", "measurement"):
            self.unclear["it has no unit, and was read as seconds"].append(benchmark)
        elif unit and unit.name == units.AMOUNT:
            self.unclear["it has no unit, and a rise was taken to be worse"].append(benchmark)
        elif unit and unit.name is None:
            self.unclear["it has no unit and may not be a time, so it is not judged"].append(benchmark)
        return unit or BY_DEFAULT

    def doubts(self) -> list[str]:
        return [
            f"{self.column.title}{f', for {first_few(names)}' if any(names) else ''}: {problem}; {HOW_TO_SAY}"
            for problem, names in self.unclear.items()
        ]


def _in_labels(labels: tuple[str, ...]) -> Unit | None:
    """Return the unit that a row's labels give. One that begins with a digit, such as 16MB, is a parameter."""
    named = (units.in_name(label) for label in labels if not label[:1].isdigit())
    return max(filter(None, named), key=lambda unit: unit.name is not None, default=None)


def _in_heading(column: Column) -> Unit | None:
    """Return the unit in the column's heading, unless the numbers show that it is part of a benchmark's name."""
    unit = units.in_name(column.heading)
    if unit == Unit("bytes") and not units.BRACKETED.search(column.heading) and max(column.values) < 1:
        return None  # to_bytes
    if unit is None and column.is_whole and column.words.endswith(" count"):  # unlike the times of word_count
        return Unit(None)
    return unit
