"""Settings of the process that a careful user would give a peer."""

import contextlib
import ctypes
import os
import platform
from collections.abc import Iterator

IS_GLIBC = platform.libc_ver()[0] == "glibc"
# Where glibc's fenv_t holds the control register, in 32-bit words, and the bits that make subnormals count as zero.
FLUSH = {"x86_64": (7, 0x8040), "aarch64": (0, 1 << 24)}
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
PR_SET_THP_DISABLE = 41


@contextlib.contextmanager
def subnormals_as_zero() -> Iterator[None]:
    """Count subnormal numbers as zero, as the engine does, here and in new threads.

    Otherwise an optimizer's decaying state slows every later step.
    """
    if not IS_GLIBC or platform.machine() not in FLUSH:
        yield
        return
    libm, before = ctypes.CDLL("libm.so.6"), (ctypes.c_uint32 * 8)()
    libm.fegetenv(before)
    flushing, (word, bits) = type(before)(*before), FLUSH[platform.machine()]
    flushing[word] |= bits
    libm.fesetenv(flushing)
    try:
        yield
    finally:
        libm.fesetenv(before)


def huge_pages() -> dict[str, str]:
    """Variables with which a new process's allocator asks for huge pages, as the engine's does. It takes glibc 2.35."""
    return {"GLIBC_TUNABLES": ":".join(filter(None, ["glibc.malloc.hugetlb=1", os.environ.get("GLIBC_TUNABLES")]))}


def allow_huge_pages(allowed: bool) -> None:
    if IS_GLIBC:
        ctypes.CDLL(None).prctl(PR_SET_THP_DISABLE, *map(ctypes.c_ulong, (not allowed, 0, 0, 0)))


def keep_freed_memory() -> None:
    """Keep freed blocks, as a caching allocator would.

    glibc returns large ones, so each step would fault them in again.
    """
    if IS_GLIBC:
        libc = ctypes.CDLL(None)
        libc.mallopt(M_MMAP_MAX, 0)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
