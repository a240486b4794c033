"""The paired test finds each format's benchmark by its exact id, and names the commit."""

import pytest

from support.toy import Toy
from tazza_gate.nightly.confirming import PairedTest
from tazza_gate.paired import matching
from tazza_gate.probe.messages import Listed, Listing
from tazza_gate.result import Benchmark, Difference, Origin, Result, Value
from tazza_gate.system.git import Repository

SLOW = 3
# Each of these would be taken for one of the benchmarks below, by a pattern or by a guess from its name.
LOOKALIKES = ["b.py::test_x[a*]", "a.py::test_x[ab]", "a.py::Test::test_x[a*]", "other.speed.time_x(1)", "a.py::test_x"]


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    toy = Toy(tmp_path_factory.mktemp("line"))
    return Repository(toy.root), [toy.commit({}) for _ in range(5)]


def timed(name, ratio):
    return Benchmark(name, "slower" if ratio > 1 else "same", ratio, ratio, ratio, causes=["time"] * (ratio > 1))


def larger(name, ratio):
    verdict, peaks = "slower" if ratio > 1 else "same", [Difference("resident", 1e8, 1e8 * ratio)]
    return Benchmark(name, verdict, 1, 1, 1, causes=["memory"] * (ratio > 1), memory=peaks)


def value(name, ratio):
    verdict = "slower" if ratio > 1 else "faster" if ratio < 1 else "same"
    return Benchmark(name, verdict, ratio, causes=["value"] * (ratio > 1), value=Value("any", 10, 10 * ratio))


@pytest.mark.parametrize(
    ("series", "unit", "name", "judge", "step", "found"),
    [
        ("a.py::test_x[a*]", "seconds", "a.py::test_x[a*]", timed, 2, (2, "time")),
        ("a.py::test_x[a*] (memory)", "bytes", "a.py::test_x[a*]", larger, 2, (2, "memory")),
        ("a.py::test_x[a*] (memory)", "bytes", "a.py::test_x[a*]", timed, 2, None),
        ("speed.time_x(1)", "seconds", "speed.time_x(1)", timed, 2, (2, "time")),
        ("pr.fc.track_seconds('b1')", "seconds", "perf/test_a.py::test_fc[b1]", timed, 2, (2, "time")),
        ("speed.mem_x", "bytes", "speed.mem_x", value, 2, (2, "value")),
        ("speed.track_x", "items/s", "speed.track_x", value, 0.5, (2, "value")),
        ("speed.track_x", "items/s", "speed.track_x", value, 2, None),
    ],
)
def test_a_slowdown_is_traced_to_its_commit(line, series, unit, name, judge, step, found):
    repository, commits = line
    listing = Listing({each: Listed("file", each) for each in [*LOOKALIKES, name]})

    def gate(base, head, only):
        assert [each.name for each in matching.match_benchmarks(listing, listing, only).all] == [name]
        judged = judge(name, step if commits.index(base) < SLOW <= commits.index(head) else 1)
        judged.threshold = 0.05
        return Result("paired", Origin(base), Origin(head), [judged])

    result = PairedTest(repository, gate).examine(commits[0], commits[-1], {series: unit})
    slowdowns = [(x.benchmark, x.named and x.bad, x.ratio, x.cause) for x in result.findings if x.ratio > 1]
    assert slowdowns == ([(series, commits[SLOW], pytest.approx(found[0]), found[1])] if found else [])
    assert not result.is_undecided(series, unit)
