"""The two ways in which a command fails with a message, not a traceback."""


class BadInput(Exception):
    """What the user gave is wrong. The message names the cause and the fix."""


class Broken(Exception):
    """The suite cannot be measured, so there is neither a pass nor a regression."""
