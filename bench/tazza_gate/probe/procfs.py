"""Reads Linux's /proc."""

from __future__ import annotations

from typing import Any


def read(path: str, opener: Any = open) -> bytes:
    """A file's content, or nothing where the system lacks it. `open` is bound here, since a test may fake it."""
    try:
        with opener(path, "rb", buffering=0) as file:
            return bytes(file.read())
    except OSError:
        return b""


def status_bytes(key: str, process: int | str = "self") -> int:
    """A size in a process's status, such as VmRSS, or 0 where the system does not tell."""
    after_key = read(f"/proc/{process}/status").partition(f"{key}:".encode())[2]
    return int(after_key.split()[0]) * 1024 if after_key else 0


def restart_peak(process: int | str = "self") -> int:
    """Make the system forget a process's peak so far. Returns its resident bytes, or 0 where that cannot be done."""
    try:
        with open(f"/proc/{process}/clear_refs", "w") as control:
            control.write("5")
    except OSError:
        return 0
    return status_bytes("VmRSS", process)
