"""asv's benchmark folder.

The scenarios come from this work tree and the engine from each measured commit, so every commit runs the same work.
The folder above holds no engine, so putting it first on the path gives exactly that pairing.
"""

import sys
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]

sys.path.insert(0, str(PROJECT / "bench"))
