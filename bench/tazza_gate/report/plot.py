"""The geometry of the interval plot. Places are percentages of its width, with no change at 50."""

import math
import statistics
from dataclasses import dataclass

from tazza_gate.result import Benchmark
from tazza_gate.system import figures

SHARES = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5)
FACTORS = (2, 5, *(10.0**power for power in range(1, 10)))
TICK_SPACING = 18  # keeps labels apart on a phone


@dataclass(frozen=True)
class Marks:
    """One benchmark's row. A mark that is off the axis is left out: drawn at the edge, it would be misread."""

    point: float | None
    threshold: float | None
    bar: tuple[float, float] | None
    beyond_left: bool
    beyond_right: bool


@dataclass(frozen=True)
class Axis:
    reach: float  # the logarithm of the ratio at the right edge

    @classmethod
    def fitting(cls, benchmarks: list[Benchmark]) -> "Axis":
        """Wide enough for all but the outliers: those far beyond both the usual threshold and the usual change."""
        thresholds = [math.log1p(b.threshold) for b in benchmarks if b.threshold] or [math.log(1.05)]
        sizes = [[abs(math.log(x)) for x in (b.ratio, b.low, b.high) if figures.is_ratio(x)] for b in benchmarks]
        usual = statistics.median_low([row[0] for row in sizes if row] or [0.0])
        limit = max(8 * statistics.median_low(thresholds), 3 * usual)
        return cls(1.2 * max(size for row in (thresholds, *sizes) for size in row if size <= limit))

    def place(self, ratio: float) -> float:
        return round(50 + 50 * math.log(ratio) / self.reach, 2)

    def ticks(self) -> list[tuple[float, str]]:
        ticks = [(50.0, "0")]
        slower = [*(1 + share for share in SHARES), *FACTORS]
        faster = [*(1 - share for share in SHARES), *(1 / factor for factor in FACTORS)]
        for ratios in (slower, faster):
            last = 50.0
            for ratio in ratios:
                if abs((place := self.place(ratio)) - last) >= TICK_SPACING and 5 <= place <= 95:
                    ticks.append((place, figures.change(ratio).replace(".0%", "%").replace(".0x", "x")))
                    last = place
        return sorted(ticks)

    def marks(self, benchmark: Benchmark) -> Marks:
        ratios = benchmark.ratio, benchmark.low, benchmark.high, benchmark.threshold and 1 + benchmark.threshold
        point, low, high, threshold = (self.place(x) if figures.is_ratio(x) else None for x in ratios)
        places = [place for place in (point, low, high) if place is not None]
        bar = None if low is None or high is None or high < 0 or low > 100 else (max(low, 0), min(high, 100))
        return Marks(
            _on_axis(point), _on_axis(threshold), bar, min(places, default=0) < 0, max(places, default=0) > 100
        )


def _on_axis(place: float | None) -> float | None:
    return place if place is not None and 0 <= place <= 100 else None
