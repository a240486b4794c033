"""The shapes of a model's inputs, from what the file declares and what the caller asks for."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from onnx import ValueInfoProto

from tazza.errors import ModelError, UsageError, require_choice
from tazza.formats.onnx.files import dtype_of
from tazza.formats.onnx.limits import Unsupported, check_size, shown
from tazza.ir import Shape, Value, input, tensor_type

Size = int | str  # a symbol, or "" for a size that has no name


class Sizes:
    """The batch is any symbol with "batch" in its name or, in an input without one, a symbolic first size.

    If no input has either, the first input's first size is a fixed batch. The graph is then read at that size, and
    `resized` is the one that the caller wants instead.
    """

    def __init__(self, inputs: Sequence[ValueInfoProto], batch_size: int | None, shapes: Mapping[str, Sequence[int]]):
        self._declared = {x.name: _declared(x) for x in inputs}
        self._shapes = {name: tensor_type(shape).shape for name, shape in shapes.items()}
        self._symbols: dict[Size, int] = {}
        self._batch_size = batch_size
        known = [shape for shape in self._declared.values() if shape]
        is_fixed = known and None not in self._declared.values() and not any(map(_batch_axes, known))
        self.fixed_batch = int(known[0][0]) if is_fixed else None
        for name, shape in self._shapes.items():
            require_choice("input", name, self._declared)
            self._bind(name, shape)
        if self._batch_size and not known and None not in self._declared.values():
            self.fixed_batch = 1

    @property
    def resized(self) -> int | None:
        return self._batch_size if self.fixed_batch not in (None, self._batch_size) else None

    def has_fixed_batch(self, name: str) -> bool:
        return (self._declared[name] or [])[:1] == [self.fixed_batch]

    def input(self, info: ValueInfoProto) -> Value:
        if info.type.WhichOneof("value") not in ("tensor_type", None):
            raise Unsupported("that are not tensors")
        dtype, shape = dtype_of(info.type.tensor_type.elem_type), self._shape(info.name)
        check_size(f"the input {shown(info.name)}", shape, dtype.itemsize)
        return input(info.name, shape, dtype)

    def _bind(self, name: str, shape: Shape) -> None:
        declared = self._declared[name]
        if declared is None:
            return
        wrong = UsageError(
            f"the input {shown(name)} is {_written(declared)}, so it cannot have the shape {list(shape)}"
        )
        if len(declared) != len(shape):
            raise wrong
        batch_axes = [0] if self.has_fixed_batch(name) else _batch_axes(declared)
        for axis, (size, given) in enumerate(zip(declared, shape, strict=True)):
            if axis in batch_axes and self._batch_size is None:
                self._batch_size = given
            elif axis in batch_axes and given != self._batch_size:
                raise UsageError(f"the shape of {shown(name)} has a batch of {given}, not {self._batch_size}; give one")
            elif isinstance(size, int) and axis not in batch_axes and size != given:
                raise wrong
            if isinstance(size, str) and size and self._symbols.setdefault(size, given) != given:
                raise UsageError(f"the size {shown(size)} cannot be both {self._symbols[size]} and {given}")

    def _shape(self, name: str) -> Shape:
        declared, given = self._declared[name], self._shapes.get(name)
        if given is not None:
            return (self.fixed_batch or 0, *given[1:]) if self.has_fixed_batch(name) else given
        if declared is None:
            raise ModelError(f"the file gives no shape for the input {shown(name)}; give one in `shapes`")
        batch = dict.fromkeys(_batch_axes(declared), self._batch_size or 1)
        sizes: list[Any] = [self._symbols.get(size, batch.get(axis, size)) for axis, size in enumerate(declared)]
        if not all(isinstance(size, int) for size in sizes):
            raise ModelError(f"the input {shown(name)} is {_written(declared)}; give its full shape in `shapes`")
        return tuple(sizes)


def _declared(info: ValueInfoProto) -> list[Size] | None:
    if not info.type.tensor_type.HasField("shape"):
        return None
    dims = info.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in dims]


def _batch_axes(shape: Sequence[Size]) -> list[int]:
    named = [axis for axis, size in enumerate(shape) if isinstance(size, str) and re.search("batch", size, re.I)]
    return named or [0] * any(isinstance(size, str) for size in shape[:1])


def _written(shape: Sequence[Size]) -> str:
    return f"[{', '.join(str(size) if isinstance(size, int) else shown(size) if size else '?' for size in shape)}]"
