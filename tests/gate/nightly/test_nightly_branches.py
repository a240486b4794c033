"""Nights on a branch that is broken, merged and rewritten. git is real; asv and the gate read a commit's costs."""

import contextlib
import math
import re

import pytest

from tazza_bench.cli import main

ACCEPT = "Explain\n\nAccept-Slowdown: test_a: it checks more"


@pytest.mark.slow
@pytest.mark.parametrize("costs", [{"a": None}, {"a": None, "b": None}], ids=["one", "all"])
def test_a_slowdown_just_before_a_failure_is_found_once_that_is_mended(branch, costs):
    slow = branch.change(a=1.2)
    branch.change(**costs)
    assert branch.night()[0] != "pass"
    seen = [each.bad for findings in branch.report.new.values() for each in findings]
    assert branch.night() == ["broken"]
    assert branch.night(publish_only=True) == ["pass"]
    assert re.search("(fail|does not build or run) on box/env", branch.page)
    branch.change(a=1.2, b=1)
    assert seen + [commit for _, commit in branch.night()[1:]] == branch.open == [slow]
    assert not re.search("fail on|run on box/env<", branch.page)


def test_a_newest_commit_that_skips_everything_is_no_pass(branch):
    branch.change()
    branch.change(a=math.nan, b=math.nan)
    assert branch.night() == ["broken"]


def test_a_benchmark_that_sat_out_some_nights_is_paired_from_its_last_one(branch):
    slow = branch.change(b=1.2)
    tip = branch.change()
    assert branch.night(patterns=["time_a"]) == ["pass"]
    assert (branch.night(), branch.report.measured) == (["regression", ("b", slow)], [tip])


@pytest.mark.slow
@pytest.mark.parametrize("fault", ["the disk is full", KeyboardInterrupt(), None], ids=repr)
def test_a_paired_test_that_did_not_take_place_is_made_up_for(branch, fault):
    slow, branch.fault = branch.change(a=1.2), fault
    branch.is_noisy = True  # or the steady values would alert by themselves
    for _ in range(2):
        with contextlib.suppress(KeyboardInterrupt):
            assert branch.night(confirm=fault is not None) == ["pass"]
        branch.change()
    branch.fault, branch.is_noisy = None, False
    assert branch.night() == ["regression", ("a", slow)]


def test_a_base_that_the_gate_cannot_run_is_given_up(branch):
    branch.costs[branch.first] = {"a": None, "b": None, "size": 1}
    branch.change()
    assert branch.night() == ["pass"]
    slow = branch.change(a=1.2)
    assert branch.night() == ["regression", ("a", slow)]


@pytest.mark.slow
@pytest.mark.parametrize("is_fresh_clone", [False, True])
def test_a_rebased_slowdown_is_not_news_and_a_dropped_one_is_not_open(branch, is_fresh_clone):
    kept, dropped = branch.change(a=1.2), branch.change(b=1.2)
    assert branch.night() == ["regression", ("a", kept), ("b", dropped)]
    branch.git("branch", "backup")
    branch.git("reset", "--hard", branch.first)
    branch.change()
    branch.git("cherry-pick", kept)
    if is_fresh_clone:
        branch.git("branch", "-D", "backup")
        branch.git("reflog", "expire", "--expire=now", "--all")
        branch.git("prune")
    assert (branch.night(), branch.open) == (["pass"], [branch.git("rev-parse", "HEAD")])


@pytest.mark.slow
def test_results_of_a_topic_branch_raise_no_alert(branch, capsys):
    for _ in range(5):
        branch.change()
    assert branch.night() == ["pass"]
    branch.git("switch", "-c", "topic")
    for _ in range(4):
        branch.measure(branch.change(a=2))
    assert (branch.night(), branch.open) == (["pass"], [])
    assert main(["history", str(branch.store)]) == 0
    assert "4 result(s) do not lead to" in capsys.readouterr().out


@pytest.mark.slow
def test_a_merge_the_wrong_way_round_keeps_the_past_and_blames_the_branch(branch):
    branch.git("branch", "topic")
    branch.change(b=0.5)
    assert branch.night() == ["pass"]
    branch.git("switch", "topic")
    slow = branch.change(a=1.2)
    branch.git("merge", "--no-edit", "main")
    branch.git("switch", "-C", "main")
    assert (branch.night(), branch.open) == (["regression", ("a", slow)], [slow])
    assert branch.report.measured == [branch.git("rev-parse", "HEAD")]
    assert "3 runs" in branch.page


@pytest.mark.parametrize("place", ["merged", "empty", "unrelated"])
def test_a_trailer_counts_within_the_change_that_the_gate_saw(branch, place):
    branch.git("switch", "-c", "topic")
    slow = branch.change(a=1.2)
    branch.commit({}, ACCEPT) if place == "empty" else branch.change(ACCEPT)
    branch.git("switch", "main")
    branch.git("merge", "--no-ff" if place == "merged" else "--ff", "--no-edit", "topic")
    assert branch.night() == (["regression", ("a", slow)] if place == "unrelated" else ["pass"])


def test_a_size_that_a_trailer_states_is_a_limit(branch):
    branch.change("Both\n\nAccept-Slowdown: test_*: +25% for more checks", a=1.2, b=1.5)
    assert branch.night() == ["regression", ("b", branch.git("rev-parse", "HEAD"))]
    assert "is more than 'Accept-Slowdown" in "".join(branch.report.lines())


@pytest.mark.slow
def test_a_fix_measured_on_other_hardware_closes_the_regression(branch):
    for number in range(8):
        branch.cpu = "One" if number % 2 else "Two"
        branch.measure(branch.change())
    slow = branch.change(a=1.2)
    assert (branch.night(), branch.open) == (["regression", ("a", slow)], [slow])
    branch.cpu = "Two"
    branch.change(a=1)
    assert (branch.night(), branch.open) == (["pass"], [])
