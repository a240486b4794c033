"""Describes the machine that this process runs on. The description holds no host name, so it may be published."""

import platform
import subprocess
from dataclasses import dataclass
from pathlib import Path

from tazza_gate.system import affinity

CPUINFO = Path("/proc/cpuinfo")
ANSWER_SECONDS = 60  # nvidia-smi takes seconds to wake each idle GPU, and hangs for good on a broken driver


@dataclass(frozen=True)
class Machine:
    processor: str  # its model, or the architecture where the system names none
    architecture: str  # as "x86_64"
    cores: int  # that this process may run on; a container's quota may allow fewer at once
    memory_bytes: int
    system: str  # as "Linux"
    release: str  # of the kernel, as "6.8.0-41-generic"

    @property
    def gpus(self) -> list[str]:
        """The model of each NVIDIA GPU. The driver is slow to answer, so it is asked only here."""
        return _output_lines("nvidia-smi", "--query-gpu=name", "--format=csv,noheader")


def describe() -> Machine:
    import psutil

    return Machine(
        processor=next(iter(_processor_models()), platform.machine()),
        architecture=platform.machine(),
        cores=len(affinity.cores()),
        memory_bytes=psutil.virtual_memory().total,
        system=platform.system(),
        release=platform.release(),
    )


def _processor_models() -> list[str]:
    """Read the processor's model where asv reads it, so that results from asv's own commands spell it alike."""
    if platform.system() == "Darwin":
        return _output_lines("sysctl", "-n", "machdep.cpu.brand_string")
    lines = CPUINFO.read_text("utf-8", "replace").splitlines() if CPUINFO.exists() else []
    return [model for line in lines if line.startswith("model name") and (model := line.partition(":")[2].strip())]


def _output_lines(*command: str) -> list[str]:
    """Run a command and return its lines that are not blank, or none if it is missing or fails."""
    try:
        output = subprocess.run(command, capture_output=True, text=True, timeout=ANSWER_SECONDS, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return [line.strip() for line in output.splitlines() if line.strip()]
