"""Tells the dashboard which of the suite's series are variants of each other."""

import re
from collections import defaultdict
from dataclasses import replace

from tazza_bench.core.scenario import SIZES
from tazza_bench.scenarios.embedding import Embedding
from tazza_bench.scenarios.lstm import LSTM
from tazza_gate.dashboard import Comparison
from tazza_gate.history import History

SPELLINGS = (
    re.compile(r"\w+\.(?P<scenario>\w+)\.(?P<quantity>track_\w+)\('(?P<case>[\w-]+)'\)"),  # asv's
    re.compile(r"[^\[]*::(?P<quantity>test)_(?P<scenario>\w+)\[(?P<case>[\w-]+)\]"),  # pytest's
)


def comparisons(history: History) -> list[Comparison]:
    """Cases that differ only in their implementation, and were measured under the same conditions."""
    cases: list[Embedding | LSTM] = [case for kind in (Embedding, LSTM) for size in SIZES for case in kind.cases(size)]
    known = {(case.name, case.case_name): case for case in cases}
    order = list(dict.fromkeys(case.implementation for case in cases))
    groups: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    for runner in history.runners:
        for index, series in enumerate(runner.series):
            match = next(filter(None, (spelling.fullmatch(series.benchmark) for spelling in SPELLINGS)), None)
            if series.current and match and (case := known.get((match["scenario"], match["case"]))):
                conditions = repr((match["quantity"], series.unit, sorted(series.conditions.items())))
                groups[runner.name, case.name, _settings(case), conditions][case.implementation] = index
    return [
        Comparison(runner, scenario, settings, {name: variants[name] for name in order if name in variants})
        for (runner, scenario, settings, _), variants in sorted(groups.items())
        if len(variants) > 1
    ]


def _settings(case: Embedding | LSTM) -> str:
    """static_dag always runs on the pool, so it goes with the cases that ask for as many workers."""
    if isinstance(case, LSTM) and case.implementation == "static_dag":
        if not case.rnn_executor_num_threads:
            return case.case_name  # its default number of workers is its own
        case = replace(case, implementation="static", rnn_executor=True)
    return case.case_name.partition("-")[2]
