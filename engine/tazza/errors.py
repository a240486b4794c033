"""Errors that the caller can mend. Each message names the cause and the fix."""

from collections.abc import Collection


class TazzaError(Exception):
    """Bad input to the engine."""


class ShapeError(TazzaError, ValueError):
    """A shape or element type does not suit the operator or input that it was given to."""


class RangeError(TazzaError, IndexError):
    """An index or a label is out of range."""


class UsageError(TazzaError, ValueError):
    """An option or a name is wrong."""


class Unavailable(UsageError):
    """This machine or installation lacks a backend or a device."""


class LimitError(TazzaError):
    """A net is too large for this machine's memory or for a stated limit."""


class ModelError(TazzaError):
    """A model's file cannot be read, or holds something that the engine cannot run."""


class RankError(TazzaError):
    """Another process of a distributed net cannot be reached."""


def require_choice(what: str, given: object, choices: Collection[str]) -> None:
    if given not in choices:
        listed = ", ".join(list(choices)[:12]) + (", ..." if len(choices) > 12 else "")
        raise UsageError(f"unknown {what} {given!r}; " + (f"choose from {listed}" if choices else "there is none"))
