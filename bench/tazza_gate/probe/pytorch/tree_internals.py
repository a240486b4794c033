"""Records operators and allocations with PyTorch's profiler, and reads its tree of events.

A dispatch mode would tell the same, but it turns off compiled code and fused layers. The profiler changes neither.
"""

from __future__ import annotations

import bisect
import os
from typing import Any, Iterator, NamedTuple, Tuple

Address = Tuple[str, int]  # a device, and a place in its memory

REGION = "Torch-Compiled Region"
COMPILED = (REGION, "CompiledFunction", "## Call CompiledFxGraph")
NOT_OPERATORS = ("autograd::", "torch::", "profiler::")
CALL = "tazza: the call"


class Allocation(NamedTuple):
    time_ns: int
    address: Address
    size: int  # negative where it is freed
    is_in_call: bool


class Operator:
    """One call of an operator, with those that it called."""

    def __init__(self, event: Any, recording: Recording) -> None:
        self.name: str = event.name
        self.inner: list[Operator] = []
        self._event, self._recording = event, recording

    @property
    def has_autograd(self) -> bool:
        return bool(self._event.extra_fields.sequence_number >= 0)

    @property
    def middle_ns(self) -> int:
        return int(self._event.start_time_ns + self._event.end_time_ns) // 2

    def arguments(self) -> list[Any] | None:
        """With each tensor's shape in its place. None if a tensor is sparse or nested, where that tells too little."""
        inputs = self._event.extra_fields.inputs
        if not all(map(_is_dense, filter(_is_tensor, inputs))):
            return None
        values = self._recording.values(self._event) if "conv" in self.name else inputs
        return [each.sizes if _is_tensor(each) else value for each, value in zip(inputs, values)]

    def storages(self) -> Iterator[tuple[Address, int]]:
        """Where its dense inputs lie, and the bytes that each spans."""
        for given in self._event.extra_fields.inputs:
            for each in given if isinstance(given, list) else [given]:
                if _is_tensor(each) and _is_dense(each) and each.storage_data_ptr and all(each.sizes):
                    items = 1 + sum((size - 1) * stride for size, stride in zip(each.sizes, each.strides))
                    yield (str(each.device), each.storage_data_ptr), items * each.dtype.itemsize


class Recording:
    """Runs the profiler while it is entered. Operators and regions count only if they ran within `call`."""

    def __init__(self, torch: Any) -> None:
        self.call = torch.autograd.profiler.record_function(CALL)
        self.operators: list[Operator] = []  # the outermost
        self.allocations: list[Allocation] = []  # in their order
        self.compiled_regions = 0
        self.is_compiled = False  # some of the work ran in generated kernels
        self.was_replaced = False  # by a profiler that the call started itself
        self._torch = torch
        self._profiler = torch.autograd.profiler.profile(record_shapes=True, profile_memory=True, use_kineto=True)
        self._by_id: dict[int, Any] = {}

    def __enter__(self) -> Recording:
        os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # or it prints at each start and stop
        self._profiler.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.was_replaced = not is_profiling(self._torch)
        if not self.was_replaced:
            self._profiler.__exit__(None, None, None)

    def events(self) -> list[Any]:
        """The profiler's own, without their tree."""
        return list(self._profiler.kineto_results.events())

    def read(self) -> None:
        """Fill in the operators, the allocations and the regions."""
        roots = self._profiler.kineto_results.experimental_event_tree()
        edges = sorted(edge for each in roots if each.name == CALL for edge in (each.start_time_ns, each.end_time_ns))
        waiting: list[tuple[Any, Operator | None]] = [(each, None) for each in reversed(roots)]
        while waiting:
            event, parent = waiting.pop()
            name, time_ns = event.name, event.start_time_ns
            is_in_call = (
                bisect.bisect(edges, time_ns) % 2 == 1
            )  # by time, since a GPU's backward pass has its own thread
            if name == "[memory]":
                fields = event.extra_fields
                address = str(fields.device), fields.ptr
                self.allocations.append(Allocation(time_ns, address, fields.alloc_size, is_in_call))
                continue
            if is_in_call and _is_operator(event):
                siblings, parent = parent.inner if parent else self.operators, Operator(event, self)
                siblings.append(parent)
            elif is_in_call and name.startswith(REGION):
                self.compiled_regions += 1
            self.is_compiled |= is_in_call and name.startswith(COMPILED)
            waiting += [(each, parent) for each in reversed(event.children)]
        self.allocations.sort(key=lambda each: each.time_ns)

    def values(self, event: Any) -> list[Any]:
        """An operator's arguments that are no tensors. The tree lacks those that are lists of numbers."""
        if not self._by_id:
            self._by_id = {each.correlation_id(): each for each in self.events() if "conv" in each.name()}
        return list(self._by_id[event.correlation_id].concrete_inputs())


def is_profiling(torch: Any) -> bool:
    return bool(torch.autograd._profiler_enabled())


def _is_operator(event: Any) -> bool:
    return (
        "::" in event.name and not event.name.startswith(NOT_OPERATORS) and event.extra_fields.scope.name == "FUNCTION"
    )


def _is_tensor(value: Any) -> bool:
    return hasattr(value, "storage_data_ptr")


def _is_dense(tensor: Any) -> bool:
    return str(tensor.layout) == "torch.strided" and len(tensor.sizes) == len(tensor.strides)
