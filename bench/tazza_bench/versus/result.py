"""The timings of a comparison, and the figures that follow from them. Reports are made from the JSON alone."""

import dataclasses
import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tazza_bench.core.scenario import Scenario
from tazza_bench.versus.peers.registry import PEERS
from tazza_gate.paired.rule import Estimate

FORMAT = 1
ENGINE = "tazza"
LIMITS = ("multiply-add", "memory")
TAIL = 0.025  # of a 95% interval

Json = dict[str, Any]


@dataclass(frozen=True)
class Side:
    name: str
    status: Literal["measured", "unsuited", "missing", "failed"]
    reason: str | None = None
    seconds: Sequence[float] = ()  # per step, in each round
    form: str | None = None
    trial: Mapping[str, float | str] = field(default_factory=dict)  # by form: time over the chosen one's, or error
    peak_bytes: int | None = None
    processes: int = 0


@dataclass(frozen=True)
class Comparison:
    title: str
    scenario: Scenario
    demand: Mapping[str, int]
    sides: Sequence[Side]  # the engine comes first
    ceilings: Mapping[str, Side]  # their seconds are for the workload's own FLOPs or bytes
    suits_winograd: bool = False
    notes: Sequence[str] = ()

    def to_json(self) -> Json:
        floors = {name: _typical(side.seconds) for name, side in self.ceilings.items()}
        bound = max(floors.keys() & set(LIMITS), key=floors.__getitem__)
        sides = [self._side(side, bound) for side in self.sides]
        best = min((peer for peer in sides if peer["speed"]), key=lambda peer: peer["speed"]["ratio"], default=None)
        amounts = {
            "multiply-add": self.demand["flops"],
            "memory": self.demand["read_bytes"] + self.demand["written_bytes"],
            "copy": self.demand["written_bytes"],
        }
        return {
            "title": self.title,
            "scenario": self.scenario.name,
            "revision": self.scenario.revision,
            "case": self.scenario.case_name,
            "params": dataclasses.asdict(self.scenario),
            **self.demand,
            "ceilings": {
                name: {"seconds": seconds, "per_second": amounts[name] / seconds, "form": self.ceilings[name].form}
                for name, seconds in floors.items()
            },
            "bound": bound,
            "suits_winograd": self.suits_winograd,
            "sides": sides,
            "best_peer": best and best["name"],
            "speed": best and best["speed"],
            "notes": list(self.notes),
        }

    def _side(self, side: Side, bound: str) -> Json:
        found = dataclasses.asdict(side) | {"title": PEERS[side.name].title if side.name in PEERS else side.name}
        found["round_seconds"] = found.pop("seconds")
        if side.status != "measured":
            return found | dict.fromkeys(("seconds", "speed", "share", "shares"))
        shares = {name: ratio(each.seconds, side.seconds)["ratio"] for name, each in self.ceilings.items()}
        speed = None if side.name == ENGINE else ratio(side.seconds, self.sides[0].seconds)
        return found | {"seconds": _typical(side.seconds), "speed": speed, "share": shares[bound], "shares": shares}


def ratio(above: Sequence[float], below: Sequence[float]) -> dict[str, float]:
    """The gate's estimate, from the rounds' log ratios: a trimmed mean with Yuen's interval."""
    estimate = Estimate.of([math.log(a / b) for a, b in zip(above, below, strict=True)])
    margin = estimate.margin(TAIL)
    return {name: math.exp(estimate.value + k * margin) for name, k in (("ratio", 0), ("low", -1), ("high", 1))}


def document(comparisons: Sequence[Comparison], command: str, machine: Json, peers: Mapping[str, str | None]) -> Json:
    workloads = [each.to_json() for each in comparisons]
    speeds = [(each["speed"]["ratio"], each["title"]) for each in workloads if each["speed"]]
    summary = speeds and {
        "workloads": len(speeds),
        "geometric_mean": statistics.geometric_mean(speed for speed, _ in speeds),
        "minimum": min(speeds)[0],
        "slowest": min(speeds)[1],
    }
    found = {"format": FORMAT, "command": command, "machine": machine, "peers": dict(peers)}
    return found | {"workloads": workloads, "summary": summary or None}


def _typical(seconds: Sequence[float]) -> float:
    return math.exp(Estimate.of(list(map(math.log, seconds))).value)
