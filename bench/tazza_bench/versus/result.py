"""The timings of a comparison, and the figures that follow from them. Reports are made from the JSON alone."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypedDict

from tazza_bench.core.scenario import Scenario
from tazza_bench.versus.peers.registry import PEERS
from tazza_gate.paired.rule import Estimate

FORMAT = 1
ENGINE = "tazza"
LIMITS = ("multiply-add", "memory")
TAIL = 0.025  # of a 95% interval

Status = Literal["measured", "unsuited", "missing", "failed"]


class Demand(NamedTuple):
    """The least work of a step. Temporaries are left out, since a cache may hold them."""

    flops: int
    read_bytes: int  # only read
    written_bytes: int
    threads: int


class Opened(NamedTuple):
    """What a measured process tells when it has prepared a form."""

    seconds: float  # of its own work, without waiting for other processes
    peak_bytes: int | None = None


class RatioJson(TypedDict):
    ratio: float
    low: float
    high: float


class SideJson(TypedDict):
    """A `Side` with its figures, which are None unless it was measured."""

    name: str
    status: Status
    reason: str | None
    form: str | None
    trial: dict[str, float | str]
    peak_bytes: int | None
    resident_bytes: int | None
    processes: int
    title: str
    round_seconds: list[float]
    seconds: float | None
    speed: RatioJson | None  # its time over the engine's
    share: float | None  # of the ceiling that bounds the workload
    shares: dict[str, float] | None  # of each ceiling


class CeilingJson(TypedDict):
    seconds: float
    per_second: float  # FLOPs or bytes
    form: str | None


class WorkloadJson(TypedDict):
    title: str
    scenario: str
    revision: int
    case: str
    params: dict[str, object]
    flops: int
    read_bytes: int
    written_bytes: int
    threads: int
    ceilings: dict[str, CeilingJson]
    bound: str  # the slowest ceiling
    suits_winograd: bool
    sides: list[SideJson]
    best_peer: str | None
    speed: RatioJson | None  # beside the best peer
    notes: list[str]


class SummaryJson(TypedDict):
    workloads: int
    geometric_mean: float
    minimum: float
    slowest: str  # the title of the workload with that minimum


class Document(TypedDict):
    format: int
    command: str
    machine: Mapping[str, object]
    peers: dict[str, str | None]  # their versions
    workloads: list[WorkloadJson]
    summary: SummaryJson | None


@dataclass(frozen=True)
class Side:
    """The timings of the engine, a peer or a ceiling on one workload, or the reason why there are none."""

    name: str
    status: Status
    reason: str | None = None
    seconds: Sequence[float] = ()  # per step, in each round
    form: str | None = None
    trial: Mapping[str, float | str] = field(default_factory=dict)  # by form: time over the chosen one's, or error
    peak_bytes: int | None = None
    processes: int = 0
    resident_bytes: int | None = None  # the whole process's peak, for a side that reads an ONNX file itself


@dataclass(frozen=True)
class Comparison:
    """One workload on every side."""

    title: str
    scenario: Scenario
    demand: Demand
    sides: Sequence[Side]  # the engine comes first
    ceilings: Mapping[str, Side]  # their seconds are for the workload's own FLOPs or bytes
    suits_winograd: bool = False
    notes: Sequence[str] = ()

    def to_json(self) -> WorkloadJson:
        least_seconds = {name: _typical(side.seconds) for name, side in self.ceilings.items()}
        bound = max(least_seconds.keys() & set(LIMITS), key=least_seconds.__getitem__)
        sides = [self._side(side, bound) for side in self.sides]
        speeds = {side["name"]: side["speed"] for side in sides if side["speed"]}
        best = min(speeds, key=lambda name: speeds[name]["ratio"], default=None)
        amounts = {
            "multiply-add": self.demand.flops,
            "memory": self.demand.read_bytes + self.demand.written_bytes,
            "copy": self.demand.written_bytes,
        }
        return {
            "title": self.title,
            "scenario": self.scenario.name,
            "revision": self.scenario.revision,
            "case": self.scenario.case_name,
            "params": dataclasses.asdict(self.scenario),
            "flops": self.demand.flops,
            "read_bytes": self.demand.read_bytes,
            "written_bytes": self.demand.written_bytes,
            "threads": self.demand.threads,
            "ceilings": {
                name: {"seconds": seconds, "per_second": amounts[name] / seconds, "form": self.ceilings[name].form}
                for name, seconds in least_seconds.items()
            },
            "bound": bound,
            "suits_winograd": self.suits_winograd,
            "sides": sides,
            "best_peer": best,
            "speed": speeds[best] if best else None,
            "notes": list(self.notes),
        }

    def _side(self, side: Side, bound: str) -> SideJson:
        is_measured = side.status == "measured"
        shares = {
            name: ratio(each.seconds, side.seconds)["ratio"] for name, each in self.ceilings.items() if is_measured
        }
        return {
            "name": side.name,
            "status": side.status,
            "reason": side.reason,
            "form": side.form,
            "trial": dict(side.trial),
            "peak_bytes": side.peak_bytes,
            "resident_bytes": side.resident_bytes,
            "processes": side.processes,
            "title": PEERS[side.name].title if side.name in PEERS else side.name,
            "round_seconds": list(side.seconds),
            "seconds": _typical(side.seconds) if is_measured else None,
            "speed": ratio(side.seconds, self.sides[0].seconds) if is_measured and side.name != ENGINE else None,
            "share": shares.get(bound),
            "shares": shares or None,
        }


def ratio(above: Sequence[float], below: Sequence[float]) -> RatioJson:
    """The ratio of two sides' times, by the gate's estimate: a trimmed mean of log ratios, with Yuen's interval."""
    estimate = Estimate.of([math.log(a / b) for a, b in zip(above, below, strict=True)])
    margin = estimate.margin(TAIL)
    middle, low, high = (math.exp(estimate.value + each) for each in (0, -margin, margin))
    return {"ratio": middle, "low": low, "high": high}


def document(
    comparisons: Sequence[Comparison], command: str, machine: Mapping[str, object], peers: Mapping[str, str | None]
) -> Document:
    """The content of `tazza versus --json`."""
    workloads = [each.to_json() for each in comparisons]
    return {
        "format": FORMAT,
        "command": command,
        "machine": machine,
        "peers": dict(peers),
        "workloads": workloads,
        "summary": _summary(workloads),
    }


def _summary(workloads: Sequence[WorkloadJson]) -> SummaryJson | None:
    if not (speeds := [(each["speed"]["ratio"], each["title"]) for each in workloads if each["speed"]]):
        return None
    mean, (minimum, slowest) = statistics.geometric_mean(speed for speed, _ in speeds), min(speeds)
    return {"workloads": len(speeds), "geometric_mean": mean, "minimum": minimum, "slowest": slowest}


def _typical(seconds: Sequence[float]) -> float:
    return math.exp(Estimate.of(list(map(math.log, seconds))).value)
