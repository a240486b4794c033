from pathlib import Path

import pytest

pytest_plugins = ["tazza_bench.plugin"]


def pytest_ignore_collect(collection_path: Path, config: pytest.Config) -> bool | None:
    """With --benchmark-only, the unit tests would only fill the screen with skips."""
    unit_tests = collection_path.is_relative_to(Path(__file__).parent / "tests")
    return True if unit_tests and config.getoption("benchmark_only") else None
