"""Ways to do the same work, side by side."""

import math
from dataclasses import dataclass
from typing import Any

from tazza_gate.dashboard.commits import shown
from tazza_gate.history import Runner, Series


@dataclass(frozen=True)
class Comparison:
    """Series that do the same work in different ways."""

    runner: str
    heading: str
    settings: str  # what the variants share
    variants: dict[str, int]  # each with an index into the runner's series; they have one unit


def latest_values(comparison: Comparison, runner: Runner) -> dict[str, Any] | None:
    """Give the variants' values in the latest run that measured them all, without a spike if there is such a run."""
    series = [runner.series[index] for index in comparison.variants.values()]
    shared = set.intersection(*(set(each.runs) for each in series))
    if not shared:
        return None
    run = max(shared.difference(*(each.spikes for each in series)) or shared)
    values = [each.values[each.runs.index(run)] for each in series]
    best = values.index(min(values))
    rows = [
        {"name": shown(name), "series": index, "value": value, "ratio": value / values[best]}
        | {"close": own is not series[best] and _within_noise(value / values[best], own, series[best])}
        for (name, index), own, value in zip(comparison.variants.items(), series, values, strict=True)
    ]
    return {"heading": shown(comparison.heading), "label": shown(comparison.settings), "run": run, "variants": rows}


def _within_noise(ratio: float, one: Series, other: Series) -> bool:
    return (
        one.noise is not None and other.noise is not None and math.log(ratio) < 2 * math.hypot(one.noise, other.noise)
    )
