"""Says what each column of a table holds, from its heading and its cells."""

import functools
import re
from collections import Counter
from dataclasses import dataclass
from typing import Literal

from tazza_gate.history import hardware, units
from tazza_gate.history.detector import FEWEST
from tazza_gate.history.entries import SECONDS
from tazza_gate.history.units import Unit
from tazza_gate.saved.csv_file.numbers import Number, decimal_mark, is_missing, read_number
from tazza_gate.saved.csv_file.table import Table
from tazza_gate.saved.dates import NUMERIC_DATE, iso_date

Role = Literal[
    "date",
    "hardware",  # a host's name too
    "benchmark",  # names the benchmark of each row
    "parameter",
    "unit",  # gives the unit of each row
    "repeat",  # numbers the repeated measurements of a commit
    "counter",  # numbers the rows or the builds, which would pass for creep
    "text",
    "numbers",
]

# These match a heading in lower case, with single spaces between its words.
DATE = re.compile(r"((commit|author|run) ?)?(date|datetime|time ?stamp|day|night|when|datum)([ (].*)?")
BENCHMARK = re.compile(r"(bench(mark)?|test ?(case)?|case|metric|scenario|workload|command) ?(name|id)?|(full ?)?name")
PARAMETER = re.compile(r"(n|num )?(threads|workers|processes)|batch( ?size)?|n|param(eter)?s?(:? .*)?")
REPEAT = re.compile(r"(repeat|repetition|rep|trial|iteration|sample|round|attempt|seed) ?(id|number|no\.?|#)?")
COUNTER = re.compile(r"(run|build|job|pipeline|pr) ?(id|number|no\.?|#)?|id|index|number|no\.?|#|unnamed: 0")
SETTING = re.compile(r"(.* )?version|python|seed")  # 3.11 is no time, though a benchmark may have such a name
HARDWARE = {
    "machine": re.compile(r"(machine|host|runner|node|agent|worker|server|box|computer) ?(name|id|label|type)?"),
    "cpu": re.compile(r"(cpu|processor) ?(model|name|type|brand)?"),
    "cpu_id": re.compile(r"cpu ?(id|family)"),
    "gpu": re.compile(r"gpu ?(model|name|type)?"),
    "hardware": re.compile("hardware|instance ?type"),
    "cores": re.compile(r"(cpu|core) count|(n|num|cpu) ?cores|(n|num|v) ?cpus?|cpus"),
    "architecture": re.compile("arch|architecture"),
}
FAILURE = re.compile(r"fail(ed|ure)?|error|timed? ?out|oom|crash(ed)?|killed|skip(ped)?|inf|#[a-z/0]+[!?]", re.I)
HARDWARE_COUNTS = ("cores", "num_cpu", "ram")  # are hardware whatever they hold
SOFTWARE_TOO = ("node", "agent", "worker", "server")  # may be benchmarks, if they hold numbers
MOST_NUMBERED = 3  # values of a bare `cpu`, `host` or `version`; more numbers are measurements
SPREADSHEET_DAYS = 30_000  # the year 1982; under a date's heading, a larger number is no time
KNOWN_HOSTS = 0.8  # of the rows are from hosts with enough runs to judge, or else the hosts are throwaway ones


@dataclass(eq=False)
class Column:
    heading: str
    position: int  # from 1
    cells: list[str]
    numbers: list[Number | None]
    declared_unit: Unit | None  # in a row of units

    @functools.cached_property
    def words(self) -> str:
        """The heading in lower case, with single spaces between its words."""
        return " ".join(re.split(r"[ _-]+", self.heading.lower()))

    @functools.cached_property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if not is_missing(cell)]

    @functools.cached_property
    def values(self) -> list[float]:
        return [number.value for number in self.numbers if number]

    @functools.cached_property
    def is_numeric(self) -> bool:
        """Whether half of its cells are numbers, not counting those that say why there is none."""
        failures = sum(bool(FAILURE.fullmatch(cell)) for cell in self.filled)
        return bool(self.values) and 2 * len(self.values) >= len(self.filled) - failures

    @functools.cached_property
    def is_whole(self) -> bool:
        """Whether it holds whole numbers, without units."""
        return self.is_numeric and all(n.value.is_integer() and not n.unit for n in self.numbers if n)

    @functools.cached_property
    def labels(self) -> list[str]:
        """The cells as they tell rows apart: 100.0 is 100, and hardware has one spelling."""
        if key := self.hardware_key:
            return hardware.first_spellings(key, ["" if _is_unrecorded(cell) else cell for cell in self.cells])
        if self.is_whole:
            return [f"{n.value:.0f}" if n else cell for n, cell in zip(self.numbers, self.cells, strict=True)]
        return self.cells

    @functools.cached_property
    def hardware_key(self) -> str | None:
        """The key of a run's hardware that the column gives. A benchmark may be named `cpu`, but its times vary."""
        if self.heading.lower() in HARDWARE_COUNTS:
            return self.heading.lower()
        is_numbered = self.is_whole and (" " in self.words or len(set(self.values)) <= MOST_NUMBERED)
        could_be_names = not self.is_numeric or (is_numbered and self.words not in SOFTWARE_TOO)
        return next((key for key, names in HARDWARE.items() if could_be_names and names.fullmatch(self.words)), None)

    @property
    def title(self) -> str:
        """How a message names the column."""
        return f"column {self.heading or self.position!r:.80}"


def read_columns(table: Table) -> list[Column]:
    """Return the columns that hold anything, but for the commit's and a data frame's index, which has no heading."""
    after_commit = (cell for row in table.rows for cell in row.cells[table.commit_index + 1 :])
    file_mark = decimal_mark(cell for cell in after_commit if not NUMERIC_DATE.match(cell))
    columns = []
    for index, heading in enumerate(table.header):
        cells = [row.cells[index] for row in table.rows]
        if index == table.commit_index or (index < table.commit_index and not heading) or all(map(is_missing, cells)):
            continue
        mark = decimal_mark(cells) or file_mark or ("," if table.delimiter == ";" else ".")
        numbers = [read_number(cell, mark) for cell in cells]
        columns.append(Column(heading, index + 1, cells, numbers, units.parse(table.units[index])))
    return columns


def role(column: Column, has_repeated_commits: bool) -> Role:
    """Say what the column holds. Text and numbers may yet turn out to be parameters; `keys` sees to that."""
    if _is_date(column):
        return "date"
    if column.hardware_key:
        return "hardware"
    if not column.is_numeric and column.words.split(" ")[-1] in ("unit", "units"):
        return "unit"
    if not column.is_numeric and BENCHMARK.fullmatch(column.words):
        # Beside one row for each commit, a `name` may as well be the author's or the run's.
        is_recurring = 2 * len(set(column.filled)) <= len(column.filled)
        return "benchmark" if has_repeated_commits or (is_recurring and column.words != "name") else "text"
    if column.is_whole or not column.is_numeric:
        if PARAMETER.fullmatch(column.words):
            return "parameter"
        if REPEAT.fullmatch(column.words) and has_repeated_commits:
            return "repeat"
    if column.is_whole and not column.declared_unit and _is_counter(column, has_repeated_commits):
        return "counter"
    if SETTING.fullmatch(column.words) and len(set(column.filled)) <= min(MOST_NUMBERED, len(column.filled) / 2):
        return "text"
    return "numbers" if column.is_numeric else "text"


def has_throwaway_hosts(column: Column, commits: list[str]) -> bool:
    """Say whether the column names hosts that each ran only a few commits, as those of hosted runners do."""
    if column.hardware_key != "machine":
        return False
    commits_by_host = Counter(host for host, _ in set(zip(column.labels, commits, strict=True)))
    enough = min(FEWEST, len(set(commits)))
    return sum(commits_by_host[host] >= enough for host in column.labels) < KNOWN_HOSTS * len(commits)


def _is_unrecorded(cell: str) -> bool:
    return is_missing(cell) and cell.lower() != "none"  # which says that there is no GPU


def _is_date(column: Column) -> bool:
    """Numbers are dates if they go one way and no time is that long, or under a date's heading if few are."""
    is_so_named = bool(DATE.fullmatch(column.words))
    if not column.is_numeric:
        return is_so_named or bool(iso_date(column.filled[0]) or NUMERIC_DATE.fullmatch(column.filled[0]))
    if is_so_named:
        return min(column.values) > SPREADSHEET_DAYS or column.words == "date"
    has_unit = column.declared_unit or units.in_name(column.heading) not in (None, Unit("seconds"))
    return not has_unit and min(column.values) > SECONDS[1] and _go_one_way(column.values)


def _is_counter(column: Column, has_repeated_commits: bool) -> bool:
    if COUNTER.fullmatch(column.words):
        return has_repeated_commits or _go_one_way(column.values)
    rows = len(column.cells)
    return not units.in_name(column.heading) and column.values in (list(range(rows)), list(range(1, rows + 1)))


def _go_one_way(values: list[float]) -> bool:
    return len(set(values)) > len(values) / 2 and sorted(values) in (values, values[::-1])
