"""The suite: one test for each scenario, with a case for each of its chosen configurations."""

from collections.abc import Callable

import pytest

from tazza_bench.core.scenario import Scenario
from tazza_bench.pytest_support import collectors
from tazza_bench.pytest_support.stash import SIZE
from tazza_bench.scenarios import SCENARIOS


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    cases = SCENARIOS[metafunc.function.__name__.removeprefix("test_")].cases(metafunc.config.stash[SIZE])
    metafunc.parametrize("case", [pytest.param(case.case_name, marks=collectors.marks(case)) for case in cases])


def _benchmark(kind: type[Scenario]) -> Callable[..., None]:
    def test(
        benchmark: object, tazza_timer: Callable[[Scenario], None], pytestconfig: pytest.Config, case: str
    ) -> None:
        tazza_timer(next(each for each in kind.cases(pytestconfig.stash[SIZE]) if each.case_name == case))

    test.__name__ = f"test_{kind.name}"
    return test


globals().update({f"test_{name}": _benchmark(kind) for name, kind in SCENARIOS.items()})
