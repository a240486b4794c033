"""The cases that only the nightly suite has."""

from tazza_bench.asv import scenarios

from . import PROJECT

globals().update(scenarios("nightly", __name__, PROJECT))
