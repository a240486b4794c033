"""Gives the tests of tazza's scenarios and models the names that they have among asv's benchmarks.

The measured environment may hold any release of tazza, so this reads only what all of them have.
"""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any

from ..messages import Description


def describe(item: Any) -> Description | None:
    """Describe a test if it times a scenario's case. Its function holds that case, or else the scenario."""
    is_scenario = "tazza_timer" in getattr(item, "fixturenames", ()) and inspect.isfunction(item.obj)
    cells = item.obj.__closure__ or () if is_scenario else ()
    held = dict(zip(item.obj.__code__.co_freevars, (cell.cell_contents for cell in cells))) if cells else {}
    scenario: Any = held.get("case", held.get("kind"))
    if not hasattr(scenario, "revision"):
        return None
    case = item.name.partition("[")[2][:-1]
    owner: Any = item.path if item.path.suffix == ".toml" else held.get("kind", type(scenario))
    benchmark = f"{'pr' if case in _pr_cases(owner) else 'nightly'}.{scenario.name}.track_seconds"
    has_own_runtime = isinstance(getattr(scenario, "own_runtime", None), str)  # on a class, it is a property
    version, counts_tensors = str(scenario.revision), bool(scenario.follows_target) and not has_own_runtime
    return Description(benchmark, [repr(case)], ["case"], version, "seconds", counts_tensors)


@functools.lru_cache(maxsize=None)
def _pr_cases(owner: Any) -> set[str]:
    """The names of the pull-request cases of a scenario, or of the models in a pyproject.toml."""
    is_scenario = isinstance(owner, type)
    cases = owner.cases("pr") if is_scenario else sys.modules["tazza_bench.project.tracked"].cases(owner, "pr")
    return {case.case_name for case in cases}
