"""An endless supply of batches, through the engine's input queue."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tazza_bench.core.target import Target

if TYPE_CHECKING:
    import tazza


class Batch(NamedTuple):
    """A program and the inputs for one of its runs."""

    program: "tazza.Program"
    arrays: Mapping[str, Any]  # for the check
    resident: Mapping[str, Any]  # their copies on the device, which a step feeds

    @classmethod
    def of(cls, target: Target, workspace: "tazza.Workspace", program: "tazza.Program", **arrays: Any) -> "Batch":
        return cls(program, arrays, {name: target.resident(workspace, array) for name, array in arrays.items()})


def queued_step(batches: Sequence[Batch], per_step: int = 1) -> Callable[[], Batch]:
    """A step that dequeues, feeds and runs `per_step` batches, and gives the last. Each rejoins the queue."""
    import tazza

    queue: tazza.InputQueue[Batch] = tazza.InputQueue(len(batches))
    for batch in batches:
        queue.put(batch)

    def step() -> Batch:
        for _ in range(per_step):
            batch = queue.get()
            batch.program.feed(**batch.resident)
            batch.program.run()
            queue.put(batch)
        return batch

    return step
