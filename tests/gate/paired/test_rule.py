"""The decision rule on scripted timings."""

import itertools
import math
import random
from collections import Counter
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from support.readings import reading
from tazza_gate.metrics import METRICS
from tazza_gate.paired.blame import moved
from tazza_gate.paired.pairs import Both
from tazza_gate.paired.rule import Estimate
from tazza_gate.paired.schedule import Schedule, budget_needed
from tazza_gate.paired.slices import Plan, long_run_calls
from tazza_gate.paired.trial import Trial
from tazza_gate.probe.messages import Counts, Limits
from tazza_gate.result import Benchmark

FIVE_PERCENT = math.log(1.05)


def judged(*draws, pairs=math.inf, overtime=0, knows_length=False):
    """The benchmarks of a suite that has one source of readings for each."""
    thresholds = {name: metric.default_threshold for name, metric in METRICS.items()}
    trials, drawn = [Trial(Benchmark("", "inconclusive"), thresholds, is_full=True) for _ in draws], []
    sources = {id(trial): draw for trial, draw in zip(trials, draws, strict=True)}

    def sample(undecided):
        for trial in undecided:
            yield trial, sources[id(trial)](*[trial.wants_long_run] * knows_length)
        drawn.append(1)

    budget = SimpleNamespace(seconds=0, spent=0, is_spent=lambda over: len(drawn) >= pairs + over * overtime)
    Schedule(trials, len(trials), budget).run(sample)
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


@pytest.mark.slow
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


@pytest.mark.slow
def test_two_speeds_drawn_for_each_process_do_not_fail_and_do_not_hide_a_slowdown():
    rng = random.Random(3)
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
    plan, seconds = Plan(1, 1, 1).resized(10**power, single), 10**power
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


@pytest.mark.parametrize(
    ("first", "causes"),
    [
        ((0.5, 1.0), ["first call"]),
        ((0.01, 0.5), ["first call"]),
        ((0.5, 0.6), []),
        ((1.0, 0.5), []),
        ((0.01, 0.015), []),  # it is not dear, so it is only noise
    ],
)
def test_a_dear_first_call_has_a_threshold_of_its_own(first, causes):
    (found,) = judged(lambda: reading(0, first=first))
    assert (found.causes, found.ratio) == (causes, pytest.approx(first[1] / first[0] if causes else 1))


@pytest.mark.parametrize(
    ("short", "long", "causes", "long_runs"),
    [(0, 0, [], 1), (0, 0.7, ["some calls"], 7), (0.3, 0.3, ["some calls"], 3), (0.3, 0, [], 8)],
    ids=["unchanged", "rare cost", "frequent cost", "a cost that only comes sooner"],
)
def test_the_mean_is_that_of_long_runs_which_are_repeated_only_on_suspicion(short, long, causes, long_runs):
    lengths = []

    def draw(is_long):
        lengths.append(is_long)
        return reading(0, long if is_long else short, is_long=is_long)

    (found,) = judged(draw, knows_length=True)
    assert (found.causes, found.verdict != "inconclusive", sum(lengths)) == (causes, True, long_runs)


def test_a_leak_that_takes_many_calls_to_show_is_caught():
    def draw(is_long):
        return reading(0, resident=(1e8, 2e8 if is_long else 1e8), is_long=is_long)

    assert judged(draw, knows_length=True)[0].causes == ["memory"]


@pytest.mark.parametrize(
    ("mean", "first", "resident", "causes"),
    [
        (0.5, 1.7, 1, ["time"]),
        (1.5, 1, 1, ["time", "some calls"]),
        (0.5, 3, 1, ["time", "first call"]),
        (0.5, 1, 2, ["time", "memory"]),
    ],
)
def test_a_plain_slowdown_hides_no_larger_one_from_a_trailer(mean, first, resident, causes):
    def draw(is_long):
        late = (mean, (1e8, resident * 1e8)) if is_long else (0.5, (1e8, 1e8))
        return reading(0.5, *late, first=(1, first), is_long=is_long)

    (found,) = judged(draw, knows_length=True)
    assert (found.causes, found.blocking) == (causes, False)
    assert found.pairs == 6 or causes != ["time"]
    assert judged(draw, knows_length=True, pairs=6)[0].blocking == (causes != ["time"] and first != 3)


@pytest.mark.parametrize(
    ("changes", "pairs", "blocking"),
    [
        ([0], 0, True),
        ([0], 5, True),
        ([-0.022, 0.022], 6, False),  # twice the threshold is ruled out
        ([-0.06, 0.06], 6, True),
        ([-0.5, 0.5], 60, False),  # it had all its pairs, and does not look slower
        ([-0.05, 0.45], 60, False),  # proven, so it is a regression
    ],
)
def test_what_the_budget_left_unmeasured_keeps_the_gate_from_passing(changes, pairs, blocking):
    script = itertools.cycle(changes)
    (found,) = judged(lambda: reading(next(script)), pairs=pairs)
    assert found.verdict == ("slower" if changes[-1] == 0.45 else "inconclusive")
    assert found.blocking == blocking


def test_an_interval_above_the_threshold_keeps_the_gate_from_passing_and_says_so():
    script = itertools.cycle([0.2, 0.3, 0.4])
    found, *_ = judged(lambda: reading(next(script)), *[lambda: reading(0)] * 200, pairs=6)
    assert (found.verdict, found.low > 1.05, found.blocking, found.looks_worse) == ("inconclusive", True, True, True)
    assert "looks worse" in found.note


def test_the_suggested_budget_covers_the_pairs_that_are_missing():
    trials = [
        Trial(Benchmark("", "inconclusive"), {}, [reading(0, is_long=False)] * (n < 10), seconds=n < 10)
        for n in range(100)
    ]
    needed = 100 * (2 + 1 + 1)  # the screen's two pairs of a second, one more for allocations, and a long run
    assert needed < budget_needed(trials, spent=10) < 2.5 * needed


def test_a_function_that_head_deleted_has_no_time_there():
    profiles = [({"old": seconds}, {}) for seconds in (1, 1, 1, 1, 1, 0.9, 0.5, 0.6, 0.7)]
    assert [(each.name, each.head) for each in moved(profiles, -1, by_mean=False)] == [("old", 0)]


@pytest.mark.parametrize(
    ("asked", "seconds", "calls"),
    [(Limits(), 0.001, 1000), (Limits(), 4, 5), (Limits(seconds=60), 0.5, 120), (Counts(30, 2, 0), 0.125, 60)],
)
def test_a_long_run_has_the_calls_that_pytest_benchmark_would_make(asked, seconds, calls):
    assert long_run_calls(asked, Both(seconds, seconds)) == calls


def test_long_runs_are_not_repeated_for_a_rise_that_every_call_has():
    lengths, changes = [], itertools.cycle([0.03, 0.07])

    def draw(is_long):
        lengths.append(is_long)
        return reading(next(changes), 0.045, is_long=is_long)

    (found,) = judged(draw, knows_length=True)
    assert (found.causes, found.pairs > 6, sum(lengths)) == (["time"], True, 1)


def test_only_a_benchmark_that_looks_slower_goes_on_past_sixty_pairs():
    higher, level = itertools.cycle([-0.45, 0.55]), itertools.cycle([-0.5, 0.5])
    found = judged(lambda: reading(next(higher)), lambda: reading(next(level)))
    assert [(each.verdict, each.pairs) for each in found] == [("inconclusive", 100), ("inconclusive", 60)]
