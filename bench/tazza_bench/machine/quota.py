"""How many cores this process can keep busy, given a container's `--cpus` or systemd's CPUQuota."""

from pathlib import Path

from tazza_gate.system import affinity


def cpu_quota(root: Path = Path("/")) -> float | None:
    """The processor time that this process may use, in cores. It is infinite without a limit, and None if unknown."""
    from tazza.backends import control_groups  # here, since the engine loads NumPy, which `tazza --help` must not

    return control_groups.cpu_quota(root)


def usable_cores(root: Path = Path("/")) -> int:
    """How many threads can run without a pause, within this process's affinity and its quota."""
    allowed = len(affinity.cores())
    return max(int(min(allowed, cpu_quota(root) or allowed)), 1)
