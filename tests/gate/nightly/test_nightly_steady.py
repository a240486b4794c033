"""Steady values over many nights. git and the store are real; the pairs read a commit's costs, and may add noise."""

import json
import math
import random
import shutil
import statistics

import pytest

from tazza_gate.history.changes import analyse
from tazza_gate.metrics import Reading
from tazza_gate.nightly import measuring
from tazza_gate.nightly.anchors import steady_values
from tazza_gate.nightly.annotating import annotate
from tazza_gate.nightly.state import Anchor
from tazza_gate.paired import ratios
from tazza_gate.saved.histories import read_history
from tazza_gate.system.errors import BadInput

pytestmark = pytest.mark.slow


def anchors(branch, name="speed.time_a"):
    return [each["commit"] for each in json.loads((branch.store / "box/env.alerts").read_text())["anchors"][name]]


def test_errors_do_not_add_up_over_nights():
    """A year of unchanged nights, with pairs that have 1% of noise and, one time in twenty, ten times that."""
    rng, anchor = random.Random(0), Anchor("first", None, {"time": 1})

    def ratio():
        changes = []
        while not ratios.USUAL.is_met(changes):
            changes.append(rng.gauss(0, 0.1 if rng.random() < 0.05 else 0.01))
        return ratios.Ratio.of([Reading.of(1, math.exp(each)) for each in changes])

    values = [steady_values(anchor, {"time": ratio()})["time"] for _ in range(365)]
    errors = [math.log(each.value) for each in values]
    assert max(statistics.stdev(errors[:100]), statistics.stdev(errors[-100:])) < 0.006
    assert abs(statistics.fmean(errors[-30:])) < 0.002
    assert sum(each.low <= 1 <= each.high for each in values) > 0.9 * 365
    chained = [abs(sum(errors[:night])) for night in range(365)]  # had each night been paired with the one before
    assert max(chained) > 0.05 > 2 * max(map(abs, errors))


def test_the_values_show_the_code_and_the_raw_ones_the_machine(branch):
    for branch.slowness, cost in ((2, 1), (3, 1.2)):
        tip = branch.change(a=cost)
        branch.night()
    assert (branch.steady(), branch.open) == (pytest.approx([1, 1, 1.2]), [tip])
    assert [base for base, _ in branch.timed] == [branch.first] * 3
    raw = json.loads((branch.store / f"box/{tip[:8]}-env.json").read_text())
    assert raw["results"]["speed.time_a"][0] == [pytest.approx(3.6)]


def test_a_step_and_a_creep_are_placed_without_bisecting(branch):
    branch.noise = 0.008
    commits = [branch.change(a=1.06 if number >= 5 else 1, b=1.01 ** (number + 1)) for number in range(12)]
    assert branch.night() == ["regression", ("a", commits[5]), ("b", False)]
    [creep] = [each for each in branch.report.new["box/env"] if not each.named]
    assert (creep.ratio, creep.paired, branch.gates) == (pytest.approx(1.01**12), "confirmed", 2)
    assert (branch.night(), branch.gates) == (["pass"], 2)


def test_a_slowdown_that_a_speedup_hides_from_the_nights_gate_is_named(branch):
    for cost in (1, 0.7, 0.7):
        branch.change(a=cost)
    slow = branch.change(a=0.85)
    assert branch.night() == ["regression", ("a", slow)]


def test_a_commit_that_changes_nothing_that_runs_is_not_timed(branch):
    slow = branch.change(a=1.2)
    carried = [branch.commit({"README.md": "Read me"}), branch.commit({})]
    assert (branch.night(), branch.report.measured) == (["regression", ("a", slow)], [slow, *carried])
    assert (branch.timed[1:], branch.steady()) == ([(branch.first, slow)], pytest.approx([1, 1.2, 1.2, 1.2]))


@pytest.mark.parametrize("reason", ["edited", "unbuilt", "forgotten", "rebased"])
def test_the_series_goes_on_when_the_anchor_must_move(branch, reason):
    branch.change(a=1.2)
    if reason == "rebased":  # the anchor then goes to the commit that is dropped, and comes back
        branch.change(size=2)
    branch.night()
    if reason == "unbuilt":
        branch.unbuilt.add(branch.first)
    elif reason == "forgotten":
        (branch.store / "box/env.alerts").unlink()
    elif reason == "rebased":
        branch.git("reset", "--hard", "HEAD~1")
    branch.slowness = 5
    moved = branch.change(a=1.5, size=10 if reason == "edited" else 1)
    branch.night(confirm=False)
    branch.change(a=1.8)
    branch.night(confirm=False)
    assert branch.steady() == pytest.approx([1, 1.2, 1.5, 1.8])
    assert (moved in anchors(branch)) == (reason != "rebased")
    assert anchors(branch, "speed.time_b")[-1] == (moved if reason in ("unbuilt", "forgotten") else branch.first)


def test_commits_on_both_sides_of_an_edited_benchmark_get_values_in_one_night(branch):
    for costs in ({"a": 1.2}, {"size": 10}, {"a": 1.5}):
        branch.change(**costs)
    branch.night()
    assert branch.steady() == pytest.approx([1, 1.2, 1.2, 1.5])


def test_a_benchmark_that_a_commit_breaks_and_rewrites_hides_no_other_commit_of_the_night(branch):
    slow, *later = branch.change(a=1.2), branch.change(size=10), branch.change(a=1.08)
    branch.new_api = set(later)
    assert branch.night(seconds=1e-9) == ["regression", ("a", slow)]
    assert branch.steady() == pytest.approx([1, 1.2, 1.2, 1.08])
    assert f"at {later[0][:10]}, speed.time_a could not be paired" in branch.report.warnings[0]


def test_a_declared_version_starts_a_new_series_at_its_own_level(branch):
    branch.version = "2"
    branch.change(size=10)
    assert (branch.night(), branch.steady()) == (["pass"], [1, 10])


def test_anchors_do_not_pile_up_as_benchmarks_are_added(branch, monkeypatch):
    monkeypatch.setattr(measuring, "MOST_ANCHORS", 2)
    for number in range(4):
        branch.names[f"speed.time_{number}"], branch.slowness = "a", number + 1
        branch.change()
        branch.night(confirm=False)
    assert len({anchors(branch, name)[-1] for name in branch.names}) == 3  # the last night's benchmark has the third
    assert (anchors(branch), branch.steady("speed.time_b")) == ([branch.first], [1] * 5)


def test_a_new_version_under_the_same_commit_is_shown_and_blames_no_commit(branch):
    branch.change()
    branch.night()
    branch.installed, branch.factor = "2", lambda _, version: 1.3 if version == "2" else 1
    assert branch.night() == ["pass"]
    assert "(dep 1 to 2), which moved speed.time_a +30.0%" in branch.report.warnings[0]
    assert "the next commit will show it" in branch.page
    entered, slow = branch.commit({"README.md": ""}), branch.change(a=1.1)
    assert (branch.night(), branch.open) == (["regression", ("a", slow)], [slow])
    assert branch.steady() == pytest.approx([1, 1, 1.3, 1.43])
    assert anchors(branch, "speed.time_b") == [branch.first]
    notes = json.loads((branch.store / f"box/{entered[:8]}-env-paired.json").read_text())["tazza"]
    assert (notes["packages"], notes["environment"]) == ({"dep": "2"}, {"speed.time_a": pytest.approx([1.3] * 3)})
    assert "the next commit will show it" not in branch.page


@pytest.mark.parametrize("trouble", ["unselected", "amended", "dropped", "backfilled"])
def test_a_new_version_enters_the_series_once_and_at_its_place(branch, trouble):
    if trouble == "backfilled":  # the anchor is then the last commit, and the one before has no value yet
        shutil.rmtree(branch.store)
    branch.change()
    branch.night(most_commits=1)
    branch.installed, branch.factor = "2", lambda _, version: 0.7 if version == "2" else 1
    branch.change(), branch.change()
    branch.night(most_commits=1, patterns=["time_b"] * (trouble == "unselected"))
    branch.git("reset", "--hard", {"amended": "@~1", "dropped": "@~3"}.get(trouble, "@"))
    tip = branch.change()
    assert branch.night(backfill=[f"{branch.first}..@"] * (trouble == "backfilled")) == ["pass"]
    history = read_history(branch.store, branch.root, {"box/env": tip})
    analyse(history, 0.05)
    assert [(x.kind, x.ratio, x.reason) for x in history.changes] == [("environment", pytest.approx(0.7), "dep 1 to 2")]


def test_a_version_that_cannot_be_had_is_named_and_makes_no_false_step(branch):
    branch.change()
    branch.night()
    branch.installed, branch.fetchable = "2", False
    branch.factor = lambda commit, _: 1.5 if commit == branch.first else 1  # only the anchor still uses it
    branch.change()
    assert (branch.night(), branch.steady()) == (["pass"], [1, 1, 1])
    assert "(dep 1 to 2), and the old one cannot be had" in branch.page


def test_a_night_says_what_its_budget_left_and_the_next_takes_that_up(branch):
    slow, *left, tip = branch.change(a=1.2), branch.change(), branch.change()
    assert (branch.night(seconds=1e-9), branch.report.measured) == (["regression", ("a", slow)], [tip])
    assert "2 commit(s) are left for the next" in [*branch.report.lines()][1]
    assert (branch.night(), branch.report.measured, branch.report.left) == (["pass"], [slow, *left], [])


def test_tags_and_ranges_are_backfilled_at_the_level_of_the_rest(branch):
    commits = [branch.change(a=cost) for cost in (0.9, 0.8, 0.7, 0.6, 0.5)]
    branch.git("tag", "-a", "-m", "One", "v1", commits[0])
    branch.git("tag", "aside", branch.git("commit-tree", "-m", "Aside", "@^{tree}"))
    branch.night(most_commits=1)
    branch.slowness = 3
    assert branch.night(backfill=["tags", "@~2..@~1"]) == ["pass"]
    assert branch.steady() == pytest.approx([1, 0.9, 0.7, 0.6, 0.5])
    assert "1 commit(s) of `tags` do not lead to" in branch.report.warnings[0]
    for wrong in ("@..@~1", "v1...@", "nothing..@", "--all"):
        with pytest.raises(BadInput):
            branch.night(backfill=[wrong])


def test_a_backfill_completes_the_commits_that_a_trial_measured_in_part(branch):
    for cost in (0.9, 0.8, 0.7):
        branch.change(b=cost)
    branch.night(patterns=["time_a"])
    branch.night()
    branch.night(backfill=[f"{branch.first}..@"])
    assert branch.steady("speed.time_b") == pytest.approx([1, 0.9, 0.8, 0.7])
    branch.timed.clear()
    branch.night(backfill=[f"{branch.first}..@"])
    assert branch.timed == []


def test_steady_values_name_a_slow_commit_that_is_older_than_its_benchmark(branch):
    old = [branch.change(a=cost) for cost in (1, 1.3, 1.3)]
    branch.without_tests = set(old)
    branch.change()
    assert branch.night() == ["regression", ("a", old[1])]


def test_a_nights_net_speedup_does_not_stand_for_the_fix_within_it(branch):
    commits = [branch.change(a=cost) for cost in (1, 1.5, 1.5, 1.5, 0.9, 0.9)]
    assert (branch.night(), branch.open) == (["pass"], [])
    history = read_history(branch.store, branch.root, {})
    analyse(history, 0.05)
    annotate(history, branch.store, branch.project.repository)
    assert [(x.commit, round(x.ratio, 2)) for x in history.changes] == [(commits[1], 1.5), (commits[4], 0.6)]


def test_an_alert_says_what_the_same_night_won_back(branch):
    commits = [branch.change(a=cost) for cost in (1, 1.5, 1.5, 1.5, 1.1, 1.1)]
    assert branch.night() == ["regression", ("a", commits[1])]
    ((finding,),), (change,) = branch.report.new.values(), branch.report.open
    assert (finding.ratio, change.remaining) == pytest.approx((1.5, 1.1))
    assert finding.note.endswith("it came to +10.0%")


def test_a_store_of_raw_values_carries_on_and_repeats_no_alert(branch):
    for file in branch.store.glob("box/*-env*.json"):
        file.unlink()
    commits = [branch.first, *(branch.change(a=1.3 if number > 3 else 1) for number in range(9))]
    for commit in commits:
        branch.measure(commit)
    good, slow = commits[4:6]
    finding = {"benchmark": "speed.time_a", "good": good, "bad": slow, "ratio": 1.3, "low": 1.3, "high": 1.3}
    finding |= {"paired": "confirmed", "named": True, "reported": True, "seen": 1.3}
    saved = {"format": 1, "checked": commits[-1], "findings": [finding]}
    (branch.store / "box/env.alerts").write_text(json.dumps(saved))

    branch.slowness, new = 2, branch.change(b=1.2)
    assert (branch.night(), branch.open) == (["regression", ("b", new)], [slow, new])
    assert (branch.night(backfill=[f"{branch.first}..@"]), branch.open) == (["pass"], [slow, new])
    [runner] = read_history(branch.store).runners
    raw = [each.values for each in runner.series if each.benchmark == "speed.time_a" and not each.paired]
    assert raw == [[1] * 5 + [1.3] * 5]
    branch.change(a=1)
    assert (branch.night(), branch.open) == (["pass"], [new])
