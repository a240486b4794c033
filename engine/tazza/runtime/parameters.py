"""A workspace's parameters, each of which takes memory once if it can.

One that programs read only packed is kept only packed. And until it changes, a loaded net reads its first value here.
"""

import weakref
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

    @property
    def recover(self) -> Callable[[Storage], Storage]:
        """The function from `tensor` to the parameter in its own shape, which is not always a copy."""
        return self.form.recover if self.form else lambda tensor: tensor


class Parameters:
    def __init__(self, memory: Memory, seed: int, pack: Packer) -> None:
        self._memory, self._seed, self._pack = memory, seed, pack
        self.kept: dict[str, Kept] = {}
        # For each parameter that still has the first value of a loaded net, the `Given`s that may read it here.
        self._guests: dict[str, weakref.WeakSet[Given]] = {}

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

    def create(self, op: Parameter, form: Derived | None, value: ArrayLike, is_updated: bool) -> None:
        """Add a parameter with its first value."""
        self.kept[op.name] = kept = self.filled(op, form, value)
        if isinstance(op.init, Given) and op.init.can_move and isinstance(kept.tensor, np.ndarray) and not is_updated:
            self._guests[op.name] = weakref.WeakSet()
            self.share(op)

    def share(self, op: Parameter) -> None:
        """Let a net that agrees with this workspace drop its first value of a parameter, if that is still here."""
        if op.name in self._guests and isinstance(op.init, Given) and op.init.can_move:
            kept = self.kept[op.name]
            self._guests[op.name].add(op.init)
            op.init.move_into(kept.tensor, kept.recover)

    def stop_sharing(self, name: str) -> None:
        """Give the nets their own first values again. It must be called before a parameter can change."""
        for given in self._guests.pop(name, ()):
            given.move_out_of(self.kept[name].tensor)

    def replace(self, kept: Kept) -> None:
        """Hold a parameter in another tensor. The old one is free to change."""
        self.kept[kept.op.name] = kept
        for given in self._guests.get(kept.op.name, ()):
            given.move_into(kept.tensor, kept.recover)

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
        kept = self._find(name)
        return kept.recover(kept.tensor)

    def write(self, name: str, value: ArrayLike) -> None:
        self.stop_sharing(name)
        self._store(self._find(name), value)

    def changeable(self) -> list[Parameter]:
        """The parameters that may no longer have their first values."""
        return [kept.op for name, kept in self.kept.items() if name not in self._guests]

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
