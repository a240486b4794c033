"""The search on scripted verdicts over real histories, and the real command once."""

import io
import json
import math
import os
import random
import subprocess
import sys

import pytest

from support.processes import ROOT
from support.samples import assert_keeps_its_keys
from support.toy import BENCHMARK, HURRIED, Toy, library
from tazza_bench.cli import main
from tazza_gate.paired.bisect import search
from tazza_gate.report import bisection
from tazza_gate.result import Benchmark, Difference, Origin, Result
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository

LENGTH = 32


class History:
    """Commits 0 to 32 in a line. `a`, `b` and `c` branch from 2; `merge` joins them to 6, and `tip` follows."""

    def __init__(self, toy):
        self.toy, self.commits, self.ancestors, tree = toy, {}, {}, toy.git("write-tree")
        line = {number: [number - 1] if number else [] for number in range(LENGTH + 1)}
        for name, parents in {**line, "a": [2], "b": ["a"], "c": ["b"], "merge": [6, "c"], "tip": ["merge"]}.items():
            links = [f"-p{self.commits[each]}" for each in parents]
            self.commits[name] = toy.git("commit-tree", tree, "-m", f"Subject {name}", *links)
            self.ancestors[name] = {name}.union(*(self.ancestors[each] for each in parents))
        self.names = {commit: name for name, commit in self.commits.items()}

    def search(self, costs, good=0, bad=LENGTH, broken=(), edit=lambda *_: None, **others):
        """A commit multiplies the time of all its descendants by its cost. `edit` may falsify a verdict."""
        self.asked = []

        def judge(name, costs, base, head):
            before, after = (math.prod(costs.get(each, 1) for each in self.ancestors[end]) for end in (base, head))
            ratio = after / before
            verdict = "slower" if ratio > 1.025 else "faster" if ratio < 0.975 else "same"
            found = Benchmark(name, verdict, ratio, ratio * 0.99, ratio * 1.01, threshold=0.05)
            found.causes = ["time"] * (verdict == "slower")
            edit(found, base, head)
            return found

        def compare(*commits):
            base, head = map(self.names.get, commits)
            self.asked.append((base, head))
            result = Result("paired", *map(Origin, commits))
            if base in broken or head in broken:
                result.errors.append("head did not build.\nlog")
            else:
                result.benchmarks = [judge(*each, base, head) for each in {"work": costs, **others}.items()]
            return result

        return search(Repository(self.toy.root), self.commits[good], self.commits[bad], compare)

    def blamed(self, found):
        return [(each.kind, [self.names[commit] for commit in each.commits]) for each in found.slowdowns]


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    return History(Toy(tmp_path_factory.mktemp("history")))


@pytest.mark.parametrize("culprit", [1, 2, 16, 17, 23, 32])
def test_one_slow_commit_is_found_by_halving_and_confirmed_against_its_parent(history, culprit):
    found = history.search({culprit: 1.1})
    assert history.blamed(found) == [("commit", [culprit])]
    assert (found.verdict, found.to_json()["commit"]) == ("regression", history.commits[culprit])
    assert history.asked[-1] == (culprit - 1, culprit)
    assert found.gates == len(history.asked) == 2 + math.log2(LENGTH)


@pytest.mark.parametrize("costs", [{}, {9: 0.8}, {9: 1.25, 20: 0.8}])
def test_no_commit_is_named_when_nothing_got_slower(history, costs):
    found = history.search(costs)
    assert (found.verdict, found.slowdowns, found.gates, found.to_json()["commit"]) == ("pass", [], 1, None)


def test_a_false_alarm_between_the_ends_names_no_commit(history):
    def alarm(found, base, head):
        if len(history.asked) == 1:
            found.verdict, found.causes, found.ratio = "slower", ["time"], 1.08

    found = history.search({}, edit=alarm)
    assert (found.verdict, found.slowdowns) == ("inconclusive", [])
    assert "not when measured again" in found.warnings[0]


def test_a_false_alarm_on_the_way_does_not_blame_an_innocent_commit(history):
    def alarm(found, base, head):
        if len(history.asked) == 2:
            found.verdict, found.causes, found.ratio = "slower", ["time"], 1.1

    assert history.blamed(history.search({27: 1.1}, edit=alarm)) == [("commit", [27])]


def test_inconclusive_steps_steer_by_their_estimates_but_confirm_nothing(history):
    def vague(sure):
        def edit(found, base, head):
            if (base, head) not in sure:
                found.verdict, found.causes = "inconclusive", []

        return edit

    assert history.blamed(history.search({11: 1.1}, edit=vague([(0, 32), (10, 11)]))) == [("commit", [11])]
    assert history.blamed(history.search({11: 1.1}, edit=vague([(0, 32), (8, 12)]))) == [("unclear", [9, 10, 11, 12])]
    found = history.search({11: 1.1}, edit=vague([]))
    assert (found.verdict, found.slowdowns, found.gates) == ("inconclusive", [], 2)


def test_commits_that_do_not_build_are_skipped_and_never_blamed(history):
    found = history.search({21: 1.1}, broken=range(12, 19))
    assert history.blamed(found) == [("commit", [21])]
    assert found.skipped[history.commits[16]] == "head did not build."
    found = history.search({16: 1.1}, broken=(15, 16, 17))
    assert (history.blamed(found), found.to_json()["commit"]) == ([("untestable", [15, 16, 17, 18])], None)
    assert "it may be any of them" in "\n".join(bisection.lines(found))
    assert history.search({16: 1.1}, broken=[LENGTH]).verdict == "broken"


def test_creep_is_one_range_and_names_no_commit(history):
    found = history.search(dict.fromkeys(range(17, 33), 1.015))
    assert history.blamed(found) == [("spread", list(range(17, 33)))]
    assert (found.slowdowns[0].ratio, found.to_json()["commit"]) == (pytest.approx(1.015**16), None)


def test_a_slowdown_that_was_undone_is_not_blamed_for_a_later_one(history):
    assert history.blamed(history.search({5: 1.25, 20: 0.8, 26: 1.1})) == [("commit", [26])]


@pytest.mark.parametrize("good", [0, "a"])
@pytest.mark.parametrize("culprit", ["b", 5, "merge", "tip"])
def test_the_search_enters_a_merge_only_if_its_branch_was_slow(history, good, culprit):
    assert history.blamed(history.search({culprit: 1.1}, good, "tip")) == [("commit", [culprit])]


def test_each_benchmark_gets_its_own_commit_from_shared_gates(history):
    found = history.search({7: 1.2}, twin={7: 1.15}, other={30: 1.1}, steady={})
    named = {each.benchmark: history.names[each.commit] for each in found.slowdowns}
    assert named == {"work": 7, "twin": 7, "other": 30}
    assert found.gates == 12


def test_accepted_growth_of_memory_is_traced_too(history):
    def grow(found, base, head):
        found.memory, found.ratio = [Difference("peak", 1e8, 1e8 * found.ratio)], 1.0
        if found.causes:
            found.verdict, found.causes = "accepted", ["memory"]

    (found,) = history.search({13: 1.5}, edit=grow).slowdowns
    assert (history.names[found.commit], found.quantity, found.ratio) == (13, "memory", pytest.approx(1.5))


@pytest.mark.parametrize(("hungry", "expected"), [(25, [("memory", 25), ("time", 7)]), (7, [("time", 7)])])
def test_time_and_memory_may_each_have_their_own_commit(history, hungry, expected):
    def grow(found, base, head):
        found.memory = [Difference("peak", 1e8, 2e8 if base < hungry <= head else 1e8)]
        if base < hungry <= head:
            found.verdict, found.causes = "slower", [*found.causes, "memory"]

    found = history.search({7: 1.1}, edit=grow)
    assert [(each.quantity, history.names[each.commit]) for each in found.slowdowns] == expected
    assert found.warnings == []


def test_a_pass_names_the_benchmarks_that_good_could_not_run(history):
    def newer(found, *_):
        if found.name == "late":
            found.verdict, found.ratio = "new", None

    found = history.search({}, edit=newer, late={9: 2})
    assert found.verdict == "pass"
    assert found.warnings == ["1 benchmark(s) were not judged, and so not searched, such as late (new)"]


@pytest.mark.parametrize("seed", range(15))
def test_every_slow_commit_is_reported_and_no_other_is_named(history, seed):
    draw = random.Random(seed)
    costs = {each: draw.uniform(1.06, 1.5) for each in draw.sample(range(1, LENGTH + 1), draw.randint(1, 4))}
    broken = draw.sample(range(1, LENGTH), draw.randint(0, 8))

    def jitter(found, *_):
        found.ratio *= draw.uniform(0.995, 1.005)

    blamed = history.blamed(history.search(costs, broken=broken, edit=jitter))
    assert all(costs.keys() & commits and set(commits[:-1]) <= set(broken) for _, commits in blamed)
    assert costs.keys() <= {each for _, commits in blamed for each in commits}


@pytest.mark.parametrize(
    ("good", "bad", "message"), [(3, 3, "same commit"), (9, 3, "good commit comes first"), ("c", 9, "two parted")]
)
def test_ends_that_enclose_nothing_are_refused(history, good, bad, message):
    with pytest.raises(BadInput, match=message):
        history.search({}, good, bad)


def test_a_subject_that_the_terminal_cannot_encode_keeps_the_verdict(history, monkeypatch):
    found = history.search({7: 1.1})
    found.subjects[history.commits[7]] = "Caf\xe9"
    monkeypatch.setattr("tazza_gate.paired.bisect.bisect", lambda *_: found)
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), "ascii"))
    assert main(["bisect", "good", "bad"]) == 1
    assert rb"Caf\xe9" in output.buffer.getvalue()


def test_an_unknown_commit_is_a_usage_error(history, monkeypatch, capsys):
    monkeypatch.chdir(history.toy.root)
    assert main(["bisect", "nonesuch", history.commits[3], "--", "-k", "work"]) == 2
    assert "no commit is called 'nonesuch'" in capsys.readouterr().err


@pytest.mark.slow
def test_the_command_names_the_commit_and_leaves_the_work_tree_alone(toy):
    good = toy.commit({"lib.py": library(), "test_speed.py": BENCHMARK})
    slow = toy.commit({"lib.py": library(0.012)}, "Slow it down")
    broken = toy.commit({"lib.py": "def work(:"})
    toy.commit({"lib.py": library(0.012)})
    toy.commit({"notes": ""})
    toy.write({"lib.py": "uncommitted"})
    before, saved = toy.snapshot(), toy.outside / "result.json"
    command = [sys.executable, "-P", "-c", HURRIED, "bisect", good, "HEAD", "--json", saved, "--", "-k", "work"]
    variables = os.environ | toy.variables
    variables["PYTHONPATH"] += os.pathsep + str(ROOT / "bench")
    child = subprocess.run(command, cwd=toy.root, env=variables, capture_output=True, text=True)
    assert child.returncode == 1, child.stdout + child.stderr
    result = json.loads(saved.read_text())
    assert_keeps_its_keys("bisect", result)
    assert (result["commit"], list(result["skipped"])) == (slow, [broken])
    assert result["slowdowns"][0]["ratio"] == pytest.approx(1.2, rel=1e-3)
    assert f"Commit {slow[:10]}: Slow it down" in child.stdout
    assert (toy.snapshot(), toy.leftovers()) == (before, [])


def test_a_rare_cost_is_traced_though_another_commit_slowed_every_call(history):
    def flush(found, base, head):
        if base < 20 <= head:
            found.rises = [Difference("time", 1, found.ratio)] * len(found.causes)
            found.rises.append(Difference("some calls", 1, 2 * found.ratio))
            found.verdict, found.causes = "slower", [each.name for each in found.rises]
            found.ratio = found.rises[0].ratio

    assert history.blamed(history.search({5: 1.1}, edit=flush)) == [("commit", [20]), ("commit", [5])]
