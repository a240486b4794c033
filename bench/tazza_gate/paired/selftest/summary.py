"""What the self-test's gates add up to."""

import statistics
from collections.abc import Iterator, Sequence
from typing import Any

from tazza_gate.paired.selftest import KnownGate

FORMAT = 1
RELIABLY = 0.95


def summarize(runs: Sequence[KnownGate], threshold: float, load: bool) -> dict[str, Any]:
    rows = [_row([run for run in runs if run.percent == percent]) for percent in sorted({run.percent for run in runs})]
    smallest = None
    for row in reversed(rows):
        if not row["slowdown"] or row["caught"] < RELIABLY * row["gates"]:
            break
        smallest = row["slowdown"]
    gates = [{"slowdown": run.percent / 100, "slowed": run.slowed, **run.result.to_json()} for run in runs]
    return {
        "format": FORMAT,
        "threshold": threshold,
        "load": load,
        "smallest_caught": smallest,
        "rows": rows,
        "gates": gates,
    }


def lines(summary: dict[str, Any]) -> Iterator[str]:
    load = "beside a bursty load" if summary["load"] else "with no added load"
    yield f"Threshold {summary['threshold'] * 100:g}%, {load}."
    yield "extra work  gates  caught  read as  false alarms  inconclusive  blocked  median gate"
    for row in summary["rows"]:
        work, caught, read = ("none", "-", "-")
        if row["slowdown"]:
            work, caught, read = f"{row['slowdown']:+.0%}", row["caught"], f"{row['median_ratio'] - 1:+.1%}"
        counts = f"{row['false_alarms']:>12}  {row['inconclusive']:>12}  {row['blocked']:>7}"
        yield f"{work:>10}  {row['gates']:>5}  {caught:>6}  {read:>7}  {counts}  {row['median_seconds']:>9.0f} s"
    alarms, gates = (sum(row[key] for row in summary["rows"]) for key in ("false_alarms", "gates"))
    yield f"False alarms: {alarms} in {gates} gates, a rate under {_at_most(alarms, gates):.1%} with 95% confidence."
    if smallest := summary["smallest_caught"]:
        yield f"Smallest slowdown caught in at least {RELIABLY:.0%} of its gates: {smallest:+.0%}."
    elif summary["rows"][-1]["slowdown"]:
        yield f"No slowdown was caught in {RELIABLY:.0%} of its gates; try larger --slowdowns or a lower --threshold."


def _row(runs: Sequence[KnownGate]) -> dict[str, Any]:
    slower = [{each.name for each in run.result.benchmarks if each.verdict == "slower"} for run in runs]
    ratios = [each.ratio for run in runs for each in run.result.benchmarks if each.name == run.slowed and each.ratio]
    return {
        "slowdown": runs[0].percent / 100,
        "gates": len(runs),
        "caught": sum(run.slowed in names for run, names in zip(runs, slower, strict=True)),
        "false_alarms": sum(bool(names - {run.slowed}) for run, names in zip(runs, slower, strict=True)),
        "inconclusive": sum(run.result.verdict == "inconclusive" for run in runs),
        "blocked": sum(run.result.is_blocked for run in runs),
        "median_ratio": statistics.median(ratios) if ratios else None,
        "median_seconds": statistics.median(run.result.seconds or 0 for run in runs),
    }


def _at_most(events: int, trials: int) -> float:
    """Clopper and Pearson's upper bound."""
    from scipy.special import betaincinv

    return float(betaincinv(events + 1, trials - events, 0.95)) if events < trials else 1.0
