"""What the ranks are to do."""

from collections.abc import Callable
from dataclasses import dataclass

from tazza_bench.running.ranks.rank import Rank
from tazza_bench.running.ranks.settings import RankSettings


@dataclass(frozen=True)
class Job:
    """Each rank calls `work`. Our launcher pickles the job to hand it over."""

    work: Callable[[Rank], None]
    settings: RankSettings
    report_error: Callable[[BaseException], int]  # shows an error that no launcher will show, and gives the exit code
