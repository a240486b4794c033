"""Where tensors live: what the runtime asks of any memory, and the host's own, as aligned NumPy arrays."""

import contextlib
import mmap
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import psutil
from numpy.typing import ArrayLike

from tazza.backends import control_groups
from tazza.errors import RangeError, ShapeError
from tazza.ir import Array, TensorType

CACHE_LINE = 64
HUGE_PAGE = 2 << 20


Storage = Any  # a tensor as its memory keeps it, with an array's `shape`, `dtype`, `size` and `nbytes`


class Memory(Protocol):
    def available_bytes(self) -> int: ...

    def tensor(self, type: TensorType) -> Storage:
        """Zeros that stay where they are from step to step."""

    def constant(self, array: Array) -> Storage: ...

    def resident(self, array: Array) -> Storage:
        """A copy that `store` takes without a transfer."""

    def arena(self, nbytes: int) -> Storage:
        """Room for a step's temporaries."""

    def temporary(self, arena: Storage, offset: int, nbytes: int) -> Storage:
        """The block that the plan puts at this offset."""

    def window(self, base: Storage, offset: int, type: TensorType) -> Storage: ...

    def store(self, name: str, given: ArrayLike, target: Storage) -> None:
        """Copy the caller's data into a tensor."""

    def load(self, source: Storage) -> Array:
        """A copy for the caller."""

    def warm_up(self, prelude: Any, step: Any, arena: Storage) -> int | None:
        """Make a program's two runners ready. Gives the bytes that its temporaries took, if that was measured."""


class HostMemory:
    def available_bytes(self) -> int:
        return available_bytes()

    def tensor(self, type: TensorType) -> Array:
        return allocate_tensor(type)

    def constant(self, array: Array) -> Array:
        return array

    def resident(self, array: Array) -> Array:
        return array.copy()

    def arena(self, nbytes: int) -> Array:
        return allocate(nbytes)

    def temporary(self, arena: Array, offset: int, nbytes: int) -> Array:
        return arena[offset : offset + nbytes]

    def window(self, base: Array, offset: int, type: TensorType) -> Array:
        return window(base, offset, type)

    def store(self, name: str, given: ArrayLike, target: Array) -> None:
        # Each call counts here: after a step that flushed the caches, it takes several times as long as usual.
        if type(given) is not np.ndarray or given.dtype is not target.dtype or given.shape != target.shape:
            given = np.asarray(given)
            require_fit(name, given.shape, given, target)
        target[...] = given

    def load(self, source: Array) -> Array:
        return source.copy()

    def warm_up(self, prelude: Any, step: Any, arena: Array) -> None:
        return None


def require_fit(name: str, shape: tuple[int, ...], values: Array, target: Storage) -> None:
    """Only a float's precision may be lost on the way in. `values` are the data, or just their extremes."""
    if shape != target.shape:
        raise ShapeError(f"{name!r} has shape {list(target.shape)}, but the array has {list(shape)}")
    if values.dtype != target.dtype and values.size:
        if not np.can_cast(values.dtype, target.dtype, "same_kind"):
            raise ShapeError(f"{name!r} holds {target.dtype}, but the array holds {values.dtype}; convert it first")
        if target.dtype.kind == "i" and (values.astype(target.dtype) != values).any():
            raise RangeError(f"{name!r} holds {target.dtype}, and the array has a number that does not fit in it")


def extent(tensor: Storage) -> tuple[int, int]:
    """Its range of addresses."""
    start = tensor.ctypes.data if isinstance(tensor, np.ndarray) else tensor.address
    return start, start + tensor.nbytes


def aligned(nbytes: int) -> int:
    return -(-nbytes // CACHE_LINE) * CACHE_LINE


def allocate(nbytes: int, lead: int = 0) -> Array:
    """Zeroed bytes. A large block starts on a huge page, so that its speed does not depend on where it lands.

    The first `lead` bytes lie before that page, which then takes no memory while only they are used. Nor does the end
    get a huge page that would be mostly empty.
    """
    if nbytes < HUGE_PAGE:
        block = np.zeros(aligned(nbytes) + CACHE_LINE, np.uint8)
        return block[-block.ctypes.data % CACHE_LINE :][:nbytes]
    try:  # not from the heap, which would clear the spare bytes too, and so make them resident
        mapped = mmap.mmap(-1, nbytes + 2 * HUGE_PAGE, mmap.MAP_PRIVATE)
    except OSError as error:
        raise MemoryError(f"{nbytes:,} bytes cannot be allocated: {error.strerror}") from None
    block = np.frombuffer(mapped, np.uint8)
    start = -(block.ctypes.data + lead) % HUGE_PAGE
    with contextlib.suppress(AttributeError, OSError):  # a system without huge pages
        mapped.madvise(mmap.MADV_NOHUGEPAGE)
        mapped.madvise(mmap.MADV_HUGEPAGE, start + lead, round((nbytes - lead) / HUGE_PAGE) * HUGE_PAGE)
    return block[start : start + nbytes]


def window(block: Array, offset: int, type: TensorType) -> Array:
    return np.ndarray(type.shape, type.dtype, block, offset)


def allocate_tensor(type: TensorType) -> Array:
    return window(allocate(type.nbytes), 0, type)


def available_bytes(root: Path = Path("/")) -> int:
    """What the machine has free, or what a container, a systemd unit or a cluster's job allows if that is less."""
    available: int = psutil.virtual_memory().available
    if (limit := control_groups.memory_limit_bytes(root)) is not None:
        available = min(available, limit - psutil.Process().memory_info().rss)
    return max(available, 0)
