"""A history and its changes as plain data. The JSON report is these fields, under these names."""

from dataclasses import dataclass, field
from typing import Any, Literal

FORMAT = 1
COSTS = ("seconds", "ms", "us", "ns", "bytes")  # the units of which more is known to be worse

Paired = Literal["confirmed", "refuted", "undecided"]  # what a paired test said of a change


@dataclass(frozen=True)
class Run:
    """One measurement of the suite, at one commit."""

    commit: str
    date: str | None = None  # ISO 8601
    hardware: dict[str, str] = field(default_factory=dict)


@dataclass
class Series:
    """The values of one benchmark that are comparable with each other."""

    benchmark: str
    unit: str | None
    conditions: dict[str, str]  # such as asv's version of the benchmark
    runs: list[int] = field(default_factory=list)  # for each value, an index into the runner's runs
    values: list[float] = field(default_factory=list)
    current: bool = True  # neither restarted nor given up
    calibration: bool = False
    noise: float | None = None  # the standard deviation of log(value / trend); None if there are too few values
    trend: list[tuple[int, float]] = field(default_factory=list)  # the corners of a line, each a run and a value
    spikes: list[int] = field(default_factory=list)  # the runs that were left out of the trend


@dataclass
class Runner:
    """One machine with one environment. Values from different runners are never compared."""

    name: str
    runs: list[Run]  # oldest first
    series: list[Series]


@dataclass
class Change:
    """A lasting move of one series."""

    benchmark: str
    runner: str
    kind: Literal["step", "creep", "machine"]
    commit: str  # the first one affected
    last_commit: str  # where the change is complete; for a step, the same
    good: str  # the change lies after this commit...
    bad: str  # ...and no later than this one, as far as the noise lets one tell
    date: str | None
    ratio: float  # after / before
    low: float  # the ratio's 95% interval
    high: float
    confidence: float | None  # that the series moved; None if only a paired test saw the change
    before: float
    after: float
    unit: str | None
    series: int  # an index into the runner's series
    run: int  # the indices of `commit` and `last_commit` in the runner's runs
    last_run: int
    reason: str | None = None  # what is known of the machine at that time
    open: bool = False  # a slowdown of the code that no later change has undone
    paired: Paired | None = None  # by the nightly, whose ratio then counts


@dataclass
class History:
    """All the runners' series, and once analysed, their changes."""

    runners: list[Runner]
    warnings: list[str] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)
    threshold: float | None = None

    @property
    def verdict(self) -> Literal["pass", "regression", "inconclusive"]:
        if any(change.open for change in self.changes):
            return "regression"
        series = (each for runner in self.runners for each in runner.series if each.current and not each.calibration)
        return "pass" if any(each.trend for each in series) else "inconclusive"

    def to_json(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "verdict": self.verdict,
            "threshold": self.threshold,
            "changes": [vars(change) for change in self.changes],
            "warnings": self.warnings,
            "runners": [
                {"name": each.name, "runs": [*map(vars, each.runs)], "series": [*map(vars, each.series)]}
                for each in self.runners
            ],
        }
