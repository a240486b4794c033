"""All that tazza assumes of asv and asv_runner beyond their documentation."""

import os
import sys
from pathlib import Path

from tazza_bench.core.libraries import ASV

RUN_COMMANDS = ("run", "run_server")  # of asv's benchmark.py; its other commands list or check the benchmarks
CHECKOUT = "project"  # the folder of an environment in which asv checks a commit out


def is_timing() -> bool:
    """Whether asv has imported the benchmarks to time one, and not to list them."""
    script = sys.modules["__main__"]
    if Path(getattr(script, "__file__", "")).match("asv/benchmark.py"):
        for name in RUN_COMMANDS:
            if name not in ASV.get(script, "commands"):
                raise ASV.lacks(f"command {name}")
    return len(sys.argv) > 1 and sys.argv[1] in RUN_COMMANDS


def measured_checkout() -> Path | None:
    """Find the files of the commit that asv measures. An existing environment has none.

    If the folder is not where it should be, the work tree would be timed under every commit's name.
    """
    checkout = Path(os.environ.get("ASV_ENV_DIR", os.devnull), CHECKOUT)
    if checkout.is_dir():
        return checkout
    if os.environ.get("ASV_ENV_TYPE", "existing") != "existing":
        raise ASV.lacks(f"checkout in {checkout}")
    return None
