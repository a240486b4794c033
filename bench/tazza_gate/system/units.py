"""Figures as people read and write them."""

import math
import re

from tazza_gate.system.errors import BadInput


def scaled(value: float, unit: str = "") -> str:
    """Three significant digits and an SI prefix: `scaled(0.01234, "s")` is `12.3 ms`."""
    rounded = float(f"{value:.3g}")
    step = max(-3, min(4, math.floor(math.log10(rounded) / 3))) if rounded else 0
    prefix, number = ["n", "u", "m", "", "k", "M", "G", "T"][step + 3], round(rounded / 1000.0**step, 9)
    return f"{number:.{0 if number >= 100 else 1 if number >= 10 else 2}f} {prefix}{unit}".rstrip()


def parse_share(text: object) -> float:
    """`"5%"` is 0.05. A bare number is refused, since 0.5 could mean either of two things."""
    match = re.fullmatch(r"\s*\+?([0-9]{1,6}(?:\.[0-9]*)?|\.[0-9]+)\s*%\s*", text) if isinstance(text, str) else None
    if not match or not 0.1 <= float(match[1]) <= 10_000:
        raise BadInput(f'expected a percentage from 0.1% to 10000%, such as "5%", not {text!r:.40}')
    return float(match[1]) / 100
