"""A history and its changes as plain data. The JSON report is these fields, under these names."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tazza_gate.history import units

FORMAT = 1

Paired = Literal["confirmed", "refuted", "undecided"]  # what a paired test said of a change


@dataclass(frozen=True)
class Run:
    """One measurement of the suite, at one commit."""

    commit: str
    date: str | None = None  # ISO 8601
    hardware: dict[str, str] = field(default_factory=dict)
    tags: list[str] = field(default_factory=list)  # git's tags of the commit
    packages: dict[str, str] = field(default_factory=dict)  # the versions of what the benchmarks loaded, if known
    environment_changes: list[str] = field(default_factory=list)  # such as "numpy 2.2 to 2.3", under the same code


class EnvironmentEffect(NamedTuple):
    """What a change of the environment did to one benchmark, as measured under the same code."""

    run: int  # the first in the new environment
    ratio: float
    low: float  # the ratio's 95% interval
    high: float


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
    is_overdue: bool = False  # its benchmark has missed its latest turn
    stopped: bool = False  # its benchmark no longer reports, and no other series took its place
    ends_worse: bool = False  # its last result is clearly worse than the trend, or it stopped and still fails
    paired: bool = False  # each value is an anchor commit's level times a ratio that was measured side by side
    lows: list[float] = field(default_factory=list)  # each value's 95% interval; empty if it is not known
    highs: list[float] = field(default_factory=list)
    raw: list[float | None] = field(default_factory=list)  # beside each paired value, the one on that night's machine
    carried: list[int] = field(default_factory=list)  # the runs that repeat a paired value, as nothing changed
    environment: list[EnvironmentEffect] = field(default_factory=list)  # the values include these
    continued: bool = False  # it has the raw values from before a paired series, which carries it on

    @property
    def can_be_open(self) -> bool:
        """Whether a change for the worse counts. Only a restart ends that: to stop reporting mends nothing."""
        is_in_force = self.current or self.stopped or self.continued
        return is_in_force and not self.calibration and units.direction(self.unit) != 0


@dataclass
class Runner:
    """One machine with one environment. Values from different runners are never compared."""

    name: str
    runs: list[Run]  # oldest first
    series: list[Series]
    silent: bool = False  # it has missed months of another runner's runs, so nothing on it is open


@dataclass
class Change:
    """A lasting move of one series."""

    benchmark: str
    runner: str
    kind: Literal["step", "creep", "machine", "environment"]
    commit: str  # the first one affected
    last_commit: str  # where the change is complete; for a step, the same
    good: str  # the change lies after this commit...
    bad: str  # ...and no later than this one, as far as the noise lets one tell
    date: str | None
    ratio: float  # after / before
    low: float  # the ratio's 95% interval
    high: float
    confidence: float | None  # that the series moved; None if only a paired test saw the change, or only a mix changed
    before: float
    after: float
    unit: str | None
    series: int  # an index into the runner's series
    run: int  # the indices of `commit` and `last_commit` in the runner's runs
    last_run: int
    reason: str | None = None  # what is known of the machine, or of the packages, at that time
    open: bool = False  # a slowdown of the code that no later change has undone
    paired: Paired | None = None  # by the nightly, whose ratio then counts
    remaining: float | None = None  # of an open change, the ratio that later changes have left of it
    undoes: str | None = None  # the commit of an earlier gain, if this change only takes that back
    unsettled: bool = False  # a lasting change for the worse that is put down to the machine, but may be the code's
    left_open: bool = False  # it would be open, but its runner is silent
    unwatched: bool = False  # ...and no other runner measures its benchmark
    caveats: list[str] = field(default_factory=list)  # what weakens the confidence, to be shown beside it

    @property
    def is_of_code(self) -> bool:
        """Whether it is put down to the project's commits, and not to the machine or the packages."""
        return self.kind in ("step", "creep")

    @property
    def harm(self) -> float:
        """The logarithm of the ratio, signed so that worse is positive. It is 0 where neither way is known to be."""
        return units.direction(self.unit) * math.log(self.ratio)

    @property
    def is_still_unsettled(self) -> bool:
        """Whether it is unsettled, and no paired test has settled it since."""
        return self.unsettled and self.paired in (None, "undecided")

    @property
    def shown_ratio(self) -> float:
        """The ratio that a report leads with: of an open change, what remains."""
        return self.remaining if (self.open or self.left_open) and self.remaining else self.ratio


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
        has_judged = any(series.can_be_open for series in self.with_trends)
        return "pass" if has_judged and not self.has_doubts else "inconclusive"

    @property
    def has_doubts(self) -> bool:
        """Whether something looks worse that is neither an open regression nor ruled out."""
        return bool(self.unsettled or self.stopped_worse or self.unwatched)

    @property
    def live_series(self) -> list[Series]:
        """The series of the runners that are not silent."""
        return [each for runner in self.runners if not runner.silent for each in runner.series]

    @property
    def with_trends(self) -> list[Series]:
        """The current series of the project's code that are long enough to show a change."""
        return [each for each in self.live_series if each.current and each.trend and not each.calibration]

    @property
    def unsettled(self) -> list[Change]:
        """The changes for the worse of which nothing tells whether the machine or the code made them."""
        return [each for each in self.changes if each.is_still_unsettled]

    @property
    def stopped_worse(self) -> list[Series]:
        """The series that stopped on a worse result, which can now neither last nor pass, or on failures."""
        return [each for each in self.live_series if each.stopped and each.ends_worse and each.can_be_open]

    @property
    def unwatched(self) -> list[Change]:
        """The regressions that silent runners left open, in benchmarks that no other runner measures."""
        return [each for each in self.changes if each.unwatched]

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
