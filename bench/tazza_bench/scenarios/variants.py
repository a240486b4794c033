"""Tells the dashboard which of the suite's series are variants of each other."""

import re
from collections import defaultdict

from tazza_bench.core.scenario import SIZES
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.dashboard import Comparison
from tazza_gate.history import History

SPELLINGS = (
    re.compile(r"\w+\.(?P<scenario>\w+)\.(?P<quantity>track_\w+)\('(?P<case>[\w-]+)'\)"),  # asv's
    re.compile(r"[^\[]*::(?P<quantity>test)_(?P<scenario>\w+)\[(?P<case>[\w-]+)\]"),  # pytest's
)


def comparisons(history: History) -> list[Comparison]:
    """Cases that differ in one choice alone, and were measured under the same conditions."""
    cases = [case for kind in SCENARIOS.values() for size in SIZES for case in kind.cases(size)]
    known = {(case.name, case.case_name): case.variants for case in cases}
    groups: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    for runner in history.runners:
        for index, series in enumerate(runner.series):
            match = next(filter(None, (spelling.fullmatch(series.benchmark) for spelling in SPELLINGS)), None)
            if series.current and match:
                conditions = repr((match["quantity"], series.unit, sorted(series.conditions.items())))
                for variant in known.get((match["scenario"], match["case"]), ()):
                    groups[runner.name, match["scenario"], variant.settings, conditions][variant.name] = index
    order: dict[str, dict[str, None]] = defaultdict(dict)  # of each scenario's variants
    for (scenario, _), variants in known.items():
        order[scenario] |= dict.fromkeys(variant.name for variant in variants)
    return [
        Comparison(runner, scenario, settings, {name: found[name] for name in order[scenario] if name in found})
        for (runner, scenario, settings, _), found in sorted(groups.items())
        if len(found) > 1
    ]
