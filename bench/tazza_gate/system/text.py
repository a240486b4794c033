"""Users' text, made safe to show. Each format then adds its own quoting."""

import re
from collections.abc import Sequence

COLOUR_CODE = re.compile(r"\x1b\[[0-9;]*m")


def line(text: str) -> str:
    """One line, with Python's escapes for whatever cannot be seen, so that different names still look different."""
    if text.isprintable():
        return text
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def lines(text: str) -> list[str]:
    """Split a traceback or a log into safe lines, without the colours that a tool gave it."""
    plain = COLOUR_CODE.sub("", text).replace("\r\n", "\n").strip("\n").rstrip()
    return [line(part.expandtabs(4)) for part in plain.split("\n")] if plain else []


def clipped(text: str, limit: int) -> str:
    """Shorten a text in its middle. A name differs at its end, and a traceback has its cause there."""
    if len(text) <= limit:
        return text
    half = limit // 2
    return f"{text[:half]} [{len(text) - 2 * half:,} characters left out] {text[-half:]}"


def escape_workflow_commands(text: str) -> str:
    """Keep GitHub's runner from obeying the text, as it does a line that starts with `::` or holds `##[`."""
    return re.sub(r"(?m)^([^\S\n]*)::", r"\1\\::", text).replace("##[", "##\\[")


def first_few(names: Sequence[str]) -> str:
    """List the first three names, and say how many more there are."""
    return ", ".join(f"{name:.120}" for name in names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")
