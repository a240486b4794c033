"""The page's sentences."""

from tazza_gate.dashboard.commits import short, shown
from tazza_gate.history import Change, History, Runner, units
from tazza_gate.report import history_wording
from tazza_gate.report.wording import plural
from tazza_gate.system import figures

PAIRED = {
    "confirmed": "Confirmed by a paired test",
    "refuted": "Refuted by a paired test",
    "undecided": "A paired test could not decide",
}
TONES = {  # what each colour of a mark means
    "regression": "open",
    "unsettled": "unsettled",
    "faster": "better",
    "past": "no longer open",
    "machine": "machine",
    "environment": "environment",
    "refuted": "refuted",
}


def headline(history: History) -> str:
    if regressions := [change for change in history.changes if change.open]:
        commits = {change.commit for change in regressions}
        return f"{plural(len(regressions), 'open regression')}, from {plural(len(commits), 'commit')}"
    if not any(runner.series for runner in history.runners):
        return "No results yet"
    if history.verdict == "pass":
        return "No open regression"
    if history.unsettled:
        return f"{plural(len(history.unsettled), 'change')} for the worse, by the machine or the code"
    if history.stopped_worse:
        return f"{plural(len(history.stopped_worse), 'benchmark')} got worse or failed, and stopped reporting"
    if history.unwatched:
        return f"{plural(len(history.unwatched), 'regression')} left open by a silent runner"
    return "Nothing here can be judged" if history.with_trends else "Too few results to judge"


def tally(history: History) -> str:
    everything = [series for runner in history.runners for series in runner.series if not series.calibration]
    if not (current := sum(series.current or series.stopped for series in everything)):
        return ""
    commits = {run.commit for runner in history.runners for run in runner.runs}
    extent = f"{current:,} series over {plural(len(commits), 'commit')}, on {plural(len(history.runners), 'runner')}."
    if history.verdict == "inconclusive":
        return f"{extent} Inconclusive: {shown(history_wording.doubt(history))}."
    return f"{extent} The threshold is {figures.share(history.threshold)}." if history.threshold else extent


def measure(unit: str | None) -> str:
    """Name the kind of quantity, by which the page's charts are chosen."""
    if units.direction(unit) < 0:
        return "Rate"
    return {"seconds": "Time", "bytes": "Memory"}.get(units.base(unit).name or "", "Other")


def kind(change: Change) -> str:
    return "refuted" if change.paired == "refuted" else history_wording.kind(change)


def tone(change: Change) -> str:
    """Return the class that colours the change."""
    if change.open:
        return "regression"
    if change.paired == "refuted":
        return "refuted"
    if change.is_still_unsettled or change.left_open:
        return "unsettled"
    if not change.is_of_code:
        return change.kind
    return "faster" if change.harm < 0 else "past"


def size(change: Change) -> str:
    interval = f"{figures.change(change.low) or '?'} to {figures.change(change.high) or '?'}"
    return f"{shown(history_wording.levels(change))}, 95% interval {interval}"


def place(change: Change) -> str:
    """Say how well the change's commit is known."""
    if change.kind == "environment":
        return ""
    if change.last_commit != change.commit:
        return f"from {short(change.commit)} until {short(change.last_commit)}"
    span = f"within {short(change.good)}..{short(change.bad)}"
    return f"first seen here, {span}" if change.open and change.paired != "confirmed" else span


def confidence(change: Change) -> str:
    if change.confidence is not None:
        return f"confidence {figures.confidence(change.confidence)}"
    return "not seen in the series itself" if change.paired == "confirmed" else ""


def machine(runner: Runner) -> str:
    """Describe the latest run's hardware, and what cannot be told about it."""
    hardware = runner.runs[-1].hardware
    known = [hardware[key] for key in ("machine", "hardware", "cpu", "gpu") if hardware.get(key, "none") != "none"]
    parts = [", ".join(known + ([f"{hardware['cores']} cores"] if "cores" in hardware else []))]
    if any(series.paired for series in runner.series):
        parts.append("Measured in pairs, so the machine's speed cancels out")
    elif not any(series.calibration for series in runner.series):
        parts.append("No calibration, so a busy machine looks like slower code")
    return shown(". ".join(filter(None, parts)))
