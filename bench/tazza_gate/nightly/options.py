"""What the user asks of a night."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from tazza_gate import dashboard
from tazza_gate.history import History
from tazza_gate.nightly.project import AsvProject


@dataclass(frozen=True)
class NightOptions:
    project: AsvProject
    comparisons: Callable[[History], Sequence[dashboard.Comparison]]  # for the dashboard's "Side by side"
    machine: str | None = None
    most_commits: int = 20
    patterns: Sequence[str] = ()  # select asv's benchmarks
    calibration: Sequence[str] = ()  # parts of the names that measure the machine
    confirm: bool = True  # with the paired test
    pytest_args: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # of the environment, unless asv's sets them
    gate_settings: Mapping[str, float] = field(default_factory=dict)  # which override the project's
    publish_only: bool = False
