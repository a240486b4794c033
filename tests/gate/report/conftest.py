import pytest

from support.reports import READERS


@pytest.fixture(autouse=True, scope="module")
def plain_terminal():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE"):
            patch.delenv(name, raising=False)
        patch.setenv("COLUMNS", "80")
        patch.setenv("TERM", "xterm")
        yield


@pytest.fixture(params=READERS)
def read(request):
    """What a person would read in each report."""
    return lambda result: " ".join(READERS[request.param](result).split())
