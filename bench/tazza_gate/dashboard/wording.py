"""The page's sentences."""

from collections.abc import Iterator

from tazza_gate.dashboard.commits import short, shown
from tazza_gate.history import Change, History, Runner
from tazza_gate.history.data import COSTS
from tazza_gate.history.detector import FEWEST
from tazza_gate.report.wording import plural
from tazza_gate.system import figures

# A unit's symbol, and how many of that symbol it is.
SYMBOLS = {"seconds": ("s", 1), "ms": ("s", 1e-3), "us": ("s", 1e-6), "ns": ("s", 1e-9), "bytes": ("B", 1)}
PAIRED = {
    "confirmed": "Confirmed by a paired test",
    "refuted": "Refuted by a paired test",
    "undecided": "A paired test could not decide",
}


def headline(history: History) -> str:
    if regressions := [change for change in history.changes if change.open]:
        commits = {change.commit for change in regressions}
        return f"{plural(len(regressions), 'open regression')}, from {plural(len(commits), 'commit')}"
    if not any(runner.series for runner in history.runners):
        return "No results yet"
    return "No open regression" if history.verdict == "pass" else "Too few results to judge"


def tally(history: History) -> str:
    if not (current := sum(each.current and not each.calibration for r in history.runners for each in r.series)):
        return ""
    commits = {run.commit for runner in history.runners for run in runner.runs}
    extent = f"{current:,} series over {plural(len(commits), 'commit')}, on {plural(len(history.runners), 'runner')}."
    if history.verdict == "inconclusive":
        return f"{extent} It takes {FEWEST} results to see a change."
    return f"{extent} Changes under {figures.share(history.threshold)} are ignored." if history.threshold else extent


def measure(unit: str | None) -> str:
    return "Memory" if unit == "bytes" else "Time" if unit in SYMBOLS else "Other"


def amount(value: float, unit: str | None) -> str:
    if unit in SYMBOLS:
        return figures.amount(value * SYMBOLS[unit][1], SYMBOLS[unit][0])
    return f"{figures.amount(value, '')} {shown(unit or '')}".rstrip()


def kind(change: Change) -> str:
    return "refuted" if change.paired == "refuted" else change.kind


def tone(change: Change) -> str:
    """Return the class that colours the change."""
    if change.open:
        return "regression"
    if kind(change) in ("refuted", "machine"):
        return kind(change)
    return "faster" if change.ratio < 1 and change.unit in COSTS else "past"


def size(change: Change) -> str:
    interval = f"{figures.change(change.low) or '?'} to {figures.change(change.high) or '?'}"
    return f"{amount(change.before, change.unit)} to {amount(change.after, change.unit)}, 95% interval {interval}"


def evidence(change: Change) -> Iterator[str]:
    if change.confidence is None:
        yield "not seen in the series itself"
    else:
        yield f"confidence {figures.confidence(change.confidence)}"
    if change.last_commit != change.commit:
        yield f"from {short(change.commit)} until {short(change.last_commit)}"
    else:
        yield f"within {short(change.good)}..{short(change.bad)}"
    if change.reason:
        yield shown(change.reason)
    if tone(change) == "past" and change.unit in COSTS:
        yield "no longer open"


def machine(runner: Runner) -> str:
    """Describe the latest run's hardware, and what cannot be told about it."""
    hardware = runner.runs[-1].hardware
    known = [hardware[key] for key in ("machine", "hardware", "cpu", "gpu") if hardware.get(key, "none") != "none"]
    parts = [", ".join(known + ([f"{hardware['cores']} cores"] if "cores" in hardware else []))]
    if not any(series.calibration for series in runner.series):
        parts.append("No calibration, so a busy machine looks like slower code")
    return shown(". ".join(filter(None, parts)))
