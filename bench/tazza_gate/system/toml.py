"""Reads users' TOML files."""

import tomllib
from pathlib import Path
from typing import Any

from tazza_gate.system.errors import BadInput

MAX_BYTES = 1_000_000  # far more than anyone writes by hand, and parsed within a second

Table = dict[str, Any]


def load(path: Path, max_bytes: int = MAX_BYTES) -> Table:
    """Parse a file. A missing one is empty. The caller names the file in front of an error."""
    if not path.is_file():
        return {}
    if path.stat().st_size > max_bytes:
        raise BadInput(f"it is past the limit of {max_bytes:,} bytes")
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is not TOML in UTF-8 ({error!s:.100})") from None


def table(document: object, *keys: str) -> Table:
    """Look up a nested table of another tool. It is empty if it is missing or no table, which that tool reports."""
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document if isinstance(document, dict) else {}
