"""What `tazza gate` and `tazza compare` find. It is saved as JSON, and every report is made from it alone."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import Any, Literal

from tazza_gate.metrics import MEMORY, VALUE, Cause, least_memory_rise

FORMAT = 1
UNFINISHED = "the last run has not finished, or it ended without a verdict; its output says why"

Verdict = Literal["same", "slower", "faster", "inconclusive", "accepted", "new", "removed", "skipped", "failed"]
Overall = Literal["pass", "regression", "inconclusive", "broken"]
Drawn = Literal["operators", "functions", "native frames"]

COMPARED: tuple[Verdict, ...] = ("same", "slower", "faster", "inconclusive", "accepted")


@dataclass(frozen=True)
class Difference:
    """One quantity on both sides."""

    name: str
    base: int | float  # an exact count stays whole when it is read back
    head: int | float

    @property
    def ratio(self) -> float:
        return self.head / self.base if self.base else math.inf


def memory_growth(peak: Difference) -> float:
    """Head's peak over base's. That may be next to nothing, and then no two runs would agree on a plain ratio."""
    return 1 + (peak.head - peak.base) / max(peak.base, least_memory_rise(peak.name))


@dataclass(frozen=True)
class Move(Difference):
    """The seconds that each call spends in a function or an operator."""

    module: str = ""  # an operator's path in its model. The name then starts with it and a colon
    detail: str = ""  # such as an operator's shapes, or what a function calls


@dataclass(frozen=True)
class Frame(Difference):
    """The seconds that each call spends in one box of a flame graph, with those under it."""

    depth: int = 0  # it lies in the last frame before it that is less deep


@dataclass(frozen=True)
class Flame:
    """A differential flame graph."""

    of: Drawn
    frames: list[Frame]  # the first is the whole call


@dataclass(frozen=True)
class Value:
    """What a benchmark gives in place of a time, on both sides. Higher is worse."""

    unit: str
    base: float
    head: float

    @property
    def growth(self) -> float:
        """Head's over base's. Where base is not positive, it is 1 plus the rise over base's size, or over one unit."""
        return 1 + (self.head - self.base) / (abs(self.base) or 1)


@dataclass
class Benchmark:
    name: str
    verdict: Verdict
    ratio: float | None = None  # head / base: of time, or of `value` if both sides' are positive
    low: float | None = None  # its 95% interval
    high: float | None = None
    base_seconds: float | None = None  # per call
    head_seconds: float | None = None
    threshold: float | None = None  # 0.05 is 5%
    pairs: int = 0  # of processes; none in a comparison of saved runs
    causes: list[Cause] = field(default_factory=list)  # of a `slower` or `accepted` verdict
    memory: list[Difference] = field(default_factory=list)  # peak bytes; if memory is a cause, the first one is why
    moved: list[Move] = field(default_factory=list)  # the likeliest cause first
    counts: list[Difference] = field(default_factory=list)  # exact quantities that differ, such as FLOPs
    added: bool = False  # base's suite lacks it; it was still compared if base's code can run it
    renamed_from: str | None = None
    note: str = ""  # one line: why it is new, skipped, failed or inconclusive, or the reason for accepting it
    details: str = ""  # several lines, such as the end of a traceback
    rises: list[Difference] = field(default_factory=list)  # seconds, for each cause that is a time
    unexplained: str = ""  # why `moved` is empty, though it takes longer
    blocking: bool = False  # something about it is undecided, and that keeps the gate from passing
    looks_worse: bool = False  # it is inconclusive, though its whole interval would fail
    reached: bool = True  # false if nothing that runs has changed. It is then `same`, and was not timed
    screened: bool = False  # it is `same` by a few pairs that agreed, without a full trial
    value: Value | None = None  # it then has no seconds
    flames: list[Flame] = field(default_factory=list)
    undrawn: str = ""  # a sentence on a flame graph that it lacks, unless `unexplained` says it
    layout: str = ""  # the native function whose time moved, if the change rebuilt it but touched nothing that ran
    holders: list[Difference] = field(default_factory=list)  # bytes at a risen peak of tensors, by what made them

    def size_of(self, cause: Cause) -> float:
        """Head's amount over base's, for one of its causes."""
        if cause == VALUE.name and self.value:
            return self.value.growth
        if cause == MEMORY.name and self.memory:
            return memory_growth(self.memory[0])
        return next((each.ratio for each in self.rises if each.name == cause), self.ratio or 1)


@dataclass(frozen=True)
class Origin:
    """Where one side's timings came from."""

    label: str  # a ref as the user gave it, "work tree", or a file's name
    commit: str | None = None
    subject: str | None = None  # of that commit
    python: str | None = None  # the version
    interpreter: str | None = None  # its path
    has_edits: bool = False  # the work tree differs from its commit


@dataclass(frozen=True)
class Dependency:
    """A distribution that the benchmarks load, and its version on each side. None means that the side lacks it."""

    name: str
    base: str | None
    head: str | None


@dataclass
class Shard:
    """One part of a gate. The parts of one gate agree in all but their number."""

    number: int  # from 1
    count: int
    edits_digest: str = ""  # of the work tree's edits, if a side has them
    settings: dict[str, str] = field(default_factory=dict)  # each as JSON
    selection: list[str] = field(default_factory=list)  # the arguments that chose the benchmarks
    suite_size: int = 0  # the benchmarks of all the shards
    suite_digest: str = ""  # of their names. It is empty if the shard ended before it had listed them


@dataclass
class Result:
    method: Literal["paired", "unpaired"]
    base: Origin
    head: Origin
    benchmarks: list[Benchmark] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # why the whole run is broken; each may have several lines
    warnings: list[str] = field(default_factory=list)  # one line each
    reproduce: list[str] = field(default_factory=list)  # a command's words, unquoted
    seconds: float | None = None  # that the gate took
    dependencies: list[Dependency] = field(default_factory=list)  # those that differ between the sides
    suggested_budget: int | None = None  # in seconds, if the budget was too small
    interrupted: bool = False
    shard: Shard | None = None  # if this is only a part of the gate's result
    asv_suites: dict[str, str] = field(default_factory=dict)  # the configuration that named each one's folder
    merged_shards: int = 0  # the shards that it joins. `seconds` and `suggested_budget` are then their largest

    @property
    def verdict(self) -> Overall:
        verdicts = {benchmark.verdict for benchmark in self.benchmarks}
        is_empty = verdicts.isdisjoint(COMPARED) and not self.shard  # other shards may have compared something
        if self.errors or "failed" in verdicts or is_empty:
            return "broken"
        if "slower" in verdicts:
            return "regression"
        return "inconclusive" if "inconclusive" in verdicts or self.interrupted else "pass"

    @property
    def is_blocked(self) -> bool:
        """Whether what is undecided matters."""
        return any(benchmark.blocking for benchmark in self.benchmarks)

    def to_json(self) -> dict[str, Any]:
        return {"format": FORMAT, "verdict": self.verdict, **dataclasses.asdict(self)}
