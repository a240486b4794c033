"""`tazza bisect`: names the commit that slowed a benchmark, or says that none did."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tazza_bench.cli import gate
from tazza_bench.cli.parsing import INCONCLUSIVE, Commands, exit_code
from tazza_gate.system import figures, text
from tazza_gate.system.files import require_writable, write_json

if TYPE_CHECKING:
    from tazza_gate.paired.bisect import Bisection, Slowdown

RANGES = {
    "spread": "the slowdown is spread over them, and none is to blame alone",
    "untestable": "all but the last do not build or run, so it may be any of them",
    "unclear": "the timings could not tell them apart; raise --budget, or use a quieter machine",
}
HEADLINES = {
    "pass": "Nothing got slower, so no commit is named.",
    "inconclusive": "Inconclusive: no slowdown was confirmed, so no commit is named.",
    "broken": "Broken: the good and the bad commit must both build and run.",
    "regression": "Regression.",
}


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "bisect",
        help="name the commit that slowed a benchmark",
        usage="tazza bisect GOOD BAD [OPTIONS] [-- PYTEST ARGS]",
        description="Searches this git repository's history with the gate's paired test. The work tree is left alone. "
        "Exit codes: 0 nothing got slower, 1 regression, 2 wrong usage, 3 broken, 4 inconclusive (with --strict).",
    )
    add = parser.add_argument
    add("good", metavar="GOOD", help="a commit from before the slowdown")
    add("bad", metavar="BAD", help="a later commit that has it")
    gate.add_measuring_flags(parser, "stop timing each step")
    add("--json", type=Path, metavar="FILE", help="write the whole result")
    add("--strict", action="store_true", help=f"exit {INCONCLUSIVE} when the verdict is inconclusive")
    parser.set_defaults(command=command)


def command(options: argparse.Namespace) -> int:
    from tazza_gate.paired.bisect import bisect
    from tazza_gate.paired.gate import Request
    from tazza_gate.system.console import show_plain

    if options.json:
        require_writable(options.json)
    settings = gate.chosen_settings(options)
    pythons = options.python, options.python
    request = Request(Path.cwd(), options.good, options.bad, *pythons, options.passed_on, settings, options.device)
    with gate.running() as tell:
        found = bisect(request, tell)
    try:
        if options.json:
            write_json(options.json, found.to_json())
    finally:
        show_plain(lines(found))
    return exit_code(found.verdict, options.strict)


def lines(found: "Bisection") -> Iterator[str]:
    yield f"From {str(found.good.commit)[:10]} to {str(found.bad.commit)[:10]}, in {found.gates} gate(s):"
    for each in found.benchmarks:
        yield f"  {each.name}  {each.verdict}  {figures.change(each.ratio)}".rstrip()
    groups: dict[str, list[Slowdown]] = {}
    for slowdown in found.slowdowns:
        groups.setdefault(_culprit(slowdown, found), []).append(slowdown)
    for culprit, slowdowns in groups.items():
        yield from ("", culprit)
        for one in slowdowns:
            interval = f" ({figures.change(one.low)} to {figures.change(one.high)})" if one.low else ""
            yield f"  {one.benchmark}  {one.quantity} {figures.change(one.ratio)}{interval} against {one.base[:10]}"
    yield ""
    yield from (f"skipped {commit[:10]} {found.subjects[commit]}: {why}" for commit, why in found.skipped.items())
    yield from (f"warning: {warning}" for warning in dict.fromkeys(found.warnings))
    for error in found.errors:
        yield from text.lines(f"error: {error}")
    yield HEADLINES[found.verdict]


def _culprit(slowdown: "Slowdown", found: "Bisection") -> str:
    if slowdown.commit:
        return f"Commit {slowdown.commit[:10]}: {found.subjects[slowdown.commit]}"
    span = f"{slowdown.base[:10]}..{slowdown.commits[-1][:10]}"
    return f"The {len(slowdown.commits)} commits {span}: {RANGES[slowdown.kind]}"
