"""Histories of stores that hold steady values beside raw ones, and of runners that fell silent."""

import json
import re
from datetime import date

import numpy as np
import pytest

from tazza_gate.history import History, Run, Runner, Series, silence
from tazza_gate.history.changes import analyse
from tazza_gate.report.history import show
from tazza_gate.saved import naming
from tazza_gate.saved.histories import read_history

COLUMNS = ["result", "params", "version", "started_at", "stats_ci_99_a", "stats_ci_99_b"]
RELEASED, TONIGHT = 1_700_000_000_000, 1_800_000_000_000  # when the rows were measured


class Store:
    def __init__(self, folder):
        self.folder = folder
        (folder / "box").mkdir()

    def write(self, k, environment, rows, params, **more):
        content = {"version": 2, "commit_hash": f"c{k}", "env_name": environment, "date": RELEASED + k * 86_400_000}
        content |= {"params": {"machine": "box", **params}, "result_columns": COLUMNS, "results": rows, **more}
        (self.folder / f"box/c{k}-{environment}.json").write_text(json.dumps(content))

    def raw(self, values, first=0, cpus=("one",)):
        for k, value in enumerate(values, first):
            self.write(k, "py", {"time_a": [[value], [], "hash", RELEASED]}, {"cpu": cpus[k % len(cpus)]})

    def steady(self, k, value, raw=7.0, cpu="one", name="time_a", params=(), version=None, **notes):
        row = [[value], params, version, TONIGHT, [value / 1.006], [value * 1.006]]
        self.write(k, "py-paired", {name: row}, {"cpu": cpu, "values": "paired"}, tazza=notes)
        if raw and not (self.folder / f"box/c{k}-py.json").exists():
            self.write(k, "py", {name: [[raw], params, version, TONIGHT]}, {"cpu": cpu})

    def measured(self, levels, first=0, **more):
        for k, level in enumerate(levels, first):
            self.steady(k, level * (1 + 0.001 * (-1) ** k), **more)

    def analysed(self):
        history = read_history(self.folder)
        analyse(history, 0.05)
        return history


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def opened(history):
    return [(each.commit, round(each.remaining, 2)) for each in history.changes if each.open]


def test_steady_and_raw_files_are_one_runner_with_the_gates_ids(store):
    stored = naming.of_test(test := "bench/test_a.py::test_x[a/b]")
    case = {"name": stored.benchmark, "params": [stored.labels]}
    store.steady(0, 2.0, raw=5.0, packages={"numpy": "2.2"}, **case)
    store.steady(1, 2.0, raw=None, carried=True, **case)
    store.steady(2, 2.01, raw=9.0, **case)
    history = store.analysed()
    (runner,) = json.loads(json.dumps(history.to_json(), allow_nan=False))["runners"]
    (series,) = runner["series"]
    assert (runner["name"], runner["runs"][0]["packages"], history.warnings) == ("box/py", {"numpy": "2.2"}, [])
    assert (series["benchmark"], series["unit"], series["paired"]) == (test, "seconds", True)
    assert (series["values"], series["raw"], series["carried"]) == ([2, 2, 2.01], [5, None, 9], [1])
    assert (series["lows"][0], series["highs"][0], history.verdict) == (2 / 1.006, 2 * 1.006, "pass")


def test_a_value_that_is_carried_is_still_one_measurement(store):
    store.measured([1] * 8)
    for k in range(8, 20):
        store.steady(k, 1.052, raw=None)
    history = store.analysed()
    assert (history.changes, "end on a worse paired result" in history.warnings[0]) == ([], True)
    store.steady(20, 1.053)
    assert opened(store.analysed()) == [("c8", 1.05)]


def test_a_step_lies_after_the_last_commit_that_changed_nothing(store):
    for k, value in enumerate([1, 1.001, 1.001, 1.001, 1.3, 1.3]):
        store.steady(k, value)
    (change,) = store.analysed().changes
    assert (change.good, change.bad, change.caveats) == ("c3", "c4", ["it rests on one measurement"])


def test_new_hardware_and_a_commits_new_packages_are_caveats_and_no_excuse(store):
    store.measured([1] * 5, packages={"numpy": "2.2"})
    store.measured([1.2] * 5, first=5, cpu="other", packages={"numpy": "2.3"})
    (change,) = store.analysed().changes
    assert (change.kind, change.open, change.unsettled) == ("step", True, False)
    assert re.fullmatch("cpu changed from one to other.*numpy 2.2 to 2.3", "; ".join(change.caveats))


@pytest.mark.parametrize(("effect", "code"), [(1.3, 1), (1.3, 1.1), (0.7, 1 / 0.7)])
def test_the_environments_change_is_told_from_the_codes_in_the_same_run(store, capsys, effect, code):
    store.measured([1] * 5 + [effect * code] * 5)
    notes = {"environment_changes": [{"name": "numpy", "base": "2.2", "head": "2.3"}]}
    store.steady(5, effect * code, environment={"time_a": [effect, effect - 0.01, effect + 0.01]}, **notes)
    history = store.analysed()
    (change,) = (each for each in history.changes if each.kind == "environment")
    assert (change.commit, change.ratio, change.reason) == ("c5", pytest.approx(effect), "numpy 2.2 to 2.3")
    assert opened(history) == ([("c5", round(code, 2))] if code > 1 else [])
    assert history.runners[0].series[0].trend[-1][1] == pytest.approx(effect * code, rel=0.002)
    show(history, False)
    assert re.search(r"Changes of the environment.*numpy 2\.2 to 2\.3", capsys.readouterr().out, re.DOTALL)


RAW = [1] * 8 + [1.3] * 8


@pytest.mark.parametrize(
    ("steady", "expected"),
    [
        ({16: 5}, [("c8", 1.3)]),  # on another level, as a new way of measuring may be
        ({15: 5, 16: 5.001, 17: 5 / 1.3, 18: 5.001 / 1.3}, []),
        ({15: 5, 16: 5.001, 17: 5 / 1.18, 18: 5.001 / 1.18}, [("c8", 1.1)]),
        ({k: level + k / 1e4 for k, level in enumerate(RAW)}, [("c8", 1.3)]),
        ({k: 1.3 + k / 1e4 for k in range(9, 17)}, [("c8", 1.3)]),
        ({2: 1, 12: 1.3, 16: 1.301}, [("c8", 1.3)]),
        ({2: 1, 12: 1.001, 16: 1}, []),
    ],
    ids=["next", "mended", "partly mended", "backfilled", "backfilled since", "tags", "it was the machine"],
)
def test_a_raw_regression_stays_open_once_until_the_pairs_say_otherwise(store, steady, expected):
    store.raw(RAW)
    for k, value in steady.items():
        store.steady(k, value)
    history = store.analysed()
    assert opened(history) == expected
    assert [(each.continued, each.paired) for each in history.runners[0].series] == [(True, False), (False, True)]
    assert history.runners[0].series[0].values == RAW


def test_machines_that_take_turns_share_the_paired_series_and_the_raw_regression(store):
    store.raw(np.repeat([1, 1.3], 10) * np.tile([1, 2], 10), cpus=("quick", "slow"))
    for k in range(20, 26):
        store.steady(k, (1.2 if k >= 23 else 1) + k / 1e4, cpu=("quick", "slow")[k % 2])
    history = store.analysed()
    assert ([each.name for each in history.runners], opened(history)) == (["box/py"], [("c10", 1.3), ("c23", 1.2)])


def test_a_new_version_ends_the_raw_regression_too(store):
    store.raw(RAW)
    store.measured([1, 1], first=16, version="1")
    store.measured([2, 2], first=18, version="2")
    assert opened(store.analysed()) == []


def test_runs_by_hand_stay_out_of_the_paired_series_and_are_judged(store):
    store.measured([1] * 3)
    store.raw([5] * 4 + [9] * 4, first=3)
    history = store.analysed()
    assert ([len(each.values) for each in history.runners[0].series], opened(history)) == ([3, 8], [("c7", 1.8)])


def test_a_gain_under_the_threshold_counts_where_it_mends_a_regression(store):
    store.measured(np.repeat([1.04, 1, 1.12, 1.08], 5))
    history = store.analysed()
    assert ([each.commit for each in history.changes], opened(history)) == (["c10", "c15"], [("c10", 1.08)])


def runner(name, days, benchmark="a", values=None):
    runs = [Run(f"c{day}", str(date.fromordinal(730_000 + day))) for day in days]
    return Runner(name, runs, [Series(benchmark, "seconds", {}, list(range(len(runs))), values or [1] * len(runs))])


@pytest.mark.parametrize(
    ("other", "verdict"),
    [
        (runner("new", range(0, 200, 10)), "pass"),
        (runner("new", range(0, 200, 10), "b"), "inconclusive"),
        (runner("new", range(0, 100, 10)), "regression"),
        (runner("new", [*range(16), 400]), "regression"),  # the project was quiet, and "old" has missed one run
    ],
)
def test_a_runner_is_silent_once_it_has_missed_months_of_anothers_runs(capsys, other, verdict):
    history = History([runner("old", range(16), values=RAW), other])
    analyse(history, 0.05)
    silence.set_aside(history)
    show(history, False)
    printed = capsys.readouterr().out
    assert (history.verdict, [each.silent for each in history.runners]) == (verdict, [verdict != "regression", False])
    assert ("that it left open do not count: a +30.0%" in printed) == (verdict != "regression")
    assert "so this is how things stood then" in printed
