"""What the ranks are given, and where one of them stands among the others."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tazza_bench.core.target import Target
from tazza_gate.system.errors import BadInput

TIMEOUT_SECONDS = 60  # far more than a step should take, yet a hung job ends while someone still waits
LONG_STAGE = 10  # starting, and checking the result, may take this many times the timeout
BUCKET_MB = 4  # the default of `nn.data_parallel_rank`

TORCHRUN = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")


@dataclass(frozen=True)
class RankSettings:
    """What all the ranks of a run are given."""

    target: Target
    timeout_seconds: float = TIMEOUT_SECONDS
    bucket_mb: float = BUCKET_MB


@dataclass(frozen=True)
class Position:
    """A rank's number among all the ranks, and among those of its launcher."""

    rank: int
    ranks: int
    local_rank: int
    local_ranks: int
    launcher: int  # its process
    folder: Path | None = None  # of our own launcher

    @classmethod
    def under_torchrun(cls) -> Self | None:
        """This process's position, from torchrun's variables, or None if they are not set."""
        if not all(os.environ.get(name) for name in (*TORCHRUN, "MASTER_ADDR", "MASTER_PORT")):
            return None
        given = [os.environ[name] for name in TORCHRUN]
        rank, ranks, local_rank, local_ranks = [int(each) if each.isdecimal() else -1 for each in given]
        if not (0 <= rank < ranks and 0 <= local_rank < local_ranks <= ranks):
            settings = ", ".join(f"{name}={value:.20}" for name, value in zip(TORCHRUN, given, strict=True))
            raise BadInput(f"{settings} describe no rank; unset them, or start tazza with torchrun")
        return cls(rank, ranks, local_rank, local_ranks, os.getppid())
