"""What goes into the dashboard, and `tazza history --html`."""

import re
from dataclasses import astuple, replace

import numpy as np
import pytest

from tazza_bench.cli import main
from tazza_bench.core.target import Target
from tazza_bench.scenarios import SCENARIOS
from tazza_bench.scenarios.variants import comparisons
from tazza_gate import dashboard
from tazza_gate.dashboard import links, names, overview, packing, whole
from tazza_gate.dashboard.variants import latest_values
from tazza_gate.history import Change, History, Run, Runner, Series
from tazza_gate.system.git import Repository

RUNS = [Run(f"{k:040x}", f"2024-03-{k + 1:02}") for k in range(4)]


def series(name, unit="seconds", values=(1.0,), **conditions):
    return Series(name, unit, conditions, list(range(len(values))), list(values))


def compared(*each):
    found = comparisons(History([Runner("box", RUNS, list(each))]))
    return [{name: each[index] for name, index in comparison.variants.items()} for comparison in found]


@pytest.mark.parametrize("spelling", ["nightly.{}.track_seconds('{}')", "bench/test_scenarios.py::test_{}[{}]"])
def test_variants_differ_in_one_choice_alone(spelling):
    cases = {
        spelling.format(name, case.case_name): case
        for name, kind in SCENARIOS.items()
        for case in kind.cases("nightly")
    }
    groups = [[cases[each.benchmark] for each in group.values()] for group in compared(*map(series, cases))]
    transformers = [group for group in groups if group[0].name == "transformer"]
    fields = [zip(*map(astuple, group), strict=True) for group in transformers]
    choices = [[values for values in each if len(set(values)) > 1] for each in fields]
    assert sorted(choices) == [[("fused", "explicit")]] * 7 + [[("table", "sinusoid", "rotary")]] * 3
    groups = [group for group in groups if group not in transformers]
    for first, *others in groups:
        for other in others:
            pool = {"rnn_executor": True} if other.implementation == "static_dag" else {}
            assert replace(other, implementation=first.implementation, **pool) == first
            assert other.name != "lstm" or other.workers(Target()) == first.workers(Target())
    assert {tuple(case.implementation for case in group) for group in groups} == {
        ("table", "sinusoid"),
        ("own", "static", "fused"),
        ("own", "fused"),
        ("own", "static_dag"),
    }


def test_variants_share_their_quantity_and_conditions():
    table, sinusoid = (f"pr.embedding.track_seconds('{name}-tiled')" for name in ("table", "sinusoid"))
    assert len(compared(series(table), series(sinusoid))) == 1
    assert not compared(series(table, threads="1"), series(sinusoid, threads="2"))
    assert not compared(series(table, version="1"), series(sinusoid, version="2"))
    assert not compared(series(table), series(sinusoid.replace("seconds", "peak_bytes"), "bytes"))
    assert not compared(series(table), replace(series(sinusoid), current=False))


def test_variants_are_compared_within_one_run_that_is_no_spike():
    one, other = series("a", values=[1, 2, 9, 4]), series("b", values=[1, 2.1, 3])
    one.spikes, one.noise, other.noise = [2], 0.02, 0.02
    comparison, runner = dashboard.Comparison("box", "", "", {"a": 0, "b": 1}), Runner("box", RUNS, [one, other])
    found = latest_values(comparison, runner)
    assert (found.run, [(each.ratio, each.close) for each in found.variants]) == (1, [(1, False), (1.05, True)])
    other.noise = 0.01
    assert not latest_values(comparison, runner).variants[1].close
    one.runs, one.values = [3], [4]
    assert latest_values(comparison, runner) is None


def test_names_are_shortened_but_stay_distinct():
    expected = {
        "pr.lstm.track_seconds('own')": ("lstm", "own"),
        "pr.fc.track_seconds('a')": ("fc", "pr.fc.track_seconds('a')"),
        "nightly.fc.track_seconds('a')": ("fc", "nightly.fc.track_seconds('a')"),
        "m.Suite.time_a(1, 'x')": ("Suite", "time_a 1, x"),
        "m.Suite.time_b(1, 'x')": ("Suite", "time_b 1, x"),
        "m.Other.time_a(2) (memory)": ("Other", "2"),
        "m.Suite.time_c": ("m", "Suite.time_c"),
        "tests/test_x.py::test_sort[a::b-1.5]": ("test_sort", "a::b-1.5"),
        "tests/test_x.py::TestY::test_z": ("tests/test_x.py", "TestY::test_z"),
        "load 1.5 GB": ("Benchmarks", "load 1.5 GB"),
    }
    assert names.places(expected) == expected
    assert list(names.runners(["a/py3", "b/py3", "b/py4", ""]).values()) == ["a", "b/py3", "b/py4", ""]


def test_one_commit_that_slows_everything_does_not_hide_another():
    def slower(commit, ratio):
        return Change("", "", "step", *[commit] * 4, None, ratio, ratio, ratio, 1, 1, ratio, "seconds", 0, 1, 1)

    listed = overview.largest_first([slower("b", 1.1), *(slower("a", 2 + k) for k in range(12))])
    assert [each.ratio for each in listed.shown] == [13, 12, 11, 1.1]
    assert [each.ratio for each in listed.folded] == [*range(10, 1, -1)]


def test_a_run_keeps_its_key_and_shares_it_with_none():
    commits = ["a", "a@2", "a", "", "a", "0" * 40]
    keys = ["a", "a@2", "a@3", "?", "a@4", "0" * 10]
    assert [packing.keys([*map(Run, commits[:count])]) for count in (3, 6)] == [keys[:3], keys]


def test_each_name_in_a_warning_links_to_its_chart():
    long, each = "x" * 130, ["series", "m.time_a(1)", "m.time_a(10)", "t.py::test[a, b]"]
    one, other = (Runner(name, RUNS, [*map(series, [*each, long])]) for name in ("box/py3", "box/py3-gpu"))
    first, second = ([f"#{links.anchor(runner, s)}" for s in runner.series] for runner in (one, other))
    expected = {
        "box/py3: 3 of 5 series are noisy: series, m.time_a(10), t.py::test[a, b]": [first[0], first[2], first[3]],
        f"box/py3-gpu: 9 failed: m.time_a(1), {long[:120]} and 7 more": [second[1], second[4]],
        "m.time_a(1) and m.time_a fail": ["#?q=m.time_a%281%29", "#?q=m.time_a"],
        "column 'series': it has no unit": ["#?q=series"],
        "m.time_a(2), m.time_ab and n.m.time_a(1) have no series": [],
    }
    found = links.linked(list(expected), History([one, other]))
    assert {"".join(part.words for part in parts): [p.link for p in parts if p.link] for parts in found} == expected


@pytest.mark.parametrize("seed", range(3))
def test_the_whole_project_moves_only_when_its_benchmarks_do(seed):
    """Benchmarks of any size begin, end, skip runs and spike, with 3% of noise, and all slow by 10% at run 100."""
    rng, members = np.random.default_rng(seed), []
    for first, last in np.sort(rng.integers(0, 200, (60, 2))).tolist() + [(0, 199)] * 5:
        runs, level = [*range(first, last + 1, 3 if first > 100 or last < 99 else 1)], 10 ** rng.uniform(-6, 1)
        trend = [(run, level * (1.1 if run >= 100 else 1)) for run in runs]
        values = [value * rng.normal(1, 0.03) * (5 if run == first + 3 else 1) for run, value in trend]
        members.append(Series("", "seconds", {}, runs, values, current=last == 199, trend=trend, spikes=[first + 3]))
    mean = whole.mean_of(members, 200, 0.05)
    truth = np.where(np.array(mean.runs) >= 100, 1.1, 1)
    assert mean.values == pytest.approx(truth, rel=0.04)
    assert np.mean((mean.values / truth)[-50:]) == pytest.approx(1, abs=0.012)


def test_the_whole_project_is_the_geometric_mean_of_benchmarks_that_stay():
    values = np.random.default_rng(0).uniform(0.5, 2, (3, 4))
    mean = whole.mean_of([replace(series("", values=row), paired=True) for row in values], 4, 0.05)
    assert mean.values == pytest.approx((values / values[:, :1]).prod(0) ** (1 / 3))


def test_a_runner_is_behind_by_the_later_commits_of_another():
    runners = [Runner("", runs, []) for runs in (RUNS, RUNS[:2], [Run("elsewhere", "2024-03-03")], [Run("undated")])]
    assert [overview.behind(runner, History(runners)) for runner in runners] == [0, 2, 1, 0]


@pytest.mark.parametrize(
    ("commit_url", "asv_site", "expected"),
    [
        ("https://example.org/c/", "asv/", ["asv/", f"https://example.org/c/{RUNS[-1].commit}"]),
        ("javascript:alert(1)//", "javascript:alert(1)", []),
        ("//example.org/", "//example.org/", []),
    ],
)
def test_only_web_addresses_and_relative_paths_become_links(commit_url, asv_site, expected):
    history = History([Runner("box", RUNS, [series("a")])])
    page = dashboard.page(history, title="", commit_url=commit_url, asv_site=asv_site)
    assert re.findall(r'<a href="(?!#)([^"]*)', page) == expected
    assert ('"commit_url":null' in page) == (not expected)


def test_the_command_writes_the_page_with_subjects_and_spares_results(tmp_path, capsys):
    git = Repository(tmp_path).git
    git("init")
    git("-c", "user.name=a", "-c", "user.email=a@example.org", "commit", "--allow-empty", "-m", "Pack <weights>")
    commits = [*"abcdefgh", git("rev-parse", "--short=8", "HEAD"), *"jklmnop"]
    content = "commit,sort\n" + "".join(f"{commit},{1 + (k >= 8) / 2}\n" for k, commit in enumerate(commits))
    (sheet := tmp_path / "times.csv").write_text(content)
    page = tmp_path / "page.html"

    assert main(["history", str(sheet), "--html", str(page)]) == 1
    assert re.search(rf"\+50\.0%.*<code>{commits[8]}</code> Pack &lt;weights&gt;", page.read_text(), re.DOTALL)
    assert (dashboard.is_page(page), dashboard.is_page(sheet)) == (True, False)

    for flags, message in [
        (["--html", sheet], "--html would overwrite"),
        (["--html", page, "--json", page], "give each its own file"),
        (["--html", tmp_path / "missing/page.html"], "its folder is missing"),
    ]:
        assert main(["history", str(sheet), *map(str, flags)]) == 2
        assert message in capsys.readouterr().err
    assert sheet.read_text() == content
