"""The repository's root, child interpreters, and limits on this process."""

import contextlib
import os
import resource
import subprocess
import sys
from pathlib import Path
from unittest import mock

ROOT = Path(__file__).parents[2]


@contextlib.contextmanager
def files_limited_to(nbytes):
    """The system refuses a write past that size, as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, before[1]))
    try:
        with mock.patch.object(sys, "dont_write_bytecode", True):  # Python would keep a .pyc that was cut short
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def python(*arguments, cwd=ROOT, timeout=900, **variables):
    """A child interpreter that does not think it is an xdist worker."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
    environment |= {name: str(value) for name, value in variables.items()}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=timeout, stdin=subprocess.DEVNULL
    )
