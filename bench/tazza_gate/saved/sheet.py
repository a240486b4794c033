"""A CSV file: `commit`, an optional date, optional hardware, and a column of seconds for each benchmark."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from pathlib import Path

from tazza_gate.history.data import Run
from tazza_gate.history.entries import SECONDS, Entry, RunEntries
from tazza_gate.history.series import MAX_RUNS, RANGE
from tazza_gate.saved import cells
from tazza_gate.saved.document import MAX_BENCHMARKS
from tazza_gate.system.errors import BadInput
from tazza_gate.system.text import first_few

Row = tuple[int, list[str]]  # a line's number and its cells

MAX_BYTES = 64_000_000
MAX_TITLE = 50  # rows above the header
NEARLY_ALL, MANY = 0.9, 0.4  # of the dates fall. Authors' dates are often a little out of order
COMMIT = re.compile(r"(#\s*)?(git[ _-]?)?(commit([ _-]?(id|hash|sha))?|sha1?|hash|revision)", re.I)
DATE = re.compile(r"((commit|author|run)[ _-]?)?(date|datetime|time ?stamp|day|night|when|datum)([ _(-].*)?", re.I)
HARDWARE = ("cpu", "gpu", "machine", "hardware")  # where they hold text; a benchmark may have such a name too
COUNTS = ("cores", "num_cpu", "ram")
NAMES = re.compile(r"(bench(mark)?|test|case|metric)([ _-]?name)?|name", re.I)
COUNTER = re.compile(r"(run|build|job|pipeline|pr)([ _-]?(id|number|no\.?|#))?|id|index|number|no\.?|#", re.I)
SUMMARY = re.compile(r"(grand )?(totals?|sum|average|mean|median|min|max):?", re.I)
LAYOUT = "the header should be `commit`, an optional date, then one column of seconds for each benchmark"


def read(path: Path, warnings: list[str]) -> list[RunEntries]:
    text = _text(path)
    try:
        delimiter, header, rows = _table(path, text)
    except csv.Error as error:
        raise BadInput(f"{path} is not a readable CSV file ({error}); look for a quote that is not closed") from None
    key = next(index for index, name in enumerate(header) if COMMIT.fullmatch(name))
    problems: list[str] = []
    units = _units(header, rows, key)
    rows = _whole_rows(header, rows, key, problems)
    if not rows:
        raise BadInput(f"{path} has no usable rows below its header; {problems[0] if problems else LAYOUT}")
    columns = {index: [row[index] for _, row in rows] for index in range(len(header)) if index != key}
    mark = cells.decimal_mark(cell for _, row in rows for cell in row[key + 1 :] if not cells.NUMERIC_DATE.match(cell))
    days: list[str] = []
    hardware: dict[str, list[str]] = {}
    benchmarks: dict[str, list[Entry | None]] = {}
    for index, column in columns.items():
        name, filled = header[index], [cell for cell in column if cell.lower() not in cells.MISSING]
        own = cells.decimal_mark(filled) or mark or ("," if delimiter == ";" else ".")
        unit, scale = units[index] or ("seconds", 1)
        values = [cells.number(cell, own, scale) for cell in column]
        numbers = [value for value in values if value is not None]
        numeric = 2 * len(numbers) >= len(filled)
        if not filled or (index < key and not name):  # a data frame's index has no name
            continue
        if _is_date(name, filled, numbers if numeric else [], bool(units[index])):
            days = days if any(cells.moment(cell, True) for cell in days) else column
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
    dates = cells.moments(days or [""] * len(rows))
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


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}; check the path") from None
    if len(content) > MAX_BYTES:
        raise BadInput(f"{path} is over the limit of {MAX_BYTES // 10**6} MB; keep the latest rows")
    if content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")):
        raise BadInput(f"{path} is a workbook or an archive; save it as CSV")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace")
    if b"\0" in content[:2]:
        return content.decode("utf-16-le" if content[0] else "utf-16-be", "replace")
    try:
        return content.decode("utf-8-sig").rstrip("\x1a\0")
    except UnicodeDecodeError:
        return content.decode("cp1252", "replace")


def _table(path: Path, text: str) -> tuple[str, list[str], list[Row]]:
    """The header is the first row with a `commit` cell and another, and it gives the delimiter away."""
    if not text.strip():
        raise BadInput(f"{path} is empty; {LAYOUT}")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        rows = ((reader.line_num, [*map(cells.tidy, row)]) for row in reader if any(map(str.strip, row)))
        for _, header in itertools.islice(rows, MAX_TITLE):
            if sum(map(bool, header)) > 1 and any(map(COMMIT.fullmatch, header)):
                body = list(itertools.islice(rows, MAX_RUNS + 1))
                if len(body) > MAX_RUNS or len(header) > MAX_BENCHMARKS or len(body) * len(header) > MAX_BYTES // 4:
                    limits = f"{MAX_RUNS:,} rows, {MAX_BENCHMARKS:,} columns and {MAX_BYTES // 4:,} cells"
                    raise BadInput(f"{path} is over the limits of {limits}; keep the latest rows")
                return delimiter, header, body
    raise BadInput(f"{path} has no header with a `commit` column and a benchmark; {LAYOUT}")


def _units(header: list[str], rows: list[Row], key: int) -> list[tuple[str, float] | None]:
    """From the header, or from a row of units below it, which is then taken out."""
    first = (rows[0][1] if rows else []) + [""] * len(header)
    is_wordy = not any(letter.isdigit() for cell in first for letter in cell)
    below = [cells.unit(f"({cell.strip('()[]')})") if is_wordy and k != key else None for k, cell in enumerate(first)]
    if any(below):
        del rows[0]
    return [cells.unit(name) or other for name, other in zip(header, below, strict=False)]


def _whole_rows(header: list[str], rows: list[Row], key: int, problems: list[str]) -> list[Row]:
    """Some programs leave out a row's last empty cells. A short row that stands alone is one that was cut off."""
    width, whole = len(header), []
    short = Counter(len(row) < width for _, row in rows)[True]
    for line, row in rows:
        padded = (row + [""] * width)[:width]
        is_remark = sum(map(bool, row)) == 1 and not (len(row) >= width and re.fullmatch("[0-9a-f]{7,}", row[key]))
        if padded == header or row[0].startswith("#") or is_remark:
            if line == rows[-1][0] and len(row) < width and row[0].isalnum():
                problems.append(f"line {line}: it is cut short")
        elif "\n" in padded[key] or any(cell.count("\n") > 1 for cell in row):
            problems.append(f"line {line}: a quote that opens above it has swallowed whole rows")
        elif any(row[width:]):
            problems.append(f"line {line}: it has {len(row)} cells for {width} columns; quote any that hold a comma")
        elif len(row) < width and short == 1 and line == rows[-1][0] and any(header[len(row) :]):
            problems.append(f"line {line}: it is cut short")
        elif not padded[key] or SUMMARY.fullmatch(padded[key]):
            problems.append(f"line {line}: it names no commit")
        else:
            whole.append((line, padded))
    return whole


def _is_date(name: str, filled: list[str], numbers: list[float], has_unit: bool) -> bool:
    """Numbers are dates if they go one way and no time is that long, or under a date's name if few are."""
    if numbers and DATE.fullmatch(name):
        return min(numbers) > 30_000 or name.lower() == "date"
    if numbers:
        return not has_unit and min(numbers) > SECONDS[1] and _go_one_way(numbers)
    return bool(DATE.fullmatch(name) or cells.moment(filled[0]) or cells.NUMERIC_DATE.fullmatch(filled[0]))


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
        if not entry and cell.lower() not in cells.MISSING
    ]
    if faults:
        wanted = "a time between zero and 30 years" if unit == "seconds" else "a number above zero"
        problems.append(f"column {name!r:.80}: not {wanted}: {first_few(faults)}")
    return entries


def _falling(days: list[str], dates: list[str | None]) -> float:
    """The share of the dates that precede the one above. Of two ways to read 01/02/2024, the more orderly counts."""
    readings = [dates] if any(dates) else [[cells.moment(cell, first) for cell in days] for first in (True, False)]
    falls = [[a > b for a, b in itertools.pairwise(filter(None, each)) if a != b] for each in readings]
    shares = [sum(each) / len(each) for each in falls if len(each) > 1]
    return max(shares, key=lambda share: abs(share - 0.5), default=0)
