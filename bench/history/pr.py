"""The cases of the pull-request suite."""

from ._classes import classes

globals().update(classes("pr", __name__))
