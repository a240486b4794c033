"""The report for a pull request's comment. Users' text goes in code spans, where GitHub links and notifies nothing."""

import itertools
import re
from dataclasses import dataclass

from tazza_gate.report import wording
from tazza_gate.result import Benchmark, Result
from tazza_gate.system import text

LIMIT_BYTES = 60_000  # GitHub allows 65,536 characters, and whoever posts this adds a few lines
ICONS = {"pass": "✅", "regression": "❌", "inconclusive": "⚠️", "broken": "💥"}
PLAIN_WORD = re.compile(r"""[("]?([A-Za-z]+(['-][A-Za-z]+)*|[+-]?\d+([.,]\d+)*%?)[)".,:;]*""")


@dataclass(frozen=True)
class Section:
    """A list that may lose its last items to the size limit."""

    opening: str
    items: list[str]
    noun: str
    closing: str = ""

    def render(self, room: int = LIMIT_BYTES) -> str:
        room -= _size(self.opening + self.closing) + 200  # for the remark on what is left out
        kept = sum(total <= room for total in itertools.accumulate(_size(item) + 1 for item in self.items))
        parts = ["\n".join([self.opening, *self.items[:kept]])]
        if left := len(self.items) - kept:
            parts.append(f"*Left out for length: {wording.plural(left, self.noun)}. The other reports have them all.*")
        return "\n\n".join(filter(None, [*parts, self.closing]))


def render(result: Result) -> str:
    top, bottom = _top(result), _bottom(result)
    sections = [section for section in _sections(result) if section.items]
    body = _fitted(sections, LIMIT_BYTES - _size("".join([*top, *bottom])) - 100)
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
    facts["Dependencies"] = wording.dependencies(result.dependencies)
    return [
        f"## {ICONS[result.verdict]} {wording.headline(result)}",
        f"**{wording.tally(result)}.** {wording.duration(result)}".rstrip(),
        "\n".join(f"- {name}: {_code(fact, 1000)}" for name, fact in facts.items() if fact),
    ]


def _sections(result: Result) -> list[Section]:
    changed, same = wording.ordered(result, *wording.CHANGED), wording.ordered(result, "same")
    others = wording.ordered(result, "new", "removed", "skipped") + [b for b in same if _explanation(b)]
    header = f"| Benchmark | Verdict | {' | '.join(wording.COLUMNS)} |\n|:--|:--|{'--:|' * len(wording.COLUMNS)}"
    fold = f"<details><summary>{wording.plural(len(same), 'benchmark')} with no slowdown found</summary>"
    return [
        Section("### Errors\n", [_fenced(error) for error in wording.errors(result)], "error"),
        Section(f"### Changes\n\n{header}", [_row(benchmark) for benchmark in changed], "change"),
        Section("### Why\n", [_entry(b, wording.label(b)) for b in changed if _explanation(b)], "explanation"),
        Section("### Failed\n", [_entry(b, "failed") for b in wording.ordered(result, "failed")], "failure"),
        Section("### Also of note\n", [_entry(b, _status(b)) for b in others], "benchmark"),
        Section("### Warnings\n", [f"- ⚠️ {_prose(warning)}" for warning in wording.warnings(result)], "warning"),
        Section(f"{fold}\n\n{header}", [_row(benchmark) for benchmark in same], "benchmark", "</details>"),
    ]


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


def _status(benchmark: Benchmark) -> str:
    return "same" if benchmark.verdict == "same" else wording.summary(benchmark)


def _row(benchmark: Benchmark) -> str:
    label = f"**{wording.label(benchmark)}**" if benchmark.verdict == "slower" else wording.label(benchmark)
    name = _code(text.line(benchmark.name)).replace("|", "\\|")
    return f"| {name} | {label} | {' | '.join(wording.cells(benchmark))} |"


def _entry(benchmark: Benchmark, status: str) -> str:
    return "\n".join([f"- {_code(text.line(benchmark.name))} ({status})", *_explanation(benchmark)])


def _explanation(benchmark: Benchmark) -> list[str]:
    # A space of no width keeps a remark such as "1. Slow" from starting a list.
    lines = [f"  - {re.sub(r'^(?=[0-9]+[.)])', '&#8203;', _prose(remark))}" for remark in wording.remarks(benchmark)]
    for title, rows in wording.reasons(benchmark):
        lines += [f"  - {title}:", *(f"    - {_code(name)}: {figures}" for name, figures in rows[:10])]
        if rows[10:]:
            lines.append(f"    - and {len(rows) - 10:,} more")
    if details := text.lines(benchmark.details):
        lines += [f"  {line}" for line in _fenced(details).split("\n")]
    return lines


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
