"""Keeps a damaged file that the nightly has to write anew, since its owner may still be able to mend it."""

import itertools
import os
from pathlib import Path


def move_aside(path: Path) -> Path:
    """Rename the file to NAME.damaged-N, with the first N that is free, and return the new path."""
    names = (path.with_name(f"{path.name}.damaged-{number}") for number in itertools.count(1))
    return path.rename(next(name for name in names if not os.path.lexists(name)))
