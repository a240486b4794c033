"""Gathers a CSV file's rows into runs, for each runner and oldest first."""

import graphlib
import heapq
import itertools
from collections import Counter, defaultdict
from pathlib import Path
from typing import NamedTuple

from tazza_gate.history import Entry, Run
from tazza_gate.history.entries import RunEntries
from tazza_gate.saved.csv_file.keys import Key, row_keys
from tazza_gate.saved.csv_file.layout import Layout, find_layout
from tazza_gate.saved.csv_file.table import read_table
from tazza_gate.saved.csv_file.values import read_entries
from tazza_gate.saved.dates import iso_date, iso_dates
from tazza_gate.saved.document import MAX_BENCHMARKS
from tazza_gate.system.errors import BadInput

# The shares of dates that fall, from which a file counts as newest first, or as out of order. Authors' dates are
# often a little out of order.
NEARLY_ALL, MANY = 0.9, 0.4


class _Result(NamedTuple):
    """What one row holds."""

    runner: str
    case: Key  # its benchmark and parameters; empty where each column is a benchmark
    run: Run
    written_date: str
    entries: dict[str, Entry]


class _Visit(NamedTuple):
    """One of the times that a commit was measured."""

    commit: str
    number: int


def read_runs(path: Path, warnings: list[str]) -> dict[str, list[RunEntries]]:
    """Return each runner's runs. Whatever is left out, turned round or unclear is named in `warnings`."""
    table = read_table(path)
    commits = [row.cells[table.commit_index] for row in table.rows]
    skipped, doubts = list(table.skipped), list[str]()
    layout = find_layout(table, commits, skipped)
    results = _results(layout, commits, read_entries(table, layout, skipped, doubts))
    if len({name for result in results for name in result.entries}) > MAX_BENCHMARKS:
        raise BadInput(f"{path} has over {MAX_BENCHMARKS:,} benchmarks, which is the limit; keep a part of the suite")
    warnings += [*(f"skipped: {path}, {each}" for each in skipped), *(f"{path}, {each}" for each in doubts)]
    if not layout.has_repeats and (repeated := _repeated_commits(results)):
        warnings.append(
            f"{repeated:,} commit(s) in {path} have rows that no column tells apart, which were read as repeated runs;"
            " if they are different benchmarks or machines, name those in a column `benchmark` or `host`"
        )
    if (falling := _falling(results)) >= NEARLY_ALL:
        warnings.append(f"the dates in {path} run from newest to oldest, so it was read from the bottom up")
        results.reverse()
    elif falling >= MANY:
        warnings.append(f"the dates in {path} are out of order; its rows were taken to run from oldest to newest")
    by_runner = defaultdict(list)
    for result in results:
        by_runner[result.runner].append(result)
    return {name: [*map(_run, _gathered(own, path))] for name, own in by_runner.items()}


def _results(layout: Layout, commits: list[str], entries: list[dict[str, Entry]]) -> list[_Result]:
    written = layout.date.cells if layout.date else [""] * len(commits)
    dates, runners = iso_dates(written), row_keys(layout.runner, len(commits))
    cases = row_keys([*layout.benchmark, *layout.parameters], len(commits))
    results = []
    for k, commit in enumerate(commits):
        hardware = {each.hardware_key or "": each.labels[k] for each in layout.hardware if each.labels[k]}
        runner = ", ".join(label or "unknown hardware" for label in runners[k])
        results.append(_Result(runner, cases[k], Run(commit, dates[k], hardware), written[k], entries[k]))
    return results


def _repeated_commits(results: list[_Result]) -> int:
    """Count the commits with several rows of one date for the same benchmark, if most rows are such."""
    rows = Counter((each.runner, each.case, each.written_date, each.run.commit) for each in results)
    repeated = {commit for (*_, commit), count in rows.items() if count > 1}
    return len(repeated) if len(repeated) > 1 and 2 * len(rows) <= len(results) else 0


def _falling(results: list[_Result]) -> float:
    """Return the share of dates that precede the one above. Of two ways to read 01/02/2024, the more orderly counts."""
    if any(each.run.date for each in results):
        readings = [{each.written_date: each.run.date for each in results}]
    else:
        written = {each.written_date for each in results}
        readings = [{date: iso_date(date, day_first) for date in written} for day_first in (True, False)]
    by_case = defaultdict(list)
    for result in results:
        by_case[result.runner, result.case].append(result.written_date)
    shares = []
    for reading in readings:
        steps = (itertools.pairwise(filter(None, map(reading.get, dates))) for dates in by_case.values())
        if len(falls := [a > b for a, b in itertools.chain(*steps) if a != b]) > 1:
            shares.append(sum(falls) / len(falls))
    return max(shares, key=lambda share: abs(share - 0.5), default=0)


def _gathered(results: list[_Result], path: Path) -> list[list[_Result]]:
    """Gather a runner's rows into runs, so that each benchmark's rows keep their order, however the file is sorted."""
    by_case: dict[Key, list[_Visit]] = defaultdict(list)
    rows: dict[_Visit, list[_Result]] = defaultdict(list)
    seen: Counter[tuple[Key, str]] = Counter()
    for result in results:
        visit = _Visit(result.run.commit, seen[result.case, result.run.commit])
        seen[result.case, result.run.commit] += 1
        by_case[result.case].append(visit)
        rows[visit].append(result)
    dates = {visit: own[0].run.date or "" for visit, own in rows.items()}
    try:
        return [rows[visit] for visit in _merged([*by_case.values()], dates)]
    except graphlib.CycleError:
        if all(dates.values()):
            return [rows[visit] for visit in sorted(rows, key=dates.__getitem__)]
        fix = "sort the rows from oldest to newest, or add a column `date`"
        raise BadInput(f"the benchmarks in {path} list the commits in different orders; {fix}") from None


def _merged(orders: list[list[_Visit]], dates: dict[_Visit, str]) -> list[_Visit]:
    """Merge orders into one that agrees with each. Where they leave a choice, the date decides, and then the file."""
    sorter: graphlib.TopologicalSorter[_Visit] = graphlib.TopologicalSorter(dict.fromkeys(dates, ()))
    for order in orders:
        for earlier, later in itertools.pairwise(order):
            sorter.add(later, earlier)
    sorter.prepare()
    places = {visit: (date, place) for place, (visit, date) in enumerate(dates.items())}
    ready: list[tuple[tuple[str, int], _Visit]] = []
    merged = []
    while sorter.is_active():
        for visit in sorter.get_ready():
            heapq.heappush(ready, (places[visit], visit))
        _, visit = heapq.heappop(ready)
        merged.append(visit)
        sorter.done(visit)
    return merged


def _run(rows: list[_Result]) -> RunEntries:
    return RunEntries(rows[0].run, {name: entry for row in rows for name, entry in row.entries.items()})
