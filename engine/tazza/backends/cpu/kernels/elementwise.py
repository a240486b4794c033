"""One generator for every elementwise operator: its formula is traced into the body of a vector loop."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tazza.backends.cpu.compiler import elementary, primitives
from tazza.backends.cpu.compiler.jit import Kernel
from tazza.backends.cpu.compiler.processor import LANES
from tazza.backends.cpu.lowering.broadcasts import MAX_AXES, Axis, merged_axes
from tazza.backends.cpu.runtime import launch
from tazza.backends.cpu.runtime.launch import Launch, binds, parts_for
from tazza.ir import Array, as_tuple
from tazza.ops.elementwise import Elementwise

# Rough costs for each vector, for `parts_for`. The second kind call the C library for each lane.
FUNCTION_CYCLES = dict.fromkeys(["erf", "exponential", "normal_cdf", "sigmoid", "tanh"], 14)
FUNCTION_CYCLES |= dict.fromkeys(["cos", "logarithm", "power", "sin"], 20 * LANES)

WHOLE = """
def elementwise(task: Ints, addresses: Ints, numbers: Floats, size: int) -> None:
    {setup}
    {place}
    start, stop = task_range(task, size, 16)
    for at in range(start, stop, LANES):
        count = stop - at
        {body}
"""
# For operands that are repeated along some axes. Each address is followed by its strides over blocks and over rows.
BY_ROWS = """
def elementwise(task: Ints, addresses: Ints, numbers: Floats, blocks: int, rows: int, width: int) -> None:
    {setup}
    start, stop = task_range(task, blocks * rows, 1)
    block, row = start // rows, start % rows
    for _ in range(start, stop):
        {place}
        for at in range(0, width, LANES):
            count = width - at
            {body}
        block, row = (block + 1, 0) if row + 1 == rows else (block, row + 1)
"""


class _Source:
    """Stands in for a formula's `math`. Numbers become arguments, so other settings reuse the same kernel."""

    def __init__(self) -> None:
        self.setup: list[str] = []
        self.place: list[str] = []
        self.body: list[str] = []
        self.numbers: list[float] = []
        self.functions: list[str] = []

    def assign(self, lines: list[str], expression: str) -> "_Name":
        name = f"v{len(self.setup) + len(self.place) + len(self.body)}"
        lines.append(f"{name} = {expression}")
        return _Name(self, name)

    def text(self, operand: "_Name | float") -> str:
        if not isinstance(operand, _Name):
            self.numbers.append(operand)
            operand = self.assign(self.setup, f"splat(numbers[{len(self.numbers) - 1}])")
        return operand.text

    def __getattr__(self, function: str) -> Callable[..., "_Name"]:
        def call(*operands: "_Name | float") -> "_Name":
            self.functions.append(function)
            return self.assign(self.body, f"{function}({', '.join(map(self.text, operands))})")

        return call


def _operator(pattern: str) -> Callable[["_Name", "_Name | float"], "_Name"]:
    return lambda a, b: a.source.assign(a.source.body, pattern.format(a=a.text, b=a.source.text(b)))


class _Name:
    """A variable of the generated kernel. Arithmetic on it appends a line to the source."""

    def __init__(self, source: _Source, text: str) -> None:
        self.source, self.text = source, text

    __add__ = __radd__ = _operator("{a} + {b}")
    __mul__ = __rmul__ = _operator("{a} * {b}")
    __sub__, __rsub__ = _operator("{a} - {b}"), _operator("{b} - {a}")
    __truediv__, __rtruediv__ = _operator("{a} / {b}"), _operator("{b} / {a}")

    def __neg__(self) -> "_Name":
        return self * -1.0  # 0 - x would lose the sign of a zero


@functools.lru_cache(maxsize=1024)
def generate(op: Elementwise, is_single: tuple[bool, ...], by_rows: bool) -> tuple[Kernel, Array]:
    """Trace a formula, and return its kernel and the numbers to pass to it. `is_single` marks the repeated inputs.

    All inputs are loaded before any output is stored, so an output may share memory with an input.
    """
    source, operands = _Source(), []
    address = (
        "addresses[{0} * 3] + block * addresses[{0} * 3 + 1] + row * addresses[{0} * 3 + 2]"
        if by_rows
        else "addresses[{0}]"
    )
    pointers = [
        source.assign(source.place, f"floats_at({address.format(k)})").text
        for k in range(len(is_single) + op.output_count)
    ]
    for pointer, single in zip(pointers, is_single, strict=False):
        if single:
            operands.append(source.assign(source.place, f"splat({pointer}[0])"))
        else:
            operands.append(source.assign(source.body, f"load_first({pointer} + at, count)"))
    results = as_tuple(op.formula(source, *operands))
    for pointer, result in zip(pointers[len(is_single) :], results, strict=True):
        source.body.append(f"store_first({pointer} + at, {result.text}, count)")
    lines = [f"\n{'    ' * depth}" for depth in ((1, 2, 3) if by_rows else (1, 1, 2))]
    setup, place, body = map(str.join, lines, (source.setup, source.place, source.body))
    text = (BY_ROWS if by_rows else WHOLE).format(setup=setup, place=place, body=body)
    return _kernel(text), np.array(source.numbers, np.float32)


@functools.cache
def _kernel(text: str) -> Kernel:
    names: dict[str, Any] = {**vars(primitives), **vars(elementary), "task_range": launch.task_range}
    exec(text, names)
    return Kernel(names["elementwise"], f"elementwise_{hashlib.sha256(text.encode()).hexdigest()[:16]}")


@functools.lru_cache(maxsize=1024)
def _function_cycles(op: Elementwise, arity: int) -> int:
    """Estimate what a formula's elementary functions cost for each vector."""
    source = _Source()
    op.formula(source, *[_Name(source, "x")] * arity)
    return sum(FUNCTION_CYCLES.get(function, 0) for function in source.functions)


@binds(Elementwise)
def bind_elementwise(op: Elementwise, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    arrays, size = [*inputs, *outputs], outputs[0].size
    cycles = 2 * sum(array.size == size for array in arrays) + _function_cycles(op, len(inputs))
    parts = parts_for(cycles * size / LANES, threads)
    if all(x.size in (1, size) for x in inputs):
        kernel, numbers = generate(op, tuple(x.size != size for x in inputs), by_rows=False)
        return Launch(kernel, [np.array([array.ctypes.data for array in arrays], np.int64), numbers, size], parts)
    axes = [Axis(1, (False,) * len(arrays)), *merged_axes(outputs[0].shape, [array.shape for array in arrays])][
        -MAX_AXES:
    ]
    sizes = [size for size, _ in axes]
    views = [
        np.broadcast_to(array.reshape([size if varies[k] else 1 for size, varies in axes]), sizes)
        for k, array in enumerate(arrays)
    ]
    kernel, numbers = generate(op, tuple(not view.strides[2] for view in views[: len(inputs)]), by_rows=True)
    addresses = np.array([(view.ctypes.data, *view.strides[:2]) for view in views], np.int64)
    return Launch(kernel, [addresses, numbers, *sizes], parts)
