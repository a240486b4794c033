"""Position embeddings. Every sinusoid is computed, as in the usual formula."""

import torch

from tazza_bench.versus.peers.formulas import waves
from tazza_bench.versus.peers.pytorch.common import Function, Tensor, arrays, form, tensor
from tazza_bench.versus.peers.pytorch.gpu import on_device
from tazza_bench.versus.peers.task import Forms, Prepared, Task


def forms(task: Task) -> Forms:
    return on_device(task, {"into a buffer": form(task, buffered)})


def buffered(task: Task) -> Prepared:
    """Write the embeddings into one buffer."""
    shape, (rate, phase) = task.expected["embeddings"].shape, map(tensor, waves(task.scenario.embedding_size))
    steps, out = task.steps(lambda batch: tensor(batch["positions"]).view(-1)), torch.empty(shape).flatten(0, 1)
    table = tensor(task.weights["table"]) if "table" in task.weights else None

    def look_up() -> None:
        torch.index_select(table, 0, next(steps)[0], out=out)

    def compute() -> None:
        torch.addcmul(phase, next(steps)[0].float().unsqueeze(1), rate, out=out).sin_()

    return Prepared(compute if table is None else look_up, lambda: arrays({"embeddings": out.view(shape)}))


def functional(task: Task, capture: Function) -> Prepared:
    """Give the embeddings as a new tensor, which a compiler can capture."""
    steps, (rate, phase) = (
        task.steps(lambda batch: tensor(batch["positions"])),
        map(tensor, waves(task.scenario.embedding_size)),
    )
    table, last = tensor(task.weights["table"]) if "table" in task.weights else None, dict[str, Tensor]()

    @capture
    def embed(positions: Tensor) -> Tensor:
        if table is None:
            return torch.sin(positions.float().unsqueeze(-1) * rate + phase)
        return torch.nn.functional.embedding(positions, table)

    def step() -> None:
        last.clear()  # so that the result reuses the memory of the one before, which is still in the cache
        last["embeddings"] = embed(next(steps)[0])

    return Prepared(step, lambda: arrays(last))
