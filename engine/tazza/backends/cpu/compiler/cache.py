"""Keeping kernels' machine code on disk.

Numba's own cache judges each function by its own file, so a caller keeps the old body of an edited helper, and the
suite would time code that no longer exists. Here the cache folder is named by a digest of every source file of this
backend, the compiler and the processor. It does not depend on paths, so checkouts of one commit share their kernels.
"""

import contextlib
import errno
import functools
import hashlib
import importlib.metadata
import logging
import os
from pathlib import Path

import llvmlite
import platformdirs

from tazza.atomic import write_atomically
from tazza.backends.cpu.compiler import processor

CHECKSUM_BYTES = hashlib.sha256().digest_size

log = logging.getLogger("tazza.compile")


def source_digest(root: Path) -> str:
    """Hash every Python file under `root`, the compiler's version and the processor."""
    sources = [(path.relative_to(root).as_posix(), path.read_bytes()) for path in sorted(root.rglob("*.py"))]
    versions = [importlib.metadata.version("numba"), llvmlite.__version__]
    tools = [*versions, processor.TRIPLE, processor.CPU, processor.FEATURES]
    return hashlib.sha256(repr([sources, tools]).encode()).hexdigest()[:20]


# Of the whole backend. It is taken at import, so that it describes the code that this process has loaded.
DIGEST = source_digest(Path(__file__).parents[1])


def cache_folder() -> Path:
    try:
        return Path(os.environ.get("TAZZA_CACHE_DIR") or platformdirs.user_cache_path("tazza")) / "kernels" / DIGEST
    except RuntimeError:  # as in a container that is run with a bare user id
        raise FileNotFoundError(errno.ENOENT, "this user has no home folder") from None


def read(name: str) -> bytes | None:
    """Return a kernel's stored machine code, or None if it is missing or damaged."""
    with contextlib.suppress(OSError):
        stored = (cache_folder() / f"{name}.o").read_bytes()
        if _checksum(name, code := stored[CHECKSUM_BYTES:]) == stored[:CHECKSUM_BYTES]:
            return code
    return None


def write(name: str, code: bytes) -> None:
    """Store a kernel's machine code, or warn. The write is atomic, so processes share the cache without a lock."""
    place = "the cache"
    try:
        place = str(folder := cache_folder())
        folder.mkdir(parents=True, exist_ok=True)
        with write_atomically(folder / f"{name}.o") as file:
            file.write(_checksum(name, code) + code)
    except OSError as error:
        _warn_once(f"kernels cannot be kept in {place} ({error.strerror}); set TAZZA_CACHE_DIR to a writable folder")


def _checksum(name: str, code: bytes) -> bytes:
    """Hash the code with its name, so that another kernel's file, which takes other arguments, is refused too."""
    return hashlib.sha256(f"{DIGEST}/{name}".encode() + code).digest()


@functools.cache
def _warn_once(message: str) -> None:
    log.warning(message)
