"""What a run tells its caller while it goes on. The command line prints these."""

import contextlib
import dataclasses
import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

from tazza_bench.core.record import record
from tazza_bench.core.scenario import RunLength, Scenario, Workload
from tazza_bench.core.target import Target
from tazza_bench.machine import description
from tazza_bench.machine.gpu_timing import Clocks
from tazza_bench.running.percentiles import PERCENTS, percentiles

if TYPE_CHECKING:
    from tazza_bench.profiling.profile import Profile

QUIET_SECONDS = 5  # a slow run reports at least this often, so that it does not look stuck


@dataclass(frozen=True)
class RankLayout:
    """How a run is spread over processes."""

    count: int
    machines: int
    library: str  # that carries the gradients
    bucket_mb: float
    buckets: int
    share_cores: bool  # whether some rank's threads have no physical cores of their own
    alike_machines: bool


@dataclass(frozen=True)
class Scaling:
    """All the ranks together, beside rank 0 alone."""

    single_median_seconds: float
    single_items_per_second: float
    efficiency: float
    efficiency_quartiles: list[float] | None  # the first and the third over the turns, if there were enough
    turns: int


class Start(NamedTuple):
    """A workload that is ready to time."""

    scenario: Scenario
    target: Target
    workload: Workload
    notes: Sequence[str]
    machine: str  # its description in a few words
    ranks: RankLayout | None = None


class Progress(NamedTuple):
    steps_done: int
    steps: int
    items_per_second: float  # since the last report
    unit: str
    loss: float | None
    seconds_left: float  # of the timing

    @classmethod
    def of(
        cls, workload: Workload, length: RunLength, done: int, recent: list[float], losses: list[float], spent: float
    ) -> Self:
        """The progress after `done` samples and `spent` seconds. `recent` are the samples since the last report."""
        speed, loss = workload.items / statistics.fmean(recent), losses[-1] if losses else None
        left = spent / done * (length.timed - done)
        return cls(done * length.calls, length.timed * length.calls, speed, workload.unit, loss, left)


@dataclass(frozen=True)
class RunResult:
    """The timings of a run whose result has been checked."""

    start: Start
    samples: list[float]  # seconds per step
    losses: list[float]  # of every step, counting the warm-up, if the workload shows them
    calls: int = 1  # steps in each sample
    scaling: Scaling | None = None
    clocks: Clocks | None = None  # of a GPU. The samples that it throttled are not among `samples`

    @property
    def median_seconds(self) -> float:
        return statistics.median(self.samples)

    @property
    def steps(self) -> int:
        return len(self.samples) * self.calls

    @property
    def percentile_seconds(self) -> dict[int, float]:
        """By percent. Steps that were timed in groups have none, since a group's mean hides its slow steps."""
        return percentiles(self.samples) if self.calls == 1 else {}

    @property
    def metric(self) -> tuple[float, str]:
        """The figure that Caffe2's script printed, and its unit."""
        return self.start.scenario.metric(self.start.workload, statistics.fmean(self.samples))

    def to_json(self) -> dict[str, object]:
        start, (value, unit) = self.start, self.metric
        machine = description.describe(start.target)
        found = record(start.scenario, start.target, start.workload, self.median_seconds, machine)
        if self.losses:
            found["losses"] = [loss if math.isfinite(loss) else None for loss in self.losses]
        if self.clocks:
            found["gpu_clocks"] = self.clocks
        if start.ranks and self.scaling:
            found["ranks"] = dataclasses.asdict(start.ranks) | dataclasses.asdict(self.scaling)
        known = self.percentile_seconds
        found["percentile_seconds"] = {str(percent): known.get(percent) for percent in PERCENTS}
        return {**found, "steps": self.steps, "metric": {"value": value, "unit": unit}}


class Listener(Protocol):
    """It hears of a run's events, in this order. One that is given to ranks must survive pickling."""

    def preparing(self) -> contextlib.AbstractContextManager[object]:
        """Entered for as long as the workload is built and compiled, in a run with one process."""

    def started(self, start: Start) -> None: ...

    def progressed(self, progress: Progress) -> None: ...

    def profiled(self, profile: "Profile") -> None: ...

    def finished(self, result: RunResult) -> None: ...
