"""The cases of the pull-request suite."""

from tazza_bench.asv import scenarios

from . import PROJECT

globals().update(scenarios("pr", __name__, PROJECT))
