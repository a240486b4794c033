"""Reads and writes what a runner remembers between nights: `MACHINE/ENVIRONMENT.alerts`, beside its results.

The file is JSON, under a suffix that asv passes over.
"""

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from tazza_gate.history.data import Paired
from tazza_gate.metrics import MEMORY, TYPICAL_CALL, VALUE, Cause
from tazza_gate.nightly.catalogue import Measure
from tazza_gate.nightly.damaged import move_aside
from tazza_gate.result import Dependency
from tazza_gate.saved import document, naming
from tazza_gate.system.errors import BadInput
from tazza_gate.system.files import write_json

FORMAT = 1
SUFFIX = ".alerts"
TRIES = 7  # nights in a row on which the gate may fail to run a range. A week is long enough to mend a runner

Name = Annotated[str, msgspec.Meta(min_length=1)]  # of a benchmark or a commit
Ratio = Annotated[float, msgspec.Meta(ge=1e-30, le=1e30)]  # bounded, so that logarithms and products stay finite
Level = Annotated[float, msgspec.Meta(ge=-1e300, le=1e300)]
Count = Annotated[int, msgspec.Meta(ge=0)]


class NewerFormat(BadInput):
    pass


class Estimate(NamedTuple):
    """A ratio and its 95% interval."""

    ratio: Ratio
    low: Ratio
    high: Ratio


@dataclass
class Finding:
    """A change of one benchmark after `good` and no later than `bad`, and what the paired test said of it."""

    benchmark: Name
    good: Name
    bad: Name
    ratio: Ratio  # over 1 is worse, so a rate's is inverted
    low: Ratio
    high: Ratio
    paired: Paired | None  # None if it has no such test
    named: bool = False  # `bad` itself is to blame
    note: str | None = None
    accepted: bool = False
    seen: Ratio = 1.0  # its ratio in the history when it was last judged
    reported: bool = False
    authored: str | None = None  # a digest of a named commit's author, time and subject, which outlive a rebase
    tries_left: Count = TRIES  # while the paired test has neither confirmed nor refuted it
    excused: bool = False  # the history puts it down to the machine, and the paired test has shown nothing else
    cause: Cause | None = None  # the gate's metric that the figures are of; None if they are the history's
    undone: bool = False  # a later paired test found the benchmark as quick as at `good`
    dependencies: list[Dependency] = field(default_factory=list)  # those that differ between `good` and `bad`

    @property
    def shows_in_series(self) -> bool:
        """Whether its figures are of what its series holds: a typical call, a value or a scenario's tensors.

        Of the gate's peaks of memory, a series has only the resident one, which may rise far less than the allocated.
        """
        is_tensors = self.cause == MEMORY.name and not self.benchmark.endswith(naming.OF_MEMORY)
        return is_tensors or self.cause in (None, TYPICAL_CALL.name, VALUE.name)

    @property
    def is_regression(self) -> bool:
        return self.ratio > 1 and self.paired != "refuted" and not (self.accepted or self.excused or self.undone)


@dataclass
class UndecidedRange:
    """Commits after `good`, up to `bad`, that the paired test has yet to settle for one benchmark."""

    benchmark: Name
    unit: str | None
    good: Name
    bad: Name
    slower_nights: Count = 0  # on which it looked slower
    slowdown: Estimate | None = None  # on the last of those
    cause: Cause | None = None  # the metric of that estimate
    tries_left: Count = TRIES

    def as_finding(self, note: str) -> Finding:
        """Describe a range that has looked slower."""
        assert self.slowdown
        return Finding(self.benchmark, self.good, self.bad, *self.slowdown, "undecided", note=note, cause=self.cause)


@dataclass
class Versions:
    """The versions of the dependencies with which some commits were measured."""

    by_name: dict[Name, str]
    commits: list[Name] = field(default_factory=list)


@dataclass
class Anchor:
    """The commit that a benchmark is measured against, and its steady values there."""

    commit: Name
    version: str | None  # that the benchmark declared
    levels: dict[Measure, Level]


@dataclass
class EnvironmentChange:
    """The last change of the installed versions. It enters the series with the next commit that is measured."""

    after: Name  # the last commit that was measured before it
    packages: list[Dependency]
    ratios: dict[Name, Estimate]  # by case in the store, for those that it surely moved


@dataclass
class AlertState:
    checked: Name | None = None  # the newest commit that ran, on the last night that finished its measuring
    findings: list[Finding] = field(default_factory=list)
    bases: dict[Name, Name] = field(default_factory=dict)  # by benchmark, the commit where its next paired test starts
    problems: list[str] = field(default_factory=list)  # of the last night, for whichever runner draws the dashboard
    undecided: list[UndecidedRange] = field(default_factory=list)
    versions: list[Versions] = field(default_factory=list)
    anchors: dict[Name, list[Anchor]] = field(default_factory=dict)  # by the gate's id
    waiting: list[Name] = field(default_factory=list)  # the commits that a night has left for the next
    installed: dict[Name, Name] = field(default_factory=dict)  # the user's versions of what the benchmarks load
    environment_change: EnvironmentChange | None = None

    def note_versions(self, commit: str, by_name: dict[str, str]) -> None:
        """Record the versions that a commit was measured with. Most commits share theirs with the one before."""
        for known in self.versions:
            known.commits = [each for each in known.commits if each != commit]
        if not (same := next((known for known in self.versions if known.by_name == by_name), None)):
            self.versions.append(same := Versions(by_name))
        same.commits.append(commit)

    def changed_dependencies(self, good: str, bad: str) -> list[Dependency]:
        """List the dependencies of which two commits were measured with different versions, as far as that is known."""
        old, new = (
            next((each.by_name for each in self.versions if commit in each.commits), {}) for commit in (good, bad)
        )
        return [Dependency(name, old[name], new[name]) for name in new if old.get(name, new[name]) != new[name]]

    def save(self, path: Path) -> None:
        write_json(path, {"format": FORMAT, **msgspec.to_builtins(self)})


def read(path: Path) -> AlertState:
    """Read a runner's state, which is empty before its first night. A damaged file raises BadInput."""
    if not os.path.lexists(path):
        return AlertState()
    root = document.load(path)
    if root["format"].number(1) > FORMAT:
        raise NewerFormat(f"{path} was written by a newer tazza; upgrade tazza")
    root["findings"].elements()  # without them, every regression would be forgotten in silence
    try:
        return msgspec.convert(root.value, AlertState)
    except msgspec.ValidationError as error:
        raise BadInput(f"{path} is damaged: {error!s:.200}; its runner's next night starts a new one") from None


def read_or_move_aside(path: Path, warnings: list[str]) -> AlertState:
    """Read a runner's state, and rename the file if it is damaged, so that the night goes on and nothing is lost."""
    try:
        return read(path)
    except NewerFormat:
        raise
    except BadInput:
        warnings.append(f"{path} is damaged, and is now {move_aside(path).name}; regressions may be reported again")
        return AlertState()


def files(results_dir: Path) -> dict[str, Path]:
    """Find each runner's state file, by the runner's name."""
    return {f"{path.parent.name}/{path.stem}": path for path in sorted(results_dir.glob(f"*/*{SUFFIX}"))}


def findings_on(machine_dir: Path) -> list[Finding]:
    """List the findings of all of a machine's runners."""
    findings = []
    for path in sorted(machine_dir.glob(f"*{SUFFIX}")):
        with contextlib.suppress(BadInput):
            findings += read(path).findings
    return findings


def tips(results_dir: Path) -> dict[str, str]:
    """Find the commit that each runner has reached, by the runner's name."""
    reached = {}
    for runner, path in files(results_dir).items():
        with contextlib.suppress(BadInput):
            if checked := read(path).checked:
                reached[runner] = checked
    return reached
