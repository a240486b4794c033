"""Locks between the processes of one machine. The system releases a lock when its holder ends, however that happens.

This is `flock` itself, since the locking libraries poll for an exclusive lock and have no simple shared one.
"""

import contextlib
import fcntl
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def locked(path: Path, *, shared: bool = False, before_waiting: Callable[[], object] = lambda: None) -> Iterator[None]:
    """Holds a lock on the file `path`, which is created if it is missing, and waits for it as long as it takes.

    Any number of shared locks can be held together; an exclusive one excludes all others.
    `before_waiting` is called once if the lock cannot be had at once, and may raise to give up.
    """
    mode = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
    with path.open("ab") as file:
        try:
            fcntl.flock(file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            before_waiting()
            fcntl.flock(file, mode)
        try:
            yield
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough if a forked child still has the file open


def locked_at_once(path: Path, *, shared: bool = False) -> contextlib.AbstractContextManager[None]:
    """Like `locked`, but raises BlockingIOError instead of waiting."""

    def give_up() -> None:
        raise BlockingIOError(f"{path} is locked")

    return locked(path, shared=shared, before_waiting=give_up)
