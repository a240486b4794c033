"""What could hide a slowdown from the nightly: a noisy night, new hardware, a name, or a benchmark that stops."""

import math

import pytest

from tazza_gate.paired import gate
from tazza_gate.result import Dependency

pytestmark = pytest.mark.slow

GREEN = "No open regression"


def measure_some(branch, count=6):
    """Add commits that change nothing, with their results."""
    for _ in range(count):
        branch.measure(branch.change())


def test_an_undecided_range_is_tried_again_until_it_is_settled(branch):
    measure_some(branch)
    assert branch.night() == ["pass"]
    assert GREEN in branch.page
    slow, branch.is_noisy = branch.change(a=1.33), True
    assert branch.night() == ["pass"]
    assert "2 undecided, to be tried again" in [*branch.report.lines()][-1]
    assert GREEN not in branch.page
    branch.change()
    branch.is_noisy = False
    assert (branch.night(), branch.report.undecided) == (["regression", ("a", slow)], {})
    gates = branch.gates
    assert (branch.night(), branch.open, branch.gates) == (["pass"], [slow], gates)


@pytest.mark.parametrize("was_noise", [False, True])
def test_a_range_that_keeps_looking_slower_is_reported_once_and_still_settled(branch, was_noise):
    slow, branch.is_noisy = branch.change(a=1.33), True
    assert [branch.night() for _ in range(4)] == [["pass"], ["pass"], ["regression", ("a", False)], ["pass"]]
    assert (branch.open, branch.report.open[0].paired) == ([slow], "undecided")
    branch.is_noisy = False
    branch.costs[slow]["a"] = 1 if was_noise else 1.33
    assert branch.night() == ["pass"]
    assert [each.paired for each in branch.report.open] == ([] if was_noise else ["confirmed"])


def test_the_ranges_of_a_noisy_benchmark_do_not_pile_up(branch):
    branch.is_noisy = True
    for _ in range(3):
        tip = branch.change()
        assert branch.night() == ["pass"]
    assert [(each.good, each.bad) for each in branch.report.undecided["box/env"]] == [(branch.first, tip)] * 2


def test_an_undecided_range_survives_a_rebase(branch):
    branch.change(a=1.33)
    branch.is_noisy = True
    assert branch.night() == ["pass"]
    branch.git("commit", "--amend", "-m", "Reworded")
    branch.is_noisy = False
    assert branch.night() == ["regression", ("a", branch.git("rev-parse", "HEAD"))]


@pytest.mark.parametrize("cost", [1, 1.3])
def test_new_hardware_neither_makes_nor_hides_a_step(branch, cost):
    branch.cpu, branch.slowness = "Two", 1.5
    first_on_two = branch.change(a=cost)
    branch.change()
    assert branch.night() == (["regression", ("a", first_on_two)] if cost > 1 else ["pass"])
    assert [each.ratio for each in branch.report.open] == [pytest.approx(cost)] * (cost > 1)
    assert (GREEN in branch.page) == (cost == 1)


@pytest.mark.parametrize("cost", [1, 1.3])
def test_the_paired_test_settles_a_step_in_raw_values_that_came_with_new_hardware(branch, cost):
    for file in branch.store.glob("box/*env*"):
        file.unlink()
    measure_some(branch)
    branch.cpu, branch.slowness = "Two", 1.5
    branch.measure(first_on_two := branch.change(a=cost))
    measure_some(branch)
    assert branch.night(most_commits=1, confirm=False) == ["pass"]
    assert GREEN not in branch.page

    assert branch.night() == (["regression", ("a", first_on_two)] if cost > 1 else ["pass"])
    assert [each.ratio for each in branch.report.open] == [pytest.approx(cost)] * (cost > 1)
    gates = branch.gates
    assert (branch.night(), branch.gates) == (["pass"], gates)


def test_another_spelling_of_the_hardware_excuses_nothing(branch):
    branch.cpu = "Intel(R) Xeon(R) Gold 6148 CPU @ 2.40GHz"
    measure_some(branch)
    branch.cpu = "Xeon Gold 6148"
    branch.measure(slow := branch.change(a=1.3))
    measure_some(branch)
    assert (branch.night(confirm=False), branch.open) == (["regression", ("a", False)], [slow])


def test_a_benchmark_that_got_slower_and_stopped_on_one_night_is_reported_and_stays_open(branch):
    slow = branch.change(a=1.3)
    branch.change(a=math.nan)
    assert branch.night() == ["regression", ("a", slow)]
    measure_some(branch, 21)
    assert (branch.night(), branch.open) == (["pass"], [slow])
    assert "it stopped reporting after" in branch.page


def test_without_a_paired_test_a_benchmark_that_stops_on_a_worse_result_is_reported(branch):
    slow = branch.change(a=1.3)
    branch.change(a=math.nan)
    assert (branch.night(confirm=False), branch.open) == (["regression", ("a", False)], [slow])


@pytest.mark.parametrize(
    ("name", "listed", "is_judged"),
    [("camera_calibration.time_a", [], True), ("calibration.time_a", [], False), ("idle.time_a", ["idle"], False)],
)
def test_only_documented_or_listed_names_measure_the_machine(branch, name, listed, is_judged):
    branch.names = {name: "a", "speed.time_b": "b"}
    branch.change()
    assert branch.night(calibration=listed) == ["pass"]
    slow = branch.change(a=1.3)
    assert branch.night(calibration=listed) == (["regression", ("a", slow)] if is_judged else ["pass"])


@pytest.mark.parametrize("confirm", [True, False])
def test_an_alert_names_the_dependencies_that_its_commit_changed(branch, monkeypatch, confirm):
    def gate_with_versions(request, tell):
        result = branch.gate(request, tell)
        result.dependencies = [Dependency("dep", *map(branch.pinned, (request.base, request.head)))]
        return result

    monkeypatch.setattr(gate, "gate", gate_with_versions)
    branch.pinned = lambda commit: str(branch.cost(commit)["a"])
    branch.change(a=2)
    assert branch.night(confirm=confirm)[0] == "regression"
    assert [line for line in branch.report.lines() if line.endswith("; dependencies: dep 1 to 2")]
    assert "dependencies: dep 1 to 2" in branch.page
