"""Nights on a branch that is broken, merged and rewritten. git is real; asv and the gate read a commit's costs."""

import contextlib
import json
import math
import re

import pytest

from support.toy import Toy
from tazza_bench.cli import main
from tazza_gate.nightly import hardware, night
from tazza_gate.nightly.asv_internals import AsvEnvironment
from tazza_gate.nightly.project import AsvProject
from tazza_gate.paired import gate
from tazza_gate.result import Benchmark, Origin, Result
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch

NAMES = {"speed.time_a": "a", "speed.time_b": "b"}
ACCEPT = "Explain\n\nAccept-Slowdown: test_a: it checks more"


class Branch(Toy):
    """The files `a` and `b` hold a benchmark's cost, or null if it fails. A commit has one more file of its own."""

    def __init__(self, folder):
        super().__init__(folder)
        self.cpu, self.count, self.fault, self.costs = "One", 0, None, {}
        self.store = self.root / ".asv/results"
        folders = self.store, self.root / ".asv/html", self.root / ".asv/env"
        environments = [AsvEnvironment("env", folders[2] / "env", {})]
        self.project = AsvProject(
            self.root / "asv.conf.json", "toy", Repository(self.root), "main", *folders, "#", environments
        )
        self.first = self.commit({"a": "1", "b": "1", ".gitignore": ".asv"})

    def change(self, message="Change", **costs):
        self.count += 1
        files = {name: json.dumps(cost) for name, cost in costs.items()}
        return self.commit({f"file{self.count}": "", **files}, f"{self.count}. {message}")

    def cost(self, commit):
        if commit not in self.costs:
            rows = (row.split(":")[1:] for row in self.git("grep", "", commit, "--", "a", "b").splitlines())
            self.costs[commit] = {name: json.loads(cost) for name, cost in rows}
        return self.costs[commit]

    def measure(self, commit, store, patterns=("",)):
        file = store / f"box/{commit[:8]}-env.json"
        rows = json.loads(file.read_text())["results"] if file.exists() else {}
        for name, key in NAMES.items():
            if any(re.search(each, name) for each in patterns):
                rows[name] = [[self.cost(commit)[key]], [], "1"]
        saved = {"version": 2, "commit_hash": commit, "env_name": "env", "date": 1.7e12 + 1000 * self.count}
        saved |= {"params": {"machine": "box", "cpu": self.cpu}, "result_columns": ["result", "params", "version"]}
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(saved | {"results": rows}))
        (store / "benchmarks.json").write_text(json.dumps({name: {"params": []} for name in NAMES}))

    def asv(self, scratch, machine, command, *words, results_dir, **folders):
        if command == "run":
            self.measure(words[0][:-2], results_dir, [each[8:] for each in words if each.startswith("--bench=")])
        return True, ""

    def gate(self, request, tell):
        if isinstance(self.fault, BaseException):
            raise self.fault
        result = Result("paired", Origin(request.base), Origin(request.head), errors=[self.fault] * bool(self.fault))
        for key in NAMES.values():
            name, old, new = f"test.py::test_{key}", self.cost(request.base)[key], self.cost(request.head)[key]
            if self.fault or not any(name.endswith(each) for each in request.only):
                continue
            if not (old and new):
                result.benchmarks.append(Benchmark(name, "failed"))
                continue
            verdict = "slower" if new > 1.05 * old else "faster" if old > 1.05 * new else "same"
            result.benchmarks.append(Benchmark(name, verdict, new / old, new / old, new / old, threshold=0.05))
        return result

    def night(self, **options):
        """The verdict, then each benchmark with the commit that is blamed for it."""
        with night.night(night.NightOptions(self.project, lambda _: [], **options)) as self.report:
            new = [each for findings in self.report.new.values() for each in findings]
        return [self.report.verdict, *sorted((NAMES[each.benchmark], each.named and each.bad) for each in new)]

    @property
    def open(self):
        return [each.commit for each in self.report.open]

    @property
    def page(self):
        return (self.root / ".asv/html/index.html").read_text()


@pytest.fixture
def branch(tmp_path, tmp_path_factory, monkeypatch):
    toy = Branch(tmp_path.resolve())
    monkeypatch.setattr(AsvProject, "asv", toy.asv)
    monkeypatch.setattr(gate, "gate", toy.gate)
    monkeypatch.setattr(hardware, "describe", lambda _: {"machine": "box", "cpu": toy.cpu, "gpu": "none"})
    monkeypatch.setattr(hardware, "register", lambda _: None)
    monkeypatch.setattr(night, "scratch", lambda _: contextlib.nullcontext(Scratch(tmp_path_factory.mktemp("scratch"))))
    assert toy.night() == ["pass"]
    return toy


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


@pytest.mark.parametrize("fault", ["the disk is full", KeyboardInterrupt(), None], ids=repr)
def test_a_paired_test_that_did_not_take_place_is_made_up_for(branch, fault):
    slow, branch.fault = branch.change(a=1.2), fault
    for _ in range(2):
        with contextlib.suppress(KeyboardInterrupt):
            assert branch.night(confirm=fault is not None) == ["pass"]
        branch.change()
    branch.fault = None
    assert branch.night() == ["regression", ("a", slow)]


def test_a_base_that_the_gate_cannot_run_is_given_up(branch):
    branch.costs[branch.first] = {"a": None, "b": None}
    branch.change()
    assert branch.night() == ["pass"]
    slow = branch.change(a=1.2)
    assert branch.night() == ["regression", ("a", slow)]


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


def test_results_of_a_topic_branch_raise_no_alert(branch, capsys):
    for _ in range(5):
        branch.change()
    assert branch.night() == ["pass"]
    branch.git("switch", "-c", "topic")
    for _ in range(4):
        branch.measure(branch.change(a=2), branch.store)
    assert (branch.night(), branch.open) == (["pass"], [])
    assert main(["history", str(branch.store)]) == 0
    assert "4 result(s) do not lead to" in capsys.readouterr().out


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


def test_a_fix_measured_on_other_hardware_closes_the_regression(branch):
    for number in range(8):
        branch.cpu = "One" if number % 2 else "Two"
        branch.measure(branch.change(), branch.store)
    slow = branch.change(a=1.2)
    assert (branch.night(), branch.open) == (["regression", ("a", slow)], [slow])
    assert branch.report.open[0].runner == "box/env (One)"
    branch.cpu = "Two"
    branch.change(a=1)
    assert (branch.night(), branch.open) == (["pass"], [])
