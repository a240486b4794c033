"""The detector of paired series, on seeded series whose truth is known."""

import numpy as np
import pytest

from support import histories
from tazza_gate.history.paired_detector import detect


def summary(values, errors=0.003):
    fit = detect(np.asarray(values, float), np.broadcast_to(errors, len(values)), 0.05)
    return [(each.first, each.last, round(float(np.exp(each.size)), 2)) for each in fit.shifts], fit.spikes


@pytest.mark.parametrize(("noise", "exact"), [(0.005, 1), (0.015, 0.75)])
def test_a_step_of_just_the_threshold_is_put_at_its_commit(noise, exact):
    shares = histories.paired_outcomes("A 5% step", noise, 30)
    assert shares["at its commit"] >= exact
    assert shares["in its range"] >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("row", ["A 5% step within a creep throughout", "A 5% step, and later a creep over 12 commits"])
def test_a_step_and_a_creep_are_both_reported(row):
    shares = histories.paired_outcomes(row, 0.005, 10)
    assert (shares["at its commit"], shares["another step"], shares["creep"]) == (1, 0, 1)


def test_a_creep_names_no_commit():
    shares = histories.paired_outcomes("A creep of 1% a commit throughout", 0.015, 15)
    assert (shares["another step"], shares["creep"]) == (0, 1)


def test_noise_that_the_intervals_leave_out_is_no_change():
    assert not any(histories.paired_outcomes("Flat", 0.005, 100, unstated=0.03).values())


def test_an_interval_decides_how_much_a_value_tells():
    assert summary([1, 1.2]) == ([(1, 1, 1.2)], [])
    assert summary([1, 1.2], 0.1) == ([], [])
    assert summary([1, 1, 1, 1.2], [0.003, 0.003, 0.003, 0.1]) == ([], [])
    assert summary([1] * 8 + [1.04] * 8) == ([], [])


def test_one_last_value_counts_only_if_it_is_clear_and_no_spike_was_as_tall():
    assert summary([1] * 9 + [1.2]) == ([(9, 9, 1.2)], [])
    assert summary([1] * 9 + [1.052]) == ([], [9])
    assert summary([1] * 4 + [1.3] + [1] * 8 + [1.2]) == ([], [4, 13])


def test_a_long_series_keeps_every_step_across_its_pieces():
    levels = np.repeat(1.1 ** (np.arange(20) % 3), 15)
    fit = detect(*histories.paired(np.random.default_rng(0), levels, 0.005), 0.05)
    assert [each.first for each in fit.shifts] == list(range(15, 300, 15))


@pytest.mark.filterwarnings("error")
def test_any_series_gives_ordered_finite_shifts():
    for seed in range(30):
        rng = np.random.default_rng(seed)
        draws = rng.standard_cauchy(rng.integers(1, 12 if seed % 4 else 90)).clip(-30, 30)
        logs = [draws, draws.round(), draws.cumsum()][seed % 3] * rng.choice([0.002, 0.1])
        fit = detect(np.exp(logs), rng.choice([0, 0.01, 3], len(logs)), 0.05)
        assert all(0 <= each.good < each.first <= each.last <= each.bad < len(logs) for each in fit.shifts)
        assert all(abs(each.size) > 0.024 and 0 < each.margin < np.inf for each in fit.shifts)
        assert np.isfinite([fit.noise, *(level for _, level in fit.corners)]).all()


@pytest.mark.parametrize("factor", [1.1, 1 / 1.1])
@pytest.mark.parametrize("steps", [[0, 0, 0, 0, 1, 1, 1, 2, *[3] * 7], [*[0] * 12, 1, 2, 2, 3, 3, 3, 3]])
def test_steps_close_together_show_no_move_the_other_way(steps, factor):
    ratios = [ratio for *_, ratio in summary(factor ** np.array(steps))[0]]
    assert {ratio > 1 for ratio in ratios} == {factor > 1}
    assert np.prod(ratios) == pytest.approx(factor**3, rel=0.01)
