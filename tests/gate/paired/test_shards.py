"""One gate in shards, and their merge."""

import contextlib
import dataclasses
import json
import random
import shutil

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.samples import SAMPLES
from support.toy import library
from tazza_bench.cli import main
from tazza_gate.paired import gate, shards
from tazza_gate.paired.matching import Matched, match_benchmarks
from tazza_gate.paired.measuring import Task
from tazza_gate.paired.merging import merge
from tazza_gate.probe.messages import Ending, Listed, Listing
from tazza_gate.result import UNFINISHED, Benchmark, Dependency, Difference, Origin, Result, Shard
from tazza_gate.saved.gate_result import read_result
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository

seeded = settings(derandomize=True, deadline=None, max_examples=40, database=None)


def matched(kept, renamed, removed, skipped, added, seed):
    """Two suites, collected in an order of the seed's. All renamed benchmarks have the same code."""

    def listing(**kinds):
        rows = [
            (f"{kind}.py::test[{k}]", Listed(f"{kind}.py", "same" if kind in ("old", "new") else f"{kind}{k}"))
            for kind, count in kinds.items()
            for k in range(count)
        ]
        return Listing(dict(random.Random(seed).sample(rows, len(rows))))

    head = listing(kept=kept, new=renamed, added=added)
    head.uncollected["skipped.py"] = Ending("skipped", "no GPU")
    return match_benchmarks(listing(kept=kept, old=renamed, removed=removed, skipped=skipped), head)


@seeded
@given(st.tuples(*[st.integers(0, 6)] * 5), st.integers(1, 12))
def test_shards_are_disjoint_complete_even_and_alike_on_every_machine(kinds, count):
    parts = [shards.part_of(matched(*kinds, seed=number), Shard(number, count)) for number in range(1, count + 1)]
    names = [{each.name for each in part.all} for part in parts]
    assert sorted(name for part in names for name in part) == sorted(each.name for each in matched(*kinds, 0).all)
    assert max(map(len, names)) - min(map(len, names)) <= (2 if kinds[1] else 1)
    for part, own in zip(parts, names, strict=True):
        assert {each.renamed_from for each in part.in_head} - {None} == {name for name in own if "old" in name}


def shard_results(*verdicts):
    """A shard for each verdict, with one benchmark that has it. None stands for an empty shard."""
    rows = [[Benchmark(f"test_{k}", verdict, pairs=6)] if verdict else [] for k, verdict in enumerate(verdicts)]
    whole = [each for row in rows for each in row]
    common = {
        "settings": {"threshold": "0.05"},
        "suite_size": len(whole),
        "suite_digest": shards.digest_of_names(whole),
    }
    sides = Origin("main", "a" * 40, python="3.12.1"), Origin("topic", "b" * 40, python="3.12.1")
    return [
        Result("paired", *sides, row, seconds=number, shard=Shard(number, len(rows), **common))
        for number, row in enumerate(rows, 1)
    ]


def merged(results):
    return merge([(f"{number}.json", result) for number, result in enumerate(results, 1)])


@pytest.fixture
def run_merge(tmp_path, capsys):
    def run(results, *flags):
        paths = [tmp_path / f"{number}.json" for number in range(1, len(results) + 1)]
        for path, result in zip(paths, results, strict=True):
            path.write_text(json.dumps(result.to_json()))
        code = main(["merge", *map(str, paths), *map(str, flags)])
        return code, " ".join("".join(capsys.readouterr()).split())

    return run


@pytest.mark.parametrize(
    ("verdicts", "flags", "code"),
    [
        (["same", "faster", None, "new"], [], 0),
        (["same", "slower"], [], 1),
        (["slower", "failed"], [], 3),
        (["new", "skipped", None], [], 3),
        (["same", "inconclusive"], [], 0),
        (["same", "inconclusive"], ["--strict"], 4),
    ],
)
def test_a_merge_exits_as_the_whole_gate_would(run_merge, verdicts, flags, code):
    assert run_merge(shard_results(*verdicts), *flags)[0] == code


def test_a_shard_that_ran_out_of_time_blocks_the_merge(run_merge):
    results = shard_results("same", "inconclusive")
    results[1].benchmarks[0].blocking, results[1].suggested_budget = True, 90
    code, output = run_merge(results)
    assert (code, "--budget 90 would do for each shard" in output) == (4, True)


def of_shard(**fields):
    return lambda result: {"shard": dataclasses.replace(result.shard, **fields)}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda _: {"base": Origin("main", "c" * 40)}, "its base commit is cccccccccccc, not aaaaaaaaaaaa"),
        (lambda _: {"head": Origin("topic", "c" * 40)}, "its head commit is cccccccccccc, not bbbbbbbbbbbb"),
        (lambda _: {"head": Origin("topic", "b" * 40, python="3.13.0")}, "its head Python is 3.13, not 3.12"),
        (of_shard(edits_digest="f" * 64), "its work tree is edited (ffffffffffff), not without edits"),
        (of_shard(settings={"threshold": "0.5"}), "its setting threshold is 0.5, not 0.05"),
        (of_shard(settings={}), "its setting threshold is unknown, not 0.05"),
        (of_shard(selection=["-k", "a or b"]), "its selection is -k 'a or b', not everything"),
        (of_shard(count=4), "its number of shards is 4, not 3"),
        (of_shard(suite_digest="f" * 64), "its list of benchmarks is 3 names (ffffffffffff), not 3 names"),
        (of_shard(number=2), "shard 1 of 3 is missing"),
        (of_shard(number=2), "shard 2 is given more than once, as 1.json, 2.json"),
        (lambda _: {"shard": None}, "1.json: not the result of a shard"),
        (lambda _: {"shard": None, "errors": [UNFINISHED]}, "1.json: the last run has not finished"),
        (lambda _: {"interrupted": True}, "shard 1: interrupted"),
        (lambda _: {"shard": Shard(1, 3), "errors": ["head's build failed"]}, "shard 1: head's build failed"),
        (lambda _: {"benchmarks": []}, "the shards do not hold each benchmark once (they hold 2 of 3)"),
    ],
)
def test_one_shard_that_does_not_fit_breaks_the_merge_and_is_named(change, cause):
    first, *others = shard_results("same", "same", "same")
    result = merged([dataclasses.replace(first, **change(first)), *others])
    assert result.verdict == "broken"
    assert cause in "\n".join(result.errors)
    assert "2.json: a shard of another" not in "\n".join(result.errors)


def test_a_missing_shard_breaks_the_merge_but_hides_no_regression(run_merge):
    code, output = run_merge(shard_results("slower", *["same"] * 19)[:2])
    assert code == 3
    assert "18 of 20 shards (3, 4, 5, 6, 7, 8, 9, 10, 11, 12, ...) are missing" in output
    assert "1 slower, 1 same" in output


def test_what_the_shards_say_is_joined_whatever_their_order_or_their_machines():
    results = shard_results("same", "same", "same")
    for result in results:
        result.warnings = ["'Accept-Slowdown: 2 benchmark(s)' matches no benchmark", "600 benchmark(s) were skipped"]
        result.dependencies = [Dependency("six", "1", "2")]
    results[2].head = Origin("work tree", "b" * 40, python="3.12.9", interpreter="/opt/python")
    result = merged(results)
    assert (result.verdict, result.seconds, result.dependencies) == ("pass", 3, [Dependency("six", "1", "2")])
    assert result.warnings == [results[0].warnings[0], "1,800 benchmark(s) were skipped"]
    assert merged(results[::-1]) == result


def test_an_error_of_every_shard_is_given_once():
    results = shard_results(*[None] * 5)
    for result in results:
        result.errors, result.shard = [f"the build failed\nin /tmp/{result.seconds}"], Shard(result.shard.number, 5)
    assert merged(results).errors == ["shards 1, 2, 3 and 2 more: the build failed\nin /tmp/1"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_result_is_read_back_whole(tmp_path, encoding):
    (result,) = shard_results("slower")
    result.benchmarks[0].counts, result.benchmarks[0].note = [Difference("FLOPs", 10**17, 10**17 + 1)], "é\ud800"
    (tmp_path / "a.json").write_text(json.dumps(result.to_json() | {"a later key": 1}), encoding)
    assert read_result(tmp_path / "a.json") == result


def test_a_result_of_the_first_release_opens_whole():
    stored = json.loads((SAMPLES / "gate-1.json").read_text())
    today = read_result(SAMPLES / "gate-1.json").to_json()
    assert today["verdict"] == stored["verdict"]
    for old, new in zip(stored["benchmarks"], today["benchmarks"], strict=True):
        new["moved"] = [{key: row[key] for key in ("name", "base", "head")} for row in new["moved"]]
        assert old.items() <= new.items()


SOUND = json.dumps(shard_results("slower")[0].to_json())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        (SOUND[:-9], "is cut short"),
        ("[" * 100_000, "is not JSON"),
        ('{"benchmarks": []}', "is not a result of the gate"),
        (SOUND.replace('"format": 1', '"format": 2'), "upgrade tazza"),
        (SOUND.replace('"slower"', '"same"'), "its verdict does not follow"),
        (SOUND.replace('"pairs": 6', '"pairs": "6"'), "$.benchmarks[0].pairs"),
        (SOUND.replace('"ratio": null', '"ratio": NaN'), "NaN is no finite number"),
        (SOUND.replace('"number": 1', '"number": 2'), "there is no shard 2 of 1"),
    ],
    ids=lambda text: text[:20],
)
def test_an_unreadable_file_is_wrong_usage_and_leaves_no_old_pass(tmp_path, capsys, content, cause):
    (tmp_path / "a.json").write_text(content)
    (report := tmp_path / "report.md").write_text("Pass")
    assert main(["merge", str(tmp_path / "a.json"), "--markdown", str(report)]) == 2
    assert cause in capsys.readouterr().err
    assert "Pass" not in report.read_text()


@seeded
@given(st.integers(0, len(SOUND)), st.integers(0, 8), st.sampled_from(["", "null", "-1", "[]", '"', "1e999", "0"]))
def test_a_damaged_regression_is_refused_or_fails(tmp_path_factory, start, length, filling):
    (path := tmp_path_factory.getbasetemp() / "damaged.json").write_text(
        SOUND[:start] + filling + SOUND[start + length :]
    )
    with contextlib.suppress(BadInput):
        assert merged([read_result(path)]).verdict in ("regression", "broken")


def test_a_report_cannot_replace_a_shards_result(run_merge, tmp_path):
    code, output = run_merge(shard_results("same"), "--json", tmp_path / "1.json")
    assert (code, "would overwrite" in output, read_result(tmp_path / "1.json").verdict) == (2, True, "pass")


@pytest.mark.parametrize("text", ["0/2", "3/2", "1", "1/0", "-1/2", "1/1001", "a/b"])
def test_a_shard_that_cannot_exist_is_wrong_usage(text, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["gate", f"--shard={text}"])
    assert "expected I/N such as 1/4" in capsys.readouterr().err


def test_edits_are_told_apart_by_content_wherever_they_lie_and_reports_do_not_count(toy):
    toy.begin()
    digests = []
    for files in ({"lib.py": library(1)}, {"lib.py": library(2)}, {"new.py": ""}, {"test_speed.py": None}):
        toy.write(files)
        digests.append(shards.digest_of_edits(Repository(toy.root)))
    assert len(set(digests)) == 4
    toy.write({"shard-1.json": "{}"})
    assert shards.digest_of_edits(Repository(shutil.copytree(toy.root, toy.outside / "copy"))) == digests[-1]


SUITE = """
import lib


def test_other(benchmark):
    benchmark(lib.other)


def test_{name}(benchmark):
    assert benchmark(lib.work) == 42
"""


@pytest.mark.slow
def test_a_shard_shares_its_false_alarms_with_the_whole_suite_and_notes_its_gate(toy, monkeypatch):
    toy.begin({"test_more.py": SUITE.format(name="third")})
    given = {}
    monkeypatch.setattr(gate, "measure", lambda *arguments: given.update({type(each): each for each in arguments}))
    for name, value in toy.variables.items():
        monkeypatch.setenv(name, value)
    result = gate.gate(gate.Request(toy.root, pytest_args=[str(toy.root)], shard=(2, 3), is_full=True))
    assert given, result.errors
    shard = result.shard
    assert (len(given[Matched].all), given[Task].suite_size) == (1, 3)
    assert (shard.selection, shard.settings["--all"], shard.settings["threshold"]) == (["."], "true", "0.05")


@pytest.mark.slow
def test_real_shards_merge_into_the_verdict_of_the_whole_suite(toy, run_merge):
    other = "\n\ndef other():\n    spend(0.01)\n"
    toy.begin({"lib.py": library() + other, "test_speed.py": SUITE.format(name="old")})
    trailers = "Slow\n\nAccept-Slowdown: test_other: it may be\nAccept-Slowdown: test_none: a slip"
    toy.commit({"lib.py": library(0.02) + other, "test_speed.py": SUITE.format(name="new")}, trailers)
    found, results = [], []
    for number, flags in enumerate([[], ["--budget", "500"], []], 1):
        found.append(toy.gate("--shard", f"{number}/3", *flags))
        results.append(read_result(toy.outside / "result.json"))
    verdicts = [{"test_new": "slower", "test_old": "removed"}, {"test_other": "same"}, {}]
    assert [(each.code, each.verdicts) for each in found] == list(zip([1, 0, 0], verdicts, strict=True)), found
    assert found[1].out.endswith("(shard 2 of 3 only)\n")
    code, output = run_merge(results)
    assert (code, "Regression in 1 of 2 compared benchmarks" in output, "--shard" in output) == (1, True, False)
    assert (output.count("matches no benchmark"), "test_none' matches no" in output) == (1, True)
    assert "To reproduce: tazza gate" in output
