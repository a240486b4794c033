"""The report as one page that needs no other file and no network. Its script only adds the filter."""

import base64
import hashlib
from collections.abc import Iterator
from importlib.resources import files
from typing import TYPE_CHECKING

from tazza_gate.report import flames, outline, wording
from tazza_gate.report.plot import Axis
from tazza_gate.result import Result
from tazza_gate.system import text

if TYPE_CHECKING:
    import jinja2

# Of a large suite. The rest is folded, and has no plot, which keeps the page small and quick.
MOST_PLOTTED = 20  # changes of one verdict
MOST_DRAWN = 100  # benchmarks with flame graphs, of which merged shards may have thousands
MOST_OPEN = 3  # benchmarks of one verdict whose flame graphs are not folded
MOST_NAMED = 3  # benchmarks that share a cause


def environment() -> "jinja2.Environment":
    """For every page: text is escaped, and a misspelt name is an error."""
    import jinja2

    return jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)


def render(result: Result) -> str:
    is_small, script = outline.is_small(result), _source("filter.js")
    parts = outline.parts(result, "problem", "change", "uncompared", "same", "untimed")
    most = {"change": outline.SMALL_SUITE, "same": outline.SMALL_SUITE} if is_small else {"change": MOST_PLOTTED}
    plotted = {part.title: part.benchmarks[: most.get(part.kind, 0)] for part in parts}
    on_axis = [benchmark for benchmarks in plotted.values() for benchmark in benchmarks]
    drawn = [each.name for part in parts for each in part.benchmarks if each.flames][:MOST_DRAWN]
    template = environment().from_string(_source("page.html"))
    return template.render(
        result=result,
        is_small=is_small,
        drawn=set(drawn),
        most_open=MOST_OPEN,
        parts=parts,
        plotted=plotted,
        most_named=outline.SMALL_SUITE if is_small else MOST_NAMED,
        axis=Axis.fitting(on_axis) if on_axis else None,
        choices=list(_choices(result)),
        style=_source("page.css"),
        script=script,
        digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        flames=flames,
        outline=outline,
        wording=wording,
        text=text,
    )


def _choices(result: Result) -> Iterator[tuple[str, str]]:
    """Each verdict that the filter offers, with its words and its count."""
    for verdict in wording.ORDER:
        if benchmarks := [each for each in result.benchmarks if each.verdict == verdict]:
            words = " or ".join(sorted(set(map(wording.label, benchmarks)))) if verdict == "slower" else verdict
            yield verdict, f"{words} ({len(benchmarks):,})"


def _source(name: str) -> str:
    return files("tazza_gate.report").joinpath(name).read_text(encoding="utf-8")
