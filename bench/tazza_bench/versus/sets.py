"""The named sets of workloads, gathered from what the scenarios declare."""

import itertools
from random import Random

from tazza_bench.core.scenario import Scenario
from tazza_bench.core.target import SEED
from tazza_bench.scenarios import SCENARIOS, SWEEP_ONLY
from tazza_gate.system.errors import BadInput

DEFAULT, SWEEP = "table", "sweep"
SWEEP_EACH = 20  # cases of each scenario: enough to meet odd sizes in every dimension
# Of a forward pass. Below this range a step is mostly overhead, and above it the sweep would take too long.
LEAST_FLOPS, MOST_FLOPS = 2e6, 4e9


def names() -> list[str]:
    return [*dict.fromkeys(name for kind in SCENARIOS.values() for name in kind.versus_cases()), SWEEP]


def workloads(name: str = DEFAULT) -> dict[str, Scenario]:
    """The cases of a set, by title."""
    if name == SWEEP:
        return _sweep()
    return {title: case for kind in SCENARIOS.values() for title, case in kind.versus_cases().get(name, {}).items()}


def matching(name: str, parts: list[str]) -> dict[str, Scenario]:
    """The cases of a set whose title holds one of `parts`, in either case. Each part must match some title."""
    known, parts = workloads(name), [part.lower() for part in parts]
    for part in parts:
        if not any(part in title.lower() for title in known):
            raise BadInput(f"no title holds {part!r:.40}; they are: {'; '.join(known)}")
    return {title: case for title, case in known.items() if any(part in title.lower() for part in parts)}


def _sweep() -> dict[str, Scenario]:
    """Seeded random cases of every scenario that can draw some."""
    random, found = Random(SEED), dict[str, Scenario]()
    for kind in (*SCENARIOS.values(), *SWEEP_ONLY):
        fitting = (case for case, flops in kind.random_cases(random) if LEAST_FLOPS <= flops <= MOST_FLOPS)
        found |= {f"{case.name} {case.case_name}": case for case in itertools.islice(fitting, SWEEP_EACH)}
    return found
