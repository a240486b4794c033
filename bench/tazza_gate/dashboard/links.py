"""The addresses of charts, and links to them from the names in a warning."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from urllib.parse import urlencode

from tazza_gate.dashboard.commits import shown
from tazza_gate.history import History, Runner, Series
from tazza_gate.history.series import REVISIONS
from tazza_gate.system import text

LISTED = 120  # characters of a name that `text.first_few` keeps


class Part(NamedTuple):
    """A piece of a sentence."""

    words: str
    link: str | None = None


def chart_id(*identity: object) -> str:
    """Name a chart, in the same way every night. Saved links depend on it."""
    return f"chart-{hashlib.sha256(ascii(identity).encode()).hexdigest()[:12]}"


def anchor(runner: Runner, series: Series) -> str:
    """Name the chart that holds the series."""
    return chart_id(runner.name, series.benchmark, series.unit, settings(series))


def settings(series: Series) -> list[tuple[str, str]]:
    """List the conditions that give a series a chart of its own."""
    return sorted(item for item in series.conditions.items() if item[0] not in REVISIONS)


def linked(sentences: Sequence[str], history: History) -> list[list[Part]]:
    """Make sentences safe to show, and split them at each name of a benchmark that has a chart."""
    safe = ["\n".join(map(shown, text.lines(sentence))) for sentence in sentences]
    everything = "\n".join(safe)
    targets: dict[str, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))  # by name, and then by runner
    for runner in history.runners:
        for series in runner.series:
            for name in _spellings(series.benchmark):
                if name in everything:
                    targets[name][text.line(runner.name)].add(anchor(runner, series))
    pattern = re.compile("|".join(map(_pattern, sorted(targets, key=len, reverse=True))) or "(?!)")

    def parts(sentence: str) -> Iterator[Part]:
        end = 0
        for match in pattern.finditer(sentence):
            yield Part(sentence[end : match.start()])
            yield Part(match[0], _link(match[0], targets[match[0]], sentence))
            end = match.end()
        yield Part(sentence[end:])

    return [list(parts(sentence)) for sentence in safe]


def _spellings(benchmark: str) -> set[str]:
    """Give what a warning may call the benchmark: its name, that name cut short, or that without its parameters."""
    names = {benchmark, benchmark[:LISTED], re.split(r"(?<=\w)[(\[]", benchmark)[0]}
    return {text.line(name) for name in names if name.strip()}


def _pattern(name: str) -> str:
    """Match a whole name. One that could be a word or a number of the sentence must stand in a list or in quotes."""
    if re.fullmatch(r"[^\W_]+( [^\W_]+)*", name):
        return rf"(?:(?<=[:,] )|(?<=')|^){re.escape(name)}(?=$|'|, |[:;.](?!\S)| \(| and [\d,]+ more| fail)"
    return rf"(?<![\w./-]){re.escape(name)}(?![\w(\[/-]|\.\w|::)"


def _link(name: str, by_runner: dict[str, set[str]], sentence: str) -> str:
    """Link to the name's chart on the runner that the sentence mentions, or to a search if it has several."""
    mentioned = [runner for runner in by_runner if re.search(rf"(?<!\S){re.escape(runner)}(?![\w/-])", sentence)]
    charts = by_runner[max(mentioned, key=len)] if mentioned else set().union(*by_runner.values())
    return f"#{min(charts)}" if len(charts) == 1 else f"#?{urlencode({'q': name})}"
