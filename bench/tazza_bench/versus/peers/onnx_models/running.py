"""What a runtime gives, and the form that runs a model on it."""

import contextlib
import math
import tempfile
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Protocol

import numpy as np

from tazza.backends.memory import allocate
from tazza_bench.versus.peers import tuning
from tazza_bench.versus.peers.task import Array, Arrays, Form, Prepared, Task


class Model(Protocol):
    """A model that a runtime has read."""

    @property
    def types(self) -> Mapping[str, Any]:
        """NumPy's types of its inputs and outputs."""

    def bound(self, inputs: Arrays, outputs: Arrays) -> Callable[[], object]:
        """A call that runs the model on these arrays and writes into those, without copying either."""


class Loader(Protocol):
    """A runtime's class of models."""

    has_microsoft_kernels: bool  # for the operators of the domain com.microsoft
    takes_named_sizes: bool  # or else it takes its shapes from the arrays

    def __call__(self, path: str, task: Task) -> Model: ...


Source = Callable[[], str | bytes | Array]  # gives a model's path or its bytes


def form(load: Loader, task: Task, source: Source, prepare: Callable[[Task, Model], Prepared] | None = None) -> Form:
    """The form that runs a model. Without `prepare`, its inputs and outputs have the names of the task's."""

    @contextlib.contextmanager
    def opened() -> Iterator[Prepared]:
        with tuning.subnormals_as_zero():
            yield (prepare or _by_names)(task, _loaded(load, task, source()))

    return opened


def zeros(shape: tuple[int, ...], dtype: Any = np.float32) -> Array:
    """An array that starts on a cache line, as a runtime's own tensors do."""
    return allocate(math.prod(shape) * np.dtype(dtype).itemsize).view(dtype).reshape(shape)


def copy(array: Array, dtype: Any = None) -> Array:
    """A copy that starts on a cache line."""
    result = zeros(array.shape, dtype or array.dtype)
    result[...] = array
    return result


def _loaded(load: Loader, task: Task, model: str | bytes | Array) -> Model:
    """Read a model from a file. A runtime keeps bytes that it is given, and they would count as its memory."""
    if isinstance(model, str):
        return load(model, task)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        file.write(model)
        file.flush()
        return load(file.name, task)


def _by_names(task: Task, model: Model) -> Prepared:
    outputs = {name: zeros(array.shape, model.types[name]) for name, array in task.expected.items()}
    steps = task.steps(lambda batch: model.bound({x: copy(batch[x], model.types[x]) for x in batch}, outputs))
    return Prepared(lambda: next(steps)[0](), lambda: outputs)
