"""What every report says, as plain text that has been through `text.line`."""

import shlex
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from tazza_gate import acceptance
from tazza_gate.metrics import METRICS, shown_time
from tazza_gate.result import COMPARED, Benchmark, Dependency, Origin, Result, Verdict
from tazza_gate.system import figures, text

CHANGED: tuple[Verdict, ...] = ("slower", "inconclusive", "accepted", "faster")
ORDER: tuple[Verdict, ...] = ("failed", *CHANGED, "new", "removed", "skipped", "same")
MEMORY_NOISE = 0.05  # a smaller share explains nothing, unless the gate named memory as a cause

ACCEPT = (
    "If this is intended, end a commit message with what follows, and give your own reason. A size is a limit, so a "
    "larger slowdown still fails. In a pattern, * and ? are wildcards, and brackets are literal."
)
INTERRUPTED = "The gate was interrupted, so these are only the verdicts so far, and memory may not have been checked."


class Cells(NamedTuple):
    """One benchmark's times, as a row of a table."""

    change: str
    interval: str
    base: str
    head: str
    threshold: str


COLUMNS = Cells("Time", "95% interval", "Base", "Head", "Threshold")


class Reason(NamedTuple):
    """Evidence of one kind, as pairs of a name and its figures."""

    title: str
    rows: list[tuple[str, str]]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def ordered(result: Result, *verdicts: Verdict) -> list[Benchmark]:
    """The gravest verdict first, and within a change the largest first."""

    def rank(benchmark: Benchmark) -> tuple[int, float]:
        ratio = benchmark.ratio if figures.is_ratio(benchmark.ratio) and benchmark.verdict in CHANGED else 1.0
        return ORDER.index(benchmark.verdict), -max(ratio, 1 / ratio)

    return sorted((benchmark for benchmark in result.benchmarks if benchmark.verdict in verdicts), key=rank)


def label(benchmark: Benchmark) -> str:
    """The verdict, in words that do not blame time for memory."""
    if benchmark.verdict != "slower":
        return benchmark.verdict
    time, others = (
        shown_time(benchmark.causes),
        [METRICS[each] for each in benchmark.causes if METRICS[each].unit != "s"],
    )
    shown = others if others and time.name not in benchmark.causes else [time, *others]
    return " and ".join(metric.label for metric in shown)


def looks_worse(benchmark: Benchmark) -> bool:
    """Whether a benchmark is inconclusive, though its whole interval would fail."""
    is_above = (benchmark.low or 0) > 1 + (benchmark.threshold or 0)
    return benchmark.verdict == "inconclusive" and (benchmark.looks_worse or is_above)


def headline(result: Result) -> str:
    counts = Counter(benchmark.verdict for benchmark in result.benchmarks)
    compared = plural(sum(counts[verdict] for verdict in COMPARED), "compared benchmark")
    inconclusive = "Inconclusive, and not a pass" if result.is_blocked else "Inconclusive"
    if result.interrupted:
        return f"Interrupted, with {plural(counts['slower'], 'regression')} so far in {compared}"
    match result.verdict:
        case "broken" if counts["failed"]:
            return f"Broken: {plural(counts['failed'], 'benchmark')} failed"
        case "broken":
            return "Broken: the comparison failed" if result.errors else "Broken: nothing was compared"
        case "regression":
            return f"Regression in {counts['slower']:,} of {compared}"
        case "inconclusive" if worse := sum(map(looks_worse, result.benchmarks)):
            return f"{inconclusive}: {worse:,} of {compared} look{'s' * (worse == 1)} worse"
        case "inconclusive":
            return f"{inconclusive}: {counts['inconclusive']:,} of {compared} could not be judged"
    if counts["accepted"]:
        return f"Pass, with {plural(counts['accepted'], 'accepted regression')} in {compared}"
    return f"Pass: no regression in {compared}"


def tally(result: Result) -> str:
    """How many have each label. One that is no verdict's word, such as "more memory", follows "with"."""
    counts = Counter(label(benchmark) for benchmark in ordered(result, *ORDER))
    parts = (f"{count:,} {'' if name.split()[0] in ORDER else 'with '}{name}" for name, count in counts.items())
    return ", ".join(parts) or "no benchmarks"


def origin(side: Origin) -> str:
    commit = side.commit[:10] if side.commit and not side.commit.startswith(side.label) else None
    name = side.label[:10] if side.label == side.commit else side.label
    if side.has_edits and commit:
        commit += " with uncommitted changes"
    facts = [commit, side.subject and f'"{side.subject}"', side.python and f"Python {side.python}"]
    return text.line(f"{name} ({', '.join(filter(None, facts))})" if any(facts) else name)


def cells(benchmark: Benchmark) -> Cells:
    change = figures.change(benchmark.ratio)
    return Cells(
        change and f"{change} {shown_time(benchmark.causes).figure_note}".rstrip(),
        figures.interval(benchmark.low, benchmark.high),
        figures.amount(benchmark.base_seconds, "s"),
        figures.amount(benchmark.head_seconds, "s"),
        figures.share(benchmark.threshold),
    )


def summary(benchmark: Benchmark) -> str:
    """The verdict and the times in one line, for a place without a table."""
    row = cells(benchmark)
    parts = [
        row.change and f"time {row.change}",
        row.interval and f"95% interval {row.interval}",
        row.base and f"base {row.base}",
        row.head and f"head {row.head}",
        row.threshold and f"threshold {row.threshold}",
    ]
    return f"{label(benchmark)}: {', '.join(filter(None, parts))}" if any(parts) else label(benchmark)


def remarks(benchmark: Benchmark) -> list[str]:
    found = []
    if benchmark.note.strip():
        found.append(f"Reason: {benchmark.note}" if benchmark.verdict == "accepted" else benchmark.note)
    if benchmark.causes:
        time = shown_time(benchmark.causes)
        found += filter(None, [(time if time.name in benchmark.causes else METRICS[benchmark.causes[0]]).remark])
    nouns: dict[str, str] = {metric.name: metric.noun for metric in METRICS.values()}
    for rise in benchmark.rises[1:]:  # the first is in the table
        found.append(f"Also slower in its {nouns.get(rise.name)}: {figures.measured(rise.base, rise.head, 's')}")
    if benchmark.unexplained:
        found.append(f"No function is named: {benchmark.unexplained}")
    if benchmark.renamed_from is not None:
        found.append(f"Renamed from {benchmark.renamed_from}")
    elif benchmark.added and benchmark.verdict in COMPARED:
        found.append("Added in head, and compared by running it on base's code.")
    return [text.line(remark) for remark in found]


def reasons(benchmark: Benchmark) -> list[Reason]:
    """Exact counts are always worth showing. Measured evidence is shown for a change only: elsewhere it is noise."""
    changed = benchmark.verdict in CHANGED
    memory = [
        (text.line(row.name), figures.measured(row.base, row.head, "B"))
        for row in benchmark.memory
        if "memory" in benchmark.causes or (changed and abs(row.head - row.base) > MEMORY_NOISE * row.base)
    ]
    moved = [(text.line(row.name), figures.measured(row.base, row.head, "s")) for row in benchmark.moved if changed]
    found = [
        Reason("Where time moved (under a profiler, so it need not add up)", moved),
        Reason(
            "Exact counts",
            [(text.line(row.name), figures.counted(int(row.base), int(row.head))) for row in benchmark.counts],
        ),
    ]
    found.insert(0 if "memory" in benchmark.causes else len(found), Reason("Peak memory", memory))
    return [reason for reason in found if reason.rows]


def warnings(result: Result) -> list[str]:
    found = [INTERRUPTED] * result.interrupted
    worse = sum(map(looks_worse, result.benchmarks))
    if worse:
        found.append(f"A regression is likely, though not proven, in {plural(worse, 'inconclusive benchmark')}.")
    if count := sum(benchmark.verdict == "inconclusive" for benchmark in result.benchmarks) - worse:
        noun = f"{'other ' * bool(worse)}inconclusive benchmark"
        found.append(f"A regression was not ruled out in {plural(count, noun)}.")
    if result.suggested_budget:
        found.append(f"The time budget was too small. About --budget {result.suggested_budget} would do.")
    return found + [text.line(warning) for warning in result.warnings]


def dependencies(differing: Sequence[Dependency]) -> str:
    """The versions that differ between the sides, or nothing."""
    changes = (f"{each.name} {each.base or 'absent'} to {each.head or 'absent'}" for each in differing)
    return text.line(", ".join(changes))


def errors(result: Result) -> list[list[str]]:
    """The lines of each error. A broken result always has an error or a failed benchmark to show."""
    if result.verdict == "broken" and not (result.errors or result.interrupted or ordered(result, "failed")):
        return [["No benchmark was measured on both sides, so nothing was compared."]]
    return [text.lines(error) or ["An error without a message."] for error in result.errors]


def legend(result: Result) -> str:
    """How to read the figures, or nothing if there are none."""
    if not ordered(result, *COMPARED):
        return ""
    if result.method == "unpaired":
        return (
            'Times are per call. "Same" means not slower by over the threshold, with an interval that ends below twice '
            'that. A speedup of any size is "same" too, as long as noise between runs could explain it.'
        )
    return (
        'Times are per call. "Same" means no slowdown of the threshold\'s size, not identical. '
        "The threshold is the size that is reliably caught; a change of over half of it can fail. "
        "The change is estimated from paired runs, so it may differ from the ratio of the two times."
    )


def trailers(result: Result) -> list[str]:
    """Commit trailers that would accept every regression."""
    return acceptance.suggest(ordered(result, "slower")) if result.method == "paired" else []


def command(result: Result) -> str:
    return text.line(shlex.join(result.reproduce))


def duration(result: Result) -> str:
    return "" if result.seconds is None else f"Took {result.seconds:,.{0 if result.seconds >= 10 else 1}f} s."
