"""A CSV file: `commit`, an optional date, optional hardware, and a column of seconds for each benchmark."""

import itertools
import re
from pathlib import Path

from tazza_gate.history.data import Run
from tazza_gate.history.entries import SECONDS, Entry, RunEntries
from tazza_gate.history.series import RANGE
from tazza_gate.saved.csv_file.numbers import MISSING, decimal_mark, number
from tazza_gate.saved.csv_file.numbers import unit as unit_of
from tazza_gate.saved.csv_file.table import LAYOUT, Row, read_table
from tazza_gate.saved.dates import NUMERIC_DATE, iso_date, iso_dates
from tazza_gate.system.errors import BadInput
from tazza_gate.system.text import first_few

NEARLY_ALL, MANY = 0.9, 0.4  # of the dates fall. Authors' dates are often a little out of order
DATE = re.compile(r"((commit|author|run)[ _-]?)?(date|datetime|time ?stamp|day|night|when|datum)([ _(-].*)?", re.I)
HARDWARE = ("cpu", "gpu", "machine", "hardware")  # where they hold text; a benchmark may have such a name too
COUNTS = ("cores", "num_cpu", "ram")
NAMES = re.compile(r"(bench(mark)?|test|case|metric)([ _-]?name)?|name", re.I)
COUNTER = re.compile(r"(run|build|job|pipeline|pr)([ _-]?(id|number|no\.?|#))?|id|index|number|no\.?|#", re.I)


def read_runs(path: Path, warnings: list[str]) -> list[RunEntries]:
    """Make a run of each row, oldest first."""
    table = read_table(path)
    delimiter, header, rows, key, problems = (
        table.delimiter,
        table.header,
        table.rows,
        table.commit_index,
        table.skipped,
    )
    units = [unit_of(name) or unit_of(f"({below})") for name, below in zip(header, table.units, strict=True)]
    columns = {index: [row[index] for _, row in rows] for index in range(len(header)) if index != key}
    mark = decimal_mark(cell for _, row in rows for cell in row[key + 1 :] if not NUMERIC_DATE.match(cell))
    days: list[str] = []
    hardware: dict[str, list[str]] = {}
    benchmarks: dict[str, list[Entry | None]] = {}
    for index, column in columns.items():
        name, filled = header[index], [cell for cell in column if cell.lower() not in MISSING]
        own = decimal_mark(filled) or mark or ("," if delimiter == ";" else ".")
        unit, scale = units[index] or ("seconds", 1)
        values = [number(cell, own, scale) for cell in column]
        numbers = [value for value in values if value is not None]
        numeric = 2 * len(numbers) >= len(filled)
        if not filled or (index < key and not name):  # a data frame's index has no name
            continue
        if _is_date(name, filled, numbers if numeric else [], bool(units[index])):
            days = days if any(iso_date(cell, True) for cell in days) else column
        elif name.lower() in COUNTS or (name.lower() in HARDWARE and not numeric):
            hardware[name.lower()] = column
        elif not numeric and NAMES.fullmatch(name) and len(set(filled)) > 1 and _repeats_commits(rows, key):
            raise BadInput(f"{path} names a benchmark on each row, under {name!r}; {LAYOUT}")
        elif not name or not numeric or (not units[index] and _is_counter(name, numbers, len(rows))):
            problems.append(f"column {name or index + 1!r:.80}: it has {'no times' if name else 'no name'}")
        elif name in benchmarks:
            raise BadInput(f"{path} has two columns named {name!r:.80}; give each benchmark its own name")
        else:
            benchmarks[name] = _entries(name, unit, values, column, rows, problems)
    if not benchmarks:
        raise BadInput(f"{path} has no column of times; {LAYOUT}")
    warnings += [f"skipped: {path}, {problem}" for problem in problems]
    dates = iso_dates(days or [""] * len(rows))
    records = [
        RunEntries(
            Run(row[key], dates[k], {name: column[k] for name, column in hardware.items() if column[k]}),
            {name: entry for name, entries in benchmarks.items() if (entry := entries[k])},
        )
        for k, (_, row) in enumerate(rows)
    ]
    if (falling := _falling(days, dates)) >= NEARLY_ALL:
        warnings.append(f"the dates in {path} run from newest to oldest, so it was read from the bottom up")
        records.reverse()
    elif falling >= MANY:
        warnings.append(f"the dates in {path} are out of order; its rows were taken to run from oldest to newest")
    return records


def _is_date(name: str, filled: list[str], numbers: list[float], has_unit: bool) -> bool:
    """Numbers are dates if they go one way and no time is that long, or under a date's name if few are."""
    if numbers and DATE.fullmatch(name):
        return min(numbers) > 30_000 or name.lower() == "date"
    if numbers:
        return not has_unit and min(numbers) > SECONDS[1] and _go_one_way(numbers)
    return bool(DATE.fullmatch(name) or iso_date(filled[0]) or NUMERIC_DATE.fullmatch(filled[0]))


def _repeats_commits(rows: list[Row], key: int) -> bool:
    return len({row[key] for _, row in rows}) < len(rows)


def _is_counter(name: str, numbers: list[float], rows: int) -> bool:
    """Numbers of rows or of builds, which would pass for creep."""
    if COUNTER.fullmatch(name) and all(number.is_integer() for number in numbers):
        return _go_one_way(numbers)
    return numbers in (list(range(rows)), list(range(1, rows + 1)))


def _go_one_way(numbers: list[float]) -> bool:
    return len(set(numbers)) > len(numbers) / 2 and sorted(numbers) in (numbers, numbers[::-1])


def _entries(
    name: str, unit: str, values: list[float | None], column: list[str], rows: list[Row], problems: list[str]
) -> list[Entry | None]:
    least, most = SECONDS if unit == "seconds" else RANGE
    entries = [Entry(value, unit) if value and least <= value <= most else None for value in values]
    faults = [
        f"{cell!r:.40} on line {line}"
        for entry, cell, (line, _) in zip(entries, column, rows, strict=True)
        if not entry and cell.lower() not in MISSING
    ]
    if faults:
        wanted = "a time between zero and 30 years" if unit == "seconds" else "a number above zero"
        problems.append(f"column {name!r:.80}: not {wanted}: {first_few(faults)}")
    return entries


def _falling(days: list[str], dates: list[str | None]) -> float:
    """The share of the dates that precede the one above. Of two ways to read 01/02/2024, the more orderly counts."""
    readings = [dates] if any(dates) else [[iso_date(cell, first) for cell in days] for first in (True, False)]
    falls = [[a > b for a, b in itertools.pairwise(filter(None, each)) if a != b] for each in readings]
    shares = [sum(each) / len(each) for each in falls if len(each) > 1]
    return max(shares, key=lambda share: abs(share - 0.5), default=0)
