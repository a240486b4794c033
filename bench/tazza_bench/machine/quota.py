"""The processor time that Linux's control groups allow this process: a container's `--cpus`, or systemd's CPUQuota."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def cpu_quota(root: Path = Path("/")) -> float | None:
    """In cores: the tightest of this process's group and those above it. Infinite without a limit; None if unknown."""
    try:
        return min(map(_limit, _groups(root)), default=None)
    except (OSError, ValueError, ArithmeticError):
        return None


def _groups(root: Path) -> Iterator[Path]:
    """A container mounts only its own part of a hierarchy, so a group's path is taken from where the mount starts."""
    paths: dict[str, PurePosixPath] = {}
    for line in os.fsdecode((root / "proc/self/cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        paths |= dict.fromkeys(controllers.split(","), PurePosixPath(path))  # version 2 names no controller
    controller, kind = ("cpu", "cgroup") if "cpu" in paths else ("", "cgroup2")
    own = paths.get(controller)
    for line in os.fsdecode((root / "proc/self/mountinfo").read_bytes()).splitlines():
        place, _, system = (part.split(" ") for part in line.partition(" - "))
        if own and system[0] == kind and (not controller or controller in system[-1].split(",")):
            start, point = map(_unescaped, place[3:5])
            if own.is_relative_to(start) and ".." not in (inner := own.relative_to(start)).parts:
                folders = [root / point.lstrip("/") / each for each in (inner, *inner.parents)]
                yield from filter(Path.is_dir, folders)


def _limit(group: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(FileNotFoundError):
            allowed, period = " ".join((group / name).read_text() for name in names).split()
            return math.inf if allowed == "max" or int(allowed) < 0 else int(allowed) / abs(int(period))
    return math.inf


def _unescaped(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
