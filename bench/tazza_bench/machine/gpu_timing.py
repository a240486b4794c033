"""What surrounds each timed sample on a GPU: a cold cache before it, and a look at the clocks after it.

The threshold and the first pause are nvbench's.
"""

import functools
import operator
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypedDict

from tazza_bench.core.scenario import Scenario
from tazza_bench.core.target import Target
from tazza_bench.machine import nvml

THRESHOLD = 0.75  # of the highest SM clock
FIRST_PAUSE_SECONDS, LONGEST_PAUSE_SECONDS = 0.05, 0.5  # it doubles while samples stay throttled
PATIENCE_SECONDS = 3.0  # of pauses in one case, so that a GPU that never recovers does not hold up the run


class Clocks(TypedDict):
    """The `gpu_clocks` of a saved result."""

    sm_mhz: float | None  # the median after the samples that count
    memory_mhz: float | None
    lowest_sm_mhz: int | None  # after any sample
    max_sm_mhz: int | None
    reasons: list[str]
    samples: int
    set_aside: int
    all_throttled: bool  # then none was set aside
    error: str | None  # why some or all samples have no reading


class Watch:
    """Reads the clocks after each sample, and tells which samples count."""

    def __init__(self, uuid: str) -> None:
        self.readings: list[nvml.Reading | None] = []
        self.pause_seconds, self.patience_seconds = FIRST_PAUSE_SECONDS, PATIENCE_SECONDS
        self.device: nvml.Device | None = None
        self.error: str | None = None
        try:
            self.device = nvml.Device(uuid)
        except nvml.NvmlError as error:
            self.error = str(error)

    def after_sample(self) -> None:
        """Take a reading. If the GPU is throttled, pause so that it can recover."""
        try:
            reading = self.device.read() if self.device else None
        except nvml.NvmlError as error:
            reading, self.error = None, str(error)
        self.readings.append(reading)
        if self._is_throttled(reading):
            time.sleep(seconds := min(self.pause_seconds, self.patience_seconds))
            self.patience_seconds -= seconds
            self.pause_seconds = min(2 * self.pause_seconds, LONGEST_PAUSE_SECONDS)
        else:
            self.pause_seconds = FIRST_PAUSE_SECONDS

    def sift(self, samples: Sequence[float]) -> tuple[list[float], Clocks]:
        """The samples that count, and what to record. If all were throttled, all count."""
        pairs = list(zip(samples, self.readings[: len(samples)], strict=True))
        clean = [pair for pair in pairs if not self._is_throttled(pair[1])]
        kept = clean or pairs
        seen, counted = ([reading for _, reading in each if reading] for each in (pairs, kept))
        return [seconds for seconds, _ in kept], {
            "sm_mhz": statistics.median(each.sm_mhz for each in counted) if counted else None,
            "memory_mhz": statistics.median(each.memory_mhz for each in counted) if counted else None,
            "lowest_sm_mhz": min((each.sm_mhz for each in seen), default=None),
            "max_sm_mhz": self.device.max_sm_mhz if self.device else None,
            "reasons": nvml.names(functools.reduce(operator.or_, (each.reasons or 0 for each in seen), 0)),
            "samples": len(pairs),
            "set_aside": len(pairs) - len(kept),
            "all_throttled": not clean,
            "error": self.error,
        }

    def _is_throttled(self, reading: nvml.Reading | None) -> bool:
        """Whether a limit holds the clock low. One that is locked low, or idles between short steps, is no fault."""
        if not (reading and self.device and reading.sm_mhz < THRESHOLD * self.device.max_sm_mhz):
            return False
        return reading.reasons is None or bool(reading.reasons & sum(nvml.LIMITS))


def watch(scenario: Scenario, target: Target) -> Watch | None:
    """A watch on the GPU that the case runs on, if it runs on one."""
    if not (target.is_gpu and scenario.follows_target):
        return None
    from tazza.backends.pytorch import hardware

    return Watch(hardware.uuid(target.device))


def flusher(scenario: Scenario, target: Target) -> Callable[[], None] | None:
    """What to call before each timed step, if the case is to meet a cold cache."""
    if not (target.is_cold and scenario.follows_target):
        return None
    from tazza.backends.pytorch import hardware

    return hardware.cache_flusher(target.device)


def warnings(clocks: Clocks) -> Iterator[str]:
    """What a reader of a timing must know about its clocks."""
    causes = ", ".join(name for name in clocks["reasons"] if name in nvml.LIMITS.values()) or "for no known reason"
    throttled = f"the GPU throttled to {clocks['lowest_sm_mhz']} of {clocks['max_sm_mhz']} MHz ({causes})"
    if clocks["all_throttled"]:
        yield f"{throttled} in every sample, so this is a throttled time; cool it, or lock its clock lower"
    elif clocks["set_aside"]:
        yield f"{throttled}, so {clocks['set_aside']:,} of {clocks['samples']:,} samples were set aside"
    if clocks["error"]:
        yield f"throttling may have gone unseen, since the GPU's clocks could not be read: {clocks['error']}"
