"""`tazza nightly`: measures new commits, reports new regressions, and publishes the dashboard."""

import argparse
import re
from pathlib import Path

from tazza_bench.cli import gate
from tazza_bench.cli.parsing import Commands, checked, exit_code, share
from tazza_bench.core.target import VARIABLES
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import require_writable, write_json

MOST_COMMITS = 1000  # more than any night can build


def register(commands: Commands) -> None:
    parser = commands.add_parser(
        "nightly",
        help="measure new commits, and publish the dashboard",
        usage="tazza nightly [OPTIONS] [-- PYTEST ARGS]",
        description="Measures the commits since its last run in pairs against an anchor commit, stores asv's results, "
        "confirms slowdowns with the gate, and publishes the dashboard. "
        "Exit codes: 0 nothing new, 1 a new regression, 2 wrong usage, 3 broken.",
    )
    add = parser.add_argument
    add("--config", type=Path, metavar="FILE", help="asv's configuration (asv.conf.json, here or above)")
    add("--machine", metavar="NAME", help="this runner's name in the results (the one that asv would use)")
    add("--commits", type=_commits, default=20, metavar="N", help="measure at most so many commits (20)")
    add("--bench", type=_pattern, action="append", default=[], metavar="REGEX", help="only the benchmarks that match")
    add(
        "--backfill",
        action="append",
        default=[],
        metavar="RANGE",
        help="also measure these older commits: `tags`, one commit, or a range such as v1.0..v2.0; may be repeated",
    )
    add(
        "--python",
        metavar="PATH",
        help="the interpreter or environment to measure in (the one that the gate would choose)",
    )
    add(
        "--night-budget",
        "--night_budget",
        type=gate.seconds,
        metavar="SECONDS",
        help="start no further commit after so long, and leave the rest for the next night (14400)",
    )
    add(
        "--calibration",
        action="append",
        default=[],
        metavar="TEXT",
        help="benchmarks with this in their name measure the machine; may be repeated (those in calibration.py)",
    )
    add("--threshold", type=share, metavar="PERCENT", help="ignore smaller changes (the gate's setting, or 5%%)")
    add("--budget", type=gate.seconds, metavar="SECONDS", help="stop timing each paired test after so long (600)")
    add("--no-confirm", "--no_confirm", dest="confirm", action="store_false", help="run no paired test")
    add("--publish-only", "--publish_only", action="store_true", help="only draw the dashboard again")
    add("--json", type=Path, metavar="FILE", help="write the report")
    parser.set_defaults(command=command)


def command(options: argparse.Namespace) -> int:
    from tazza_bench.scenarios.variants import comparisons
    from tazza_gate.nightly.night import night
    from tazza_gate.nightly.options import NIGHT_SECONDS, NightOptions
    from tazza_gate.nightly.project import load
    from tazza_gate.system.console import show_plain

    project = load(Path.cwd(), options.config, options.python, options.passed_on)
    if options.json:
        require_writable(options.json)
        if options.json.resolve().is_relative_to(project.results_dir):
            raise BadInput(f"--json would put {options.json} among the results; name another file")

    # Only asv's configuration chooses the target, and a night measures the nightly cases too.
    variables = {f"TAZZA_{name.upper()}": "" for name in VARIABLES} | {"TAZZA_SIZE": "nightly"}
    chosen = NightOptions(
        project,
        comparisons,
        machine=options.machine,
        most_commits=options.commits,
        seconds=options.night_budget or NIGHT_SECONDS,
        backfill=options.backfill,
        patterns=options.bench,
        calibration=options.calibration,
        confirm=options.confirm,
        variables=variables,
        gate_settings=gate.chosen_settings(options),
        publish_only=options.publish_only,
    )
    with gate.running() as tell, night(chosen, tell) as summary:
        tell.close()
        if options.json:
            write_json(options.json, summary.to_json())
        show_plain(summary.lines())
    return exit_code(summary.verdict)


@checked
def _commits(given: str) -> int:
    if not (given.isascii() and given.isdigit() and len(given) < 9 and 1 <= int(given) <= MOST_COMMITS):
        raise BadInput(f"expected a whole number from 1 to {MOST_COMMITS:,}, not {given!r:.40}")
    return int(given)


@checked
def _pattern(given: str) -> str:
    try:
        re.compile(given)
        re.compile(f"(?:{given})")  # it becomes a part of a longer one
    except (re.error, RecursionError, OverflowError) as error:
        raise BadInput(f"{given!r:.60} is not a regular expression that can be used ({error})") from None
    return given
