"""The `tazza` command."""

import argparse
import contextlib
import errno
import os
import sys
import traceback
from collections.abc import Sequence

from tazza_bench.cli import (
    bisect,
    compare,
    doctor,
    gate,
    history,
    init,
    listing,
    nightly,
    profile,
    project_scenario,
    run,
    suite,
    versus,
)
from tazza_bench.cli.parsing import BROKEN, USAGE, Parser
from tazza_bench.core.checks import WrongResult
from tazza_gate.system import text
from tazza_gate.system.errors import BadInput, Broken

INTERRUPTED, PIPE_CLOSED = 130, 141
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def command_line() -> Parser:
    parser = Parser(prog="tazza", description="A performance-regression suite for deep-learning workloads.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (init, listing, run, profile, versus, suite, gate, bisect, compare, history, nightly, doctor):
        command.register(commands)
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run(sys.argv[1:] if arguments is None else arguments)
        finally:
            print(end="", flush=True)  # also after --help. There may be no standard output at all
    except (Exception, KeyboardInterrupt) as error:
        return failed(error)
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
            return PIPE_CLOSED
        case OSError() if error.errno in NO_ROOM or "No usable temporary directory" in str(error):
            place, fix = error.filename or "the output", "make room, or set TMPDIR if it is a temporary file"
            return _fail(USAGE, f"error: cannot write to {place}: {error.strerror}; {fix}")
    with contextlib.suppress(OSError):
        traceback.print_exception(error)  # Python would exit with 1, which here means a regression
    return _fail(BROKEN, "broken: this is a bug in tazza; please report it with the lines above")


def _fail(code: int, message: str) -> int:
    with contextlib.suppress(OSError):
        print(text.escape_workflow_commands("\n".join(text.lines(f"tazza: {message}"))), file=sys.stderr)
    return code


def _drop_unwritable_output() -> None:
    """Python would try again as it exits, complain, and change the exit code."""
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
