"""Ways to do the same work, side by side."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tazza_gate.dashboard.commits import shown
from tazza_gate.history import Runner, Series


@dataclass(frozen=True)
class Comparison:
    """Series that do the same work in different ways."""

    runner: str
    heading: str
    settings: str  # what the variants share
    variants: dict[str, int]  # each with an index into the runner's series; they have one unit


@dataclass(frozen=True)
class Variant:
    name: str
    benchmark: str
    ratio: float  # to the least of the variants
    close: bool  # it differs from the least by no more than the noise


class Latest(NamedTuple):
    run: int
    variants: list[Variant]


def latest_values(comparison: Comparison, runner: Runner) -> Latest | None:
    """Give the variants' values in the latest run that measured them all, without a spike if there is such a run."""
    series = [runner.series[index] for index in comparison.variants.values()]
    shared = set.intersection(*(set(each.runs) for each in series))
    if not shared:
        return None
    run = max(shared.difference(*(each.spikes for each in series)) or shared)
    values = [each.values[each.runs.index(run)] for each in series]
    best, ratios = series[values.index(min(values))], [value / min(values) for value in values]
    variants = [
        Variant(shown(name), shown(own.benchmark), ratio, close=own is not best and _within_noise(ratio, own, best))
        for name, own, ratio in zip(comparison.variants, series, ratios, strict=True)
    ]
    return Latest(run, variants)


def _within_noise(ratio: float, one: Series, other: Series) -> bool:
    return (
        one.noise is not None and other.noise is not None and math.log(ratio) < 2 * math.hypot(one.noise, other.noise)
    )
