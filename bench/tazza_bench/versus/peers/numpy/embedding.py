"""Position embeddings, written into one buffer."""

import functools

import numpy as np

from tazza_bench.versus.peers.formulas import waves
from tazza_bench.versus.peers.numpy.common import opened
from tazza_bench.versus.peers.task import Forms, Prepared, Task


def forms(task: Task) -> Forms:
    return {"into a buffer": functools.partial(opened, task, _prepare)}


def _prepare(task: Task) -> Prepared:
    size, steps = task.scenario.embedding_size, task.steps(lambda batch: np.array(batch["positions"]))
    out, table = np.empty(task.expected["embeddings"].shape, np.float32), np.array(task.weights.get("table"))
    rate, phase = waves(size)

    def look_up() -> None:
        table.take(next(steps)[0], 0, out, "clip")  # the default mode writes to a buffer first

    def compute() -> None:
        np.multiply(next(steps)[0].astype(np.float32)[..., None], rate, out=out)
        np.sin(np.add(out, phase, out=out), out=out)

    return Prepared(look_up if "table" in task.weights else compute, lambda: {"embeddings": out})
