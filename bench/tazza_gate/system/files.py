"""Files that commands write."""

import json
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tazza_gate.system.errors import BadInput


def require_writable(path: Path) -> None:
    """Refuse a path that cannot be written. Call it before the long work, so that a slip does not waste that."""
    if os.path.isdir(path):
        raise BadInput(f"{path} is a folder; name a file")
    folder = os.path.dirname(os.path.realpath(path))
    if not _is_stream(path) and not (os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK)):
        raise BadInput(f"cannot write {path}: its folder is missing or read-only")


def supersede(path: Path, text: Callable[[], str]) -> None:
    """Replace the file of an earlier run, if there is one. If this run failed, that file would look like its result."""
    require_writable(path)
    if os.path.exists(path) and not _is_stream(path):
        write_text(path, text())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json_text(content))


def json_text(content: Any) -> str:
    return json.dumps(content, indent=2, allow_nan=False) + "\n"


def write_text(path: Path, text: str) -> None:
    """Replace a file, whole or not at all."""
    try:
        if _is_stream(path):
            with path.open("a", encoding="utf-8") as stream:
                stream.write(text)
            return
        with tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".tazza-") as folder:
            draft = Path(folder, "draft")
            draft.write_text(text, encoding="utf-8")
            draft.replace(path.resolve())
    except OSError as error:
        raise BadInput(f"cannot write {path}: {error.strerror}") from None


def _is_stream(path: Path) -> bool:
    """Whether a path must be appended to, not replaced: a pipe, a device, or the file behind /dev/stdout."""
    return os.path.exists(path) and (
        not os.path.isfile(path) or os.path.abspath(path).startswith(("/dev/std", "/dev/fd/"))
    )
