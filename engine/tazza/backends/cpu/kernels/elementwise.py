"""One generator for every elementwise operator: its formula is traced into the body of a vector loop."""

import functools
import hashlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tazza.backends.cpu import functions, launch, primitives
from tazza.backends.cpu.host import LANES
from tazza.backends.cpu.jit import Kernel
from tazza.backends.cpu.launch import Launch, binds, parts_for
from tazza.ir import Array, as_tuple
from tazza.ops.elementwise import Elementwise

TEMPLATE = """
def elementwise(task: Ints, addresses: Ints, numbers: Floats, size: int) -> None:
    {setup}
    start, stop = share(task, size, 16)
    for at in range(start, stop, LANES):
        count = stop - at
        {body}
"""


class _Source:
    """Stands in for a formula's `math`. Numbers become arguments, so other settings reuse the same kernel."""

    def __init__(self) -> None:
        self.setup: list[str] = []
        self.body: list[str] = []
        self.numbers: list[float] = []

    def assign(self, lines: list[str], expression: str) -> "_Name":
        name = f"v{len(self.setup) + len(self.body)}"
        lines.append(f"{name} = {expression}")
        return _Name(self, name)

    def text(self, operand: "_Name | float") -> str:
        if not isinstance(operand, _Name):
            self.numbers.append(operand)
            operand = self.assign(self.setup, f"splat(numbers[{len(self.numbers) - 1}])")
        return operand.text

    def __getattr__(self, function: str) -> Callable[..., "_Name"]:
        return lambda *operands: self.assign(self.body, f"{function}({', '.join(map(self.text, operands))})")


def _operator(pattern: str) -> Callable[["_Name", "_Name | float"], "_Name"]:
    return lambda a, b: a.source.assign(a.source.body, pattern.format(a=a.text, b=a.source.text(b)))


class _Name:
    def __init__(self, source: _Source, text: str) -> None:
        self.source, self.text = source, text

    __add__ = __radd__ = _operator("{a} + {b}")
    __mul__ = __rmul__ = _operator("{a} * {b}")
    __sub__, __rsub__ = _operator("{a} - {b}"), _operator("{b} - {a}")
    __truediv__, __rtruediv__ = _operator("{a} / {b}"), _operator("{b} / {a}")


@functools.lru_cache(maxsize=1024)
def _generate(op: Elementwise, is_single: tuple[bool, ...]) -> tuple[Kernel, Array]:
    """All inputs are loaded before any output is stored, so an output may share memory with an input."""
    source, operands = _Source(), []
    pointers = [
        source.assign(source.setup, f"floats_at(addresses[{k}])").text for k in range(len(is_single) + op.output_count)
    ]
    for pointer, single in zip(pointers, is_single, strict=False):
        if single:
            operands.append(source.assign(source.setup, f"splat({pointer}[0])"))
        else:
            operands.append(source.assign(source.body, f"load_first({pointer} + at, count)"))
    results = as_tuple(op.formula(source, *operands))
    for pointer, result in zip(pointers[len(is_single) :], results, strict=True):
        source.body.append(f"store_first({pointer} + at, {result.text}, count)")
    text = TEMPLATE.format(setup="\n    ".join(source.setup), body="\n        ".join(source.body))
    return _kernel(text), np.array(source.numbers, np.float32)


@functools.cache
def _kernel(text: str) -> Kernel:
    names: dict[str, Any] = {**vars(primitives), **vars(functions), "share": launch.share}
    exec(text, names)
    return Kernel(names["elementwise"], f"elementwise_{hashlib.sha256(text.encode()).hexdigest()[:16]}")


@binds(Elementwise)
def bind_elementwise(op: Elementwise, inputs: Sequence[Array], outputs: Sequence[Array], threads: int) -> Launch:
    size = outputs[0].size
    kernel, numbers = _generate(op, tuple(x.size != size for x in inputs))
    addresses = np.array([array.ctypes.data for array in (*inputs, *outputs)], np.int64)
    return Launch(kernel, [addresses, numbers, size], parts_for(2 * size * len(addresses) / LANES, threads))
