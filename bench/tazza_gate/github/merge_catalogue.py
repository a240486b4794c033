"""git's merge driver for asv's benchmarks.json, which must list every runner's benchmarks: `BASE OURS THEIRS`."""

import json
import sys
from pathlib import Path


def read(path: str) -> dict[str, object]:
    """A missing or damaged list counts as empty. It holds no result."""
    try:
        return dict(json.loads(Path(path).read_bytes()))
    except (ValueError, TypeError):
        return {}


if __name__ == "__main__":
    base, ours, theirs = map(read, sys.argv[1:])
    changed = {name: benchmark for name, benchmark in ours.items() if benchmark != base.get(name)}
    Path(sys.argv[2]).write_text(json.dumps({**ours, **theirs, **changed}, indent=2) + "\n")
