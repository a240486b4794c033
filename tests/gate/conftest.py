import pytest

from support.browsing import browser  # noqa: F401
from support.toy import Toy


@pytest.fixture
def toy(tmp_path):
    return Toy(tmp_path.resolve())


@pytest.fixture
def thorough(toy):
    """The gate with its own numbers of pairs."""
    toy.is_hurried = False


@pytest.fixture
def traced(toy):
    """The hurried gate, with its tracing of allocations."""
    toy.variables["TRACED"] = "1"


@pytest.fixture
def profiled(toy):
    """The hurried gate, with its profile of what got slower."""
    toy.variables["PROFILED"] = "1"
