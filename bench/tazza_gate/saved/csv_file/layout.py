"""Decides how a table is laid out: which columns name the runner and the benchmark, and which hold results."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from tazza_gate.history import units
from tazza_gate.saved.csv_file import keys
from tazza_gate.saved.csv_file.columns import Column, Role, has_throwaway_hosts, read_columns, role
from tazza_gate.saved.csv_file.table import LAYOUT, Table
from tazza_gate.saved.dates import iso_date
from tazza_gate.system.errors import BadInput
from tazza_gate.system.text import first_few

# These match a heading in lower case, with single spaces between its words.
TYPICAL = re.compile(r"(.* )?(mean|median|avg|average)( .*)?")
EXTREME = re.compile(r"(.* )?(min|max|q1|q3)( .*)?")
SPREAD = re.compile(r"(.* )?(std ?dev|stdev|std ?err|iqr)( .*)?|(.* )?(std|sd)|variance|outliers|score error.*")
EFFORT = re.compile(r"rounds|iterations|samples|loops|repeats|runs")
ANY_RESULT = re.compile(r"value|result|measurement|mean|median|avg|average|min|max")  # a heading that gives no unit


@dataclass
class Layout:
    date: Column | None
    hardware: list[Column]
    runner: list[Column]  # those of the hardware that differ between rows of one commit
    benchmark: list[Column]  # that name each row's benchmark
    parameters: list[Column]
    unit: Column | None
    results: list[Column]
    has_repeats: bool  # a column numbers the repeated measurements of a commit


def find_layout(table: Table, commits: list[str], skipped: list[str]) -> Layout:
    """Give each column its part. Those that have none are named in `skipped`."""
    has_repeated_commits = len(set(commits)) < len(commits)
    by_role: dict[Role, list[Column]] = defaultdict(list)
    for column in read_columns(table):
        if has_throwaway_hosts(column, commits):
            skipped.append(f"{column.title}: its hosts have too few runs each, so they are taken for one machine")
        else:
            by_role[role(column, has_repeated_commits)].append(column)

    runner: list[Column] = []
    for column in sorted(by_role["hardware"], key=lambda column: column.hardware_key != "machine"):
        if has_repeated_commits and keys.parts_machines(column, commits, runner):
            runner.append(column)
    parameters = [column for column in by_role["parameter"] if len(set(column.labels)) > 1]
    # Text comes first, then numbers without a unit: a benchmark's memory may recur as exactly as its name does.
    numbers = sorted(by_role["numbers"], key=_has_unit)
    results = list(by_role["numbers"])
    for column in [*by_role["text"], *numbers] if has_repeated_commits else ():
        known = [*runner, *by_role["benchmark"], *parameters]
        if results != [column] and column.heading and keys.is_parameter(column, commits, known):
            parameters.append(column)
            results = [each for each in results if each is not column]

    for column in [*by_role["text"], *by_role["counter"]]:
        if column not in parameters:
            skipped.append(f"{column.title}: it has {'no times' if column.heading else 'no name'}")
    results = _judged(results, bool(by_role["benchmark"] or parameters), skipped)
    if not results:
        others = first_few([repr(name) for k, name in enumerate(table.header) if name and k != table.commit_index])
        raise BadInput(f"{table.path} has no column of times, as plain numbers, among {others}; {LAYOUT}")
    if len(headings := [column.heading for column in results]) > len(set(headings)):
        twice = max(headings, key=Counter(headings).__getitem__)
        raise BadInput(f"{table.path} has two columns named {twice!r:.80}; give each benchmark its own name")
    readable = (column for column in by_role["date"] if any(iso_date(cell, True) for cell in column.filled))
    return Layout(
        date=next(readable, next(reversed(by_role["date"]), None)),
        hardware=by_role["hardware"],
        runner=runner,
        benchmark=[column for column in by_role["benchmark"] if len(set(column.cells)) > 1 or len(results) == 1],
        parameters=sorted(parameters, key=lambda column: column.position),
        unit=next(iter(by_role["unit"]), None),
        results=results,
        has_repeats=bool(by_role["repeat"] or by_role["counter"]),
    )


def _has_unit(column: Column) -> bool:
    """Say whether the column looks like a result. `size` does not, though it may be one."""
    named = units.in_name(column.heading)
    return bool(column.declared_unit or ANY_RESULT.fullmatch(column.words) or (named and named.name != units.AMOUNT))


def _judged(columns: list[Column], is_long: bool, skipped: list[str]) -> list[Column]:
    """Leave out the columns that only describe a measurement, since a wider spread or more rounds is no slowdown."""
    has_typical = any(TYPICAL.fullmatch(column.words) for column in columns)
    judged = []
    for column in columns:
        is_effort = column.is_whole and EFFORT.fullmatch(column.words)
        if not column.heading:
            skipped.append(f"{column.title}: it has no name")
        elif (
            is_effort or SPREAD.fullmatch(column.words) or (is_long and has_typical and EXTREME.fullmatch(column.words))
        ):
            skipped.append(f"{column.title}: it describes the measurement, and is no result")
        else:
            judged.append(column)
    return judged
