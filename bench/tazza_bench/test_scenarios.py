"""The suite: one test for each scenario, with a case for each of its chosen configurations."""

from collections.abc import Callable

from tazza_bench.scenario import Scenario
from tazza_bench.scenarios import SCENARIOS


def _benchmark(name: str) -> Callable[..., None]:
    def test(benchmark: object, time_scenario: Callable[[Scenario], None], scenario: Scenario) -> None:
        time_scenario(scenario)

    test.__name__ = f"test_{name}"
    return test


globals().update({f"test_{name}": _benchmark(name) for name in SCENARIOS})
