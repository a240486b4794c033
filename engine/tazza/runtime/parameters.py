"""A workspace's parameters. One that programs read only packed is kept only packed, so that it takes memory once."""

import zlib
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from tazza.backends.memory import Memory, Storage, require_fit
from tazza.errors import ShapeError, UsageError, require_choice
from tazza.ir import Array, CopyOf, Given, Parameter
from tazza.passes.hoist import Derived

Packer = Callable[[Derived, Mapping[str, Storage]], None]  # computes a tensor, given it and its source by name


class Kept(NamedTuple):
    """`tensor` holds the parameter, or else its `form`."""

    op: Parameter
    tensor: Storage
    form: Derived | None = None


class Parameters:
    def __init__(self, memory: Memory, seed: int, pack: Packer) -> None:
        self._memory, self._seed, self._pack = memory, seed, pack
        self.kept: dict[str, Kept] = {}

    def tensors(self) -> dict[str, Storage]:
        """By the name of what each holds."""
        return {(kept.form or kept.op).name: kept.tensor for kept in self.kept.values()}

    def require_agreement(self, ops: Iterable[Parameter]) -> None:
        for op in ops:
            name, known = op.name, self.kept[op.name].op if op.name in self.kept else op
            if known.type != op.type:
                raise ShapeError(f"{name!r} is {known.type} in this workspace but {op.type} in the net; rename one")
            if isinstance(known.init, Given) and known.init.contradicts(op.init):
                raise UsageError(f"another net in this workspace gave {name!r} other values; use a workspace for each")

    def filled(self, op: Parameter, form: Derived | None, value: ArrayLike) -> Kept:
        kept = Kept(op, self._memory.tensor((form or op).type), form)
        self._store(kept, value)
        return kept

    def first_value(self, op: Parameter) -> Storage:
        if isinstance(op.init, CopyOf):
            return self.value(op.init.name)
        rng = np.random.default_rng([self._seed, zlib.crc32(op.name.encode())])
        value = np.asarray(op.init(op.type.shape, rng)) if op.init else np.zeros((), op.type.dtype)
        return value if value.shape else np.broadcast_to(value, op.type.shape)

    def value(self, name: str) -> Storage:
        """In its own shape, and not always a copy."""
        _, tensor, form = self._find(name)
        return form.recover(tensor) if form else tensor

    def write(self, name: str, value: ArrayLike) -> None:
        self._store(self._find(name), value)

    def _find(self, name: str) -> Kept:
        require_choice("parameter", name, self.kept)
        return self.kept[name]

    def _store(self, kept: Kept, value: ArrayLike) -> None:
        op, tensor, form = kept
        if form:
            array: Array = np.asarray(value)
            require_fit(op.name, array.shape, array, op.type)
            self._pack(form, {op.name: np.require(array, op.type.dtype, ["C", "A"]), form.name: tensor})
        else:
            self._memory.store(op.name, value, tensor)
