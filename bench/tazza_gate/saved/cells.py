"""Numbers and dates as people and spreadsheets write them."""

import contextlib
import re
import unicodedata
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

MISSING = frozenset({"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "na", "n/a", "#n/a", "nan", "null", "none"})
SCALES = {"": 1, "s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "us": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
BYTES = {"bytes": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
RATE = re.compile(r"[a-z ]*(/| per )s(ec(ond)?)?|%|fps|qps|[kmgt]?(flops|ops|hz)")
UNIT = re.compile(r"(?:\(| \[)([^()\[\]]{1,30})[)\]]$")  # a bracket without a space holds pytest's parameters
NUMBER = re.compile(r"([+-]?[.,]?[0-9][0-9.,]*)(e[+-]?[0-9]{1,3})?([a-z\u03bc]*)")
GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}(?:\1[0-9]{3})*")
NUMERIC_DATE = re.compile(r"(\d{1,2})[./-] ?(\d{1,2})[./-] ?(\d{4}|\d{2})(?:[ ,T].*)?")
WORDY_DATES = ("%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d %b %y", "%Y %m %d", "%a %b %d %H:%M:%S %Y %z")


def tidy(cell: str) -> str:
    """Without padding, invisible marks, or the guards that keep a spreadsheet from reading text as a number."""
    if not cell.isascii():
        cell = re.sub("[\ufeff\u200b-\u200f]", "", unicodedata.normalize("NFC", cell)).replace("\xa0", " ")
    cell = cell.strip()
    return cell[2:-1] if cell.startswith('="') and cell.endswith('"') else cell.removeprefix("'")


def _parts(cell: str) -> re.Match[str] | None:
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2019", "")
    return NUMBER.fullmatch(cell.lower().replace(" ", "").replace("'", "")) if len(cell) < 80 else None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark of the first number that can be read in only one way, unlike 1,234."""
    for parts in filter(None, map(_parts, cells)):
        if (marks := re.findall("[.,]", parts[1])) and not GROUPED.fullmatch(parts[1]):
            return str(marks[-1])
    return None


def unit(text: str) -> tuple[str, float] | None:
    """The unit that a heading such as `matmul (ms)` gives its column, and what to multiply the numbers by."""
    word = match[1].strip().lower() if (match := UNIT.search(unicodedata.normalize("NFKC", text))) else ""
    if word and word in SCALES:
        return "seconds", SCALES[word]
    return ("bytes", BYTES[word]) if word in BYTES else (word, 1) if RATE.fullmatch(word) else None


def number(cell: str, mark: str, scale: float) -> float | None:
    """`mark` settles only what is ambiguous, so a file may mix the two. `scale` is for a number without a unit."""
    if not (parts := _parts(cell)) or parts[3] not in SCALES:
        return None
    digits = parts[1]
    if not GROUPED.fullmatch(digits):
        mark = "," if digits.rfind(",") > digits.rfind(".") else "."
    try:
        plain = digits.replace("." if mark == "," else ",", "").replace(",", ".")
        return float(plain + (parts[2] or "")) * (SCALES[parts[3]] if parts[3] else scale)
    except ValueError:
        return None


def moment(cell: str, day_first: bool | None = None) -> str | None:
    """In ISO 8601 and UTC. A date such as 01/02/2024 needs `day_first`."""
    with contextlib.suppress(ValueError, OverflowError, OSError):
        if found := _moment(cell[:80], day_first):
            return (found.astimezone(UTC) if found.tzinfo else found.replace(tzinfo=UTC)).isoformat(timespec="seconds")
    return None


def _moment(cell: str, day_first: bool | None) -> datetime | None:
    if re.fullmatch(r"\d{9,13}(\.\d+)?", cell):  # seconds or milliseconds since 1970
        return datetime.fromtimestamp(float(cell) / (1000 if float(cell) > 1e11 else 1), UTC)
    if re.fullmatch(r"[3-6]\d{4}([.,]\d+)?", cell):  # a spreadsheet's days
        return datetime(1899, 12, 30) + timedelta(float(cell.replace(",", ".")))
    if match := NUMERIC_DATE.fullmatch(cell):
        first, second, year = map(int, match.groups())
        day, month = (first, second) if day_first else (second, first)
        return None if day_first is None else datetime(year + 2000 * (year < 100), month, day)
    with contextlib.suppress(ValueError):
        return datetime.fromisoformat(re.sub(r" ?UTC$| (?=[+-]\d{4}$)", "", cell))
    words = re.sub(r"(?<=\d)(st|nd|rd|th)\b|[,./]|(?<! )-", " ", cell).split()
    for layout in WORDY_DATES:
        with contextlib.suppress(ValueError):
            return datetime.strptime(" ".join(words[: layout.count(" ") + 1]), layout)
    return None


def moments(column: list[str]) -> list[str | None]:
    """Whether days or months come first is settled by the whole column, or not at all."""
    numeric = [match for cell in column if (match := NUMERIC_DATE.fullmatch(cell))]
    days = any(int(match[1]) > 12 or match[0][len(match[1])] == "." for match in numeric)
    months = any(int(match[2]) > 12 for match in numeric)
    return [moment(cell, None if days == months else days) for cell in column]
