"""A CSV file: `commit`, an optional date, optional hardware, and a column of seconds for each benchmark."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from pathlib import Path

from tazza_gate.errors import BadInput
from tazza_gate.history import cells
from tazza_gate.history.data import Run
from tazza_gate.history.series import MAX_RUNS, Record, some
from tazza_gate.results import SECONDS, Entry
from tazza_gate.results.document import MAX_BENCHMARKS

Row = tuple[int, list[str]]  # a line's number and its cells

MAX_BYTES = 64_000_000
MAX_TITLE = 50  # rows above the header
COMMIT = re.compile(r"(#\s*)?(git[ _-]?)?(commit([ _-]?(id|hash|sha))?|sha1?|hash|revision)", re.I)
DATE = re.compile(r"((commit|author|run)[ _-]?)?(date|datetime|time ?stamp|day|night|when|datum)([ _(-].*)?", re.I)
HARDWARE = ("cpu", "gpu", "machine", "hardware")  # where they hold text; a benchmark may have such a name too
COUNTS = ("cores", "num_cpu", "ram")
SUMMARY = re.compile(r"(grand )?(totals?|sum|average|mean|median|min|max):?", re.I)
LAYOUT = "the header should be `commit`, an optional date, then one column of seconds for each benchmark"


def read(path: Path, warnings: list[str]) -> list[Record]:
    text = _text(path)
    try:
        delimiter, header, rows = _table(path, text)
    except csv.Error as error:
        raise BadInput(f"{path} is not a readable CSV file ({error}); look for a quote that is not closed") from None
    key = next(index for index, name in enumerate(header) if COMMIT.fullmatch(name))
    problems: list[str] = []
    rows = _whole_rows(header, rows, key, problems)
    if not rows:
        raise BadInput(f"{path} has no usable rows below its header; {problems[0] if problems else LAYOUT}")
    columns = {index: [row[index] for _, row in rows] for index in range(len(header)) if index != key}
    mark = cells.decimal_mark(cell for _, row in rows for cell in row[key + 1 :] if not cells.NUMERIC_DATE.match(cell))
    dates: list[str | None] = [None] * len(rows)
    hardware: dict[str, list[str]] = {}
    benchmarks: dict[str, list[float | None]] = {}
    for index, column in columns.items():
        name, filled = header[index], [cell for cell in column if cell.lower() not in cells.MISSING]
        own = cells.decimal_mark(filled) or mark or ("," if delimiter == ";" else ".")
        values = [cells.seconds(cell, own) for cell in column]
        numbers = [value for value in values if value is not None]
        numeric = 2 * len(numbers) >= len(filled)
        if not filled or (index < key and not name):  # a data frame's index has no name
            continue
        if _is_date(name, filled, numbers if numeric else []):
            dates = dates if any(dates) else cells.moments(column)
        elif name.lower() in COUNTS or (name.lower() in HARDWARE and not numeric):
            hardware[name.lower()] = column
        elif not name or not numeric or numbers in (list(range(len(rows))), list(range(1, len(rows) + 1))):
            problems.append(f"column {name or index + 1!r:.80}: it has {'no times' if name else 'no name'}")
        elif name in benchmarks:
            raise BadInput(f"{path} has two columns named {name!r:.80}; give each benchmark its own name")
        else:
            benchmarks[name] = _times(name, values, column, rows, problems)
    if not benchmarks:
        raise BadInput(f"{path} has no column of times; {LAYOUT}")
    warnings += [f"skipped: {path}, {problem}" for problem in problems]
    records = [
        Record(
            Run(row[key], dates[k], {name: column[k] for name, column in hardware.items() if column[k]}),
            {name: Entry(value) for name, values in benchmarks.items() if (value := values[k])},
        )
        for k, (_, row) in enumerate(rows)
    ]
    if _newest_first(dates):
        warnings.append(f"the dates in {path} run from newest to oldest, so it was read from the bottom up")
        records.reverse()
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


def _whole_rows(header: list[str], rows: list[Row], key: int, problems: list[str]) -> list[Row]:
    """Some programs leave out a row's last empty cells. A short row that stands alone is one that was cut off."""
    width, whole = len(header), []
    short = Counter(len(row) < width for _, row in rows)[True]
    for line, row in rows:
        padded = (row + [""] * width)[:width]
        if padded == header or row[0].startswith("#") or sum(map(bool, row)) == 1:  # a remark, or a run with no result
            if line == rows[-1][0] and len(row) < width and " " not in row[0]:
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


def _is_date(name: str, filled: list[str], numbers: list[float]) -> bool:
    """A number is a date if no time is that long, or under a date's name if no benchmark is likely to be."""
    if numbers:
        return min(numbers) > (30_000 if DATE.fullmatch(name) else SECONDS[1]) or name.lower() == "date"
    return bool(DATE.fullmatch(name) or cells.moment(filled[0]) or cells.NUMERIC_DATE.fullmatch(filled[0]))


def _times(
    name: str, values: list[float | None], column: list[str], rows: list[Row], problems: list[str]
) -> list[float | None]:
    times = [value if value and SECONDS[0] <= value <= SECONDS[1] else None for value in values]
    faults = [
        f"{cell!r:.40} on line {line}"
        for time, cell, (line, _) in zip(times, column, rows, strict=True)
        if not time and cell.lower() not in cells.MISSING
    ]
    if faults:
        problems.append(f"column {name!r:.80}: not a time above zero: {some(faults)}")
    return times


def _newest_first(dates: list[str | None]) -> bool:
    """Authors' dates are often a little out of order, so nearly all must fall."""
    falls = [a > b for a, b in itertools.pairwise(filter(None, dates)) if a != b]
    return len(falls) > 1 and sum(falls) >= 0.9 * len(falls)
