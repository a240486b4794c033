"""`tazza bisect`: names the commit that slowed a benchmark, or says that none did."""

import argparse
from pathlib import Path

from tazza_bench.cli import gate
from tazza_bench.cli.parsing import INCONCLUSIVE, Commands, exit_code
from tazza_gate.result import UNFINISHED, Origin
from tazza_gate.system.files import json_text, supersede, write_json


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "bisect",
        help="name the commit that slowed a benchmark",
        usage="tazza bisect GOOD BAD [OPTIONS] [-- PYTEST ARGS]",
        description="Searches this git repository's history with the gate's paired test. The work tree is left alone. "
        "Exit codes: 0 nothing got slower, 1 regression, 2 wrong usage, 3 broken, "
        "4 undecided where it matters (with --strict, anywhere).",
    )
    add = parser.add_argument
    add("good", metavar="GOOD", help="a commit from before the slowdown")
    add("bad", metavar="BAD", help="a later commit that has it")
    gate.add_measuring_flags(parser, "stop timing each step")
    add("--json", type=Path, metavar="FILE", help="write the whole result")
    add("--strict", action="store_true", help=f"exit {INCONCLUSIVE} when the verdict is inconclusive")
    parser.set_defaults(command=command)


def command(options: argparse.Namespace) -> int:
    from tazza_gate.paired.bisect import Bisection, bisect
    from tazza_gate.paired.request import Request
    from tazza_gate.report import bisection
    from tazza_gate.system.console import show_plain

    if options.json:
        unfinished = Bisection(Origin(options.good), Origin(options.bad), "broken", errors=[UNFINISHED])
        supersede(options.json, lambda: json_text(unfinished.to_json()))
    settings = gate.chosen_settings(options)
    pythons = options.python, options.python
    request = Request(Path.cwd(), options.good, options.bad, *pythons, options.passed_on, settings, options.device)
    with gate.running() as tell:
        found = bisect(request, tell)
    try:
        if options.json:
            write_json(options.json, found.to_json())
    finally:
        show_plain(bisection.lines(found))
    return exit_code(found.verdict, options.strict or found.blocking)
