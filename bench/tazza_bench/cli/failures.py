"""Turns the error that ended a command into a message and an exit code."""

import contextlib
import errno
import sys
import traceback

from tazza_bench.cli.parsing import BROKEN, USAGE
from tazza_bench.core.checks import WrongResult
from tazza_gate.system import text
from tazza_gate.system.errors import BadInput, Broken

INTERRUPTED, PIPE_CLOSED = 130, 141
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def report(error: BaseException) -> int:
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
