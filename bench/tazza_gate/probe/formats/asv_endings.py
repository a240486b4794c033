"""How an asv benchmark ends when it raises an exception."""

from __future__ import annotations

import os
import traceback

from ..messages import Ending

MAX_MESSAGE, MAX_DETAILS = 300, 4000  # characters: a few lines of a report, and a screen of traceback
PROBE = os.path.dirname(os.path.dirname(__file__))


class Ended(Exception):
    """The benchmark cannot go on, for a reason that is already put into words."""

    def __init__(self, ending: Ending) -> None:
        self.ending = ending


def ending_of(error: BaseException, root: str) -> Ending:
    """A skip or a failure. Its traceback has only the frames of the suite, with paths from `root`."""
    if isinstance(error, Ended):
        return error.ending
    if any(kind.__name__ == "SkipNotImplemented" for kind in type(error).__mro__):
        return skip(error)
    frames = [x for x in traceback.extract_tb(error.__traceback__) if not x.filename.startswith((PROBE, "<frozen"))]
    lines = [*traceback.format_list(frames), *traceback.format_exception_only(type(error), error)]
    message = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    return failure(message.replace(f"{root}/", ""), "".join(lines).replace(f"{root}/", ""))


def failure(message: str, details: str = "") -> Ending:
    return Ending("failed", message.partition("\n")[0][:MAX_MESSAGE], details[-MAX_DETAILS:])


def skip(error: BaseException) -> Ending:
    return Ending("skipped", str(error).partition("\n")[0][:MAX_MESSAGE] or f"it raises {type(error).__name__}")
