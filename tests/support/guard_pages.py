"""Memory in which a kernel cannot read or write past the end of a tensor unnoticed."""

import ctypes
import mmap

import numpy as np

from tazza.backends import memory
from tazza.backends.cpu.runtime import launch


def guard_tensors(monkeypatch):
    """Each input and output ends at a page that may not be touched, and even tiny work is split between threads."""
    protect = ctypes.CDLL(None).mprotect
    protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def allocate_tensor(type):
        end = -(-type.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
        block = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE), np.uint8)
        assert protect(block.ctypes.data + end, mmap.PAGESIZE, 0) == 0
        block[:end] = 0xFF  # NaN, so that an element left unwritten shows
        return np.ndarray(type.shape, type.dtype, block, end - type.nbytes)

    monkeypatch.setattr(memory, "allocate_tensor", allocate_tensor)
    monkeypatch.setattr(launch, "CYCLES_PER_PART", 0.01)
