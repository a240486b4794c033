"""Tells whether two descriptions name the same hardware, since each tool and each person spells it differently."""

import functools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

SOFTWARE = "system"  # the one key of a run's hardware that is none
CLOCK_TOLERANCE = 0.02  # some systems give a measured clock, 2.29 GHz for 2.30; models differ by 0.1 GHz or more
MEMORY_TOLERANCE = 0.15  # GB and GiB differ by 7%, the kernel keeps some, and the figure may be rounded

CLOCK = re.compile(r"@?\s*(?<![\w.])(\d+(?:[.,]\d+)?)\s*([gm])hz")
MEMORY = re.compile(r"(\d+(?:\.\d+)?(?:e\+?\d\d?)?)\s*([kmgt]?)(?:i?b|i|bytes)?")
# What does not tell models apart: marks, makers and brands, and descriptions that follow from the model.
FILLER = re.compile(
    r"\((r|tm|c)\)|[\N{REGISTERED SIGN}\N{TRADE MARK SIGN}]|\b(\d+|dual|quad|six|eight|twelve)[- ]cores?\b"
    r"|\b(cpu|gpu|processor|genuine|intel|amd|nvidia|geforce|tesla|apple|\d+th gen|with radeon.* graphics|1 x)\b"
)
ARCHITECTURES = {"amd64": "x86_64", "x64": "x86_64", "arm64": "aarch64"}


class _Meaning(NamedTuple):
    words: tuple[str, ...]
    number: float | None = None  # a clock rate in hertz, or memory in bytes
    has_unit: bool = True


def same(key: str, one: str, other: str) -> bool:
    """Say whether two values of a key such as `cpu` or `ram` mean the same."""
    a, b = _meaning(key, one), _meaning(key, other)
    if key == SOFTWARE:  # Linux 6.8 is Linux 6.8.0-41, in less detail
        return all(x == y for x, y in zip(a.words, b.words, strict=False))
    if a.words != b.words or not (a.number and b.number):
        return a.words == b.words
    if key != "ram":
        return math.isclose(a.number, b.number, rel_tol=CLOCK_TOLERANCE)
    scales = [1] if a.has_unit and b.has_unit else [1024**power for power in range(-3, 4)]
    return any(math.isclose(a.number * scale, b.number, rel_tol=MEMORY_TOLERANCE) for scale in scales)


def first_spellings(key: str, values: Sequence[str]) -> list[str]:
    """Replace each value by the first that means the same. A blank one stays blank."""
    firsts: dict[tuple[str, ...], list[str]] = {}
    spelling = {"": ""}
    for value in values:
        if value not in spelling:
            alike = firsts.setdefault(_meaning(key, value).words, [])
            spelling[value] = next((first for first in alike if same(key, first, value)), value)
            if spelling[value] == value:
                alike.append(value)
    return [spelling[value] for value in values]


@functools.lru_cache(maxsize=1024)
def _meaning(key: str, value: str) -> _Meaning:
    text = value.casefold().strip()
    if key == "ram" and (memory := MEMORY.fullmatch(re.sub(r",(?=\d{3})", "", text).replace(",", "."))):
        return _Meaning((), float(memory[1]) * 1024 ** " kmgt".index(memory[2] or " "), has_unit=bool(memory[2]))
    if key in ("cpu", "gpu", "hardware"):
        clock = CLOCK.search(text)
        model = CLOCK.sub(" ", text)
        words = _words(FILLER.sub(" ", model))
        if any(map(str.isdigit, words)):
            return _Meaning(words)
        # Without a model's number, the clock is all that tells one `Xeon CPU @ 2.20GHz` from another.
        hertz = float(clock[1].replace(",", ".")) * (1e9 if clock[2] == "g" else 1e6) if clock else None
        return _Meaning(words or _words(model), hertz)
    if key in ("cores", "num_cpu"):
        text = re.sub(r"v?cpus?|cores?", "", text)
    return _Meaning(_words(ARCHITECTURES.get(text, text).removesuffix(".local")))


def _words(text: str) -> tuple[str, ...]:
    """Split text into letters and numbers, so that neither spacing nor the `.0` of 85.0 counts."""
    return tuple(re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=\d)[.,]0+(?![\d.])", "", text)))
