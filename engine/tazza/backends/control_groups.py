"""Reads the limits that Linux's control groups put on this process, as a container, systemd or a cluster's job does.

`root` is the folder that holds /proc and /sys.
"""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple


class _Mount(NamedTuple):
    """Where a controller's groups are shown. A container mounts only its own part of the hierarchy."""

    folder: Path
    top_group: PurePosixPath  # the group that `folder` itself shows
    own_group: PurePosixPath | None  # this process's, if the system names it

    def own_folders(self) -> list[Path]:
        """The folders of this process's group and of the groups above it, as far as the mount shows them."""
        if not self.own_group or not self.own_group.is_relative_to(self.top_group):
            return []
        inner = self.own_group.relative_to(self.top_group)
        folders = [] if ".." in inner.parts else [self.folder / each for each in (inner, *inner.parents)]
        return list(filter(Path.is_dir, folders))


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The processor time that this process may use, in cores. It is infinite without a limit, and None if unknown."""
    try:
        return min((_cpu_limit(group) for mount in _mounts("cpu", root) for group in mount.own_folders()), default=None)
    except (OSError, ValueError, ArithmeticError):
        return None


def memory_limit_bytes(root: Path = Path("/")) -> int | None:
    """The memory that this process may use, or None if no limit is found.

    A mount's top group counts even if the process's own is not found: too low a limit is safer than too high a one.
    """
    limits = []
    for mount in _mounts("memory", root):
        for group in (mount.folder, *mount.own_folders()):
            for name in ("memory.max", "memory.limit_in_bytes"):  # of versions 2 and 1
                with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
                    limits.append(int((group / name).read_text()))
    return min(limits, default=None)


def _cpu_limit(group: Path) -> float:
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # of versions 2 and 1
        with contextlib.suppress(FileNotFoundError):
            allowed, period = " ".join((group / name).read_text() for name in names).split()
            return math.inf if allowed == "max" or int(allowed) < 0 else int(allowed) / abs(int(period))
    return math.inf


def _mounts(controller: str, root: Path) -> Iterator[_Mount]:
    """The mounts of the hierarchy that has this controller: its own in version 1, or else version 2's single one."""
    own_groups = _own_groups(root)
    is_version_1 = controller in own_groups
    for line in _lines(root / "proc/self/mountinfo"):
        match [part.split(" ") for part in line.split(" - ", 1)]:
            case [[_, _, _, top_group, folder, *_], [kind, *_, options]]:
                if (kind == "cgroup" and controller in options.split(",")) if is_version_1 else kind == "cgroup2":
                    own_group = own_groups.get(controller if is_version_1 else "")
                    yield _Mount(root / _unescaped(folder).lstrip("/"), PurePosixPath(_unescaped(top_group)), own_group)


def _own_groups(root: Path) -> dict[str, PurePosixPath]:
    """This process's group under each controller. Version 2 names no controller, so its group is under ""."""
    groups: dict[str, PurePosixPath] = {}
    for line in _lines(root / "proc/self/cgroup"):
        match line.split(":", 2):
            case [_, controllers, group]:
                groups |= dict.fromkeys(controllers.split(","), PurePosixPath(group))
    return groups


def _lines(file: Path) -> list[str]:
    try:
        return os.fsdecode(file.read_bytes()).splitlines()
    except OSError:  # not Linux
        return []


def _unescaped(path: str) -> str:
    """Undo mountinfo's octal escapes, which stand for spaces and the like."""
    return re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), path)
