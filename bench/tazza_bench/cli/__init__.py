"""The `tazza` command."""

import argparse
import os
import sys
from collections.abc import Sequence

from tazza_bench.cli import (
    bisect,
    compare,
    doctor,
    failures,
    gate,
    history,
    init,
    listing,
    merge,
    nightly,
    profile,
    project_scenario,
    run,
    suite,
    versus,
)
from tazza_bench.cli.parsing import Parser


def command_line() -> Parser:
    parser = Parser(prog="tazza", description="A performance-regression suite for deep-learning workloads.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (init, listing, run, profile, versus, suite, gate, merge, bisect, compare, history, nightly, doctor):
        command.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and give its exit code. No error leaves this function."""
    try:
        try:
            return _run(sys.argv[1:] if arguments is None else arguments)
        finally:
            print(end="", flush=True)  # also after --help. There may be no standard output at all
    except (Exception, KeyboardInterrupt) as error:
        return failures.report(error)
    finally:
        _drop_unwritable_output()


def _run(arguments: Sequence[str]) -> int:
    if arguments and arguments[0] == "suite":  # argparse would not pass pytest's options through
        return suite.run_suite(arguments[1:])
    if project_scenario.is_asked_for(arguments):
        return project_scenario.main(arguments)
    passed_on: Sequence[str] = ()
    if "--" in arguments and arguments[0] in ("gate", "bisect", "nightly"):
        arguments, passed_on = arguments[: (cut := arguments.index("--"))], arguments[cut + 1 :]
    options = command_line().parse_args(arguments)
    options.arguments, options.passed_on = arguments, passed_on
    return options.command(options) or 0


def _drop_unwritable_output() -> None:
    """Discard output that cannot be written. Python would try again as it exits, complain, and change the exit code."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            with open(os.devnull, "w") as nowhere:
                os.dup2(nowhere.fileno(), stream.fileno())


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        import importlib.metadata

        print(f"tazza {importlib.metadata.version('tazza')}")
        parser.exit()
