"""The shapes of a model's inputs, from what the file declares and what the caller asks for."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnx import ValueInfoProto

from tazza.errors import ModelError, UsageError, require_choice
from tazza.formats.onnx.files import dtype_of
from tazza.formats.onnx.limits import Unsupported, check_size, shown
from tazza.ir import Shape, Value, input, tensor_type

Size = int | str  # a symbol, or "" for a size that has no name


class Sizes:
    """The batch is any symbol with "batch" in its name or, in an input without one, a symbol that only comes first.

    If no input has either, the first input's first size is a fixed batch. The graph is then read at that size, and
    `resized` is the one that the caller wants instead.
    """

    def __init__(self, inputs: Sequence[ValueInfoProto], batch_size: int | None, shapes: Mapping[str, Sequence[int]]):
        self._shapes = {name: tensor_type(shape).shape for name, shape in shapes.items()}
        self._declared: dict[str, list[Size]] = {name: [""] * len(shape) for name, shape in self._shapes.items()}
        self._declared |= {x.name: _declared(x) for x in inputs if x.type.tensor_type.HasField("shape")}
        self._later = {size for shape in self._declared.values() for size in shape[1:] if size}
        self._symbols: dict[Size, int] = {}
        self._batch_size = batch_size
        declared = [self._declared.get(x.name, []) for x in inputs]
        self.fixed_batch: int | None = None
        if not any(map(self._batch_axes, declared)):
            self.fixed_batch = next((shape[0] for shape in declared if shape and isinstance(shape[0], int)), 1)
        for name, shape in self._shapes.items():
            require_choice("input", name, [x.name for x in inputs])
            self._bind(name, shape)

    @property
    def resized(self) -> int | None:
        return self._batch_size if self.fixed_batch not in (None, self._batch_size) else None

    def has_fixed_batch(self, name: str) -> bool:
        return self._declared[name][:1] == [self.fixed_batch]

    def input(self, info: ValueInfoProto) -> Value:
        if info.type.WhichOneof("value") not in ("tensor_type", None):
            raise Unsupported("that are not tensors")
        dtype, shape = dtype_of(info.type.tensor_type.elem_type), self.shape(info.name)
        check_size(f"the input {shown(info.name)}", shape, dtype.itemsize)
        return input(info.name, shape, dtype)

    def _batch_axes(self, shape: Sequence[Size]) -> list[int]:
        named = [axis for axis, size in enumerate(shape) if "batch" in str(size).lower()]
        return named or [0 for size in shape[:1] if isinstance(size, str) and size not in self._later]

    def _bind(self, name: str, shape: Shape) -> None:
        declared = self._declared[name]
        wrong = f"the input {shown(name)} is {_written(declared)}, so it cannot have the shape {list(shape)}"
        if len(declared) != len(shape):
            raise UsageError(wrong)
        batch_axes = [0] if self.has_fixed_batch(name) else self._batch_axes(declared)
        for axis, (size, given) in enumerate(zip(declared, shape, strict=True)):
            if axis in batch_axes and self._batch_size is None:
                self._batch_size = given
            elif axis in batch_axes and given != self._batch_size:
                raise UsageError(f"the shape of {shown(name)} has a batch of {given}, not {self._batch_size}; give one")
            elif isinstance(size, int) and axis not in batch_axes and size != given:
                raise UsageError(wrong)
            if isinstance(size, str) and size and self._symbols.setdefault(size, given) != given:
                raise UsageError(f"the size {shown(size)} cannot be both {self._symbols[size]} and {given}")

    def shape(self, name: str) -> Shape:
        if name not in self._declared:
            raise ModelError(f"the file gives no shape for the input {shown(name)}; give one in `shapes`")
        declared, given = self._declared[name], self._shapes.get(name)
        if given is not None:
            return (int(declared[0]), *given[1:]) if self.has_fixed_batch(name) else given
        batch = dict.fromkeys(self._batch_axes(declared), self._batch_size or 1)
        sizes: list[Any] = [self._symbols.get(size, batch.get(axis, size)) for axis, size in enumerate(declared)]
        if not all(isinstance(size, int) for size in sizes):
            raise ModelError(f"the input {shown(name)} is {_written(declared)}; give its full shape in `shapes`")
        return tuple(sizes)


def _declared(info: ValueInfoProto) -> list[Size]:
    dims = info.type.tensor_type.shape.dim
    return [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param for dim in dims]


def _written(shape: Sequence[Size]) -> str:
    return f"[{', '.join(str(size) if isinstance(size, int) else shown(size) if size else '?' for size in shape)}]"
