"""Cuts a CSV file into a header and whole rows, leaving out titles, comments, totals and damaged rows."""

import csv
import io
import itertools
import re
import unicodedata
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from charset_normalizer import from_bytes

from tazza_gate.history import units
from tazza_gate.saved.document import MAX_BENCHMARKS, read_bytes
from tazza_gate.system.errors import BadInput

# The limits keep a file within a few gigabytes of memory, since each cell becomes a Python string.
MAX_BYTES = 64_000_000
MAX_ROWS = 500_000
MAX_CELLS = 16_000_000
MAX_TITLE_ROWS = 50  # above the header; a file without one is then refused without being read for each delimiter
ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
ARCHIVES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b")  # how .xlsx or .zip, .xls and .gz begin
COMMIT = re.compile(r"(#\s*)?((git|head|short)[ _-]?)?(commit([ _-]?(id|hash|sha))?|sha1?|hash|rev(ision)?)", re.I)
TOTAL = re.compile(r"(grand )?(totals?|sum|average|mean|median|min|max):?", re.I)
LAYOUT = "the header should be `commit`, an optional date, then a column for each benchmark, or `benchmark,seconds`"


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    header: list[str]
    commit_index: int  # of the column that names the commits
    units: list[str]  # from a row of units below the header; blank without one
    rows: list[Row]  # each as wide as the header
    skipped: list[str]  # which lines were left out, and why


def read_table(path: Path) -> Table:
    """Read the file's header and the rows that name a commit."""
    try:
        delimiter, header, rows = _split(path, _text(path))
    except csv.Error as error:
        raise BadInput(f"{path} is not a readable CSV file ({error}); look for a quote that is not closed") from None
    commit_index = next(index for index, name in enumerate(header) if COMMIT.fullmatch(name))
    unit_row = _row_of_units(rows[0].cells if rows else [], len(header), commit_index)
    rows, skipped = _whole_rows(header, rows[1:] if any(unit_row) else rows, commit_index)
    if not rows:
        raise BadInput(f"{path} has no usable rows below its header; {skipped[0] if skipped else LAYOUT}")
    return Table(path, delimiter, header, commit_index, unit_row, rows, skipped)


def _text(path: Path) -> str:
    content = read_bytes(path, MAX_BYTES, "keep the latest rows")
    if content.startswith(ARCHIVES):
        raise BadInput(f"{path} is a workbook or an archive; save it as CSV")
    # The library ranks readings by how much they look like prose, which a table does not. So none is dropped for its
    # looks, and accents that are valid UTF-8 win.
    readings = from_bytes(content, cp_isolation=ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    if not readings:
        raise BadInput(f"{path} is not UTF-8, UTF-16 or Windows-1252 text; save it as CSV in UTF-8")
    best = max(readings, key=lambda reading: reading.encoding == "utf_8" and reading.multi_byte_usage > 0)
    return str(best).rstrip("\x1a\0")  # DOS's end-of-file mark, and padding


def _split(path: Path, text: str) -> tuple[str, list[str], list[Row]]:
    """Find the delimiter, the header and the rows below it. The header is the first row with `commit` and more."""
    if not text.strip():
        raise BadInput(f"{path} is empty; {LAYOUT}")
    for delimiter in ",;\t|":
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
        rows = (Row(reader.line_num, [*map(_tidy, cells)]) for cells in reader if any(map(str.strip, cells)))
        for _, header in itertools.islice(rows, MAX_TITLE_ROWS):
            if sum(map(bool, header)) > 1 and any(map(COMMIT.fullmatch, header)):
                body = list(itertools.islice(rows, MAX_ROWS + 1))
                if len(body) > MAX_ROWS or len(header) > MAX_BENCHMARKS or len(body) * len(header) > MAX_CELLS:
                    limits = f"{MAX_ROWS:,} rows, {MAX_BENCHMARKS:,} columns and {MAX_CELLS:,} cells"
                    raise BadInput(f"{path} is over the limits of {limits}; keep the latest rows")
                return delimiter, header, body
    raise BadInput(f"{path} has no header with a `commit` column and a benchmark; {LAYOUT}")


def _tidy(cell: str) -> str:
    """Remove padding, invisible marks, and the guards that keep a spreadsheet from reading text as a number."""
    if not cell.isascii():
        cell = re.sub("[\ufeff\u200b-\u200f]", "", unicodedata.normalize("NFC", cell)).replace("\xa0", " ")
    cell = cell.strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell.removeprefix("'")


def _row_of_units(cells: list[str], width: int, commit_index: int) -> list[str]:
    """Return the unit that the row gives each column. A row with a digit in it holds results, and gives none."""
    if any(letter.isdigit() for cell in cells for letter in cell):
        return [""] * width
    words = [cell.strip("()[]") for cell in (cells + [""] * width)[:width]]
    return [word if index != commit_index and units.parse(word) else "" for index, word in enumerate(words)]


def _whole_rows(header: list[str], rows: list[Row], commit_index: int) -> tuple[list[Row], list[str]]:
    """Return the rows of results, padded to the header's width, and why each damaged one was left out.

    Some programs leave out a row's last empty cells, so only a short last row that stands alone was cut off.
    """
    width, whole, skipped = len(header), [], []
    short_rows = sum(len(row.cells) < width for row in rows)
    for line, cells in rows:
        padded = (cells + [""] * width)[:width]
        commit = padded[commit_index]
        is_short_and_last = len(cells) < width and line == rows[-1].line
        is_lone_commit = len(cells) >= width and re.fullmatch("[0-9a-f]{7,}", commit)
        is_comment = cells[0].startswith("#") or (sum(map(bool, cells)) == 1 and not is_lone_commit)
        if padded == header or is_comment:
            if is_short_and_last and cells[0].isalnum():
                skipped.append(f"line {line}: it is cut short")
        elif "\n" in commit or any(cell.count("\n") > 1 for cell in cells):
            skipped.append(f"line {line}: a quote that opens above it has swallowed whole rows")
        elif any(cells[width:]):
            skipped.append(f"line {line}: it has {len(cells)} cells for {width} columns; quote any that hold a comma")
        elif is_short_and_last and short_rows == 1 and any(header[len(cells) :]):
            skipped.append(f"line {line}: it is cut short")
        elif not commit or TOTAL.fullmatch(commit):
            skipped.append(f"line {line}: it names no commit")
        else:
            whole.append(Row(line, padded))
    return whole, skipped
