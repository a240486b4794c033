"""Raw memory: aligned blocks, typed windows on them, and how much is to be had."""

import contextlib
from pathlib import Path

import numpy as np
import psutil

from tazza.ir import Array, TensorType

CACHE_LINE = 64
HUGE_PAGE = 2 << 20
CONTAINER_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def aligned(nbytes: int) -> int:
    return -(-nbytes // CACHE_LINE) * CACHE_LINE


def allocate(nbytes: int) -> Array:
    """Zeroed bytes. A large block starts on a huge page, so that its speed does not depend on where it lands."""
    alignment = HUGE_PAGE if nbytes >= HUGE_PAGE else CACHE_LINE
    block = np.zeros(-(-nbytes // alignment) * alignment + alignment, np.uint8)
    start = -block.ctypes.data % alignment
    return block[start : start + nbytes]


def window(block: Array, offset: int, type: TensorType) -> Array:
    return np.ndarray(type.shape, type.dtype, block, offset)


def allocate_tensor(type: TensorType) -> Array:
    return window(allocate(type.nbytes), 0, type)


def available_bytes() -> int:
    """What the machine has free, or what its container allows if that is less."""
    available: int = psutil.virtual_memory().available
    for path in CONTAINER_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            available = min(available, int(Path(path).read_text()) - psutil.Process().memory_info().rss)
    return max(available, 0)
