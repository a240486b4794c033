"""`tazza bisect`: which commits made a benchmark slower. docs/reference/gate.md explains the search."""

import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from tazza_gate.metrics import Cause, quantity_of, shown_time
from tazza_gate.paired.gate import gate
from tazza_gate.paired.request import Request, Tell
from tazza_gate.result import COMPARED, Benchmark, Dependency, Origin, Overall, Result, Value
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import UNSHALLOW, Repository

FORMAT = 1
MOST = 0.75  # of a slowdown: a half with this much holds it, and a half with less than the rest has no part in it
SLOWER = ("slower", "accepted")

Kind = Literal["commit", "spread", "untestable", "unclear"]
Compare = Callable[[str, str], Result]  # one run of the gate, from base to head


@dataclass(frozen=True)
class Slowdown:
    """A slowdown that a gate of its own has confirmed, from `base` to the last of `commits`."""

    benchmark: str
    quantity: Cause
    kind: Kind
    commit: str | None  # only if it is the one to blame
    base: str
    commits: list[str]  # oldest first
    ratio: float
    low: float | None
    high: float | None
    dependencies: list[Dependency] = field(default_factory=list)  # that differ between its two ends
    value: Value | None = None  # if that is the quantity. `ratio` is then its growth


@dataclass
class Bisection:
    good: Origin
    bad: Origin
    verdict: Overall = "pass"
    benchmarks: list[Benchmark] = field(default_factory=list)  # bad against good
    slowdowns: list[Slowdown] = field(default_factory=list)  # the largest first
    skipped: dict[str, str] = field(default_factory=dict)  # why, by commit
    subjects: dict[str, str] = field(default_factory=dict)  # of the commits that were skipped or end a slowdown
    gates: int = 0
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    blocking: bool = False  # the gate between the two ends left something undecided that matters

    def to_json(self) -> dict[str, Any]:
        named = next((each.commit for each in self.slowdowns if each.commit), None)
        return {"format": FORMAT, "commit": named, **dataclasses.asdict(self)}


def bisect(request: Request, tell: Tell = lambda _: None) -> Bisection:
    """Search with real gates. The request's base is the good commit, and its head the bad one."""

    def compare(base: str, head: str) -> Result:
        pair = dataclasses.replace(request, base=base, head=head)
        return gate(pair, lambda doing: tell(f"{base[:10]}..{head[:10]} {doing}"))

    return search(Repository.around(request.folder), str(request.base), str(request.head), compare)


def search(repository: Repository, good: str, bad: str, compare: Compare) -> Bisection:
    """Gate `bad` against `good`, and trace each slower benchmark to its commits."""
    first, last = repository.commit(good), repository.commit(bad)
    if first == last:
        raise BadInput(f"{good!r} and {bad!r} are the same commit; name an older good one")
    if not (path := _path(repository, first, last)):
        fix = UNSHALLOW if repository.is_shallow else "name a good commit from before the two parted"
        fix = "the good commit comes first" if _path(repository, last, first) else fix
        raise BadInput(f"{good!r} is not an ancestor of {bad!r}; {fix}")
    found = Bisection(Origin(good, first, repository.subject(first)), Origin(bad, last, repository.subject(last)))
    ends = compare(first, last)
    found.gates = 1
    if ends.verdict == "inconclusive":
        ends, found.gates = compare(first, last), 2
    found.benchmarks, found.errors, found.warnings = ends.benchmarks, list(ends.errors), list(ends.warnings)
    found.blocking = ends.is_blocked
    if ends.suggested_budget:
        found.warnings.append(f"the time budget was too small; about --budget {ends.suggested_budget} would do")
    found.errors += [f"{each.name} failed {each.note}" for each in ends.benchmarks if each.verdict == "failed"]

    gates, slower = _Gates(compare, {(first, last, 0): ends}), [b for b in ends.benchmarks if b.verdict in SLOWER]
    for benchmark in slower:
        for quantity in _quantities(benchmark):
            found.warnings += _Search(repository, gates, benchmark, quantity, found).run(path)
    if unjudged := [each for each in ends.benchmarks if each.verdict in ("inconclusive", "new", "skipped")]:
        first_few = ", ".join(f"{each.name} ({each.verdict})" for each in unjudged[:3])
        found.warnings.append(f"{len(unjudged)} benchmark(s) were not judged, and so not searched, such as {first_few}")
    found.gates += len(gates.results) - 1
    found.slowdowns.sort(key=lambda each: -each.ratio)
    shown = [*found.skipped, *(each.commits[-1] for each in found.slowdowns)]
    found.subjects = {commit: repository.subject(commit) for commit in shown}
    if ends.verdict == "broken":
        found.verdict, found.errors = "broken", found.errors or ["no benchmark ran on both commits"]
    else:
        found.verdict = "regression" if found.slowdowns else "inconclusive" if slower else ends.verdict
    return found


def _quantities(benchmark: Benchmark) -> list[Cause]:
    """What got worse in a slower benchmark."""
    return list(dict.fromkeys(map(quantity_of, benchmark.causes))) or ["time"]


@dataclass
class _Gates:
    """Runs each gate once. It measures all the selected benchmarks, so their searches share the results."""

    compare: Compare
    results: dict[tuple[str, str, int], Result]

    def __call__(self, base: str, head: str, attempt: int) -> Result:
        if (key := (base, head, attempt)) not in self.results:
            try:
                self.results[key] = self.compare(base, head)
            except BadInput as error:  # the ends accepted the request, so this commit is at fault
                self.results[key] = Result("paired", Origin(base), Origin(head), errors=[str(error)])
        return self.results[key]


class _Reading(NamedTuple):
    """What one gate says of one quantity. Sizes are logarithms of ratios, so those of adjacent ranges add up."""

    is_slower: bool
    is_open: bool
    size: float
    low: float | None
    high: float | None
    value: Value | None = None


class _Search:
    """The search for one quantity of one benchmark.

    A path is a list of commits, each a parent of the next, whose first one is the base.
    """

    def __init__(
        self, repository: Repository, gates: _Gates, benchmark: Benchmark, quantity: Cause, found: Bisection
    ) -> None:
        self.repository, self.gates, self.benchmark, self.found = repository, gates, benchmark, found
        self.quantity = quantity
        self.floor = math.log1p(benchmark.threshold or 0) / 2  # the gate calls nothing smaller a slowdown
        self.unusable: set[str] = set()

    def run(self, path: list[str]) -> Iterator[str]:
        """Adds the slowdowns to the bisection, and yields warnings."""
        whole, name = self.read(path[0], path[-1]), self.benchmark.name
        assert whole
        slowdowns = self.trace(path, whole.size)
        known = [each.commits for each in self.found.slowdowns if each.benchmark == name]  # for their time
        self.found.slowdowns += [each for each in slowdowns if each.commits not in known]
        name = name if self.quantity == "time" else f"the {self.quantity} of {name}"
        rest = whole.size - sum(self.size_of(x.value) if x.value else math.log(x.ratio) for x in slowdowns)
        if not slowdowns:
            yield f"{name} was worse at first, but not when measured again, so no commit is named"
        elif rest > 2 * self.floor:
            amount = f"{math.expm1(rest):.1%}" if self.benchmark.ratio else "rise"
            yield f"{name} has a further {amount} that was not traced to any commit"
        elif rest < -2 * self.floor:
            yield f"other commits won back part of what {name} lost"

    def trace(self, path: list[str], size: float) -> list[Slowdown]:
        """Find and confirm the slowdowns in a path that is thought to hold one of this size."""
        if len(path) == 2:
            itself = self.confirm(path, "commit")
            return itself and (self.merged(*path) or itself)
        if not (split := self.split(path, size)):
            return self.confirm(path, "untestable")
        middle, left = split
        rest = size - left.size
        found = self.trace(path[: middle + 1], left.size) if _is_suspect(left, size) else []
        if found and rest < self.floor:
            return found
        if not left.is_slower and not left.is_open and rest > MOST * size:
            found += self.trace(path[middle:], rest)
        elif (right := self.read(path[middle], path[-1])) and _is_suspect(right, size):
            found += self.trace(path[middle:], right.size)
        is_shared = max(left.size, rest) < MOST * size
        if not found or (is_shared and all(each.kind == "spread" for each in found)):
            return self.confirm(path, "spread" if is_shared else "unclear") or found
        return found

    def split(self, path: list[str], size: float) -> tuple[int, _Reading] | None:
        """Choose a commit near the middle that runs; or a later one, if that is slower than the path's end."""
        first, start = None, 0
        while True:
            readings = ((each, self.try_commit(path[0], path[each])) for each in _middles(start, len(path) - 1))
            middle, reading = next((each for each in readings if each[1]), (0, None))
            if not reading:
                return first
            if (math.log(reading.low) if reading.low else reading.size) < size + 2 * self.floor:
                return middle, reading
            first, start = first or (middle, reading), middle

    def merged(self, parent: str, commit: str) -> list[Slowdown]:
        """Search the branches that a merge brought. If none was slower by itself, the merge is to blame."""
        found = []
        for tip in self.repository.git("rev-parse", f"{commit}^@").split():
            fork = tip != parent and self.repository.try_git("merge-base", parent, tip)
            if not fork or fork == tip:
                continue
            if not (reading := self.read(fork, tip)):
                self.found.warnings.append(f"the branch that {commit[:10]} merged could not be measured by itself")
            elif reading.is_slower or (reading.is_open and reading.size > self.floor):
                found += self.trace(_path(self.repository, fork, tip), reading.size)
        return found

    def confirm(self, path: list[str], kind: Kind) -> list[Slowdown]:
        """Gate a path afresh, since the search's choices favour whatever was high by chance."""
        for attempt in (1, 2):
            if (reading := self.read(path[0], path[-1], attempt)) and not reading.is_open:
                break
        if not reading or not reading.is_slower:
            return []
        ratio = reading.value.growth if reading.value else math.exp(reading.size)
        named, figures = path[-1] if kind == "commit" else None, (ratio, reading.low, reading.high)
        versions = self.gates(path[0], path[-1], attempt).dependencies
        name, quantity = self.benchmark.name, self.quantity
        return [Slowdown(name, quantity, kind, named, path[0], path[1:], *figures, versions, reading.value)]

    def try_commit(self, base: str, commit: str) -> _Reading | None:
        """Gate a commit, or note why it is skipped. `base` is known to run, so a failure is the commit's."""
        if commit in self.unusable:
            return None
        if not (reading := self.read(base, commit)):
            result = self.gates(base, commit, 0)
            judged = self.benchmark_in(result)
            reasons = [*result.errors, judged.note if judged else "", f"it does not have {self.benchmark.name}"]
            self.found.skipped.setdefault(commit, next(filter(None, reasons)).partition("\n")[0])
            self.unusable.add(commit)
        return reading

    def read(self, base: str, head: str, attempt: int = 0) -> _Reading | None:
        judged = self.benchmark_in(self.gates(base, head, attempt))
        if not judged or judged.verdict not in COMPARED:
            return None
        if not judged.reached:
            return _Reading(False, False, 0, None, None)
        is_open = judged.verdict == "inconclusive"
        if judged.value and self.benchmark.value:
            interval = (judged.low, judged.high) if self.benchmark.ratio else (None, None)
            return _Reading(judged.verdict in SLOWER, is_open, self.size_of(judged.value), *interval, judged.value)
        if not judged.ratio:
            return None
        if self.quantity != "memory":
            is_slower = judged.verdict in SLOWER and self.quantity in _quantities(judged)
            causes = [each for each in judged.causes if quantity_of(each) == self.quantity]
            largest = max(causes, key=judged.size_of, default=self.quantity)
            if largest == shown_time(judged.causes).name:
                return _Reading(is_slower, is_open, math.log(judged.ratio), judged.low, judged.high)
            return _Reading(is_slower, is_open, math.log(judged.size_of(largest)) if is_slower else 0, None, None)
        grew = "memory" in judged.causes
        peaks = [each for each in judged.memory if grew or each.name == self.benchmark.memory[0].name]
        size = math.log(max(peaks[0].head, 1) / max(peaks[0].base, 1)) if peaks else 0.0
        return _Reading(grew, is_open, size, None, None)

    def size_of(self, value: Value) -> float:
        """A value's change. Without a ratio it is a share of the whole range's, since such shares add up too."""
        whole, ratio = self.benchmark.value, self.benchmark.ratio
        assert whole
        if ratio and min(value.base, value.head) > 0:
            return math.log(value.head) - math.log(value.base)
        return (value.head - value.base) / (whole.head - whole.base) * (math.log(ratio) if ratio else 1)

    def benchmark_in(self, result: Result) -> Benchmark | None:
        names = self.benchmark.name, self.benchmark.renamed_from
        return next((each for each in result.benchmarks if each.name in names), None)


def _is_suspect(half: _Reading, size: float) -> bool:
    """Whether to search a half. An undecided gate still has an estimate, which is good enough to steer by."""
    return half.is_slower or (half.is_open and half.size > size / 2)


def _middles(start: int, end: int) -> Iterator[int]:
    """All the places in between: the middle, then the quarters, and so on, since broken commits come in runs."""
    ranges = deque([(start, end)])
    while ranges:
        low, high = ranges.popleft()
        if high - low > 1:
            yield (middle := (low + high) // 2)
            ranges += [(low, middle), (middle, high)]


def _path(repository: Repository, base: str, head: str) -> list[str]:
    """The commits from `base` to `head`, by first parents where possible; or none, if `base` is no ancestor."""
    lines = repository.git("rev-list", "--parents", "--ancestry-path", f"{base}..{head}", "--").splitlines()
    parents: dict[str, Sequence[str]] = {words[0]: words[1:] for words in map(str.split, lines)}
    path = [head] if parents else []
    while path and path[-1] != base:
        path.append(next(each for each in parents[path[-1]] if each == base or each in parents))
    return path[::-1]
