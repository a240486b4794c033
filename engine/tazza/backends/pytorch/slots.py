"""Tensors that can be rebound. Convolutions and recurrent layers allocate their results, and `out=` would copy them.

The runtime plans as for any backend, but each block becomes a cell, which holds a tensor only while it is in use.
"""

import itertools
import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tazza.backends.pytorch import torch_internals
from tazza.ir import TensorType
from tazza.ir.types import DTYPES

TORCH_TYPES = {dtype: getattr(torch, dtype.name) for dtype in DTYPES}
CELL_ADDRESSES = 1 << 64

_numbers = itertools.count()


class Opaque(tuple[Tensor, ...]):
    """Tensors in a library's own layout, which stand for one value. Only a kernel that expects them reads them."""

    __slots__ = ()


class Cell:
    """One that is given a tensor is `lasting`: it keeps that memory, as the replays of a CUDA graph need."""

    __slots__ = ("address", "content", "lasting", "nbytes")

    def __init__(self, nbytes: int, content: Tensor | None = None) -> None:
        self.nbytes, self.lasting = nbytes, content is not None
        self.content: Any = content
        self.address = next(_numbers) * CELL_ADDRESSES  # made up, so that dependencies can go by addresses

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        if self.content is None:
            return ()
        return self.content if isinstance(self.content, Opaque) else (self.content,)


class Slot:
    """A dense, row-major part of a cell."""

    __slots__ = ("_strides", "cell", "dtype", "is_whole", "nbytes", "offset", "shape", "size", "torch_dtype")

    def __init__(self, cell: Cell, offset: int, type: TensorType) -> None:
        self.cell, self.offset, self.is_whole = cell, offset, type.nbytes == cell.nbytes
        self.shape, self.dtype, self.size, self.nbytes = type.shape, type.dtype, type.size, type.nbytes
        self.torch_dtype = TORCH_TYPES[type.dtype]
        self._strides = () if self.is_whole else [math.prod(type.shape[k + 1 :]) for k in range(type.rank)]

    @staticmethod
    def of(tensor: Tensor, dtype: np.dtype[Any]) -> "Slot":
        return Slot(Cell(tensor.nbytes, tensor), 0, TensorType(tuple(tensor.shape), dtype))

    @property
    def address(self) -> int:
        return self.cell.address + self.offset

    def read(self) -> Any:
        held = self.cell.content
        if not self.is_whole:
            return held.as_strided(self.shape, self._strides, held.storage_offset() + self.offset // held.itemsize)
        return held if type(held) is Opaque or held.shape == self.shape else held.view(self.shape)

    def target(self, place: torch.device) -> Tensor | None:
        """Where a result can be written in place, if the memory exists already."""
        cell = self.cell
        if cell.content is None:
            if self.is_whole:
                return None
            cell.content = torch.empty(cell.nbytes // self.dtype.itemsize, dtype=self.torch_dtype, device=place)
        return None if type(cell.content) is Opaque else self.read()

    def write(self, result: Tensor | Opaque) -> None:
        cell = self.cell
        if isinstance(result, Opaque):
            if cell.lasting and isinstance(cell.content, Opaque) and not any(each.is_mkldnn for each in result):
                torch_internals.foreach_copy_(cell.content, result)
            else:
                cell.content = result
        elif self.is_whole and not cell.lasting:
            cell.content = (result if result.dtype is self.torch_dtype else result.to(self.torch_dtype)).contiguous()
        else:
            self.read().copy_(result if result.shape == self.shape else result.reshape(self.shape))
