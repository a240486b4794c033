"""Numbers as people and spreadsheets write them."""

import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from tazza_gate.history import units
from tazza_gate.history.units import Unit

MISSING = frozenset({"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "na", "n/a", "#n/a", "nan", "null", "none"})
NUMBER = re.compile(r"(?P<digits>[+-]?[.,]?[0-9][0-9.,]*)(?P<exponent>e[+-]?[0-9]{1,3})?(?P<unit>[a-z\u03bc/%]*)")
GROUPED = re.compile(r"[+-]?[1-9][0-9]{0,2}([.,])[0-9]{3}(?:\1[0-9]{3})*")  # 1,234 may be a thousand or about one
LONGEST = 80  # characters; no number has more


class Number(NamedTuple):
    value: float
    unit: Unit | None  # if the cell spells one, as `12 ms` does


def is_missing(cell: str) -> bool:
    return cell.lower() in MISSING


def decimal_mark(cells: Iterable[str]) -> str | None:
    """Return the mark of the first number that can be read in only one way, unlike 1,234."""
    for parts in filter(None, map(_parts, cells)):
        if (marks := re.findall("[.,]", parts["digits"])) and not GROUPED.fullmatch(parts["digits"]):
            return str(marks[-1])
    return None


def read_number(cell: str, mark: str) -> Number | None:
    """Read a cell, or return None if it is no number. `mark` settles only what is ambiguous, so a file may mix both."""
    if not (parts := _parts(cell)):
        return None
    digits, unit = parts["digits"], units.parse(parts["unit"]) if parts["unit"] else None
    if parts["unit"] and not unit:
        return None
    if not GROUPED.fullmatch(digits):
        mark = "," if digits.rfind(",") > digits.rfind(".") else "."
    plain = digits.replace("." if mark == "," else ",", "").replace(",", ".")
    try:
        return Number(float(plain + (parts["exponent"] or "")), unit)
    except ValueError:
        return None


def _parts(cell: str) -> re.Match[str] | None:
    """Split a cell into its digits, its exponent and its unit."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell).replace("\u2212", "-").replace("\u2019", "")
    return NUMBER.fullmatch(cell.lower().replace(" ", "").replace("'", "")) if len(cell) < LONGEST else None
