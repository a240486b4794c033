"""What a runner remembers between nights. It is kept beside its results, under a name that asv passes over."""

import dataclasses
import itertools
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from tazza_gate.errors import BadInput
from tazza_gate.output import write_json
from tazza_gate.results import document
from tazza_gate.results.document import Node

FORMAT = 1
SUFFIX = ".alerts"
RATIOS = (1e-30, 1e30)

Paired = Literal["confirmed", "refuted", "undecided"]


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

    @property
    def is_regression(self) -> bool:
        return self.ratio > 1 and self.paired != "refuted" and not self.accepted


@dataclass
class Ledger:
    checked: str | None = None  # the newest commit that ran, on the last night that was completed
    findings: list[Finding] = field(default_factory=list)

    def unreported(self) -> list[Finding]:
        return [each for each in self.findings if each.is_regression and not each.reported]

    def save(self, path: Path) -> None:
        write_json(path, {"format": FORMAT, **dataclasses.asdict(self)})


def read(path: Path) -> Ledger:
    if not os.path.lexists(path):
        return Ledger()
    root = document.load(path)
    if root["format"].number(1) > FORMAT:
        raise NewerFormat(f"{path} was written by a newer tazza; upgrade tazza")
    checked = root["checked"]
    return Ledger(None if checked.value is None else checked.text(), [*map(_finding, root["findings"].elements())])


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
    if node["paired"].value not in ("confirmed", "refuted", "undecided", None):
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
        node.remark("note"),
        node["accepted"].value is True,
        node["seen"].number(*RATIOS),
        node["reported"].value is True,
    )
