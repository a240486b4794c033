"""Dates as programs, people and spreadsheets write them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

from dateutil import parser

NUMERIC_DATE = re.compile(r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?:[ ,T].*)?")  # as in 01/02/2024
# The commonest spelling, for which dateutil would take much of the time that a long history needs.
ISO_DATE = re.compile(r"[12]\d{3}-(0\d|1[012])-\d\d([T ]\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)?)?", re.ASCII)
UNIX_TIME = re.compile(r"\d{9,13}(\.\d+)?")
MOST_UNIX_SECONDS = 1e11  # the year 5138; a larger number counts milliseconds
SPREADSHEET_DAYS = re.compile(r"[3-6]\d{4}([.,]\d+)?")  # from 1982 to 2091
SPREADSHEET_EPOCH = datetime(1899, 12, 30)
YEAR_OR_MONTH = re.compile(r"\d{4}|[A-Za-z]{3}")  # dateutil would take even 1.2.3 for a date
LONGEST = 80  # characters; no date has more


def iso_date(text: str, day_first: bool | None = None) -> str | None:
    """Spell a date in ISO 8601 and UTC, or return None if it is none. One such as 01/02/2024 needs `day_first`."""
    try:
        if not (found := _parse(text[:LONGEST], day_first)):
            return None
        return (found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)).isoformat(timespec="seconds")
    except (ValueError, ArithmeticError, OSError):
        return None


def iso_dates(column: Sequence[str]) -> list[str | None]:
    """Spell a column's dates in ISO 8601. Whether days or months come first is settled by all of it, or not at all."""
    distinct = set(column)
    numeric = [match for cell in distinct if (match := NUMERIC_DATE.fullmatch(cell))]
    day_first = any(int(match[1]) > 12 or match[0][len(match[1])] == "." for match in numeric)
    month_first = any(int(match[2]) > 12 for match in numeric)
    spelled = {cell: iso_date(cell, None if day_first == month_first else day_first) for cell in distinct}
    return [spelled[cell] for cell in column]


def _parse(text: str, day_first: bool | None) -> datetime | None:
    if UNIX_TIME.fullmatch(text):
        return datetime.fromtimestamp(float(text) / (1000 if float(text) > MOST_UNIX_SECONDS else 1), UTC)
    if SPREADSHEET_DAYS.fullmatch(text):
        return SPREADSHEET_EPOCH + timedelta(float(text.replace(",", ".")))
    if match := NUMERIC_DATE.fullmatch(text):  # dateutil would silently swap a day and a month that do not fit
        first, second, year = map(int, match.groups())
        day, month = (first, second) if day_first else (second, first)
        return None if day_first is None else datetime(year + 2000 * (year < 100), month, day)
    if ISO_DATE.fullmatch(text):
        return datetime.fromisoformat(text)
    if not YEAR_OR_MONTH.search(text):
        return None
    # A zone's name alone, such as CET, counts as UTC.
    found = parser.parse(text, default=datetime.min, tzinfos=lambda _name, offset: offset or 0)
    return found if found.year > datetime.min.year else None
