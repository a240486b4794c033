"""Runs each `setup_cache` of an asv suite once for a side, and keeps its result and its files for the later pairs."""

from __future__ import annotations

import fcntl
import hashlib
import inspect
import os
import pickle
from pathlib import Path
from typing import Any

from ..forking import run_in_fork
from ..messages import SETUP_CACHES, Ending
from .asv_discovery import Benchmark
from .asv_endings import Ended, ending_of, failure


def enter(benchmark: Benchmark, root: str, forks: bool) -> Any:
    """Go to the folder in which a benchmark's `setup_cache` ran, and return what that returned."""
    code = inspect.unwrap(benchmark.setting("setup_cache")).__code__  # classes that inherit it share it, as in asv
    key = hashlib.sha256(os.fsencode(f"{code.co_filename}:{code.co_firstlineno}")).hexdigest()[:16]
    home = Path(os.environ["TMPDIR"], SETUP_CACHES, key)
    (home / "work").mkdir(parents=True, exist_ok=True)
    os.chdir(home / "work")
    with (home / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (home / "outcome").exists():
            _save(failure("it crashed or ran out of time"), home / "outcome")  # so that it is not tried again
            if forks:  # what it allocates must not count as this benchmark's
                run_in_fork(lambda: _fill(benchmark, home, root))
            else:
                _fill(benchmark, home, root)
        fcntl.flock(lock, fcntl.LOCK_UN)  # a child of `setup_cache` may still have the file open
    if (outcome := _load(home / "outcome")).outcome != "passed":
        outcome.message += " (in setup_cache)"
        raise Ended(outcome)
    return _load(home / "value")


def _fill(benchmark: Benchmark, home: Path, root: str) -> None:
    outcome = Ending("passed")
    try:
        for setup in filter(_is_plain_setup, reversed(benchmark.hooks("setup"))):
            setup()
        _save(benchmark.setting("setup_cache")(), home / "value")
    except BaseException as error:
        outcome = ending_of(error, root)
    _save(outcome, home / "outcome")


def _is_plain_setup(setup: Any) -> bool:
    """Whether asv runs a setup before `setup_cache` too: it is no method, and needs no argument."""
    try:
        inspect.signature(setup).bind()
    except TypeError:
        return False
    return not inspect.ismethod(setup)


def _save(value: object, path: Path) -> None:
    with path.open("wb") as file:
        pickle.dump(value, file)


def _load(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)
