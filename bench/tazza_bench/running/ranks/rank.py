"""One replica in a process of its own, and its share of the machine."""

import contextlib
import math
import os
import platform
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tazza_bench.core.target import Target
from tazza_bench.machine import quota
from tazza_bench.running.ranks.monitor import Monitor
from tazza_bench.running.ranks.settings import LONG_STAGE, Position, RankSettings
from tazza_bench.scenarios.replicas import Item, Replicas
from tazza_gate.system import affinity
from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    import tazza
    from tazza.backends.pytorch.group import Group


class RankCores(NamedTuple):
    """The machine that a rank runs on, and the cores that it may use there."""

    host: str  # never recorded
    cores: list[int]


class Rank(Replicas):
    """This process's replica, with the means to exchange values with the others."""

    def __init__(self, settings: RankSettings, target: Target, group: "Group", monitor: Monitor) -> None:
        from tazza.backends.memory import available_bytes

        self.settings, self.target, self.number, self._group, self._monitor = (
            settings,
            target,
            group.rank,
            group,
            monitor,
        )
        self.count = self.processes = group.ranks
        self.prefixes, self.library = [""], group.library
        everyone = self.gather([RankCores(_host(), affinity.cores())])
        here = [rank for rank, each in enumerate(everyone) if each.host == everyone[self.number].host]
        self.machines = len({each.host for each in everyone})
        allowed = [everyone[rank].cores for rank in here]
        self._cores = affinity.cores()
        self._cores_per_rank = min(len(_physical(set().union(*allowed))), quota.cpu_quota() or math.inf) / len(here)
        if not target.is_gpu:
            with contextlib.suppress(BadInput):  # there are too few to go round
                self._cores = affinity.divide(allowed)[here.index(self.number)]
        self._memory_bytes = available_bytes() // (len(here) + (0 in here))  # rank 0 also holds a net for itself alone
        self.meet()

    @contextlib.contextmanager
    def on_own_cores(self) -> Iterator[None]:
        """Confine this thread and those that it starts. Gloo's stay free, since confining them slows the exchanges."""
        before, confine = affinity.cores(), getattr(os, "sched_setaffinity", lambda *_: None)
        confine(0, self._cores)
        try:
            yield
        finally:
            confine(0, before)

    def has_cores_for(self, threads: int) -> bool:
        """Whether each of so many threads gets a physical core that no other rank computes on."""
        return threads <= min(self._cores_per_rank, len(_physical(self._cores)))

    def begin(self, stage: str, long: bool = False) -> None:
        """Begin a stage, which must end within the timeout, or a multiple of it if it is `long`."""
        self._monitor.start_stage(stage, self.settings.timeout_seconds * (LONG_STAGE if long else 1))

    def meet(self) -> None:
        """Wait until every rank has called this."""
        self._group.meet()

    def gather(self, own: Sequence[Item]) -> list[Item]:
        return [item for items in self._group.gather(list(own)) for item in items]

    def total(self, own: Sequence[Any]) -> Sequence[Any]:
        return list(map(self._group.total, own))

    def workspace(self, target: Target, kept_back_bytes: int) -> "tazza.Workspace":
        """A workspace within this rank's share of the memory. Each rank would otherwise count on all that is free."""
        from tazza.backends.memory import available_bytes

        if kept_back_bytes > (share := self._memory_bytes):
            sizes = f"{kept_back_bytes / 1e9:,.1f} GB of memory, but each rank has only {share / 1e9:,.1f} GB"
            raise BadInput(f"the data and the check of the result need {sizes}; choose smaller sizes or fewer ranks")
        return target.workspace(kept_back_bytes + max(available_bytes() - share, 0))

    def train(self, net: "tazza.Net", optimizer: "tazza.nn.Optimizer") -> "tazza.Net":
        from tazza import nn

        bucket_bytes = round(self.settings.bucket_mb * 1e6)
        return nn.data_parallel_rank(net, optimizer, self.number, self.count, bucket_bytes=bucket_bytes)


def _host() -> str:
    """An id of this machine. Containers on one machine have names of their own, but share its kernel's id."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text()
    except OSError:
        return platform.node()


def _physical(cores: Iterable[int]) -> set[str]:
    return set(map(affinity.physical, cores))


def own_target(target: Target, position: Position) -> Target:
    """The target with this rank's GPU, found without touching another's.

    It raises if torch or the device is missing.
    """
    if target.is_gpu:
        Target(target.backend).workspace()
        from tazza.backends.pytorch.group import gpu_count

        if 0 < (count := gpu_count()) < position.local_ranks:
            fix = "start fewer, or see CUDA_VISIBLE_DEVICES"
            raise BadInput(f"{position.local_ranks} ranks need a GPU each, and this machine shows {count}; {fix}")
        target = replace(target, device=f"cuda:{position.local_rank}")
    target.workspace()
    return target
