"""What every report says, as plain text that has been through `text.line`."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from tazza_gate import acceptance
from tazza_gate.metrics import METRICS, VALUE, shown_time
from tazza_gate.result import COMPARED, Benchmark, Dependency, Difference, Move, Origin, Result, Value, Verdict
from tazza_gate.settings import GateSettings
from tazza_gate.system import figures, text

CHANGED: tuple[Verdict, ...] = ("slower", "inconclusive", "accepted", "faster")
ORDER: tuple[Verdict, ...] = ("failed", *CHANGED, "new", "removed", "skipped", "same")
MEMORY_NOISE = 0.05  # a smaller share explains nothing, unless the gate named memory as a cause
LARGE_BUDGET = 2 * GateSettings.budget  # a pull request should not wait so long, so shards are suggested too
MOST_SHARDS = 256  # that are suggested: the jobs that GitHub allows a matrix

ACCEPT = (
    "If this is intended, end a commit message with what follows, and give your own reason. A size is a limit, so a "
    "larger slowdown still fails. In a pattern, * and ? are wildcards, and brackets are literal."
)
INTERRUPTED = "The gate was interrupted, so these are only the verdicts so far, and memory may not have been checked."
SCREENED = " A screened benchmark had a few pairs that agreed and no full trial, so it may have no interval."
VALUES = " A value is in its own unit, and fails if it rises by more than the threshold."
FLAMES = (
    "Each frame lies under the one that calls or holds it, and is as wide as its time under the profiler. "
    "Point at one, or tap it, for its figures."
)
LAYOUT = (
    "Layout may be the cause: the time moved in {}, which the change did not touch, but its extension was rebuilt. "
    "Where code lies in a library can change its speed, and so can data that changed code has prepared for it."
)
NOTHING_TIMED = "Pass: nothing that runs has changed, so nothing was timed; --all times them anyway"


class Cells(NamedTuple):
    """One benchmark's times, as a row of a table."""

    change: str
    interval: str
    base: str
    head: str
    threshold: str


COLUMNS = Cells("Time", "95% interval", "Base", "Head", "Threshold")


class Row(NamedTuple):
    """One line of evidence."""

    names: tuple[str, ...]  # a module and its operator, or one name
    figures: str
    detail: str = ""  # it may hold users' text

    @property
    def rest(self) -> str:
        """What follows the names."""
        return f"{', ' if self.names[1:] else ': '}{self.figures}{self.detail and f'; {self.detail}'}"

    def __str__(self) -> str:
        return ": ".join(self.names) + self.rest


class Reason(NamedTuple):
    """Evidence of one kind."""

    title: str
    rows: list[Row]


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def is_untimed(benchmark: Benchmark) -> bool:
    """Whether a benchmark passes without being timed, since no change can reach it."""
    return benchmark.verdict == "same" and not benchmark.reached


def rank(benchmark: Benchmark) -> tuple[int, bool, float]:
    """The gravest verdict first. Within a verdict, what blocks the gate comes first, and then the largest change."""
    sizes = [benchmark.ratio, *map(benchmark.size_of, benchmark.causes)] if benchmark.verdict in CHANGED else []
    size = max(filter(figures.is_ratio, sizes), default=1.0)
    is_open = benchmark.verdict == "inconclusive" and benchmark.blocking
    return ORDER.index(benchmark.verdict), not is_open, size if benchmark.verdict == "faster" else -size


def ordered(result: Result, *verdicts: Verdict) -> list[Benchmark]:
    return sorted((benchmark for benchmark in result.benchmarks if benchmark.verdict in verdicts), key=rank)


def label(benchmark: Benchmark) -> str:
    """The verdict, in words that do not blame time for memory."""
    if benchmark.value and benchmark.verdict == "faster":
        return "lower"
    if benchmark.verdict != "slower":
        return "same (not timed)" if is_untimed(benchmark) else benchmark.verdict
    time, others = (
        shown_time(benchmark.causes),
        [METRICS[each] for each in benchmark.causes if METRICS[each].unit != "s"],
    )
    shown = others if others and time.name not in benchmark.causes else [time, *others]
    return " and ".join(metric.label for metric in shown)


def status(benchmark: Benchmark) -> str:
    """The label for one benchmark's row. It says so if the figures there come from the screen's few pairs."""
    return label(benchmark) + " (screened)" * benchmark.screened


def looks_worse(benchmark: Benchmark) -> bool:
    """Whether a benchmark is inconclusive, though its whole interval would fail."""
    is_above = (benchmark.low or 0) > 1 + (benchmark.threshold or 0)
    return benchmark.verdict == "inconclusive" and (benchmark.looks_worse or is_above)


def headline(result: Result) -> str:
    shard = f" (shard {result.shard.number} of {result.shard.count} only)" if result.shard else ""
    return _verdict_in_words(result) + shard


def _verdict_in_words(result: Result) -> str:
    counts = Counter(benchmark.verdict for benchmark in result.benchmarks if not is_untimed(benchmark))
    timed = sum(counts[verdict] for verdict in COMPARED)
    has_unrun = any(each.verdict == "inconclusive" and not (each.ratio or each.value) for each in result.benchmarks)
    compared = plural(timed, "benchmark" if has_unrun else "compared benchmark")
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
    if not timed:
        return NOTHING_TIMED if any(map(is_untimed, result.benchmarks)) else "Pass: there was nothing to compare"
    if counts["accepted"]:
        return f"Pass, with {plural(counts['accepted'], 'accepted regression')} in {compared}"
    return f"Pass: no regression in {compared}"


def tally(benchmarks: Sequence[Benchmark]) -> str:
    """How many have each label. One that is no verdict's word, such as "more memory", follows "with"."""
    counts = Counter(label(benchmark) for benchmark in sorted(benchmarks, key=rank))
    plain = (*ORDER, VALUE.label, "lower")
    parts = (f"{count:,} {'' if name.split()[0] in plain else 'with '}{name}" for name, count in counts.items())
    return ", ".join(parts) or "no benchmarks"


def effort(result: Result) -> str:
    """How much timing the benchmarks had, unless each had a full trial or the headline says it."""
    found = []
    if screened := sum(benchmark.screened for benchmark in result.benchmarks):
        tried = sum(bool(each.pairs) and not each.screened and not _is_cut_short(each) for each in result.benchmarks)
        found.append(f"{screened:,} passed the screen of a few pairs, and {tried:,} had a full trial.")
    if (untimed := sum(map(is_untimed, result.benchmarks))) and _verdict_in_words(result) != NOTHING_TIMED:
        found.append(f"No change can reach the {untimed:,} not timed; --all times them anyway.")
    return " ".join(found)


def _is_cut_short(benchmark: Benchmark) -> bool:
    return benchmark.verdict not in COMPARED or (benchmark.verdict == "inconclusive" and benchmark.blocking)


def totals(result: Result) -> str:
    """The sentences under the headline."""
    return " ".join(filter(None, [f"{tally(result.benchmarks)}.", effort(result), duration(result)]))


def origin(side: Origin) -> str:
    commit = side.commit[:10] if side.commit and not side.commit.startswith(side.label) else None
    name = side.label[:10] if side.label == side.commit else side.label
    if side.has_edits and commit:
        commit += " with uncommitted changes"
    facts = [commit, side.subject and f'"{side.subject}"', side.python and f"Python {side.python}"]
    return text.line(f"{name} ({', '.join(filter(None, facts))})" if any(facts) else name)


def cells(benchmark: Benchmark) -> Cells:
    change = figures.change(benchmark.ratio)
    if value := benchmark.value:
        return Cells(
            f"{value_change(value)} value",
            figures.interval(benchmark.low, benchmark.high),
            text.line(figures.value(value.base, value.unit)),
            text.line(figures.value(value.head, value.unit)),
            figures.share(benchmark.threshold),
        )
    return Cells(
        change and f"{change} {shown_time(benchmark.causes).figure_note}".rstrip(),
        figures.interval(benchmark.low, benchmark.high),
        figures.amount(benchmark.base_seconds, "s"),
        figures.amount(benchmark.head_seconds, "s"),
        figures.share(benchmark.threshold),
    )


def value_change(value: Value) -> str:
    """A percentage, or the difference where there is no ratio."""
    if min(value.base, value.head) > 0:
        return figures.change(value.growth)
    return "+" * (value.head >= value.base) + text.line(figures.value(value.head - value.base, value.unit))


def summary(benchmark: Benchmark) -> str:
    """The verdict and the times in one line, for a place without a table."""
    row = cells(benchmark)
    parts = [
        row.change if benchmark.value else row.change and f"time {row.change}",
        row.interval and f"95% interval {row.interval}",
        row.base and f"base {row.base}",
        row.head and f"head {row.head}",
        row.change and row.threshold and f"threshold {row.threshold}",
    ]
    return f"{status(benchmark)}: {', '.join(filter(None, parts))}" if any(parts) else status(benchmark)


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
    if benchmark.layout:
        found.append(LAYOUT.format(benchmark.layout))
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
        _row(row, "B")
        for row in benchmark.memory
        if "memory" in benchmark.causes or (changed and abs(row.head - row.base) > MEMORY_NOISE * row.base)
    ]
    moved = [_row(row, "s") for row in benchmark.moved if changed]
    is_only_memory = benchmark.causes == ["memory"]
    found = [
        Reason(
            "What head adds" if is_only_memory else "Where time moved (under a profiler, so it need not add up)", moved
        ),
        Reason("Exact counts", [Row((text.line(row.name),), _counted(row)) for row in benchmark.counts]),
    ]
    peaks = [
        Reason("Peak memory", memory),
        Reason("What holds the added memory", [_row(x, "B") for x in benchmark.holders]),
    ]
    found = peaks + found if "memory" in benchmark.causes else found + peaks
    return [reason for reason in found if reason.rows]


def _row(row: Difference, unit: str) -> Row:
    module, detail = (row.module, row.detail) if isinstance(row, Move) else ("", "")
    operator = row.name.removeprefix(f"{module}: ")
    names = (module, operator) if module and operator != row.name else (row.name,)
    return Row(tuple(map(text.line, names)), figures.measured(row.base, row.head, unit), text.line(detail))


def _counted(row: Difference) -> str:
    """Bytes and FLOPs take a prefix, unless that would hide their difference."""
    base, head = int(row.base), int(row.head)
    unit = "B" if "bytes" in row.name.split() else "" if row.name == "FLOPs" else None
    if unit is None or abs(head - base) < max(0.01 * base, 1000):
        return figures.counted(base, head)
    return figures.measured(base, head, unit)


def warnings(result: Result) -> list[str]:
    found = [INTERRUPTED] * result.interrupted
    worse = sum(map(looks_worse, result.benchmarks))
    if worse:
        found.append(f"A regression is likely, though not proven, in {plural(worse, 'inconclusive benchmark')}.")
    if count := sum(benchmark.verdict == "inconclusive" for benchmark in result.benchmarks) - worse:
        noun = f"{'other ' * bool(worse)}inconclusive benchmark"
        found.append(f"A regression was not ruled out in {plural(count, noun)}.")
    if result.suggested_budget:
        found.append(f"The time budget was too small. {_budget_advice(result, result.suggested_budget)}")
    return found + [text.line(warning) for warning in result.warnings]


def _budget_advice(result: Result, seconds: int) -> str:
    shards = result.shard.count if result.shard else result.merged_shards
    advice = f"About --budget {seconds} would do{' for each shard' * bool(shards)}."
    suite_size = result.shard.suite_size if result.shard else len(result.benchmarks)
    shards = max(shards, 1)
    more = min(math.ceil(shards * seconds / GateSettings.budget), suite_size, MOST_SHARDS)
    if seconds < LARGE_BUDGET or more <= shards:
        return advice
    each = f"--shard I/{more} --budget {math.ceil(shards * seconds / more)}"
    return f"{advice} Or run it on {more} machines with {each}, and join their results with tazza merge."


def dependencies(differing: Sequence[Dependency]) -> str:
    """The versions that differ between the sides, or nothing."""
    changes = (f"{each.name} {each.base or 'absent'} to {each.head or 'absent'}" for each in differing)
    return text.line(", ".join(changes))


def asv_suites(result: Result) -> str:
    """Each asv suite's folder, and the configuration that was used for it; or nothing."""
    return text.line(", ".join(f"{folder}/ ({config})" for folder, config in result.asv_suites.items()))


def errors(result: Result) -> list[list[str]]:
    """The lines of each error. A broken result always has an error or a failed benchmark to show."""
    if result.verdict == "broken" and not (result.errors or result.interrupted or ordered(result, "failed")):
        return [["No benchmark was measured on both sides, so nothing was compared."]]
    return [text.lines(error) or ["An error without a message."] for error in result.errors]


def legend(result: Result) -> str:
    """How to read the figures, or nothing if there are none."""
    if not any(any(cells(each)[:-1]) for each in result.benchmarks if each.verdict in COMPARED):
        return ""
    if result.method == "unpaired":
        return (
            'Times are per call. "Same" means not slower by over the threshold, with an interval that ends below twice '
            'that. A speedup of any size is "same" too, as long as noise between runs could explain it.'
        )
    further = {SCREENED: attrgetter("screened"), VALUES: attrgetter("value")}
    return (
        'Times are per call. "Same" means no slowdown of the threshold\'s size, not identical. '
        "The threshold is the size that is reliably caught; a change of over half of it can fail. "
        "The change is estimated from paired runs, so it may differ from the ratio of the two times."
    ) + "".join(sentence for sentence, is_needed in further.items() if any(map(is_needed, result.benchmarks)))


def trailers(result: Result) -> list[str]:
    """Commit trailers that would accept every regression."""
    return acceptance.suggest(ordered(result, "slower")) if result.method == "paired" else []


def command(result: Result) -> str:
    return text.line(shlex.join(result.reproduce))


def duration(result: Result) -> str:
    if result.seconds is None:
        return ""
    took = f"The longest of {plural(result.merged_shards, 'shard')} took" if result.merged_shards else "Took"
    return f"{took} {result.seconds:,.{0 if result.seconds >= 10 else 1}f} s."
