"""What the terminal and the dashboard both say of a history."""

import math
import re
from collections.abc import Iterator

from tazza_gate.history import Change, History, Runner, units
from tazza_gate.history.detector import FEWEST
from tazza_gate.system import figures
from tazza_gate.system.text import first_few

SYMBOLS = {"seconds": "s", "bytes": "B"}
UNSETTLED = "The machine or the code"  # the heading of those changes
ENVIRONMENT = "Changes of the environment"


def other_changes(history: History) -> list[Change]:
    """List the changes that are neither open, nor unsettled, nor the environment's."""
    rest = (change for change in history.changes if not (change.open or change.is_still_unsettled))
    return [change for change in rest if change.kind != "environment"]


def environment_changes(history: History) -> list[Change]:
    """List what new packages or a new interpreter did under the same code."""
    return [change for change in history.changes if change.kind == "environment"]


def kind(change: Change) -> str:
    """Return the word that labels the change. `machine` is kept for those that are shown to be the machine's."""
    return "unsettled" if change.is_still_unsettled else change.kind


def weight(change: Change) -> float:
    """Return the size by which changes are ranked, whichever way they go."""
    return abs(math.log(change.shown_ratio))


def doubt(history: History) -> str:
    """Say why an inconclusive history is neither a pass nor a regression."""
    doubts = []
    if unsettled := history.unsettled:
        advice = "run tazza bisect on the range to tell"
        doubts.append(f"{len(unsettled):,} change(s) for the worse may be the machine's or the code's; {advice}")
    if stopped := [series.benchmark for series in history.stopped_worse]:
        doubts.append(
            f"{len(stopped):,} benchmark(s) stopped reporting, after a worse result or a failure: {first_few(stopped)}"
        )
    if unwatched := [change.benchmark for change in history.unwatched]:
        doubts.append(
            f"{len(unwatched):,} regression(s) were open when their runner fell silent, and no other runner measures"
            f" them: {first_few(unwatched)}; bring the runner back, or delete its results"
        )
    if doubts:
        return "; and ".join(doubts)
    if history.with_trends:
        return "no series with enough results is a time, a size or a rate, so none is judged; give them units"
    if any(series.paired and series.current for series in history.live_series):
        return "no current series has the second result that it takes to see a change"
    return f"no current series has the {FEWEST} results that it takes to see a change"


def levels(change: Change) -> str:
    """Give the levels before and after a change, and its first size if less remains."""
    span = f"{amount(change.before, change.unit)} to {amount(change.after, change.unit)}"
    is_whole = math.isclose(change.shown_ratio, change.ratio)
    return span if is_whole else f"what remains of {figures.change(change.ratio)}, {span}"


def caveats(change: Change) -> list[str]:
    """List what weakens a change's confidence. A paired test that decided has answered all of it."""
    return [] if change.confidence is None or change.paired in ("confirmed", "refuted") else change.caveats


def remarks(change: Change, runner: Runner) -> Iterator[str]:
    """Give what else is known of a change: its reason, and what came before and after."""
    series = runner.series[change.series]
    if change.reason and change.reason not in caveats(change):
        yield change.reason
    if change.undoes and change.is_of_code:
        yield f"it only undoes the gain at {short(change.undoes)}"
    if change.open and series.stopped:
        last = short(runner.runs[series.runs[-1]].commit)
        yield f"it stopped reporting after {last}, so restore the benchmark, or delete its results if it is retired"
    if change.left_open:
        yield "it was open when its runner fell silent"
    elif change.harm > 0 and change.is_of_code and not (change.open or change.paired):
        yield "since undone" if series.can_be_open else "its series has since restarted"


def symbol(unit: str | None) -> str:
    """Return what stands after a number in that unit, once it is scaled to `units.base`."""
    name = units.base(unit).name
    return "" if name in (None, units.RATE, units.AMOUNT) else SYMBOLS.get(name or "", name or "")


def amount(value: float, unit: str | None) -> str:
    name, factor = units.base(unit)
    if name in SYMBOLS:
        return figures.amount(value * factor, symbol(unit))
    digits = f"{value:,.0f}" if 1000 <= value < 1e12 else f"{value:.3g}"
    return f"{digits} {symbol(unit)}".rstrip()


def short(commit: str) -> str:
    return commit[:10] if re.fullmatch("[0-9a-f]{40,64}", commit) else commit[:80]
