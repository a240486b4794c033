"""What a runner remembers between nights. It is kept beside its results, under a name that asv passes over."""

import contextlib
import dataclasses
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import get_args

from tazza_gate.history.data import Paired
from tazza_gate.saved import document
from tazza_gate.saved.document import Node
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_json

FORMAT = 1
SUFFIX = ".alerts"
RATIOS = (1e-30, 1e30)


class NewerFormat(BadInput):
    pass


@dataclass
class Finding:
    """A change of one benchmark after `good` and no later than `bad`, and what the paired test said of it."""

    benchmark: str
    good: str
    bad: str
    ratio: float
    low: float
    high: float
    paired: Paired | None  # None if it has no such test
    named: bool = False  # `bad` itself is to blame
    note: str | None = None
    accepted: bool = False
    seen: float = 1.0  # its ratio in the history when it was last judged
    reported: bool = False
    authored: str | None = None  # a digest of a named commit's author, time and subject, which outlive a rebase

    @property
    def is_regression(self) -> bool:
        return self.ratio > 1 and self.paired != "refuted" and not self.accepted


@dataclass
class Ledger:
    checked: str | None = None  # the newest commit that ran, on the last night that measured all of its commits
    findings: list[Finding] = field(default_factory=list)
    bases: dict[str, str] = field(default_factory=dict)  # by benchmark, where its next paired test starts
    problems: list[str] = field(default_factory=list)  # of the last night, for whichever runner draws the dashboard

    def save(self, path: Path) -> None:
        write_json(path, {"format": FORMAT, **dataclasses.asdict(self)})


def read(path: Path) -> Ledger:
    if not os.path.lexists(path):
        return Ledger()
    root = document.load(path)
    if root["format"].number(1) > FORMAT:
        raise NewerFormat(f"{path} was written by a newer tazza; upgrade tazza")
    checked, bases, problems = root["checked"], root["bases"], root["problems"]
    return Ledger(
        None if checked.value is None else checked.text(),
        [*map(_finding, root["findings"].elements())],
        {} if bases.value is None else {name: each.text() for name, each in bases.members().items()},
        [] if problems.value is None else [each.text() for each in problems.elements()],
    )


def files(store: Path) -> dict[str, Path]:
    """By runner."""
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(store.glob(f"*/*{SUFFIX}"))}


def tips(store: Path) -> dict[str, str]:
    """The commit that each runner has reached."""
    found = {}
    for name, path in files(store).items():
        with contextlib.suppress(BadInput):
            if checked := read(path).checked:
                found[name] = checked
    return found


def read_own(path: Path, warnings: list[str]) -> Ledger:
    """A damaged one is moved aside, so that the night goes on and nothing is lost."""
    try:
        return read(path)
    except NewerFormat:
        raise
    except BadInput:
        names = (path.with_name(f"{path.name}.damaged-{number}") for number in itertools.count(1))
        aside = path.rename(next(each for each in names if not os.path.lexists(each)))
        warnings.append(f"{path} is damaged, and is now {aside.name}; regressions may be reported again")
        return Ledger()


def _finding(node: Node) -> Finding:
    if node["paired"].value not in (*get_args(Paired), None):
        raise node["paired"].unexpected("a verdict")
    return Finding(
        node["benchmark"].text(),
        node["good"].text(),
        node["bad"].text(),
        node["ratio"].number(*RATIOS),
        node["low"].number(*RATIOS),
        node["high"].number(*RATIOS),
        node["paired"].value,
        node["named"].value is True,
        node.optional_text("note"),
        node["accepted"].value is True,
        node["seen"].number(*RATIOS),
        node["reported"].value is True,
        node.optional_text("authored"),
    )
