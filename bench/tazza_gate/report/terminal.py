"""The report on standard output. It ends with the verdict, which is what stays on screen."""

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len

from tazza_gate.report import wording
from tazza_gate.result import COMPARED, Benchmark, Result
from tazza_gate.system import text
from tazza_gate.system.console import Console, Line

BLANK: Line = ("", "")
STYLES = {
    **dict.fromkeys(("slower", "regression", "failed", "broken"), "red"),
    **dict.fromkeys(("inconclusive", "accepted"), "yellow"),
    **dict.fromkeys(("faster", "pass"), "green"),
}


def show(result: Result) -> None:
    console = Console()
    console.show(_report(result, max(console.width, 40)))


def _report(result: Result, width: int) -> Iterator[Line]:
    for paragraph in _paragraphs(result, width):
        if paragraph:
            yield from (*paragraph, BLANK)
    yield from _wrapped(f"{wording.tally(result)}. {wording.duration(result)}", width)
    yield wording.headline(result), f"bold {STYLES[result.verdict]}"


def _paragraphs(result: Result, width: int) -> Iterator[list[Line]]:
    yield [
        *_wrapped(f"Base: {wording.origin(result.base)}", width),
        *_wrapped(f"Head: {wording.origin(result.head)}", width),
        *(_wrapped(f"Dependencies: {wording.dependencies(result.dependencies)}", width) if result.dependencies else ()),
    ]
    # The gravest come last, next to the verdict.
    yield list(_table(wording.ordered(result, "same") + wording.ordered(result, *wording.CHANGED)[::-1], width))
    yield _wrapped(wording.legend(result), width, style="dim")
    uncompared = [benchmark for benchmark in result.benchmarks if benchmark.verdict not in COMPARED]
    yield [line for b in sorted(uncompared, key=lambda b: b.verdict == "failed") for line in _entry(b, width)]
    for first, *rest in wording.errors(result):
        yield [*_wrapped(f"Error: {first}", width, style="red"), *((f"  {line}", "") for line in rest)]
    yield [line for warning in wording.warnings(result) for line in _wrapped(f"Warning: {warning}", width, 0, "yellow")]
    if trailers := wording.trailers(result):
        yield [*_wrapped(wording.ACCEPT, width), *((f"  {trailer}", "") for trailer in trailers)]
    if result.reproduce:
        yield [(f"To reproduce: {wording.command(result)}", "")]


def _table(benchmarks: list[Benchmark], width: int) -> Iterator[Line]:
    """One line for each benchmark if all fit. Otherwise each name has a line of its own, above its figures."""
    if not benchmarks:
        return
    names = ["Benchmark", *(text.line(benchmark.name) for benchmark in benchmarks)]
    labels = ["Verdict", *map(wording.label, benchmarks)]
    rows = [wording.COLUMNS, *map(wording.cells, benchmarks)]
    sizes = [max(map(len, column)) for column in zip(*rows, strict=True)]
    numbers = ["  ".join(cell.rjust(size) for cell, size in zip(row, sizes, strict=True)) for row in rows]
    name_size, label_size = max(map(cell_len, names)), max(map(len, labels))
    fits = label_size + name_size + len(numbers[0]) + 4 <= width
    for benchmark, name, label, figures in zip([None, *benchmarks], names, labels, numbers, strict=True):
        style = STYLES.get(benchmark.verdict, "") if benchmark else "bold"
        if fits:
            yield f"{label:{label_size}}  {name}{' ' * (name_size - cell_len(name))}  {figures}", style
        else:
            if benchmark:
                yield f"{label}: {name}", style
            if figures.strip():
                yield f"    {figures}", style
        if benchmark:
            yield from _explanation(benchmark, width)


def _entry(benchmark: Benchmark, width: int) -> Iterator[Line]:
    yield f"{benchmark.verdict}: {text.line(benchmark.name)}", STYLES.get(benchmark.verdict, "")
    if times := wording.summary(benchmark).partition(": ")[2]:
        yield from _wrapped(times, width, 4)
    yield from _explanation(benchmark, width)


def _explanation(benchmark: Benchmark, width: int) -> Iterator[Line]:
    for remark in wording.remarks(benchmark):
        yield from _wrapped(remark, width, 4)
    for title, rows in wording.reasons(benchmark):
        yield from _wrapped(f"{title}:", width, 4)
        yield from ((f"      {name}: {figures}", "") for name, figures in rows)
    yield from ((f"    | {line}", "dim") for line in text.lines(benchmark.details))


def _wrapped(sentence: str, width: int, indent: int = 0, style: str = "") -> list[Line]:
    parts = textwrap.wrap(sentence, width - indent, break_long_words=False, break_on_hyphens=False)
    return [(" " * indent + part, style) for part in parts]
