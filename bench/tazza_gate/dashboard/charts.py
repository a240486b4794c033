"""The data that the page's script draws."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from tazza_gate.dashboard import names, wording
from tazza_gate.dashboard.commits import Commits, short, shown
from tazza_gate.dashboard.variants import Comparison, latest_values
from tazza_gate.history import Change, History, Runner, Series, units
from tazza_gate.history.series import REVISIONS
from tazza_gate.report import history_wording
from tazza_gate.system import figures

GRAIN = 10_000  # steps in a unit of a value's logarithm: a value is kept to 0.005%, and shown to three digits


def data(history: History, commits: Commits, comparisons: Sequence[Comparison]) -> dict[str, Any]:
    """Pack the history for the page's script."""
    labels = names.runners([runner.name for runner in history.runners])
    return {
        "grain": GRAIN,
        "runners": [
            {
                "name": shown(labels[runner.name]),
                "runs": [[short(run.commit), run.date, commits.subject(run.commit)] for run in runner.runs],
                "series": [*map(_series, runner.series)],
                "changes": [_mark(change) for change in history.changes if change.runner == runner.name],
                "charts": _charts(runner),
                "comparisons": [
                    found
                    for each in comparisons
                    if each.runner == runner.name and (found := latest_values(each, runner))
                ],
            }
            for runner in history.runners
            if runner.series
        ],
    }


def anchor(runner: Runner, series: Series) -> str:
    """Name the chart that holds the series, in the same way every night."""
    key = ascii((runner.name, series.benchmark, series.unit, _settings(series)))
    return f"chart-{hashlib.sha256(key.encode()).hexdigest()[:12]}"


def _settings(series: Series) -> list[tuple[str, str]]:
    return sorted(item for item in series.conditions.items() if item[0] not in REVISIONS)


def _series(series: Series) -> dict[str, Any]:
    """Pack a series as the differences between neighbours, which are short numbers, and unbroken stretches of runs."""
    factor = units.base(series.unit).factor
    levels = np.rint(np.log(np.array(series.values) * factor) * GRAIN).astype(int)
    runs = np.array(series.runs)
    starts = np.flatnonzero(np.diff(runs, prepend=-2) != 1)
    return {
        "measure": wording.measure(series.unit),
        "unit": shown(history_wording.symbol(series.unit)),
        "steps": np.diff(levels, prepend=0).tolist(),
        "stretches": np.stack([runs[starts], np.diff(starts, append=len(runs))], axis=1).tolist(),
        "trend": [(run, float(f"{value * factor:.5g}")) for run, value in series.trend],
        "noise": series.noise and round(series.noise, 5),
        "spikes": series.spikes,
        "current": series.current,
        "stopped": series.stopped,
    }


def _mark(change: Change) -> dict[str, Any]:
    return {
        "series": change.series,
        "first": change.run,
        "last": change.last_run,
        "tone": wording.tone(change),
        "weight": round(abs(math.log(change.ratio)), 3),
        "label": f"{figures.change(change.ratio)} {wording.kind(change)}",
        "detail": wording.PAIRED.get(change.paired or "") or shown(change.reason or ""),
    }


def _charts(runner: Runner) -> list[dict[str, Any]]:
    """Describe the runner's charts. A benchmark's restarts share one, oldest first."""
    members, measured, settings = defaultdict(list), defaultdict(set), defaultdict(list)
    for index, series in sorted(enumerate(runner.series), key=lambda each: each[1].runs[-1]):
        members[anchor(runner, series)].append(index)
        measured[wording.measure(series.unit)].add(series.benchmark)
        settings[series.benchmark].append(_settings(series))
    places = {measure: names.places(benchmarks) for measure, benchmarks in measured.items()}
    charts = []
    for name, indices in sorted(members.items(), key=lambda each: min(each[1])):
        series = runner.series[indices[-1]]
        heading, label = places[wording.measure(series.unit)][series.benchmark]
        others = settings[series.benchmark]
        own = [f"{key} {value}" for key, value in _settings(series) if any((key, value) not in x for x in others)]
        charts.append(
            {
                "id": name,
                "name": shown(series.benchmark),
                "heading": "Calibration" if series.calibration else shown(heading),
                "label": shown(", ".join([label, *own])),
                "calibration": series.calibration,
                "series": indices,
            }
        )
    return charts
