"""Where a training scenario's replicas live. The scenario builds, feeds and checks those that are in its process."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

from tazza_bench.core.checks import WrongResult
from tazza_bench.core.scenario import Scenario, Workload
from tazza_bench.core.target import Target
from tazza_gate.system.errors import BadInput

if TYPE_CHECKING:
    from numpy.random import Generator

    import tazza

Item = TypeVar("Item")


class Replicas:
    """The replicas of a run. In this base class, all are in one process, where their names start with `prefixes`."""

    processes = 1

    def __init__(self, count: int) -> None:
        self.count, self.prefixes = count, [f"replica_{number}/" for number in range(count)]

    def workspace(self, target: Target, kept_back_bytes: int) -> "tazza.Workspace":
        return target.workspace(kept_back_bytes)

    def train(self, net: "tazza.Net", optimizer: "tazza.nn.Optimizer") -> "tazza.Net":
        from tazza import nn

        return nn.data_parallel(net, optimizer, self.count)

    def gather(self, own: Sequence[Item]) -> list[Item]:
        """The items of all the processes, in order. Every process must call this and `total` at the same points."""
        return list(own)

    def total(self, own: Sequence[Any]) -> Sequence[Any]:
        """Each array, summed over the processes."""
        return own

    def check_everywhere(self, comparisons: Callable[[], None]) -> None:
        """Run the comparisons, and raise a wrong result of any process in all of them, so that they stay in step."""
        try:
            comparisons()
        except WrongResult as error:
            errors = self.gather([str(error)])
        else:
            errors = self.gather([])
        if errors:
            raise WrongResult(errors[0])

    def require_identical(self, workspace: "tazza.Workspace", names: Sequence[str]) -> None:
        if self.count == 1:
            return
        own = [[hashlib.sha256(workspace.read(at + name).data).digest() for name in names] for at in self.prefixes]
        first, *others = self.gather(own)
        for number, digests in enumerate(others, 1):
            for name, digest, expected in zip(names, digests, first, strict=True):
                if digest != expected:
                    raise WrongResult(f"{name} of replica {number} has drifted from that of replica 0")


class SingleReplica(Replicas):
    """A plain training net, whose names have no prefix."""

    def __init__(self) -> None:
        self.count, self.prefixes = 1, [""]

    def train(self, net: "tazza.Net", optimizer: "tazza.nn.Optimizer") -> "tazza.Net":
        from tazza import nn

        return nn.train(net, optimizer)


@dataclass(frozen=True)
class Replicated(Scenario):
    """A scenario with the flag `num_gpus`. On the pytorch backend, each replica is a process."""

    if TYPE_CHECKING:  # as a field here, it would come before the subclass's own

        @property
        def num_gpus(self) -> int: ...

    @property
    def trains(self) -> bool:
        return True

    @property
    def replica_count(self) -> int:
        return self.num_gpus if self.trains else 1

    def with_replicas(self, count: int) -> Self:
        return replace(self, num_gpus=count)  # type: ignore[call-arg]

    def obstacle(self, target: Target) -> str | None:
        if target.backend == "pytorch" and self.replica_count > 1:
            return f"on the pytorch backend, {self.replica_count} replicas are processes, which only `tazza run` starts"
        return None

    def prepare(self, target: Target, rng: "Generator") -> Workload:
        if obstacle := self.obstacle(target):  # they would take turns on one device
            raise BadInput(obstacle)
        return self.prepare_replicas(target, rng, self.in_one_process())

    def in_one_process(self) -> Replicas:
        return Replicas(self.replica_count)

    def prepare_replicas(self, target: Target, rng: "Generator", replicas: Replicas) -> Workload:
        """Prepare this process's replicas.

        The items and FLOPs are those of all replicas, and the memory is this process's.
        """
        raise NotImplementedError
