"""`tazza init`: writes what a repository needs for the gate and the nightly, and overwrites nothing."""

import argparse
import sys
from pathlib import Path

from tazza_bench.cli.parsing import Commands
from tazza_gate.system import text


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "init",
        help="set this repository up for the gate and the nightly",
        description="Writes GitHub workflows for the benchmarks that the project has or, if it has none, a first one. "
        "It never changes a file that exists.",
    )
    where = "where CI gets tazza: a git address, a wheel's address, or a wheel in the repository (as it was installed)"
    parser.add_argument("--source", metavar="URL", help=where)
    parser.add_argument(
        "--pages",
        action="store_true",
        help="publish the dashboard to GitHub Pages. That replaces the repository's site, and is public",
    )
    parser.set_defaults(command=command)


def command(options: argparse.Namespace) -> None:
    from tazza_bench.project.init import writing

    done = writing.set_up(Path.cwd(), options.source, options.pages)
    lines = [f"{'wrote' if name in done.written else 'left '}  {name}" for name in done.files]
    lines += ["", f"Wrote {len(done.written)} file(s), and left {len(done.files) - len(done.written)} as they were."]
    lines += ["", "Next:", *(f"  {text.line(step)}" for step in done.next_steps)]
    print(text.escape_workflow_commands("\n".join(lines)), flush=True)
    for warning in done.warnings:
        print(
            text.escape_workflow_commands("\n".join(["", *text.lines(f"tazza: warning: {warning}")])), file=sys.stderr
        )
