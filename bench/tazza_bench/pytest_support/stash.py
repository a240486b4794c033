"""What the plugin has decided about a run, kept in pytest's `config.stash`."""

import pytest

from tazza_bench.core.messages import EngineMessages
from tazza_bench.core.scenario import Size
from tazza_bench.core.target import Target
from tazza_bench.project.declared import Declared
from tazza_bench.pytest_support.gpu import Gpu
from tazza_bench.versus.peers.registry import Peer

TARGET = pytest.StashKey[Target]()
PEER = pytest.StashKey[Peer | None]()  # the library that is timed in the engine's place
SIZE = pytest.StashKey[Size]()
GPU = pytest.StashKey[Gpu]()
MESSAGES = pytest.StashKey[EngineMessages]()  # only with --benchmark-only
IS_LATE = pytest.StashKey[bool]()  # whether the plugin was loaded during collection, too late to add its options
DECLARED = pytest.StashKey[dict[str, type[Declared]]]()  # the project's scenarios that have been collected


def lacks_gpu(config: pytest.Config) -> bool:
    """Whether the run asks for a GPU and there is none."""
    return config.stash[TARGET].is_gpu and bool(config.stash[GPU].absence)
