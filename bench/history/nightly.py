"""The cases that only the nightly suite has."""

from ._classes import classes

globals().update(classes("nightly", __name__))
