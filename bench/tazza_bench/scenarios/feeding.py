"""An endless supply of batches, through the engine's input queue."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import tazza

Batch = tuple["tazza.Program", Mapping[str, Any]]


def queued_step(batches: Sequence[Batch], per_step: int = 1) -> Callable[[], Batch]:
    """A step that dequeues, feeds and runs `per_step` batches, and gives the last. Each rejoins the queue."""
    import tazza

    queue: tazza.InputQueue[Batch] = tazza.InputQueue(len(batches))
    for batch in batches:
        queue.put(batch)

    def step() -> Batch:
        for _ in range(per_step):
            program, arrays = batch = queue.get()
            program.feed(**arrays)
            program.run()
            queue.put(batch)
        return batch

    return step
