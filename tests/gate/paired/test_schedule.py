"""The screen and the order of the work, on scripted timings."""

import itertools
import math
import random
import re
import statistics
from types import SimpleNamespace

import pytest

from support.readings import reading
from tazza_gate.metrics import METRICS
from tazza_gate.paired.rule import Terms, decide
from tazza_gate.paired.schedule import Budget, Schedule
from tazza_gate.paired.trial import Reach, Trial
from tazza_gate.result import Benchmark

THRESHOLDS = {name: metric.default_threshold for name, metric in METRICS.items()}
START, SHORT, LONG = 0.7, 0.06, 1.1  # scripted seconds: of a pair of processes, and of a benchmark in one


def gated(draws, reach=(), budget=600, may_hurry=True, is_full=False, foresee=lambda _: None):
    """Each draw gives a pair's reading, and is told whether that is a long run."""
    reach = dict(reach)
    trials = [
        Trial(Benchmark(str(n), "inconclusive"), THRESHOLDS, reach=reach.get(n, Reach.POSSIBLE), is_full=is_full)
        for n in range(len(draws))
    ]
    found = SimpleNamespace(benchmarks=[each.benchmark for each in trials], visits=[], long=[], seconds=0, told=[])

    def sample(chosen):
        found.seconds += START
        for trial in chosen:
            number, is_long = int(trial.name), trial.wants_long_run
            found.visits.append(number)
            found.long += [number] * is_long
            found.seconds += (seconds := LONG if is_long else SHORT)
            trial.seconds += seconds
            yield trial, draws[number](is_long)

    def tell(text):
        found.told.append((found.seconds, text))

    Schedule(trials, len(trials), Budget(budget, lambda: found.seconds), may_hurry, tell, foresee).run(sample)
    found.slower = [n for n, each in enumerate(found.benchmarks) if each.verdict == "slower"]
    return found


def noisy(rng, ratio=1.0, spread=0.01):
    """One pair in a hundred is far off."""

    def draw(is_long):
        change = math.log(ratio) + rng.gauss(0, 0.2 if rng.random() < 0.01 else spread)
        return reading(change, change + rng.gauss(0, 0.005 if is_long else 0.02), is_long=is_long)

    return draw


def exact(ratio=1.0, in_long_runs=1.0):
    return lambda is_long: reading(math.log(ratio), math.log(ratio * in_long_runs**is_long), is_long=is_long)


def unlikely(count):
    return dict.fromkeys(range(count), Reach.UNLIKELY)


def test_a_steady_benchmark_gets_two_pairs_of_which_one_is_long_unless_it_seems_unreached():
    found = gated([exact()] * 3, {0: Reach.SEEN, 2: Reach.UNLIKELY})
    assert [(each.verdict, each.screened, each.pairs) for each in found.benchmarks] == [("same", True, 2)] * 3
    assert found.long == [0, 1]


def test_a_full_trial_is_never_cut_short():
    found = gated([exact(), exact()], {1: Reach.UNLIKELY}, is_full=True)
    assert [(each.verdict, each.screened, each.pairs) for each in found.benchmarks] == [("same", False, 6)] * 2


@pytest.mark.parametrize(("ratio", "verdict"), [(1.03, "slower"), (0.9, "faster")])
def test_a_benchmark_that_seems_unreached_is_tried_if_its_pair_looks_off(ratio, verdict):
    assert gated([exact(ratio)], unlikely(1)).benchmarks[0].verdict == verdict


@pytest.mark.parametrize("draw", [{"resident": (1e8, 1.2e8)}, {"first": (0.5, 1)}, {"mean": 0.2}], ids=str)
def test_the_screen_looks_at_every_metric(draw):
    assert gated([lambda is_long: reading(0, is_long=is_long, **draw)], unlikely(1)).slower == [0]


@pytest.mark.parametrize(("spread", "most"), [(0.01, 0), (0.03, 0.04), (0.05, 0.06), (0.1, 0.06)])
def test_the_screen_passes_few_slowdowns_of_the_threshold_whatever_the_noise(spread, most):
    draw = noisy(random.Random(spread), 1.05, spread)

    def passes():
        pairs, terms = [draw(True) for _ in range(5)], Terms(1, screen="careful")
        return any(decide(pairs[:count], THRESHOLDS, terms, False).verdict == "same" for count in range(1, 6))

    assert sum(passes() for _ in range(500)) <= most * 500


def test_one_of_300_is_caught_and_the_others_then_get_a_quick_look():
    rng = random.Random(1)
    found = gated([noisy(rng, 1.1 if n == 170 else 1) for n in range(300)])
    assert (found.slower, {each.verdict for each in found.benchmarks}) == ([170], {"same", "slower"})
    assert len(set(found.long)) <= 3
    assert len(found.visits) < 1.5 * 300


@pytest.mark.parametrize("further", [1.04, 1.06])
def test_a_slower_benchmark_is_settled_first_though_its_mean_is_in_doubt(further):
    found = gated([*[exact()] * 59, exact(3, further)], unlikely(59) | {59: Reach.SEEN})
    assert {each.pairs for each in found.benchmarks[:59]} == {1}
    assert (found.benchmarks[59].pairs == 6) == (further < 1.05)


def test_a_quick_look_still_finds_a_second_slowdown():
    assert gated([exact(2), *[exact()] * 58, exact(1.05)], unlikely(60) | {0: Reach.SEEN}).slower == [0, 59]


@pytest.mark.parametrize(
    ("ratio", "may_hurry", "others"), [(1, True, 58), (2, False, 58), (2, True, 38)], ids=["pass", "trailer", "small"]
)
def test_rare_costs_are_looked_for_unless_a_large_suite_fails_anyway(ratio, may_hurry, others):
    found = gated([exact(ratio), *[exact()] * others, exact(in_long_runs=1.5)], may_hurry=may_hurry)
    assert found.benchmarks[-1].causes == ["some calls"]


@pytest.mark.parametrize("is_full", [False, True])
def test_a_slowdown_of_30_percent_is_decided_in_six_pairs_in_a_large_suite(is_full):
    rng = random.Random(2)
    found = gated([noisy(rng, 1.3 if n % 30 == 0 else 1) for n in range(150)], unlikely(150), is_full=is_full)
    assert found.slower == list(range(0, 150, 30))
    assert statistics.median(found.benchmarks[n].pairs for n in found.slower) == 6


def test_six_pairs_are_not_enough_in_a_suite_whose_benchmarks_draw_one_of_two_speeds():
    rng, script = random.Random(3), iter([0.3] * 6 + [0, -0.3] * 30)

    def two_speeds(is_long):
        return reading(0.3 * (rng.randint(0, 1) - rng.randint(0, 1)), is_long=is_long)

    assert gated([*[two_speeds] * 40, lambda _: reading(next(script))], unlikely(41)).slower == []


def test_a_short_budget_goes_to_what_the_change_reaches_and_the_rest_does_not_pass():
    found = gated([*[exact()] * 999, exact(3)], unlikely(999) | {999: Reach.SEEN}, budget=20)
    assert (found.visits[:6], found.slower) == ([999] * 6, [999])
    unmeasured = [each for each in found.benchmarks if not each.pairs]
    assert unmeasured
    assert all(each.verdict == "inconclusive" and each.blocking for each in unmeasured)


def test_progress_says_what_is_left_and_about_how_long_that_takes():
    found = gated([exact()] * 60)
    when, text = next(each for each in found.told if each[0] > found.seconds / 2)
    left, seconds = map(int, re.fullmatch(r"timing: (\d+) of 60 left, about (\d+) s", text).groups())
    assert 25 < left < 35
    assert seconds == pytest.approx(found.seconds - when, rel=0.3)


def test_a_benchmark_that_fails_by_its_tensors_is_timed_only_until_its_time_is_bounded():
    def wavering(middle, spread):
        changes = itertools.cycle([middle - spread, middle + spread])
        return lambda is_long: reading(next(changes), 0, is_long=is_long)

    def foresee(trials):
        seen.extend(each.name for each in trials)
        for trial in trials:
            trial.has_more_tensors = trial.name != "1"

    seen = []
    found = gated([wavering(0.02, 0.04), wavering(0.02, 0.04), wavering(0.02, 0.15), exact()], foresee=foresee)
    bounded, unmarked, unbounded, _ = (each.pairs for each in found.benchmarks)
    assert (seen, bounded, min(unmarked, unbounded) > 8) == (["0", "1", "2"], 8, True)
