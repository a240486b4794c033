"""Numbers as text. One that is missing stays blank; it never becomes a zero."""

import math
from typing import TypeGuard

from tazza_gate.system.units import scaled

SYMBOLS = {"bytes": "B", "seconds": "s"}  # of asv's units


def is_ratio(value: float | None) -> TypeGuard[float]:
    return value is not None and 0 < value < math.inf


def change(ratio: float | None) -> str:
    """A percentage, or a factor where a percentage would mislead: 3,000 times as fast is not "-100.0%"."""
    if not is_ratio(ratio):
        return ""
    if 0.1 < ratio < 10:
        return f"{ratio - 1:+.1%}".replace("-0.0%", "+0.0%")
    factor = max(ratio, 1 / ratio)
    digits = f"{factor:.1f}" if factor < 100 else f"{factor:,.0f}" if factor < 1e6 else f"{factor:.1e}"
    return f"{digits}x" if ratio > 1 else f"1/{digits}"


def interval(low: float | None, high: float | None) -> str:
    """Two ratios as a range of changes."""
    start, end = change(low), change(high)
    return f"{start or '?'} to {end or '?'}" if start or end else ""


def share(value: float | None) -> str:
    return "" if value is None else f"{value * 100:g}%"


def amount(value: float | None, unit: str) -> str:
    if value is None or not math.isfinite(value):
        return ""
    return ("-" if value < 0 else "") + scaled(abs(value), unit)


def value(number: float, unit: str) -> str:
    """A benchmark's own value. Only bytes and seconds take a prefix, and asv's default unit is left out."""
    if unit in SYMBOLS:
        return amount(number, SYMBOLS[unit])
    digits = f"{number:,.0f}" if 1e4 <= abs(number) < 1e12 else f"{number + 0.0:.4g}"
    return digits if unit == "unit" else f"{digits} {unit:.30}".rstrip()


def measured(base: float, head: float, unit: str) -> str:
    """Two amounts and their difference, which three digits of each may hide."""
    before, after, step = (amount(x, unit) or "?" if x else "0" for x in (base, head, head - base))
    return f"{before} to {after} ({'+' if head > base else ''}{step})"


def counted(base: int, head: int) -> str:
    return f"{base:,} to {head:,} ({head - base:+,})"


def confidence(value: float) -> str:
    return ">99.99%" if value > 0.9999 else f"{value:.2%}"
