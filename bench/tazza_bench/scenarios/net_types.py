"""Caffe2's net types, which are other names for the engine's two executors."""

from typing import Literal

from tazza_bench.core.target import Target
from tazza_bench.machine.quota import usable_cores

NetType = Literal[
    "serial", "pool", "", "simple", "singlethread_async", "dag", "async_dag", "async_scheduling", "prof_dag"
]

# `prof_dag` stays, since it also asks for a profile.
ALIASES = {
    **dict.fromkeys(["", "simple", "singlethread_async"], "serial"),
    **dict.fromkeys(["dag", "async_dag", "async_scheduling"], "pool"),
}


def pool_size(asked: int | None, target: Target) -> int:
    """The size of a pool: unless asked otherwise, a worker for each core, or two streams on a GPU, as in Caffe2."""
    return asked or (2 if target.is_gpu else usable_cores())
