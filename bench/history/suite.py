"""One asv benchmark for each scenario, with the case as its parameter. TAZZA_SIZE chooses the cases."""

import os
from typing import Any

from tazza_bench import timing
from tazza_bench.scenario import SIZES, Scenario, Size, Target
from tazza_bench.scenarios import SCENARIOS


def _size() -> Size:
    wanted = os.environ.get("TAZZA_SIZE", "nightly")
    for size in SIZES:
        if size == wanted:
            return size
    raise SystemExit(f"TAZZA_SIZE cannot be {wanted!r}; choose from {', '.join(SIZES)}")


def _sample(step: timing.Step, rounds: int, calls: int) -> dict[str, Any]:
    return {"samples": timing.sample(step, rounds, calls), "number": calls}


def _benchmark(kind: type[Scenario]) -> type:
    cases = {case.case_name: case for case in kind.cases(_size())}

    # With a `setup`, asv would time every call cold. A `track_` method that returns samples owns the loop instead.
    def track_seconds(self: object, case: str) -> dict[str, Any]:
        workload = cases[case].workload(Target())
        result = timing.measure(workload.step, timing.budget_seconds(_size()), timing.MIN_ROUNDS, _sample)
        workload.verify()
        return result

    # asv's default version is a digest of the text above, which all scenarios share.
    vars(track_seconds).update(unit="seconds", version=str(kind.revision), pretty_name=kind.name, timeout=1800)
    members = {"track_seconds": track_seconds, "params": [list(cases)], "param_names": ["case"], "__module__": __name__}
    return type(kind.name, (), members)


globals().update({name: _benchmark(kind) for name, kind in SCENARIOS.items()})
