"""What `tazza doctor` examines. It changes no setting."""

from collections.abc import Iterator
from pathlib import Path

from tazza_bench.machine.doctor import noise, processor, software
from tazza_bench.machine.doctor.diagnosis import Diagnosis

ROOT = Path("/")


def examine() -> Iterator[Diagnosis]:
    """Make every check, in the order in which they are shown."""
    yield noise.judge(noise.measure())  # before any library has started threads
    yield from (check(ROOT) for check in (processor.cores, processor.quota, processor.governor, processor.turbo))
    yield from software.backends()
    yield software.gpu(ROOT)
    yield software.threads()  # now that the backends have loaded their libraries
    yield software.kernel_cache()
