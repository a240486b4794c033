"""This machine, as asv records it with each result."""

import contextlib
import os
import platform
import re
from collections import Counter
from pathlib import Path
from typing import Any

from tazza_gate.saved import document
from tazza_gate.system import machine
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_json

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")


def describe(name: str | None) -> dict[str, str]:
    """asv starts a new graph when any of these changes, so details that change from boot to boot are left out."""
    name = _usual_name() if name is None else name
    if not NAME.fullmatch(name) or name == "version" or name.endswith(".json"):
        raise BadInput(f"{name!r:.80} cannot name a machine; give --machine up to 64 letters, digits and `-_.`")
    found = machine.describe()
    gpus = sorted(Counter(found.gpus).items())
    return {
        "machine": name,
        "os": f"{found.system} {'.'.join(found.release.split('.')[:2])}",
        "arch": found.architecture,
        "cpu": found.processor,
        "num_cpu": str(found.cores),
        "ram": f"{float(f'{found.memory_bytes / 1e9:.2g}'):g}GB",
        "gpu": ", ".join(f"{count} x {model}" if count > 1 else model for model, count in gpus) or "none",
    }


def register(entry: dict[str, str]) -> None:
    """Tells asv's own commands of it, so that they record the same when run by hand."""
    known = _registered()
    if known.get(entry["machine"]) != entry:
        write_json(_file(), {**known, "version": 1, entry["machine"]: entry})


def _file() -> Path:
    return Path(os.path.expanduser("~/.asv-machine.json"))


def _registered() -> dict[str, Any]:
    if not os.path.exists(_file()):
        return {}
    return {name: node.value for name, node in document.load(_file()).members().items() if name != "version"}


def _usual_name() -> str:
    """The one that asv would take: the only registered machine, or else the host's name."""
    with contextlib.suppress(BadInput):
        if len(known := _registered()) == 1:
            return next(iter(known))
    return platform.node()
