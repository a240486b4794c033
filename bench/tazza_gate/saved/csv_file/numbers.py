"""Numbers and units as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable

MISSING = frozenset({"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "na", "n/a", "#n/a", "nan", "null", "none"})
SCALES = {"": 1, "s": 1, "sec": 1, "secs": 1, "seconds": 1, "ms": 1e-3, "us": 1e-6, "\u03bcs": 1e-6, "ns": 1e-9}
BYTES = {"bytes": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
RATE = re.compile(r"[a-z ]*(/| per )s(ec(ond)?)?|%|fps|qps|[kmgt]?(flops|ops|hz)")
UNIT = re.compile(r"(?:\(| \[)([^()\[\]]{1,30})[)\]]$")  # a bracket without a space holds pytest's parameters
NUMBER = re.compile(r"([+-]?[.,]?[0-9][0-9.,]*)(e[+-]?[0-9]{1,3})?([a-z\u03bc]*)")
GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}(?:\1[0-9]{3})*")


def _parts(cell: str) -> re.Match[str] | None:
    """Split a cell into its digits, its exponent and its unit."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2019", "")
    return NUMBER.fullmatch(cell.lower().replace(" ", "").replace("'", "")) if len(cell) < 80 else None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the mark of the first number that can be read in only one way, unlike 1,234."""
    for parts in filter(None, map(_parts, cells)):
        if (marks := re.findall("[.,]", parts[1])) and not GROUPED.fullmatch(parts[1]):
            return str(marks[-1])
    return None


def unit(text: str) -> tuple[str, float] | None:
    """Return the unit that a heading such as `matmul (ms)` gives its column, and what to multiply the numbers by."""
    word = match[1].strip().lower() if (match := UNIT.search(unicodedata.normalize("NFKC", text))) else ""
    if word and word in SCALES:
        return "seconds", SCALES[word]
    return ("bytes", BYTES[word]) if word in BYTES else (word, 1) if RATE.fullmatch(word) else None


def number(cell: str, mark: str, scale: float) -> float | None:
    """Read a cell's number. `mark` settles only what is ambiguous, and `scale` is for a number without a unit."""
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
