"""The decision rule on scripted timings."""

import itertools
import math
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tazza_gate.metrics import METRICS, Sample, SamplePair
from tazza_gate.paired.explanation import moved
from tazza_gate.paired.rule import Estimate
from tazza_gate.paired.schedule import run_trials
from tazza_gate.paired.slices import Plan
from tazza_gate.paired.trial import Trial
from tazza_gate.result import Benchmark

FIVE_PERCENT = math.log(1.05)


def reading(typical, mean=None, resident=(None, None)):
    """A pair in which head's typical and mean calls have these log ratios to base's."""
    head = Sample([0.01 * math.exp(typical)], 0.01 * math.exp(typical if mean is None else mean), resident[1])
    return SamplePair(Sample([0.01], 0.01, resident[0]), head)


def judged(*draws, pairs=math.inf, overtime=0):
    """The benchmarks of a suite that has one source of readings for each."""
    thresholds = {name: metric.default_threshold for name, metric in METRICS.items()}
    trials, drawn = [Trial(Benchmark("", "inconclusive"), thresholds) for _ in draws], []
    sources = {id(trial): draw for trial, draw in zip(trials, draws, strict=True)}

    def sample(undecided):
        yield from ((trial, sources[id(trial)]()) for trial in undecided)
        drawn.append(1)

    run_trials(trials, len(trials), sample, lambda over: len(drawn) >= pairs + over * overtime)
    return [trial.benchmark for trial in trials]


def noise(rng, shift=0.0, spread=0.02):
    """One pair in twenty is far off, as pairs of real processes are."""
    return lambda: reading(shift + rng.gauss(0, 0.2 if rng.random() < 0.05 else spread), shift + rng.gauss(0, 0.06))


def two_speeds(rng, shift=0.0):
    return lambda: reading(shift + math.log(1.13) * (rng.randint(0, 1) - rng.randint(0, 1)) + rng.gauss(0, 0.002))


@settings(derandomize=True, max_examples=50)
@given(st.lists(st.integers(-1000, 1000), min_size=6, max_size=60))
def test_the_estimate_is_scipys_trimmed_mean_with_yuens_error(samples):
    estimate = Estimate.of(samples)
    assert estimate.value == pytest.approx(stats.trim_mean(samples, 0.2), abs=1e-9)
    if estimate.error:
        yuen = stats.ttest_ind(samples, [each + 1 for each in samples], trim=0.2, equal_var=False)
        assert -1 / yuen.statistic == pytest.approx(math.sqrt(2) * estimate.error)
        assert estimate.margin(0.025) == pytest.approx(stats.t.ppf(0.975, yuen.df / 2) * estimate.error)


@pytest.mark.parametrize(("size", "suites"), [(8, 300), (200, 20)])
def test_false_alarms_are_rare_for_the_whole_suite_whatever_its_size(size, suites):
    rng = random.Random(size)
    alarms = [any(each.verdict == "slower" for each in judged(*[noise(rng, 0, 0.04)] * size)) for _ in range(suites)]
    assert sum(alarms) <= suites / 100


def test_a_slowdown_of_the_threshold_is_caught_and_its_interval_holds_it():
    rng = random.Random(1)
    found = [judged(noise(rng, FIVE_PERCENT), *[noise(rng)] * 7)[0] for _ in range(100)]
    assert sum(each.verdict == "slower" for each in found) >= 97
    assert sum(each.low < 1.05 < each.high for each in found) >= 88


def test_two_speeds_drawn_for_each_process_do_not_fail_and_do_not_hide_a_slowdown():
    rng = random.Random(2)
    verdicts = Counter(each.verdict for _ in range(60) for each in judged(*[two_speeds(rng)] * 8))
    assert (verdicts["slower"], verdicts["same"] > 400) == (0, True)
    assert sum(judged(two_speeds(rng, 0.2))[0].verdict == "slower" for _ in range(30)) == 30


def test_five_unlucky_pairs_of_six_do_not_fail_though_trimming_leaves_no_spread():
    script = iter([0.122] * 5 + [0.0] + [0.0, -0.122] * 3 + [0.0] * 60)
    assert judged(lambda: reading(next(script)))[0].verdict == "same"


@pytest.mark.parametrize(
    ("ratio", "verdict"),
    [(1, "same"), (1.02, "same"), (1.03, "slower"), (3, "slower"), (0.98, "same"), (0.9, "faster")],
)
def test_an_exact_change_fails_from_half_the_threshold(ratio, verdict):
    (found,) = judged(lambda: reading(math.log(ratio)))
    assert (found.verdict, found.ratio) == (verdict, pytest.approx(ratio))
    assert found.pairs <= 8


@pytest.mark.parametrize(("spread", "verdict"), [(0.018, "same"), (0.022, "inconclusive")])
def test_a_benchmark_is_the_same_only_once_the_threshold_is_ruled_out(spread, verdict):
    script = itertools.cycle([-spread, spread])  # six such pairs give a margin of about 2.5 spreads
    assert judged(lambda: reading(next(script)), pairs=6)[0].verdict == verdict


def test_only_undecided_benchmarks_get_more_pairs_and_hopeless_noise_is_inconclusive():
    signs = iter([1, -1] * 30)
    steady, wild = judged(lambda: reading(0), lambda: reading(0.5 * next(signs)))
    assert [(each.verdict, each.pairs) for each in (steady, wild)] == [("same", 6), ("inconclusive", 60)]


@pytest.mark.parametrize(("pairs", "verdict"), [(1, "inconclusive"), (5, "inconclusive"), (6, "slower")])
def test_a_short_budget_still_fails_a_plain_slowdown_from_six_pairs(pairs, verdict):
    found, *_ = judged(*[lambda: reading(0.5)] * 20, pairs=pairs)
    assert (found.verdict, found.pairs) == (verdict, pairs)
    assert (found.low is None) == (pairs == 1)


def test_a_slowdown_of_some_calls_is_caught_through_the_mean():
    rng = random.Random(3)
    found = [judged(lambda: reading(rng.gauss(0, 0.02), rng.gauss(math.log(1.2), 0.08)))[0] for _ in range(40)]
    assert all(each.causes == ["some calls"] and 1.1 < each.ratio < 1.35 for each in found)


@pytest.mark.parametrize(
    ("base", "head", "causes"), [(100, 150, ["memory"]), (100, 104, []), (20, 24, []), (2000, 2050, []), (150, 100, [])]
)
def test_memory_must_grow_by_its_threshold_and_by_the_floor(base, head, causes):
    assert judged(lambda: reading(0, resident=(base * 1e6, head * 1e6)))[0].causes == causes


def test_the_shares_of_the_false_alarm_rate_add_up():
    assert sum(metric.alarm_share for metric in METRICS.values()) == pytest.approx(1)


@settings(derandomize=True)
@given(st.floats(-8, 2), st.booleans())
def test_a_plan_has_balanced_slices_and_a_bounded_cost(power, single):
    plan, seconds = Plan.sized(10**power, single, hold=False), 10**power
    assert (plan.slices % 2, plan.calls == 1 or not single) == (0, True)
    assert 2 <= plan.slices <= 26
    assert 0.01 < plan.calls * plan.rounds * plan.slices * seconds <= max(2 * seconds, 2) * 1.001


def test_only_the_parts_that_moved_with_the_change_are_named():
    rng = random.Random(4)

    def profile(gate, pack):
        return {"MatMul": 5 + rng.gauss(0, 0.3), "Gate": gate + rng.gauss(0, 0.05), "Pack": pack}

    couples = [(profile(1, 1), profile(1.5, 0.8)) for _ in range(30)]
    assert [each.name for each in moved(couples, 1, by_mean=False)] == ["Gate"]
    assert [each.name for each in moved(couples, -1, by_mean=False)] == ["Pack"]


def test_only_what_looks_slower_is_measured_past_the_budget():
    slow, same = judged(lambda: reading(1.0), lambda: reading(0.0), pairs=2, overtime=9)
    assert [(each.verdict, each.pairs) for each in (slow, same)] == [("slower", 6), ("inconclusive", 2)]
