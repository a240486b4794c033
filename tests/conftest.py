"""pytest loads this file even for `--benchmark-only`, which must work without the test tools."""

import contextlib
import gc
import os
import sys
from unittest import mock

import pytest

from tazza_bench.pytest_support.stash import GPU

with contextlib.suppress(ModuleNotFoundError):
    from hypothesis import HealthCheck, settings

    # No test may depend on the clock.
    settings.register_profile("untimed", deadline=None, suppress_health_check=[HealthCheck.too_slow])
    settings.load_profile("untimed")


def pytest_configure(config):
    """Make imports and idle threads cheap, here and in the tests' many processes.

    A run that only times benchmarks is left alone.
    """
    if not config.getoption("benchmark_only"):
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # many container images set it
        sys.dont_write_bytecode = False
        gc.set_threshold(20_000)  # importing torch makes many objects, and little garbage
        # Idle threads of OpenBLAS and OpenMP spin, on cores that other tests need. Both read these as they load.
        os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
        os.environ.setdefault("OMP_WAIT_POLICY", "passive")


def pytest_collection_modifyitems(items):
    """Start with the tests that install packages. They are the longest, and at the end would leave a core idle."""
    items.sort(key=lambda item: not item.get_closest_marker("network"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        item.config.stash[GPU].skip_if_absent()


@pytest.fixture(scope="session", autouse=True)
def _quick_collections():
    """Keep the garbage collector from visiting torch, Numba and the collected tests, as it would before each timing."""
    gc.freeze()
    with mock.patch("tazza_bench.core.timing.gc"):
        yield


@pytest.fixture(scope="session", autouse=True)
def _own_build_cache(tmp_path_factory):
    """Keep the tests' builds out of the user's cache, and the user's out of the tests."""
    with mock.patch.dict(os.environ, TAZZA_BUILD_CACHE_DIR=str(tmp_path_factory.mktemp("builds"))):
        yield
