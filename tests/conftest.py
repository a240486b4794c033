"""pytest loads this file even for `--benchmark-only`, which must work without the test tools."""

import contextlib
import gc
from unittest import mock

import pytest

from tazza_bench.plugin import GPU

with contextlib.suppress(ModuleNotFoundError):
    from hypothesis import HealthCheck, settings

    # No test may depend on the clock.
    settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
    settings.load_profile("untimed")


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        item.config.stash[GPU].skip_if_absent()


@pytest.fixture(scope="session", autouse=True)
def _quick_collections():
    """Each full collection would visit all of torch, Numba and the collected tests, and each timing starts with one."""
    gc.freeze()
    gc.set_threshold(20_000)
    with mock.patch("tazza_bench.core.timing.gc"):
        yield
