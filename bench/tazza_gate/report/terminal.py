"""The report on standard output. It ends with the verdict, which is what stays on screen.

A small suite shows every benchmark, with the gravest next to the verdict. A large one is abridged to a screen or two.
"""

import itertools
import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len

from tazza_gate.report import outline, wording
from tazza_gate.report.outline import Group, Part
from tazza_gate.result import Benchmark, Result
from tazza_gate.system import text
from tazza_gate.system.console import Console, Line

BLANK: Line = ("", "")
STYLES = {
    **dict.fromkeys(("slower", "regression", "failed", "broken"), "red"),
    **dict.fromkeys(("inconclusive", "accepted"), "yellow"),
    **dict.fromkeys(("faster", "pass"), "green"),
}
# The limits of an abridged report. With its opening and its end, they come to two screens of 50 lines.
LIST_LINES = 60  # that its lists share
MOST_ROWS = 20  # of one verdict. A longer table is not read
MOST_ROOMY_PARTS = 3  # more verdicts than this get the `TIGHT` detail
SURE_WARNINGS = 4  # are shown however little room there is
LONGEST_TEXT = 240  # characters of a name or a note
NO_FILE = "--html FILE or --json FILE writes the whole list."


class Detail(NamedTuple):
    """How much an abridged report says of each thing."""

    explained: int  # the regressions that show their evidence, and the lines of each kind of it
    named: int  # of the benchmarks that share a cause
    last_lines: int  # of a traceback or a log, which has its cause at the end
    has_overview: bool


ROOMY, TIGHT = Detail(3, 5, 8, True), Detail(1, 1, 2, False)


class Item(NamedTuple):
    lines: list[Line]
    size: int = 1  # how many benchmarks, errors or warnings it stands for


class Listing(NamedTuple):
    """A list that may lose its last items for lack of room. Those are then counted."""

    opening: list[Line]
    items: list[Item]
    total: int
    what: str  # follows the count of those that are left out
    fewest: int = 1  # items are shown, though they do not fit

    def lines(self, room: float, width: int) -> list[Line]:
        """As much as fits in `room` lines."""
        room -= _height(self.opening, width) + 2  # for the count and a blank line
        heights = itertools.accumulate(_height(item.lines, width) for item in self.items)
        kept = self.items[: max(sum(height <= room for height in heights), self.fewest)]
        left = self.total - sum(item.size for item in kept)
        count = [(f"... and {left:,} more {self.what}", "bold")] if left else []
        return [*self.opening, *(line for item in kept for line in item.lines), *count]


def show(result: Result, whole_list: str | None = None) -> None:
    """Print the report. `whole_list` names the file that has what an abridged one leaves out."""
    console = Console()
    console.show(_report(result, whole_list, max(console.width, 40)))


def _report(result: Result, whole_list: str | None, width: int) -> Iterator[Line]:
    for paragraph in _paragraphs(result, whole_list, width):
        if paragraph:
            yield from (*paragraph, BLANK)
    yield from _wrapped(wording.totals(result), width)
    yield wording.headline(result), f"bold {STYLES[result.verdict]}"


def _paragraphs(result: Result, whole_list: str | None, width: int) -> Iterator[list[Line]]:
    yield [
        *_wrapped(f"Base: {wording.origin(result.base)}", width),
        *_wrapped(f"Head: {wording.origin(result.head)}", width),
        *(_wrapped(f"asv suite: {wording.asv_suites(result)}", width) if result.asv_suites else ()),
        *(_wrapped(f"Dependencies: {wording.dependencies(result.dependencies)}", width) if result.dependencies else ()),
    ]
    trailers = wording.trailers(result)
    if outline.is_small(result):
        yield from _in_full(result, width)
    else:
        yield from _abridged(result, LIST_LINES - len(trailers), width)
    if trailers:
        yield [*_wrapped(wording.ACCEPT, width), *((f"  {trailer}", "") for trailer in trailers)]
    if not outline.is_small(result):
        yield [(f"The whole list is in {text.line(whole_list)}" if whole_list else NO_FILE, "")]
    if result.reproduce:
        yield [(f"To reproduce: {wording.command(result)}", "")]


def _in_full(result: Result, width: int) -> Iterator[list[Line]]:
    if timed := outline.benchmarks_of(result, "same") + outline.benchmarks_of(result, "change")[::-1]:
        header, *rows = _table(timed, width)
        yield header + [line for b, row in zip(timed, rows, strict=True) for line in (*row, *_explanation(b, width))]
        yield _wrapped(wording.legend(result), width, style="dim")
    for part in outline.parts(result, "untimed", "uncompared") + outline.parts(result, "problem")[::-1]:
        yield [line for group in outline.groups(part.benchmarks, is_small=True) for line in _group(group, width)]
    yield from (_error(lines, width) for lines in wording.errors(result))
    yield [line for warning in wording.warnings(result) for line in _warning(warning, width)]


def _abridged(result: Result, room: int, width: int) -> Iterator[list[Line]]:
    """The errors, what changed or went wrong, and the warnings. What is the same is only counted."""
    parts = outline.parts(result, "problem", "change", "uncompared")
    detail = ROOMY if len(parts) <= MOST_ROOMY_PARTS else TIGHT
    errors = [Item(_error([first, *_last_lines(rest, detail)], width)) for first, *rest in wording.errors(result)]
    warnings = [Item(_warning(text.clipped(each, 2 * LONGEST_TEXT), width)) for each in wording.warnings(result)]
    listings = [
        Listing([], errors, len(errors), "errors"),
        *((_changes if part.kind == "change" else _causes)(part, detail, width) for part in parts),
        Listing([], warnings, len(warnings), "warnings", SURE_WARNINGS),
    ]
    yield from _fitted([each for each in listings if each.items], room, width)
    same = outline.benchmarks_of(result, "same")
    if noted := sum(bool(wording.remarks(each) or wording.reasons(each)) for each in same):
        yield _wrapped(f"Of those that are the same, {noted:,} had a remark, such as a new name or a count.", width)


def _fitted(listings: list[Listing], room: float, width: int) -> list[list[Line]]:
    """Short lists stay whole and long ones share the rest, so that none can crowd out another."""
    fitted = [each.lines(math.inf, width) for each in listings]
    for done, index in enumerate(sorted(range(len(fitted)), key=lambda index: len(fitted[index]))):
        fitted[index] = listings[index].lines(room / (len(fitted) - done), width)
        room -= _height(fitted[index], width) + 1
    return fitted


def _changes(part: Part, detail: Detail, width: int) -> Listing:
    worst, count = part.benchmarks[:MOST_ROWS], len(part.benchmarks)
    header, *rows = _table(worst, width, LONGEST_TEXT)
    explained = detail.explained if worst[0].verdict == "slower" else 0
    items = [
        Item([*row, *_brief_explanation(benchmark, detail, width, with_evidence=place < explained)])
        for place, (benchmark, row) in enumerate(zip(worst, rows, strict=True))
    ]
    opening = [(f"{count:,} {part.title}:", f"bold {STYLES[worst[0].verdict]}")]
    if count > MOST_ROWS and detail.has_overview:
        opening += [line for fact in outline.overview(part.benchmarks) for line in _wrapped(fact, width, 4)]
    return Listing(opening + header, items, count, part.title)


def _causes(part: Part, detail: Detail, width: int) -> Listing:
    def item(group: Group) -> Item:
        names = [text.clipped(text.line(each.name), LONGEST_TEXT) for each in group.benchmarks[: detail.named]]
        if rest := len(group.benchmarks) - len(names):
            names[-1] += f" and {rest:,} more"
        lines = [(f"{group.heading}:", STYLES.get(group.first.verdict, "")), *((f"  {name}", "") for name in names)]
        explanation = _brief_explanation(group.example, detail, width, with_evidence=part.kind == "problem")
        return Item([*lines, *explanation], len(group.benchmarks))

    groups = outline.groups(part.benchmarks, is_small=False)[:MOST_ROWS]
    return Listing([], list(map(item, groups)), len(part.benchmarks), f"{part.title}, for other reasons")


def _table(benchmarks: list[Benchmark], width: int, longest_name: int | None = None) -> Iterator[list[Line]]:
    """The header, then each row. A row is one line if all fit. Otherwise its name has a line above its figures."""
    names = ["Benchmark", *(text.line(benchmark.name) for benchmark in benchmarks)]
    names = [text.clipped(name, longest_name or len(name)) for name in names]
    labels = ["Verdict", *map(wording.status, benchmarks)]
    rows = [wording.COLUMNS, *map(wording.cells, benchmarks)]
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    numbers = ["  ".join(cell.rjust(size) for cell, size in zip(row, sizes, strict=True)) for row in rows]
    name_size, label_size = max(map(cell_len, names)), max(map(len, labels))
    fits = label_size + name_size + len(numbers[0]) + 4 <= width
    for benchmark, name, label, figures in zip([None, *benchmarks], names, labels, numbers, strict=True):
        if fits:
            lines = [f"{label:{label_size}}  {name}{' ' * (name_size - cell_len(name))}  {figures}"]
        else:
            lines = [f"{label}: {name}"] * bool(benchmark) + [f"    {figures}"] * bool(figures.strip())
        yield [(line, STYLES.get(benchmark.verdict, "") if benchmark else "bold") for line in lines]


def _group(group: Group, width: int) -> Iterator[Line]:
    for benchmark in group.benchmarks:
        yield f"{wording.label(benchmark)}: {text.line(benchmark.name)}", STYLES.get(benchmark.verdict, "")
    if times := wording.summary(group.example).partition(": ")[2]:
        yield from _wrapped(times, width, 4)
    if (explanation := list(_explanation(group.example, width))) and group.is_shared:
        yield f"    For each of these {len(group.benchmarks)}:", "dim"
    yield from explanation


def _explanation(benchmark: Benchmark, width: int) -> Iterator[Line]:
    for remark in wording.remarks(benchmark):
        yield from _wrapped(remark, width, 4)
    yield from _evidence(wording.reasons(benchmark), text.lines(benchmark.details), width)


def _brief_explanation(benchmark: Benchmark, detail: Detail, width: int, with_evidence: bool) -> Iterator[Line]:
    """Its remarks and the start of its evidence, or else only its note."""
    for remark in wording.remarks(benchmark)[: None if with_evidence else bool(benchmark.note.strip())]:
        yield from _wrapped(text.clipped(remark, LONGEST_TEXT), width, 4)
    if with_evidence:
        reasons = [wording.Reason(title, rows[: detail.explained]) for title, rows in wording.reasons(benchmark)]
        yield from _evidence(reasons, _last_lines(text.lines(benchmark.details), detail), width)


def _evidence(reasons: Sequence[wording.Reason], details: Sequence[str], width: int) -> Iterator[Line]:
    for title, rows in reasons:
        yield from _wrapped(f"{title}:", width, 4)
        for row in rows:
            if cell_len(whole := f"      {row}") <= width:
                yield whole, ""
            else:
                yield from [(f"      {row._replace(detail='')}", ""), *_wrapped(row.detail, width, 8, "dim")]
    yield from ((f"    | {line}", "dim") for line in details)


def _last_lines(lines: Sequence[str], detail: Detail) -> list[str]:
    last = [text.clipped(line, LONGEST_TEXT) for line in lines[-detail.last_lines :]]
    return [f"[{wording.plural(len(lines) - len(last), 'line')} left out]"] * (len(lines) > len(last)) + last


def _error(lines: Sequence[str], width: int) -> list[Line]:
    return [*_wrapped(f"Error: {lines[0]}", width, style="red"), *((f"  {line}", "") for line in lines[1:])]


def _warning(warning: str, width: int) -> list[Line]:
    return _wrapped(f"Warning: {warning}", width, style="yellow")


def _wrapped(sentence: str, width: int, indent: int = 0, style: str = "") -> list[Line]:
    parts = textwrap.wrap(sentence, width - indent, break_long_words=False, break_on_hyphens=False)
    return [(" " * indent + part, style) for part in parts]


def _height(lines: Sequence[Line], width: int) -> int:
    """The lines that they take on the screen, where a long one runs on."""
    return sum(max(math.ceil(cell_len(content) / width), 1) for content, _ in lines)
