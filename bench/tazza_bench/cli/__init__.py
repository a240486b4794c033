"""The `tazza` command."""

import argparse
import os
import sys
import traceback
from collections.abc import Sequence

from tazza_bench.cli import bisect, compare, gate, history, init, listing, nightly, own, profile, run, suite, versus
from tazza_bench.cli.parsing import BROKEN, USAGE, Parser
from tazza_bench.scenario import WrongResult
from tazza_gate.errors import BadInput, Broken
from tazza_gate.report import text

INTERRUPTED, PIPE_CLOSED = 130, 141


def command_line() -> Parser:
    parser = Parser(prog="tazza", description="A performance-regression suite for deep-learning workloads.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (init, listing, run, profile, versus, suite, gate, bisect, compare, history, nightly):
        command.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    try:
        if arguments and arguments[0] == "suite":  # argparse would not pass pytest's options through
            return suite.run_suite(arguments[1:])
        if own.is_asked_for(arguments):
            return own.main(arguments)
        passed_on: Sequence[str] = ()
        if "--" in arguments and arguments[0] in ("gate", "bisect", "nightly"):
            arguments, passed_on = arguments[: (cut := arguments.index("--"))], arguments[cut + 1 :]
        options = command_line().parse_args(arguments)
        options.arguments, options.passed_on = arguments, passed_on
        code: int = options.command(options) or 0
        sys.stdout.flush()
    except (Exception, KeyboardInterrupt) as error:
        return failed(error)
    return code


def failed(error: BaseException) -> int:
    """Report what ended a command, and give the exit code."""
    match error:
        case BadInput():
            return _fail(USAGE, f"error: {error}")
        case _ if isinstance(error, getattr(sys.modules.get("tazza"), "LimitError", ())):  # a step can run out, too
            return _fail(USAGE, f"error: {error}")
        case MemoryError():
            return _fail(USAGE, "error: the machine ran out of memory; choose smaller sizes")
        case WrongResult():
            return _fail(BROKEN, f"wrong result, so no figure is reported: {error}")
        case Broken():
            return _fail(BROKEN, f"broken: {error}")
        case KeyboardInterrupt():
            return _fail(INTERRUPTED, "interrupted")
        case BrokenPipeError():
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would fail too
            return PIPE_CLOSED
    traceback.print_exception(error)  # Python would exit with 1, which here means a regression
    return _fail(BROKEN, "broken: this is a bug in tazza; please report it with the lines above")


def _fail(code: int, message: str) -> int:
    print(text.inert("\n".join(text.lines(f"tazza: {message}"))), file=sys.stderr)
    return code


class _Version(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        import importlib.metadata

        print(f"tazza {importlib.metadata.version('tazza')}")
        parser.exit()
