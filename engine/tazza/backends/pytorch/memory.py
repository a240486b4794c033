"""A workspace's tensors on a torch device."""

import sys
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tazza.backends import memory as host
from tazza.backends.pytorch.cuda import Gpu
from tazza.backends.pytorch.device import Device, enough_memory
from tazza.backends.pytorch.slots import TORCH_TYPES, Cell, Slot
from tazza.errors import RangeError, ShapeError, UsageError
from tazza.ir import INT64, Array, TensorType


@dataclass
class ArenaSize:
    """Stands for an arena in the workspace's accounts. Torch's allocator holds the memory."""

    nbytes: int


@dataclass(frozen=True, eq=False)
class Resident:
    """The caller's data on the device. Its extremes stay on the host, to tell whether it fits another type."""

    tensor: Tensor
    extremes: Array


class TorchMemory(NamedTuple):
    device: Device
    gpu: Gpu | None

    def available_bytes(self) -> int:
        if self.device.is_meta:
            return sys.maxsize
        return self.gpu.available_bytes() if self.gpu else host.available_bytes()

    def tensor(self, type: TensorType) -> Slot:
        if self.device.is_host and type.size:
            return Slot.of(torch.from_numpy(host.allocate_tensor(type)), type.dtype)
        with enough_memory():
            return Slot.of(torch.zeros(type.shape, dtype=TORCH_TYPES[type.dtype], device=self.device.place), type.dtype)

    def constant(self, array: Array) -> Slot:
        return Slot.of(self.device.upload(array), array.dtype)

    def resident(self, array: Array) -> Resident:
        if array.dtype.kind not in "fiub":
            raise ShapeError(f"a device holds numbers, but the array holds {array.dtype}; convert it first")
        whole = array.dtype.kind in "iu" and array.size
        extremes = np.array([array.min(), array.max()]) if whole else array.flat[:1]
        if whole and int(extremes[1]) >= 2**63:
            raise RangeError("the array has a number that does not fit in int64")
        if array.dtype not in TORCH_TYPES:
            array = array.astype(float if array.dtype.kind == "f" else INT64)
        return Resident(self.device.upload(array), extremes)

    def arena(self, nbytes: int) -> ArenaSize:
        return ArenaSize(nbytes)

    def temporary(self, arena: object, offset: int, nbytes: int) -> Cell:
        return Cell(nbytes)

    def window(self, base: Cell | Slot, offset: int, type: TensorType) -> Slot:
        return Slot(base, offset, type) if isinstance(base, Cell) else Slot(base.cell, base.offset + offset, type)

    def store(self, name: str, given: Any, target: Slot) -> None:
        if isinstance(given, Slot):
            given = Resident(given.read(), np.zeros(1, given.dtype))
        if isinstance(given, Resident):
            host.require_fit(name, tuple(given.tensor.shape), given.extremes, target)
            source = given.tensor
        else:
            source = np.asarray(given)
            host.require_fit(name, source.shape, source, target)
        if self.device.is_host:  # torch would copy on threads that are not the workspace's
            target.read().numpy()[...] = source if isinstance(source, np.ndarray) else source.cpu().numpy()
        elif isinstance(source, np.ndarray):
            target.read().copy_(torch.from_numpy(np.array(source, target.dtype, order="C")))
        else:
            with enough_memory():
                target.read().copy_(source)

    def load(self, source: Slot) -> Array:
        if self.device.is_meta:
            raise UsageError("the meta device holds no values; use another device to read them")
        tensor = source.read()
        array: Array = tensor.numpy().copy() if tensor.is_cpu else tensor.cpu().numpy()
        return array

    def warm_up(self, prelude: Any, step: Any, arena: ArenaSize) -> int | None:
        if not self.gpu:
            return None
        prelude.launch()
        measured: int = step.warm_up()
        arena.nbytes = max(arena.nbytes, measured)
        return measured
