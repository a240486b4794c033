"""Sets aside the runners that stopped reporting months ago, whose regressions no commit could close."""

import math
from datetime import datetime, timedelta

from tazza_gate.history.data import Change, History, Runner
from tazza_gate.system import figures
from tazza_gate.system.text import first_few

SILENCE = timedelta(days=90)  # a runner that is used monthly, or is away for repair, is back sooner


def set_aside(history: History) -> None:
    """Mark the silent runners, close what is open on them, and warn of each. Call this once the changes are final.

    Silence is counted from the first run of another runner that one has missed, up to the latest run of all. So the
    clock plays no part, a quiet project silences nobody, and the latest runner is never silent.
    """
    dates = {date for runner in history.runners for date in _dates(runner)}
    for runner in history.runners:
        last = max(_dates(runner), default=None)
        missed = [date for date in dates if last and date > last]
        runner.silent = bool(missed) and max(missed) - min(missed) > SILENCE
    live = {series.benchmark for each in history.runners if not each.silent for series in each.series if series.current}
    for runner in history.runners:
        if runner.silent:
            left = [each for each in history.changes if each.runner == runner.name and each.open]
            history.warnings.insert(0, _warning(runner, left))
            for change in left:
                change.open, change.left_open = False, True
                change.unwatched = change.benchmark not in live
    silent = {runner.name for runner in history.runners if runner.silent}
    for change in history.changes:
        change.unsettled &= change.runner not in silent


def _dates(runner: Runner) -> list[datetime]:
    return [datetime.fromisoformat(run.date[:10]) for run in runner.runs if run.date]


def _warning(runner: Runner, left: list[Change]) -> str:
    silent = f"{runner.name} has been silent since {max(_dates(runner)).date()}"
    if not left:
        return f"{silent}, so it is not judged; delete its results if it is retired"
    worst_first = sorted(left, key=lambda change: -abs(math.log(change.shown_ratio)))
    listed = first_few([f"{each.benchmark:.100} {figures.change(each.shown_ratio)}" for each in worst_first])
    return f"{silent}, so the {len(left):,} regression(s) that it left open do not count: {listed}"
