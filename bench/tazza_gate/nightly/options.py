"""What the user asks of a night."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tazza_gate import dashboard
from tazza_gate.history import History
from tazza_gate.nightly.project import AsvProject

NIGHT_SECONDS = 4 * 3600  # GitHub stops a job after six hours, and the paired tests come after the measuring


@dataclass(frozen=True)
class NightOptions:
    project: AsvProject
    comparisons: Callable[[History], Sequence[dashboard.Comparison]]  # for the dashboard's "Side by side"
    machine: str | None = None
    most_commits: int = 20
    seconds: float = NIGHT_SECONDS  # after which no further commit is started
    backfill: Sequence[str] = ()  # each is `tags`, or a range of commits
    patterns: Sequence[str] = ()  # select benchmarks, by the gate's ids or their names in the store
    calibration: Sequence[str] = ()  # parts of the names that measure the machine
    confirm: bool = True  # with the paired test
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment, unless asv's sets them
    gate_settings: Mapping[str, float] = field(default_factory=dict)  # which override the project's
    publish_only: bool = False
