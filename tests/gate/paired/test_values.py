"""The rule for values, on scripted numbers."""

import itertools
from random import Random

import pytest

from tazza_gate import acceptance
from tazza_gate.paired import rule
from tazza_gate.paired.pairs import Both
from tazza_gate.paired.values import LEAST_PEAK_RISE, ValueTrial
from tazza_gate.report import wording
from tazza_gate.result import Benchmark


def judged(pairs, unit="unit", **options):
    trial = ValueTrial(Benchmark("suite.track_x({'a': 1})", "inconclusive"), 0.05, unit=unit, **options)
    for pair in itertools.islice(pairs, rule.MOST_PAIRS):
        trial.pairs.append(Both(*pair))
        trial.look(suite_size=1)
        if trial.outcome != "open":
            break
    else:
        trial.look(suite_size=1, is_last=True)
    trial.write_up("the time budget ran out")
    return trial.benchmark


@pytest.mark.parametrize(
    ("base", "head", "verdict", "pairs", "change"),
    [
        (100, 100, "same", 3, "+0.0%"),
        (100, 105, "same", 3, "+5.0%"),
        (100, 106, "slower", 6, "+6.0%"),
        (100, 90, "faster", 3, "-10.0%"),
        (0, 0, "same", 3, "+0"),
        (0, 0.001, "slower", 6, "+0.001"),
        (5, 0, "faster", 3, "-5"),
        (-10, -5, "slower", 6, "+5"),
        (-10, -9.9, "same", 3, "+0.1"),
        (-10, -30, "faster", 3, "-20"),
        (-1, 1, "slower", 6, "+2"),
    ],
)
def test_an_exact_value_is_decided_quickly_and_its_suggested_trailer_accepts_it(base, head, verdict, pairs, change):
    benchmark = judged(itertools.repeat((base, head)))
    assert (benchmark.verdict, benchmark.pairs, wording.cells(benchmark).change) == (verdict, pairs, f"{change} value")
    assert (benchmark.ratio is None) == (min(base, head) <= 0)
    if verdict == "slower":
        (trailer,) = acceptance.suggest([benchmark])
        assert list(acceptance.accept([benchmark], [trailer.partition(": ")[2]])) == []
        assert benchmark.verdict == "accepted"


def test_a_trailer_does_not_accept_more_than_its_size():
    benchmark = judged(itertools.repeat((100, 200)))
    list(acceptance.accept([benchmark], ["track_x({'a': 1}): +50% for now"]))
    assert (benchmark.verdict, benchmark.note[:17]) == ("slower", "value +100.0% is ")


@pytest.mark.parametrize(("unit", "verdict"), [("bytes", "accepted"), ("rows", "slower")])
def test_a_size_of_memory_accepts_only_a_value_in_bytes(unit, verdict):
    benchmark = judged(itertools.repeat((100, 140)), unit)
    list(acceptance.accept([benchmark], ["suite: memory +50% for a cache"]))
    assert benchmark.verdict == verdict


def test_a_value_is_shown_in_its_own_unit():
    rows = [wording.cells(judged(itertools.repeat((1500, 2500000)), unit)) for unit in ("bytes", "rows")]
    assert [(row.base, row.head) for row in rows] == [("1.50 kB", "2.50 MB"), ("1500 rows", "2,500,000 rows")]


def test_a_small_process_may_grow_by_what_an_allocator_takes_at_once():
    assert judged(itertools.repeat((10e6, 10.9e6)), least_rise=LEAST_PEAK_RISE).verdict == "same"


def test_a_rise_that_the_budget_left_unconfirmed_blocks_and_a_full_trial_has_all_its_pairs():
    benchmark = judged([(1, 2)] * 4)
    assert (benchmark.verdict, benchmark.blocking, benchmark.looks_worse) == ("inconclusive", True, True)
    assert judged(itertools.repeat((1, 1)), is_full=True).pairs == rule.LOOKS[0]


@pytest.mark.parametrize("center", [100, -100])
def test_noise_raises_no_alarm_and_hides_no_rise(center):
    random = Random(0)

    def noisy(rise):
        return judged((random.gauss(center, 3), random.gauss(center + rise, 3)) for _ in itertools.count()).verdict

    assert "slower" not in {noisy(0) for _ in range(40)}
    assert {noisy(15) for _ in range(20)} == {"slower"}
