"""What `tazza gate` and `tazza compare` do with a result."""

import argparse
from pathlib import Path

from tazza_bench.cli.parsing import INCONCLUSIVE, exit_code
from tazza_gate.result import Result
from tazza_gate.system.files import clear, write_json, write_text

FILES = {
    "json": "the whole result",
    "markdown": "a comment for the pull request",
    "junit": "JUnit XML",
    "html": "one self-contained page",
}


def add_flags(parser: argparse.ArgumentParser) -> None:
    for kind, content in FILES.items():
        parser.add_argument(f"--{kind}", type=Path, metavar="FILE", help=f"write {content}")
    parser.add_argument("--strict", action="store_true", help=f"exit {INCONCLUSIVE} when any benchmark is inconclusive")


def clear_files(options: argparse.Namespace) -> None:
    for kind in FILES:
        if path := getattr(options, kind):
            clear(path)


def deliver(result: Result, options: argparse.Namespace) -> int:
    """Write the reports, and give the exit code. Files come first: they must not be lost to a closed pipe."""
    from tazza_gate.report import html, junit, markdown, terminal

    try:
        if options.json:
            write_json(options.json, result.to_json())
        for path, report in ((options.markdown, markdown), (options.junit, junit), (options.html, html)):
            if path:
                write_text(path, report.render(result))
    finally:
        terminal.show(result)
    return exit_code(result.verdict, options.strict or result.is_blocked)
