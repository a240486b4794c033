"""The detector on series whose truth is known, each kind over many seeds."""

import itertools

import numpy as np
import pytest

from support import histories
from tazza_gate.history import fitting
from tazza_gate.history.detector import detect, least_step


def shifts(values, threshold=0.05):
    return detect(values, threshold).shifts


def over_seeds(make, seeds=200):
    return [shifts(make(np.random.default_rng(seed))) for seed in range(seeds)]


def summary(values):
    return [(each.gradual, each.first, each.last, round(float(np.exp(each.size)), 2)) for each in shifts(values)]


def test_a_step_among_noise_and_spikes_gives_one_alert():
    steps = [found[0] for found in over_seeds(histories.step) if len(found) == 1 and not found[0].gradual]
    assert len(steps) >= 196
    assert np.exp(np.median([each.size for each in steps])) == pytest.approx(1.25, abs=0.01)
    assert np.mean([abs(each.size - np.log(1.25)) <= each.margin for each in steps]) > 0.9


def test_the_range_of_a_step_holds_its_commit():
    found = over_seeds(lambda rng: histories.noisy(rng, [1] * 30 + [1.25] * 30, 0.1))
    assert np.mean([each.good < 30 <= each.bad for each in itertools.chain(*found)]) > 0.93


@pytest.mark.slow
@pytest.mark.parametrize(
    ("noise", "before", "after", "least"),
    [(0.01, 20, 25, 98), (0.03, 20, 25, 96), (0.01, 45, 0, 96), (0.01, 1, 0, 98), (0.03, 1, 0, 90)],
)
def test_fifteen_small_slowdowns_give_one_creep(noise, before, after, least):
    found = over_seeds(lambda rng: histories.creep(rng, noise, before, after), 100)
    creeps = [each[0] for each in found if len(each) == 1 and each[0].gradual]
    doubt = 0.05 if after or noise < 0.03 else 0.1  # with no level at its end, a creep's size is less sure
    assert sum(abs(np.exp(each.size) - 1.25) < doubt for each in creeps) >= least
    assert np.exp(np.median([each.size for each in creeps])) == pytest.approx(1.25, abs=0.01)
    assert np.mean([abs(each.size - 15 * np.log(1.015)) <= each.margin for each in creeps]) >= 0.9


@pytest.mark.parametrize("seed", range(4))
def test_200_flat_series_give_at_most_one_alert(seed):
    rng = np.random.default_rng(seed)
    assert sum(len(shifts(histories.flat(rng))) for _ in range(200)) <= 1


def test_noise_that_lingers_from_night_to_night_is_seldom_a_shift():
    def lingering(rng):
        return np.exp(np.convolve(0.03 * rng.standard_normal(70), 0.6 ** np.arange(11), "valid"))

    assert sum(map(bool, over_seeds(lingering, 100))) <= 10


def test_short_flat_series_are_no_creep():
    assert sum(map(bool, over_seeds(lambda rng: histories.flat(rng)[:16], 400))) <= 1


def test_the_least_step_is_found_about_half_of_the_time():
    levels = np.exp(np.repeat([0, least_step(0.1, 40)], 20))
    assert 30 <= sum(map(bool, over_seeds(lambda rng: histories.noisy(rng, levels, 0.1), 100))) <= 70


@pytest.mark.slow
def test_nights_on_a_slower_machine_are_seldom_a_level():
    assert sum(map(bool, over_seeds(histories.two_speeds))) <= 8


def test_a_change_in_the_mix_of_speeds_is_seldom_taken_for_a_step():
    found = over_seeds(lambda rng: histories.pool(rng, histories.MOSTLY_FAST, histories.MOSTLY_SLOW), 30)
    assert sum(any(not shift.mix for shift in each) for each in found) <= 1
    assert sum(any(shift.mix == "same speeds" for shift in each) for each in found) >= 24


@pytest.mark.slow
@pytest.mark.parametrize("size", [1.15, 1.27, 0.8])  # 1.27 takes one speed to the next
@pytest.mark.parametrize("shares_after", [histories.MOSTLY_FAST, histories.MOSTLY_SLOW], ids=["same mix", "other mix"])
def test_a_step_among_several_speeds_is_found_with_its_own_size(size, shares_after):
    found = over_seeds(lambda rng: histories.pool(rng, histories.MOSTLY_FAST, shares_after, size), 10)
    steps = [[shift for shift in each if not shift.mix] for each in found]
    right = [s for s in steps if len(s) == 1 and abs(s[0].size - np.log(size)) < 0.03 and s[0].good < 60 <= s[0].bad]
    assert len(right) >= 8


@pytest.mark.parametrize("make", [histories.scattered, histories.heavy_tailed])
def test_stray_results_at_the_other_level_neither_excuse_a_step_nor_change_its_size(make):
    for found in over_seeds(make, 25):
        assert [(each.mix, each.size) for each in found] == [(None, pytest.approx(np.log(1.12), abs=0.015))]


def test_a_regression_that_is_reverted_and_applied_again_is_no_mix():
    levels = np.repeat([1, 1.3, 1, 1.3], [20, 8, 8, 20])
    for found in over_seeds(lambda rng: histories.noisy(rng, levels, 0.02), 10):
        assert [(each.first, each.mix) for each in found] == [(20, None), (28, None), (36, None)]


def test_a_staircase_is_not_several_speeds():
    assert summary(np.repeat(1.2 ** np.arange(10), 8)) == [(False, k, k, 1.2) for k in range(8, 80, 8)]


@pytest.mark.parametrize(("start", "nights"), [(0, 1), (0, 2), (9, 1), (9, 2), (9, 4), (18, 2), (19, 1)])
@pytest.mark.parametrize("height", [0.1, 1.2, 50])
def test_what_does_not_last_is_a_spike(start, nights, height):
    values = np.ones(20)
    values[start : start + nights] = height
    fit = detect(values, 0.05)
    assert (fit.shifts, fit.spikes) == ([], list(range(start, start + nights)))


def test_exact_figures_give_exact_changes():
    assert summary([1] * 3 + [1.1] * 3) == [(False, 3, 3, 1.1)]
    assert summary([1] * 20 + [1.04] * 20) == []
    assert summary([1] * 10 + [2] * 8 + [1] * 10) == [(False, 10, 10, 2), (False, 18, 18, 0.5)]
    assert summary([1] * 10 + [1.1] * 4 + [1.21] * 10) == [(False, 10, 10, 1.1), (False, 14, 14, 1.1)]
    assert summary(histories.creep(np.random.default_rng(0), 0)) == [(True, 20, 34, 1.25)]
    assert summary(np.repeat(1.02 ** np.arange(6), 15)) == [(True, 15, 75, 1.1)]


def test_a_step_is_told_from_the_creep_beside_it():
    levels = np.r_[1.015 ** np.r_[np.zeros(20), 1:16, np.full(20, 15)], np.full(20, 1.6)]
    found = over_seeds(lambda rng: histories.noisy(rng, levels, 0.01), 30)
    assert {(len(each), each[0].gradual, each[1].gradual, each[1].first) for each in found} == {(2, True, False, 55)}


@pytest.mark.parametrize("seed", range(20))
def test_the_partition_is_the_best_of_all(seed):
    y = np.random.default_rng(seed).standard_normal(12)

    def cost(cuts):
        return sum(len(part) * part.var() + 0.7 if len(part) >= 2 else np.inf for part in np.split(y, cuts))

    every = (list(cuts) for count in range(6) for cuts in itertools.combinations(range(2, 11), count))
    assert fitting.partition(y, 0.7, 2) == min(every, key=cost)


@pytest.mark.parametrize(("changes", "shortest"), [(0, 3), (4, 1), (60, 3), (4, 70)])
def test_forgetting_starts_leaves_the_partition_the_best(changes, shortest):
    rng = np.random.default_rng(changes)
    y = rng.standard_normal(600) + (rng.standard_normal(600) * (rng.random(600) < changes / 600)).cumsum()
    sums, best, cuts = np.r_[0, y.cumsum()], np.r_[0, np.full(600, np.inf)], {0: []}
    for end in range(shortest, 601):
        starts = np.arange(end - shortest + 1)
        costs = best[starts] - (sums[end] - sums[starts]) ** 2 / (end - starts)
        best[end], cuts[end] = costs.min() + 8, [*cuts[costs.argmin()], costs.argmin()]
    assert fitting.partition(y, 8, shortest) == cuts[600][1:]


@pytest.mark.filterwarnings("error")
@pytest.mark.slow
def test_any_series_gives_ordered_finite_shifts_whatever_its_unit():
    for seed in range(300):
        rng = np.random.default_rng(seed)
        draws = rng.standard_cauchy(rng.integers(6, 15 if seed % 2 else 150)).clip(-30, 30)
        logs = [draws, draws.round(), draws.cumsum(), np.sign(draws), (draws * (abs(draws) > 3)).cumsum()][seed % 5]
        values = np.exp(logs * rng.choice([0.002, 0.02, 0.1]))
        found = shifts(values)
        assert all(0 <= each.good < each.first <= each.last <= each.bad < len(values) for each in found)
        assert all(a.last < b.first for a, b in itertools.pairwise(found))
        assert all(abs(each.size) >= np.log(1.05) and 0 < each.margin < np.inf for each in found)
        if seed % 5 == 0:
            assert [each.first for each in shifts(values * 1e-6)] == [each.first for each in found]


@pytest.mark.filterwarnings("error")
def test_a_series_with_no_level_is_not_all_spikes():
    fit = detect(np.exp([-1, -2, -1.9, -1.6, -1.5, -2.5]), 0.05)
    assert fit.shifts == []
    assert len(fit.spikes) <= 3
