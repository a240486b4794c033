"""Times all the ranks together and rank 0 alone, in turns, so that a drift of the machine touches both."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from tazza_bench.core import timing
from tazza_bench.core.scenario import RunLength, Workload
from tazza_bench.running.events import Scaling
from tazza_bench.running.ranks.rank import Rank

TURN_STEPS, TURN_SECONDS = 20, 1.0  # a turn ends at whichever comes first, so that both sides meet the same drift


@dataclass
class Timings:
    """The seconds of each step, turn by turn. `together` is of the turn's slowest rank; only rank 0 has `alone`."""

    together: list[list[float]] = field(default_factory=list)
    alone: list[list[float]] = field(default_factory=list)
    losses: list[float] = field(default_factory=list)

    @property
    def samples(self) -> list[float]:
        return [seconds for turn in self.together for seconds in turn]

    def scaling(self, single_items: int) -> Scaling:
        """Compare all the ranks with rank 0 alone. Each has a whole batch, so perfect scaling keeps a step's time."""
        single = statistics.median(seconds for turn in self.alone for seconds in turn)
        turns = [statistics.median(a) / statistics.median(b) for a, b in zip(self.alone, self.together, strict=True)]
        quartiles = statistics.quantiles(turns, method="inclusive")[::2] if len(turns) > 3 else None
        return Scaling(single, single_items / single, single / statistics.median(self.samples), quartiles, len(turns))


def measure(
    rank: Rank, workload: Workload, single: Workload | None, length: RunLength, progress: Callable[[Timings], None]
) -> Timings:
    """Time the run in turns. `single` is rank 0's workload without the other ranks, which sleep while it runs."""
    timings, turn_seconds = Timings(), min(TURN_SECONDS, rank.settings.timeout_seconds / 10)
    is_first = True  # a first step also searches for algorithms and captures graphs, and so gets more time

    def turn(most_steps: int) -> tuple[list[float], list[float]]:
        nonlocal is_first
        rank.begin("a step of rank 0 alone", long=is_first)
        alone, until = list[float](), time.monotonic() + turn_seconds
        while single and (not alone or (len(alone) < most_steps and time.monotonic() < until)):
            alone += timing.sample(single.step, 1, 1)
        count = max(rank.gather([len(alone)]))
        rank.meet()  # ranks leave this closer together than a gather
        own, losses = list[float](), list[float]()
        for _ in range(count):
            rank.begin("a step", long=is_first)
            own += timing.sample(workload.step, 1, 1)
            losses += [workload.loss()] if workload.loss else []
            is_first = False
        all_seconds, all_losses = zip(*rank.gather([(own, losses)]), strict=True)
        timings.losses += map(statistics.fmean, zip(*all_losses, strict=True))
        return alone, max(all_seconds, key=sum)

    with timing.isolated():
        left = length.warmup
        while left:
            left -= len(turn(min(left, TURN_STEPS))[1])
        left = length.timed
        while left:
            alone, together = turn(min(left, TURN_STEPS, length.report_every))
            timings.alone.append(alone)
            timings.together.append(together)
            left -= len(together)
            progress(timings)
    return timings
