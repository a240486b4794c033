"""Which benchmarks measure the machine and not the project's code.

Such a benchmark is never judged and can excuse others' slowdowns, so a name that merely contains the word is not one.
"""

import re
from collections.abc import Sequence

ASV_PATTERN = r"^calibration\."  # everything in the module calibration.py

# The workloads of tazza's own calibration.py, which `tazza init` also writes.
SUPPLIED = frozenset(f"calibration.track_{name}" for name in ("multiply_add", "memory_copy", "python_loop"))
PYTEST_FUNCTION = re.compile(r"([^\[]*::)?test_calibration_loop(\[.*\])?")
CSV_COLUMN = re.compile(r"calibration([ _][(\[]?(s|ms|[u\N{MICRO SIGN}]s|ns|seconds)[)\]]?)?(\[.*\])?", re.IGNORECASE)


def is_calibration(name: str, listed: Sequence[str] = ()) -> bool:
    """Say whether the benchmark measures the machine.

    `listed` holds the parts of names that the user gave to `--calibration`. They replace the documented names, so a
    project whose calibration.py tests its own code can have it judged.
    """
    if listed:
        return name in SUPPLIED or any(part.lower() in name.lower() for part in listed)
    return bool(re.match(ASV_PATTERN, name) or PYTEST_FUNCTION.fullmatch(name) or CSV_COLUMN.fullmatch(name))
