"""Finds what changed in a long series of saved results, and whether the code or the machine did it."""

from tazza_gate.history.changes import analyse
from tazza_gate.history.data import Change, History, Run, Runner, Series
from tazza_gate.saved.sources import read

__all__ = ["Change", "History", "Run", "Runner", "Series", "analyse", "read"]
