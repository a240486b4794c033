"""The report for a pull request's comment. Users' text goes in code spans, where GitHub links and notifies nothing."""

import itertools
import re
from dataclasses import dataclass
from typing import NamedTuple

from tazza_gate.report import outline, wording
from tazza_gate.report.outline import Group, Part
from tazza_gate.result import Benchmark, Result
from tazza_gate.system import text

LIMIT_BYTES = 60_000  # GitHub allows 65,536 characters, and whoever posts this adds a few lines
FOLD_BYTES = 1000  # are kept for each fold: enough for its title and its count
ICONS = {"pass": "✅", "regression": "❌", "inconclusive": "⚠️", "broken": "💥"}
PLAIN_WORD = re.compile(r"""[("]?([A-Za-z]+(['-][A-Za-z]+)*|[+-]?\d+([.,]\d+)*%?)[)".,:;]*""")
HEADER = f"| Benchmark | Verdict | {' | '.join(wording.COLUMNS)} |\n|:--|:--|{'--:|' * len(wording.COLUMNS)}"
# What a large suite shows outside the folds, so that a comment takes a screen or two.
MOST_ROWS = 10  # changes of one verdict
EXPLAINED = 3  # changes in all
NAMED = 3  # of the benchmarks that share a cause


class Item(NamedTuple):
    source: str
    size: int = 1  # how many of its section's things it names


@dataclass(frozen=True)
class Section:
    """A list that may lose its last items to the size limit."""

    opening: str
    items: list[Item]
    noun: str
    closing: str = ""

    def render(self, room: int = LIMIT_BYTES) -> str:
        room -= _size(self.opening + self.closing) + 200  # for the remark on what is left out
        kept = sum(total <= room for total in itertools.accumulate(_size(item.source) + 1 for item in self.items))
        parts = ["\n".join([self.opening, *(item.source for item in self.items[:kept])])]
        if left := sum(item.size for item in self.items[kept:]):
            parts.append(f"*Left out for length: {wording.plural(left, self.noun)}. The other reports have them all.*")
        return "\n\n".join(filter(None, [*parts, self.closing]))


def render(result: Result) -> str:
    top, bottom = _top(result), _bottom(result)
    sections, folds = ([section for section in kind if section.items] for kind in _sections(result))
    room = LIMIT_BYTES - _size("".join([*top, *bottom])) - 100
    body = _fitted(sections, room - FOLD_BYTES * len(folds))
    body += _fitted(folds, room - _size("".join(body)))
    return "\n\n".join(filter(None, [*top, *body, *bottom])) + "\n"


def _fitted(sections: list[Section], room: int) -> list[str]:
    """Short sections stay whole and long ones share the rest, so that no list can crowd out an error or a warning."""
    texts = [section.render() for section in sections]
    for done, index in enumerate(sorted(range(len(texts)), key=lambda index: _size(texts[index]))):
        texts[index] = sections[index].render(room // (len(texts) - done))
        room -= _size(texts[index])
    return texts


def _top(result: Result) -> list[str]:
    facts = {"Base": wording.origin(result.base), "Head": wording.origin(result.head)}
    facts["asv suite"] = wording.asv_suites(result)
    facts["Dependencies"] = wording.dependencies(result.dependencies)
    return [
        f"## {ICONS[result.verdict]} {wording.headline(result)}",
        " ".join(
            filter(None, [f"**{wording.tally(result.benchmarks)}.**", wording.effort(result), wording.duration(result)])
        ),
        "\n".join(f"- {name}: {_code(fact, 1000)}" for name, fact in facts.items() if fact),
    ]


def _sections(result: Result) -> tuple[list[Section], list[Section]]:
    """What changed or went wrong, which is abridged in a large suite; and the folds that hold the rest."""
    is_small = outline.is_small(result)
    most_rows, most_explained, most_named = [outline.SMALL_SUITE] * 3 if is_small else (MOST_ROWS, EXPLAINED, NAMED)
    most_groups = outline.SMALL_SUITE if is_small else outline.MOST_CAUSES

    changes = outline.parts(result, "change")
    worst = [benchmark for part in changes for benchmark in part.benchmarks[:most_rows]]
    whys = [_entry(each, wording.label(each)) for each in worst if _explanation(each)]
    overview = "".join(_overview(part) for part in changes if part.benchmarks[most_rows:])
    sections = [
        Section("### Errors\n", [Item(_fenced(error)) for error in wording.errors(result)], "error"),
        Section(f"### Changes\n\n{overview}{HEADER}", list(map(_row, worst)), "change"),
        Section("### Why\n", whys[:most_explained], "explanation"),
    ]
    folds = [
        _fold(wording.plural(len(whys) - most_explained, "more explanation"), whys[most_explained:], "explanation")
    ]
    folds += [_table_fold(part.benchmarks[most_rows:], f"more {part.title}") for part in changes]

    for part in outline.parts(result, "problem", "uncompared"):
        groups = outline.groups(part.benchmarks, is_small)
        items = [_group(group, most_named) for group in groups[:most_groups]]
        sections.append(Section(f"### {part.title.capitalize()}\n", items, "benchmark"))
        rest = [_line(each) for group in groups[:most_groups] for each in group.benchmarks[most_named:]]
        rest[:0] = [_entry(each, wording.summary(each)) for group in groups[most_groups:] for each in group.benchmarks]
        folds.append(_fold(f"{len(rest):,} more {part.title}", rest))

    same = outline.benchmarks_of(result, "same")
    noted = [_entry(each, "same") for each in same if _explanation(each)]
    if is_small:
        sections.append(Section("### Also of note\n", noted, "remark"))
    else:
        folds.append(_fold(f"Remarks on {len(noted):,} with no slowdown found", noted, "remark"))
    warnings = [Item(f"- ⚠️ {_prose(warning)}") for warning in wording.warnings(result)]
    untimed = list(map(_line, outline.benchmarks_of(result, "untimed")))
    sections.append(Section("### Warnings\n", warnings, "warning"))
    folds.append(_table_fold(same, f"benchmark{'s' * (len(same) != 1)} with no slowdown found"))
    folds.append(_fold(f"{wording.plural(len(untimed), 'benchmark')} not timed", untimed))
    return sections, folds


def _fold(summary: str, items: list[Item], noun: str = "benchmark", header: str = "") -> Section:
    return Section(f"<details><summary>{summary}</summary>\n{header}", items, noun, "</details>")


def _table_fold(benchmarks: list[Benchmark], what: str) -> Section:
    return _fold(f"{len(benchmarks):,} {what}", list(map(_row, benchmarks)), header=f"\n{HEADER}")


def _overview(part: Part) -> str:
    facts = "".join(f"- {_prose(fact)}\n" for fact in outline.overview(part.benchmarks))
    return f"**{len(part.benchmarks):,} {part.title}**, of which the table has the {MOST_ROWS} largest:\n\n{facts}\n"


def _bottom(result: Result) -> list[str]:
    parts = []
    if legend := wording.legend(result):
        parts.append(f"<sub>{legend}</sub>")
    if trailers := wording.trailers(result):
        parts += [_prose(wording.ACCEPT), _fenced(trailers, 10_000)]  # room for all that can be suggested
    if command := wording.command(result):
        whole = len(command) <= 3000  # part of a command would be another command
        parts += ["To reproduce:", _fenced([command], 3000) if whole else "*Left out for length; see the log.*"]
    return parts


def _row(benchmark: Benchmark) -> Item:
    label = f"**{wording.label(benchmark)}**" if benchmark.verdict == "slower" else wording.status(benchmark)
    cells = [_name(benchmark), label, *(_figures(cell, benchmark) for cell in wording.cells(benchmark))]
    return Item("| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |")


def _figures(words: str, benchmark: Benchmark) -> str:
    """A value's unit is the user's text."""
    return _prose(words) if benchmark.value else words


def _line(benchmark: Benchmark) -> Item:
    return Item(f"- {_name(benchmark)}")


def _entry(benchmark: Benchmark, status: str) -> Item:
    return Item("\n".join([f"- {_name(benchmark)} ({_figures(status, benchmark)})", *_explanation(benchmark)]))


def _group(group: Group, most_named: int) -> Item:
    if not group.is_shared:
        return _entry(group.first, wording.summary(group.first))
    named, rest = group.benchmarks[:most_named], group.benchmarks[most_named:]
    names = ", ".join(map(_name, named)) + f" and {len(rest):,} more" * bool(rest)
    return Item("\n".join([f"- **{group.heading}**: {names}", *_explanation(group.example)]), len(named))


def _name(benchmark: Benchmark) -> str:
    return _code(text.line(benchmark.name))


def _explanation(benchmark: Benchmark) -> list[str]:
    # A space of no width keeps a remark such as "1. Slow" from starting a list.
    lines = [f"  - {re.sub(r'^(?=[0-9]+[.)])', '&#8203;', _prose(remark))}" for remark in wording.remarks(benchmark)]
    for title, rows in wording.reasons(benchmark):
        lines += [f"  - {title}:", *(f"    - {_evidence(row)}" for row in rows[:10])]
        if rows[10:]:
            lines.append(f"    - and {len(rows) - 10:,} more")
    if details := text.lines(benchmark.details):
        lines += [f"  {line}" for line in _fenced(details).split("\n")]
    return lines


def _evidence(row: wording.Row) -> str:
    return ": ".join(map(_code, row.names)) + row._replace(detail=_prose(row.detail)).rest


def _prose(sentence: str) -> str:
    """Ordinary words stay as they are, and anything that might be markup, a link or a mention becomes code."""
    runs = itertools.groupby(text.clipped(sentence, 600).split(), lambda word: bool(PLAIN_WORD.fullmatch(word)))
    return " ".join(" ".join(words) if plain else _code(" ".join(words), 700) for plain, words in runs)


def _code(line: str, limit: int = 300) -> str:
    line = text.clipped(line, limit).replace("##[", "##\\[")
    ticks = "`" * (_longest_ticks(line) + 1)
    padding = " " if line.strip() and (line[0] in "` " or line[-1] in "` ") else ""
    return f"{ticks}{padding}{line or ' '}{padding}{ticks}"


def _fenced(lines: list[str], limit: int = 2000) -> str:
    content = text.escape_workflow_commands(text.clipped("\n".join(lines), limit))
    fence = "`" * max(3, _longest_ticks(content) + 1)
    return f"{fence}\n{content}\n{fence}"


def _longest_ticks(content: str) -> int:
    return max(map(len, re.findall("`+", content)), default=0)


def _size(content: str) -> int:
    return len(content.encode())
