"""Which changes become alerts, night after night: synthetic series and scripted verdicts over a real history."""

import json
import math
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.processes import ROOT
from support.toy import Toy
from tazza_gate.history import History, Run, Runner, Series
from tazza_gate.history.changes import analyse
from tazza_gate.metrics import METRICS
from tazza_gate.nightly import state
from tazza_gate.nightly.alerts import Alerts
from tazza_gate.nightly.annotating import annotate
from tazza_gate.nightly.confirming import PairedTest
from tazza_gate.nightly.history_verdicts import judge_changes
from tazza_gate.nightly.judging import RangeJudge
from tazza_gate.nightly.matching import RunnerHistory, commit_positions
from tazza_gate.nightly.summary import NightSummary
from tazza_gate.result import Benchmark, Origin, Result
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository

NAME, RUNNER, ACCEPTED = "speed.time_work", "box/env", 50
SAMPLE = ROOT / "tests/data/formats/nightly-1.alerts"


@pytest.fixture(scope="module")
def line(tmp_path_factory):
    toy = Toy(tmp_path_factory.mktemp("line"))
    commits, tree = [], toy.git("write-tree")
    for number in range(60):
        message = "Change" + "\n\nAccept-Slowdown: test_work: it checks more" * (number == ACCEPTED)
        commits.append(toy.git("commit-tree", tree, "-m", message, *[f"-p{each}" for each in commits[-1:]]))
    toy.git("update-ref", "refs/heads/main", commits[-1])
    return Repository(toy.root), commits


class Nights:
    """A commit multiplies the time of all later ones by its cost. `machine` does so too, but only as asv sees it."""

    def __init__(self, line, folder, costs, machine=(), noise=0.01, seed=0, verdict=None, unit="seconds"):
        (self.repository, self.commits), self.costs, self.verdict, self.unit = line, costs, verdict, unit
        self.store, self.gates, self.warnings, rng = folder, 0, [], random.Random(seed)
        self.cause = "time"
        self.path = folder / f"{RUNNER}{state.SUFFIX}"
        self.path.parent.mkdir()
        self.values = [
            level(costs, k) * level(dict(machine), k) * math.exp(rng.gauss(0, noise)) for k in range(len(self.commits))
        ]

    def compare(self, base, head, tests):
        self.gates += 1
        ratio = level(self.costs, self.commits.index(head)) / level(self.costs, self.commits.index(base))
        verdict = self.verdict or ("slower" if ratio > 1.035 else "faster" if ratio < 0.965 else "same")
        found = Benchmark(NAME, verdict, ratio, ratio * 0.99, ratio * 1.01, threshold=0.05)
        found.causes = [self.cause] * (verdict == "slower")
        return Result("paired", Origin(base), Origin(head), [found])

    def night(self, tip, since=None, confirm=True):
        """The new alerts. Without `since`, the benchmark is one that only the history watches."""
        series = Series(NAME, self.unit, {}, list(range(tip + 1)), self.values[: tip + 1])
        self.history = History([Runner(RUNNER, [*map(Run, self.commits[: tip + 1])], [series])])
        analyse(self.history, 0.05)
        saved, positions = state.read(self.path), commit_positions(self.repository, self.commits[tip])
        alerts = Alerts(RunnerHistory(self.history, RUNNER, positions), saved)
        paired_test = PairedTest(self.repository, self.compare)
        if since is not None:
            ends = self.commits[since], self.commits[tip]
            saved.bases = {}
            judge = RangeJudge(alerts, paired_test, self.warnings.append, save=lambda: None)
            judge.retry_undecided()
            judge.judge_commits(*ends, {NAME: self.unit})
            judge.recheck_other_metrics(ends[1], {NAME: self.unit})
        judge_changes(alerts, paired_test if confirm else None, save=lambda: None)
        new = alerts.unreported()
        for each in new:
            each.reported = True
        saved.save(self.path)
        annotate(self.history, self.store, self.repository)
        return [(tip, self.commits.index(each.bad) if each.named else None, each.paired) for each in new]

    def run(self, last, paired_nightly=False, **options):
        nights = range(1, last + 1)
        return [each for tip in nights for each in self.night(tip, tip - 1 if paired_nightly else None, **options)]

    @property
    def open(self):
        return [each for each in self.history.changes if each.open]


def level(costs, commit):
    return math.prod(cost for each, cost in costs.items() if each <= commit)


def test_a_step_that_noise_hides_from_the_history_is_reported_on_its_own_night(line, tmp_path):
    nights = Nights(line, tmp_path, {7: 1.1}, noise=0.2)
    assert nights.night(11, since=0) == [(11, 7, "confirmed")]
    [change] = nights.open
    assert (change.commit, change.good, change.run, change.confidence) == (line[1][7], line[1][6], 7, None)
    assert change.after / change.before == pytest.approx(change.ratio) == pytest.approx(1.1)
    assert nights.night(11) == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_the_history_does_not_repeat_what_the_paired_test_reported(line, tmp_path, seed):
    nights = Nights(line, tmp_path, {10: 1.25}, noise=0.06, seed=seed)
    assert nights.run(30, paired_nightly=True) == [(10, 10, "confirmed")]
    [change] = nights.history.changes
    assert (change.open, change.run, change.paired, change.confidence > 0.999) == (True, 10, "confirmed", True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("confirm", [True, False])
def test_a_step_is_reported_once_though_its_estimated_place_moves(line, tmp_path, seed, confirm):
    nights = Nights(line, tmp_path, {20: 1.25}, noise=0.1, seed=seed)
    [(_, commit, paired)] = nights.run(45, confirm=confirm)
    assert (commit, paired) == ((20, "confirmed") if confirm else (None, None))
    assert len(nights.open) == 1


def test_a_shift_that_the_commits_do_not_show_is_refuted_once_and_hides_no_later_one(line, tmp_path):
    nights = Nights(line, tmp_path, {30: 1.2}, machine={10: 1.3})
    assert (nights.run(25), nights.gates, nights.open) == ([], 1, [])
    assert [(each.paired, each.reason[:12]) for each in nights.history.changes] == [("refuted", "side by side")]
    assert nights.night(35) == [(35, 30, "confirmed")]


def test_the_end_of_a_refuted_shift_does_not_close_a_regression(line, tmp_path):
    nights = Nights(line, tmp_path, {8: 1.1}, machine={16: 1.3, 24: 1 / 1.3})
    nights.run(32)
    assert [each.run for each in nights.open] == [8]


def test_a_second_step_beside_a_reported_one_is_news(line, tmp_path):
    nights = Nights(line, tmp_path, {10: 1.2, 12: 1.2})
    assert [commit for _, commit, _ in nights.run(25, paired_nightly=True)] == [10, 12]
    assert [each.run for each in nights.open] == [10, 12]


def test_a_speedup_closes_one_regression_and_its_return_is_news(line, tmp_path):
    nights = Nights(line, tmp_path, {3: 1.1, 6: 1.3, 9: 1 / 1.3, 12: 1.3}, noise=0.3)
    nights.run(10, paired_nightly=True)
    assert [each.run for each in nights.open] == [3]
    assert nights.night(13, since=10) == [(13, 12, "confirmed")]


@pytest.mark.slow
def test_creep_alerts_again_only_when_it_has_grown_by_the_threshold(line, tmp_path):
    nights = Nights(line, tmp_path, dict.fromkeys(range(11, 26), 1.015), noise=0.005)
    found = nights.run(40, paired_nightly=True)
    assert 1 <= len(found) <= 4
    assert all(commit is None and tip < 30 for tip, commit, _ in found)
    assert math.prod(each.ratio for each in nights.open) == pytest.approx(1.25, abs=0.06)


def still_to_report(old, new):
    history = RunnerHistory(History([], threshold=0.05), RUNNER, {"a": 0, "b": 1, "c": 2})
    alerts = Alerts(history, state.AlertState(findings=[old]))
    alerts.add(new)
    return alerts.unreported() == [new]


@pytest.mark.parametrize(("ratio", "is_news"), [(1.12, False), (1.3, True)])
def test_a_closer_look_at_a_reported_range_is_news_only_if_it_is_worse(ratio, is_news):
    vague = state.Finding(NAME, "a", "c", 1.1, 1.05, 1.15, None, reported=True)
    assert still_to_report(vague, state.Finding(NAME, "b", "c", ratio, ratio, ratio, "confirmed")) == is_news


@pytest.mark.parametrize(("name", "is_news"), [(NAME, False), ("speed.time_other", True)])
def test_a_rebased_commit_counts_as_reported_only_for_the_same_benchmark(name, is_news):
    figures = 1.2, 1.1, 1.3, "confirmed", True
    old = state.Finding(NAME, "a", "gone", *figures, reported=True, authored="same")
    assert still_to_report(old, state.Finding(name, "b", "c", *figures, authored="same")) == is_news


@pytest.mark.parametrize(("test", "bad", "is_news"), [("work", "b", False), ("other", "b", True), ("work", "c", True)])
def test_a_test_does_not_repeat_the_alert_of_asvs_benchmark_for_the_same_work(test, bad, is_news):
    new = state.Finding(f"test_speed.py::test_{test}", "a", bad, 1.2, 1.1, 1.3, "confirmed")
    alerts = Alerts(RunnerHistory(History([]), RUNNER, {"a": 0, "b": 1, "c": 2}), state.AlertState(findings=[new]))
    alerts.take_as_reported([state.Finding(NAME, "a", "b", 1.2, 1.1, 1.3, "confirmed", reported=True)])
    assert alerts.unreported() == [new] * is_news


def test_an_error_does_not_hide_a_regression_that_is_reported_only_once():
    new = {RUNNER: [state.Finding(NAME, "a", "b", 1.2, 1.1, 1.3, "confirmed")]}
    assert [NightSummary(new=each, errors=["no site"]).verdict for each in (new, {})] == ["regression", "broken"]


def test_an_accepted_slowdown_is_shown_but_raises_no_alert(line, tmp_path):
    nights = Nights(line, tmp_path, {ACCEPTED: 1.3})
    assert (nights.night(55, since=45), nights.open) == ([], [])
    assert [each.reason for each in nights.history.changes] == ["accepted: it checks more"]


def test_an_undecided_test_neither_silences_the_history_nor_passes_in_silence(line, tmp_path):
    nights = Nights(line, tmp_path, {10: 1.3}, verdict="inconclusive")
    assert nights.night(20, since=0) == [(20, None, "undecided")]
    assert "settled nothing for 1 benchmark(s)" in nights.warnings[0]


@pytest.mark.parametrize("cause", [name for name, metric in METRICS.items() if metric.unit == "s" and name != "time"])
def test_a_metric_that_asv_lacks_is_named_and_is_open_until_a_paired_test_finds_it_undone(line, tmp_path, cause):
    nights = Nights(line, tmp_path, {8: 1.5, 11: 1 / 1.5}, machine={8: 1 / 1.5, 11: 1.5})
    nights.cause = cause
    assert nights.night(9, since=6) == [(9, 8, "confirmed")]
    assert METRICS[cause].label in "".join(NightSummary(new={RUNNER: state.read(nights.path).findings}).lines())
    assert nights.night(10, since=9) == []
    assert [(each.reason, each.after / each.before) for each in nights.open] == [(METRICS[cause].label, 1)]
    assert (nights.night(11, since=10), nights.open) == ([], [])


@pytest.mark.parametrize(("causes", "is_undone"), [([], True), (["time"], True), (["time", "memory"], False)])
def test_a_rise_in_allocations_closes_once_the_gate_no_longer_finds_it(line, causes, is_undone):
    """Resident memory rose by less, so its fall would never undo the finding."""
    (repository, commits), name = line, f"{NAME} (memory)"
    finding = state.Finding(name, *commits[:2], 600, 600, 600, "confirmed", True, reported=True, cause="memory")
    own = RunnerHistory(History([]), RUNNER, commit_positions(repository, commits[2]))
    judged = Benchmark(NAME, "slower" if causes else "same", 1, causes=causes)
    paired_test = PairedTest(repository, lambda base, head, _: Result("paired", Origin(base), Origin(head), [judged]))
    judge = RangeJudge(Alerts(own, state.AlertState(findings=[finding])), paired_test, print, lambda: None)
    judge.recheck_other_metrics(commits[2], {name: "bytes"})
    assert finding.undone == is_undone


def test_a_slowdown_of_some_calls_that_the_history_sees_too_is_one_alert(line, tmp_path):
    nights = Nights(line, tmp_path, {8: 1.5})
    nights.cause = "some calls"
    assert nights.night(8, since=6) + nights.night(16, since=8) == [(8, 8, "confirmed")]
    assert len(nights.open) == 1


def test_a_falling_rate_is_a_regression_and_a_rising_one_is_not(line, tmp_path):
    nights = Nights(line, tmp_path, {10: 1.25}, unit="items/s")
    nights.values = [1 / value for value in nights.values]
    assert nights.night(16, confirm=False) + nights.night(17, confirm=False) == [(16, None, None)]
    assert [each.ratio for each in nights.open] == [pytest.approx(0.8, abs=0.02)]
    nights.values[18:] = [value * 2 for value in nights.values[18:]]
    assert (nights.night(26, confirm=False), nights.open) == ([], [])


def test_a_step_in_bytes_is_not_refuted_by_equal_times(line, tmp_path):
    assert Nights(line, tmp_path, {}, machine={10: 1.3}, noise=0, unit="bytes").night(20) == [(20, None, None)]


@pytest.mark.parametrize("verdict", [None, "inconclusive"])
def test_an_alert_in_a_state_with_only_the_first_formats_keys_is_not_repeated(line, tmp_path, verdict):
    nights, sample = Nights(line, tmp_path, {10: 1.3}, verdict="inconclusive"), json.loads(SAMPLE.read_text())
    assert nights.night(20) == [(20, None, "undecided")]
    saved = json.loads(nights.path.read_text())
    saved["findings"] = [{key: finding[key] for key in sample["findings"][0]} for finding in saved["findings"]]
    nights.path.write_text(json.dumps({key: saved[key] for key in sample}))
    nights.verdict = verdict
    assert nights.night(21) == []
    assert [each.paired for each in nights.open] == ["undecided" if verdict else "confirmed"]


def test_a_state_of_the_first_format_opens_whole(tmp_path):
    state.read(SAMPLE).save(tmp_path / "again")
    again, sample = json.loads((tmp_path / "again").read_text()), json.loads(SAMPLE.read_text())
    for finding, original in zip(again.pop("findings"), sample.pop("findings"), strict=True):
        assert finding.items() >= original.items()
    assert again.items() >= sample.items()


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.data())
def test_a_mangled_state_is_read_or_moved_aside(tmp_path_factory, data):
    content, path = json.loads(SAMPLE.read_text()), tmp_path_factory.mktemp("state") / "env.alerts"
    owner = data.draw(st.sampled_from([content, *content["findings"]]))
    key = data.draw(st.sampled_from(sorted(owner.keys() - {"format"})))
    owner[key] = data.draw(st.none() | st.floats() | st.sampled_from(["", "x"]) | st.lists(st.integers(), max_size=1))
    path.write_text(written := json.dumps(content)[: data.draw(st.none() | st.integers(0, 300))])
    found = state.read_or_move_aside(path, warnings := [])
    assert [each.read_text() for each in path.parent.iterdir()] == [written]
    assert path.exists() != bool(warnings)
    found.save(path)


def test_a_newer_state_is_refused_and_left_alone(tmp_path):
    (path := tmp_path / "env.alerts").write_text('{"format": 2}')
    with pytest.raises(BadInput, match="upgrade tazza"):
        state.read_or_move_aside(path, [])
    assert path.exists()
