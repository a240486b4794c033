"""What `tazza gate`, `tazza merge` and `tazza compare` do with a result."""

import argparse
import functools
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from tazza_bench.cli.parsing import INCONCLUSIVE, exit_code
from tazza_gate.result import UNFINISHED, Origin, Result
from tazza_gate.system.errors import BadInput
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


def protect_inputs(options: argparse.Namespace, inputs: Iterable[Path], what: str) -> None:
    """Refuse a report's path that is also one of the files to read."""
    real_inputs = set(map(os.path.realpath, inputs))
    for kind in FILES:
        if (path := getattr(options, kind)) and os.path.realpath(path) in real_inputs:
            raise BadInput(f"--{kind} would overwrite {path}, one of {what}; name another file")


def prepare_files(options: argparse.Namespace, method: Literal["paired", "unpaired"]) -> None:
    """Refuse a report's path that cannot be written, and make an old report say that it has no verdict."""
    unfinished = Result(method, Origin("unknown"), Origin("unknown"), errors=[UNFINISHED])
    for kind in FILES:
        if path := getattr(options, kind):
            supersede(path, functools.partial(_render, kind, unfinished))


def deliver(result: Result, options: argparse.Namespace) -> int:
    """Write the reports, and give the exit code. Files come first: they must not be lost to a closed pipe."""
    from tazza_gate.report import kept, outline, terminal

    written = {}
    try:
        for kind in FILES:
            if path := getattr(options, kind):
                write_text(path, _render(kind, result))
                written[kind] = path
    finally:
        whole_list = written.get("html") or written.get("json")
        if not whole_list and not outline.is_small(result):
            whole_list = kept.keep(result)
        terminal.show(result, whole_list and str(whole_list))
    return exit_code(result.verdict, options.strict or result.is_blocked)


def _render(kind: str, result: Result) -> str:
    from tazza_gate.report import html, junit, markdown

    renderers = {"markdown": markdown.render, "junit": junit.render, "html": html.render}
    return json_text(result.to_json()) if kind == "json" else renderers[kind](result)
