"""Keeps folders between runs, within a limit on their size.

An entry is one file: an archive, followed by its digest. It appears whole or not at all, and stays readable for whoever
has it open, so processes share the cache without a lock. Whatever goes wrong with it only costs time.
"""

import contextlib
import hashlib
import os
import shutil
import tarfile
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Self

import msgspec
import platformdirs

MAX_BYTES = 2_000_000_000  # holds a bisection's builds of a large extension
LEAST_ENTRIES = 4  # a larger share for one entry would let a gate's two builds and their tools push each other out
SUFFIX = ".tazza-cache"  # no other file is ever removed
DIGEST_BYTES = hashlib.sha256().digest_size
CHUNK_BYTES = 1 << 20


def key_of(*inputs: object) -> str:
    """A name for whatever is made from some inputs, which are plain data."""
    return hashlib.sha256(ascii(msgspec.to_builtins(inputs, enc_hook=str)).encode()).hexdigest()


@dataclass(frozen=True)
class Cache:
    folder: Path
    max_bytes: int = MAX_BYTES

    @classmethod
    def of_builds(cls) -> Self:
        """The user's cache of builds."""
        try:
            parent = os.environ.get("TAZZA_CACHE_DIR") or platformdirs.user_cache_path("tazza")
        except RuntimeError:  # there is no home folder
            parent = os.devnull
        return cls(Path(os.environ.get("TAZZA_BUILD_CACHE_DIR") or Path(parent, "builds")))

    def get(self, key: str, folder: Path) -> bool:
        """Make `folder` from an entry. Returns whether there was a sound one."""
        entry = self.folder / f"{key}{SUFFIX}"
        try:
            with entry.open("rb") as file:
                if _digest(key, file, os.fstat(file.fileno()).st_size - DIGEST_BYTES) != file.read():
                    return False
                file.seek(0)
                with tarfile.open(fileobj=file, mode="r:") as archive:
                    archive.extraction_filter = lambda member, _: member  # links and modes stay as they were
                    archive.extractall(folder)
        except (OSError, tarfile.TarError):
            shutil.rmtree(folder, ignore_errors=True)
            return False
        with contextlib.suppress(OSError):
            os.utime(entry)
        return True

    def put(self, key: str, folder: Path) -> None:
        """Keep a copy of a folder if that can be done, and remove the entries that were used longest ago."""
        with contextlib.suppress(OSError):
            if sum(each.lstat().st_size for each in folder.rglob("*")) > self.max_bytes / LEAST_ENTRIES:
                return
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            # The draft has the entries' suffix, so one that a kill leaves behind is removed in its turn.
            with (
                contextlib.suppress(FileNotFoundError),  # from removing a draft that has become the entry
                tempfile.NamedTemporaryFile(dir=self.folder, prefix="draft-", suffix=SUFFIX) as draft,
            ):
                with tarfile.open(fileobj=draft, mode="w", format=tarfile.GNU_FORMAT) as archive:
                    archive.add(folder, ".")
                draft.write(_digest(key, draft, draft.tell()))
                draft.flush()
                os.replace(draft.name, self.folder / f"{key}{SUFFIX}")
            self._trim()

    def _trim(self) -> None:
        entries = []
        for path in self.folder.glob(f"*{SUFFIX}"):
            with contextlib.suppress(FileNotFoundError):  # another process has removed it
                status = path.stat()
                entries.append((status.st_mtime_ns, status.st_size, path))
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            total += size
            if total > self.max_bytes:
                path.unlink(missing_ok=True)


def _digest(key: str, file: IO[bytes], size: int) -> bytes:
    """The digest of a key and of a file's first `size` bytes, after which the file is left."""
    digest = hashlib.sha256(key.encode())
    file.seek(0)
    for start in range(0, size, CHUNK_BYTES):
        digest.update(file.read(min(CHUNK_BYTES, size - start)))
    return digest.digest()
