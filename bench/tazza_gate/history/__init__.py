"""Finds what changed in a long series of results, and whether the code or the machine did it. It reads no files.

`changes.analyse` does the work. It is not imported here, because it loads SciPy and the readers need only the data.
"""

from tazza_gate.history.data import Change, History, Run, Runner, Series
from tazza_gate.history.entries import Entry

__all__ = ["Change", "Entry", "History", "Run", "Runner", "Series"]
