"""Makes a form of torch.compile from one of PyTorch's."""

import contextlib
from collections.abc import Callable, Iterator

import torch

from tazza_bench.versus.peers.pytorch import internals
from tazza_bench.versus.peers.pytorch.common import Function, form
from tazza_bench.versus.peers.task import Form, Prepared, Task

BACKEND = "inductor"
SPARE_GRAPHS = 8  # torch's own limit, which is allowed beyond a graph for each shape of batch

internals.load_compiler()


def compiled_form(task: Task, build: Callable[..., Prepared]) -> Form:
    """The form that `build` prepares when its `capture` is torch.compile."""

    @contextlib.contextmanager
    def opened() -> Iterator[Prepared]:
        torch.compiler.reset()
        with (
            internals.compiler_settings(not task.scenario.trains, len(task.batches) + SPARE_GRAPHS),
            form(task, build, capture=_compiled)() as prepared,
        ):
            yield prepared

    return opened


def _compiled(function: Function, *_: object) -> Function:
    """Compile a function as one graph. Failing that is an error, since part of it would be timed as eager code."""
    compiled: Function = torch.compile(function, backend=BACKEND, fullgraph=True, dynamic=False)
    return compiled
