"""Packs runs and series for the page's script, which unpacks them in data.js."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tazza_gate.dashboard.commits import Commits, short, shown
from tazza_gate.history import Run, Series, units
from tazza_gate.report import history_wording
from tazza_gate.system.text import first_few

GRAIN = 10_000  # steps in a unit of a value's logarithm: a value is kept to 0.005%, and shown to three or four digits


@dataclass(frozen=True)
class PackedRun:
    key: str  # names it in the page's address
    commit: str
    linked: bool  # whether the commit has a page on the web
    date: str | None
    subject: str
    tags: list[str]
    packages: str  # those whose versions differ from the run before


@dataclass(frozen=True)
class PackedSeries:
    """A series in short whole numbers, which count steps of `GRAIN`."""

    unit: str | None  # None for the project as a whole, whose values are ratios
    stretches: list[list[int]]  # each a first run and the number of runs that follow it without a gap
    steps: list[int]  # from each value to the next
    lows: list[int | None]  # from each value to the ends of its interval, and to its raw value
    highs: list[int | None]
    raw: list[int | None]
    trend: list[tuple[int, float]]
    noise: float | None
    margin: float | None  # how far from the trend 95% of the values lie, in logarithms
    spikes: list[int]
    carried: list[int]
    paired: bool
    current: bool
    stopped: bool


def keys(each_run: Sequence[Run]) -> list[str]:
    """Give each run a name of its own that later runs do not change: its commit, and `@2` if that ran before."""
    found, repeats = dict[str, None](), Counter[str]()
    for run in each_run:
        key = name = short(run.commit).strip() or "?"
        while key in found:
            repeats[name] += 1
            key = f"{name}@{repeats[name] + 1}"
        found[key] = None
    return list(found)


def runs(each_run: Sequence[Run], commits: Commits) -> list[PackedRun]:
    packed, versions = [], dict[str, str]()
    for key, run in zip(keys(each_run), each_run, strict=True):
        moved = [f"{k} {versions[k]} to {new}" for k, new in run.packages.items() if versions.get(k, new) != new]
        versions |= run.packages
        linked, date, tags = bool(commits.link(run.commit)), run.date and shown(run.date), [*map(shown, run.tags)]
        subject, packages = commits.subject(run.commit), shown(first_few(run.environment_changes or moved))
        packed.append(PackedRun(key, shown(run.commit), linked, date, subject, tags, packages))
    return packed


def series(each: Series, *, is_ratio: bool = False) -> PackedSeries:
    factor, values, at = units.base(each.unit).factor, np.array(each.values), np.array(each.runs)
    levels = np.rint(np.log(values * factor) * GRAIN).astype(int)
    starts = np.flatnonzero(np.diff(at, prepend=-2) != 1)
    return PackedSeries(
        unit=None if is_ratio else shown(history_wording.symbol(each.unit)),
        stretches=np.stack([at[starts], np.diff(starts, append=len(at))], axis=1).tolist(),
        steps=np.diff(levels, prepend=0).tolist(),
        lows=_offsets(each.lows, each.values),
        highs=_offsets(each.highs, each.values),
        raw=_offsets(each.raw, each.values),
        trend=[(run, float(f"{value * factor:.6g}")) for run, value in each.trend],
        noise=each.noise and round(each.noise, 5),
        margin=_margin(each),
        spikes=each.spikes,
        carried=each.carried,
        paired=each.paired,
        current=each.current,
        stopped=each.stopped,
    )


def _offsets(others: Sequence[float | None], values: Sequence[float]) -> list[int | None]:
    return [
        round(math.log(other / value) * GRAIN) if other and 0 < other < math.inf else None
        for other, value in zip(others, values, strict=bool(others))
    ]


def _margin(each: Series) -> float | None:
    """Widen the noise by Student's t, since it was estimated from the values that the trend's corners left free."""
    from scipy.special import stdtrit

    if each.noise is None:
        return None
    freedom = len(each.values) - len(each.spikes) - len(each.carried) - (len(each.trend) - 1)
    return round(each.noise * float(stdtrit(max(freedom, 1), 0.975)), 5)
