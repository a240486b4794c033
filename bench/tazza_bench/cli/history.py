"""`tazza history`: finds steps and creep in saved results."""

import argparse
import contextlib
import os
import sys
from collections.abc import Callable
from pathlib import Path

from tazza_bench.cli.parsing import INCONCLUSIVE, Commands, exit_code, share
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import require_writable, write_json, write_text
from tazza_gate.system.progress import Progress

QUIET_SECONDS = 1.0  # most histories take less, and need no word of progress


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "history",
        help="find steps and creep in saved results",
        description="Find lasting steps and slow creep in saved results, and exit 1 while a regression is open.",
    )
    parser.add_argument(
        "path", type=Path, metavar="PATH", help="asv's results folder, pytest-benchmark's storage folder, or a CSV file"
    )
    parser.add_argument("--threshold", type=share, default=0.05, metavar="N%", help="ignore smaller changes (5%%)")
    parser.add_argument(
        "--calibration",
        action="append",
        default=[],
        metavar="TEXT",
        help="benchmarks with this in their name measure the machine, in place of the usual ones; may be repeated",
    )
    parser.add_argument(
        "--repo", type=Path, metavar="DIR", help="the clone that orders the commits (the one around PATH)"
    )
    parser.add_argument("--all", action="store_true", help="list every change, however many share a commit")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the changes, the series and their trends")
    parser.add_argument("--html", type=Path, metavar="FILE", help="write the dashboard, as one page that works offline")
    parser.add_argument("--strict", action="store_true", help=f"exit {INCONCLUSIVE} when the verdict is inconclusive")
    parser.set_defaults(command=report)


def report(options: argparse.Namespace) -> int:
    from tazza_bench.scenarios.variants import comparisons
    from tazza_gate import dashboard
    from tazza_gate.history import silence
    from tazza_gate.history.changes import analyse
    from tazza_gate.nightly.annotating import annotate
    from tazza_gate.nightly.state import tips
    from tazza_gate.report import history as terminal
    from tazza_gate.saved.histories import read_history, store
    from tazza_gate.saved.result_folder import is_report
    from tazza_gate.system.git import Repository

    _check_output(options.path, "--json", options.json, is_report)
    _check_output(options.path, "--html", options.html, dashboard.is_page)
    if options.json and options.html and os.path.realpath(options.json) == os.path.realpath(options.html):
        raise BadInput(f"--json and --html both name {options.html}; give each its own file")
    with contextlib.closing(Progress(sys.stderr, QUIET_SECONDS)) as progress:
        history = read_history(options.path, options.repo, tips(store(options.path)), progress)
        analyse(history, options.threshold, options.calibration, progress)
        annotate(history, store(options.path), Repository(options.repo or options.path))
        silence.set_aside(history)
        try:
            if options.json:
                progress("writing the JSON report")
                write_json(options.json, history.to_json())
            if options.html:
                progress("drawing the dashboard")
                title = dashboard.title(options.path)
                subjects = dashboard.subjects(history, options.repo or options.path)
                page = dashboard.page(history, title=title, subjects=subjects, comparisons=comparisons(history))
                write_text(options.html, page)
        finally:
            progress.close()
            terminal.show(history, options.all)
    return exit_code(history.verdict, options.strict)


def _check_output(path: Path, flag: str, report: Path | None, is_earlier: Callable[[Path], bool]) -> None:
    """Refuse a report that would overwrite a result, even a damaged one. An earlier report may be replaced."""
    if not report:
        return
    require_writable(report)
    inside = Path(os.path.realpath(report)).is_relative_to(os.path.realpath(path))
    if inside and os.path.isfile(report) and not is_earlier(report):
        raise BadInput(f"{flag} would overwrite {report}, which is among the results; name another file")
