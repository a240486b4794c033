"""What NumPy's forms share."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from tazza_bench.versus.peers import tuning
from tazza_bench.versus.peers.task import Array, Forms, Prepared, Task


def both_layouts(task: Task, prepare: Callable[[Task, bool], Prepared]) -> Forms:
    """A form for each order of the weights in memory, since either can be the quicker one."""
    layouts = {"weights as given": False, "weights transposed": True}
    return {name: functools.partial(opened, task, prepare, transposed) for name, transposed in layouts.items()}


@contextlib.contextmanager
def opened(task: Task, build: Callable[..., Prepared], *options: Any) -> Iterator[Prepared]:
    """Prepare a form, and hold NumPy's BLAS to the task's threads while it is timed."""
    with tuning.subnormals_as_zero(), threadpool_limits(task.threads):
        yield build(task, *options)


def right_operand(w: Array, transposed: bool) -> Array:
    """A copy of `w.T`, with its rows or its columns adjacent in memory."""
    return np.array(w.T, order="C" if transposed else "F")


def sigmoid(x: Array) -> Array:
    x *= 0.5
    np.tanh(x, out=x)
    x += 1
    x *= 0.5
    return x


def softmax(x: Array) -> Array:
    x -= x.max(1, keepdims=True)
    np.exp(x, out=x)
    x *= 1 / x.sum(1, keepdims=True)
    return x
