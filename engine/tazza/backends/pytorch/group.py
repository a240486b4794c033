"""A process's place among the ranks: the group that its nets use, and a second one for the host's own talk."""

import os
import time
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from tazza.backends.pytorch.kernels.collectives import reaching_others, traffic
from tazza.errors import UsageError
from tazza.ir import Array

Item = TypeVar("Item")

ROLL_CALL = "roll-call"


def gpu_count() -> int:
    return int(torch.cuda.device_count())


class Group:
    """Joins torch.distributed's default group, through `file` or else through torchrun's variables.

    Every rank must call `meet`, `gather` and `total` in the same order. They run on Gloo, and leave a GPU idle.
    """

    def __init__(self, rank: int, ranks: int, device: str, timeout_seconds: float, file: Path | None = None) -> None:
        self.rank, self.ranks = rank, ranks
        self.library = "nccl" if device.startswith("cuda") else "gloo"
        if not dist.is_available() or not all(map(dist.is_backend_available, ("gloo", self.library))):
            raise UsageError(f"this build of torch cannot run ranks on {device}; install one with {self.library}")
        timeout = timedelta(seconds=timeout_seconds)
        with reaching_others():
            store = dist.FileStore(str(file), ranks) if file else next(dist.rendezvous("env://", timeout=timeout))[0]
            store.set_timeout(timeout)
            # torchrun keeps its store when it restarts the ranks.
            self._store = dist.PrefixStore(f"tazza/{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}", store)
            if self.library == "nccl":
                torch.cuda.set_device(device)
            dist.init_process_group(self.library, store=self._store, rank=rank, world_size=ranks, timeout=timeout)
            self._hosts = dist.new_group(backend="gloo", timeout=timeout)
            if self.library == "nccl":  # it connects at its first collective, which a graph's capture would not allow
                dist.all_reduce(torch.zeros(1, device=device))
                torch.cuda.synchronize(device)

    def meet(self) -> None:
        with traffic.collective():
            dist.all_reduce(torch.zeros(1), group=self._hosts)

    def gather(self, own: Item) -> list[Item]:
        items: list[Any] = [None] * self.ranks
        with traffic.collective():
            dist.all_gather_object(items, own, group=self._hosts)
        return items

    def total(self, own: Array) -> Array:
        summed = own.copy()
        with traffic.collective():
            dist.all_reduce(torch.from_numpy(summed), group=self._hosts)
        return summed

    def call_roll(self, seconds: float) -> list[int | None]:
        """How many collectives each rank has begun. None for one whose `answer_roll_call` does not come in time."""
        self._store.set(ROLL_CALL, "")
        time.sleep(seconds)
        keys = [f"{ROLL_CALL}/{rank}" for rank in range(self.ranks)]
        return [int(self._store.get(key)) if self._store.check([key]) else None for key in keys]

    def answer_roll_call(self) -> bool:
        """False if there is none."""
        if is_called := bool(self._store.check([ROLL_CALL])):
            self._store.set(f"{ROLL_CALL}/{self.rank}", str(traffic.begun))
        return is_called
