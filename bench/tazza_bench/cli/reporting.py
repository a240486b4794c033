"""What `tazza gate` and `tazza compare` do with a result."""

import argparse
import functools
from pathlib import Path
from typing import Literal

from tazza_bench.cli.parsing import INCONCLUSIVE, exit_code
from tazza_gate.result import UNFINISHED, Origin, Result
from tazza_gate.system.files import json_text, supersede, write_text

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


def prepare_files(options: argparse.Namespace, method: Literal["paired", "unpaired"]) -> None:
    """Refuse a report's path that cannot be written, and make an old report say that it has no verdict."""
    unfinished = Result(method, Origin("unknown"), Origin("unknown"), errors=[UNFINISHED])
    for kind in FILES:
        if path := getattr(options, kind):
            supersede(path, functools.partial(_render, kind, unfinished))


def deliver(result: Result, options: argparse.Namespace) -> int:
    """Write the reports, and give the exit code. Files come first: they must not be lost to a closed pipe."""
    from tazza_gate.report import terminal

    try:
        for kind in FILES:
            if path := getattr(options, kind):
                write_text(path, _render(kind, result))
    finally:
        terminal.show(result)
    return exit_code(result.verdict, options.strict or result.is_blocked)


def _render(kind: str, result: Result) -> str:
    from tazza_gate.report import html, junit, markdown

    renderers = {"markdown": markdown.render, "junit": junit.render, "html": html.render}
    return json_text(result.to_json()) if kind == "json" else renderers[kind](result)
