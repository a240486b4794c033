"""Makes asv's benchmarks: a class for each scenario, with the case as its parameter."""

from collections.abc import Sequence
from typing import Any

from tazza_bench import timing
from tazza_bench.scenario import Scenario, Size, Target
from tazza_bench.scenarios import SCENARIOS


def classes(size: Size, module: str) -> dict[str, type]:
    """The size is part of a benchmark's name. As a setting, it would make one size's run erase the other's results."""
    made = {}
    for name, kind in SCENARIOS.items():
        cases = [case for case in kind.cases(size) if size == "pr" or case not in kind.cases("pr")]
        if cases:
            made[name] = type(name, (), {**_members(cases), "__module__": module})
    return made


def _members(cases: Sequence[Scenario]) -> dict[str, Any]:
    by_name = {case.case_name: case for case in cases}

    # With a `setup`, asv would time every call cold. A `track_` method that returns samples owns the loop instead.
    def track_seconds(self: object, case: str) -> dict[str, Any]:
        workload = by_name[case].workload(Target())
        result = timing.measure(workload.step, timing.Budget(), _sample)
        workload.verify()
        return result

    # asv's default version is a digest of the text above, which all scenarios share.
    vars(track_seconds).update(unit="seconds", version=str(cases[0].revision), timeout=1800)
    return {"track_seconds": track_seconds, "params": [list(by_name)], "param_names": ["case"]}


def _sample(step: timing.Step, rounds: int, calls: int) -> dict[str, Any]:
    return {"samples": timing.sample(step, rounds, calls), "number": calls}
