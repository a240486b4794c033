"""The rule for saved runs, on scripted timings, and the command around it."""

import json
import math
import random
import re
from dataclasses import replace
from pathlib import Path

import pytest

from tazza_bench.cli import main
from tazza_gate.history import Entry
from tazza_gate.report.wording import legend
from tazza_gate.result import Difference
from tazza_gate.saved.compare import compare
from tazza_gate.saved.run import SavedMachine, SavedRun
from tazza_gate.system.errors import BadInput

XEON = SavedMachine("Xeon E5-2673 v4 @ 2.30GHz", "family 6, model 79", "x86_64", "2", "Linux")


def timed(seconds, spread=0.01, samples=100):
    return Entry(seconds, iqr=seconds * spread, samples=samples)


def run(entries, machine=XEON, python="3.11.2"):
    named = entries if isinstance(entries, dict) else {f"b{index}": entry for index, entry in enumerate(entries)}
    return SavedRun(Path("run.json"), "asv", named, machine, python, "0123abcd")


def judge(old, new, threshold=0.05):
    return compare(run([old]), run([new]), threshold).benchmarks[0]


def verdicts(result):
    return [each.verdict for each in result.benchmarks]


def warned(result, *words):
    return any(all(word in warning for word in words) for warning in result.warnings)


@pytest.mark.parametrize(
    ("ratio", "verdict"),
    [(0.5, "faster"), (0.95, "same"), (1.03, "same"), (1.07, "inconclusive"), (1.1, "slower"), (1.5, "slower")],
)
def test_tight_samples_still_allow_for_drift_between_runs(ratio, verdict):
    found = judge(timed(2.0, 0), timed(2.0 * ratio, 0))
    assert (found.verdict, found.base_seconds, found.head_seconds) == (verdict, 2.0, 2.0 * ratio)
    assert (found.low, found.ratio, found.high) == pytest.approx((ratio / 1.05, ratio, ratio * 1.05), rel=1e-3)


def test_the_legend_allows_for_a_speedup_beyond_the_threshold_that_is_called_same():
    result = compare(run([timed(1, 0.2)]), run([timed(0.84, 0.2)]), 0.05)
    assert verdicts(result) == ["same"]
    assert 'A speedup of any size is "same" too' in legend(result)


def test_a_slowdown_below_the_threshold_never_fails():
    assert [judge(timed(1), timed(1.2), threshold).verdict for threshold in (0.15, 0.25)] == ["slower", "same"]


def test_wide_samples_are_inconclusive_however_many_there_are():
    assert {judge(timed(1, 0.3, 10**6), timed(ratio, 0.3, 10**6)).verdict for ratio in (1.01, 1.2)} == {"inconclusive"}


@pytest.mark.parametrize("lone", [Entry, lambda seconds: timed(seconds, 0, samples=1)])
def test_without_a_spread_there_is_no_interval_and_only_a_large_change_counts(lone):
    found = [judge(lone(1.0), lone(ratio)) for ratio in (1.01, 1.2, 1.5)]
    assert [each.verdict for each in found] == ["inconclusive", "inconclusive", "slower"]
    assert {(each.low, each.high) for each in found} == {(None, None)}


@pytest.mark.parametrize("slowed", [1, 500, 1000])
def test_twenty_percent_is_caught_in_one_half_or_all_of_a_large_suite(slowed):
    result = compare(run([timed(1)] * 1000), run([timed(1.2)] * slowed + [timed(1.001)] * (1000 - slowed)), 0.05)
    assert verdicts(result) == ["slower"] * slowed + ["same"] * (1000 - slowed)
    assert warned(result, "median benchmark moved") == (slowed > 1)


def test_slowdowns_of_many_sizes_are_not_taken_for_noise():
    result = compare(run([timed(1)] * 10), run([timed(1.5 + step) for step in range(10)]), 0.05)
    assert set(verdicts(result)) == {"slower"}


@pytest.mark.parametrize(("count", "drift"), [(1, 0.025), (60, 0.025), (60, 0.06)])
def test_drift_alone_rarely_fails_a_suite_and_stays_inside_the_intervals(count, drift):
    rng = random.Random(0)
    old = run([timed(1)] * count)
    results = [
        compare(old, run([timed(math.exp(rng.gauss(0, drift))) for _ in range(count)]), 0.05) for _ in range(100)
    ]
    covered = [each.low <= 1 <= each.high for result in results for each in result.benchmarks]
    assert sum(result.verdict == "regression" for result in results) <= 2
    assert sum(covered) / len(covered) > 0.88


def test_a_run_passes_against_itself_whatever_it_holds():
    both = run([timed(1, 2.0), Entry(1.0), Entry("failed"), Entry("skipped"), Entry(5.0, "bytes")])
    result = compare(both, both, 0.001)
    assert result.verdict == "pass"
    assert warned(result, "same timings")
    assert warned(result, "1 of 5", "failed in both")


def test_new_removed_skipped_and_failed_benchmarks_are_listed():
    old = {"kept": timed(1), "gone": timed(1), "mended": Entry("failed"), "breaks": timed(1), "skips": timed(1)}
    new = {"kept": timed(1), "born": timed(1), "mended": timed(1), "breaks": Entry("failed"), "skips": Entry("skipped")}
    result = compare(run(old), run(new), 0.05)
    assert result.verdict == "broken"
    assert {each.name: each.verdict for each in result.benchmarks} == {
        "kept": "same",
        "born": "new",
        "mended": "new",
        "breaks": "failed",
        "skips": "skipped",
        "gone": "removed",
    }


def test_a_changed_benchmark_gets_no_ratio():
    old, new = (replace(timed(seconds), conditions={"version": str(seconds)}) for seconds in (1, 2))
    result = compare(run([old]), run([new]), 0.05)
    assert (result.verdict, verdicts(result), result.benchmarks[0].ratio) == ("broken", ["skipped"], None)
    assert result.benchmarks[0].note == "not comparable: version 1 became 2"
    assert warned(result, "version differs")


@pytest.mark.parametrize(
    ("unit", "old", "new", "verdict"),
    [
        ("bytes", 5e7, 6e7, "slower"),
        ("bytes", 6e7, 5e7, "faster"),
        ("bytes", 5e7, 5.2e7, "same"),
        ("bytes", 0.0, 4096.0, "slower"),
        ("objects", 1.0, 9.0, "skipped"),
        (None, 1.0, 9.0, "skipped"),
    ],
)
def test_what_is_not_a_time_is_never_given_as_one(unit, old, new, verdict):
    result = compare(run({"a": Entry(old, unit), "b": Entry(old, unit)}), run({"a": Entry(new, unit)}), 0.05)
    assert verdicts(result) == [verdict, "removed"]
    assert {(each.ratio, each.base_seconds, each.head_seconds) for each in result.benchmarks} == {(None, None, None)}
    assert result.benchmarks[0].memory == ([Difference("memory", old, new)] if unit == "bytes" else [])


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        (XEON, replace(XEON, cpu="EPYC 7763"), ("E5-2673", "EPYC 7763")),
        (XEON, replace(XEON, cpu_id="family 6, model 85"), ("model 79", "model 85")),
        (SavedMachine("Xeon CPU @ 2.20GHz"), SavedMachine("Xeon CPU @ 2.80GHz"), ("2.20", "2.80")),
        (XEON, SavedMachine(architecture="aarch64"), ("x86_64", "aarch64")),
    ],
)
def test_another_cpu_gives_ratios_but_neither_a_pass_nor_a_regression(old, new, named):
    runs = run([timed(1), timed(1)], old), run([timed(1), timed(2)], new)
    result, forced = compare(*runs, 0.05), compare(*runs, 0.05, any_cpu=True)
    assert [(each.verdict, each.ratio, each.low) for each in result.benchmarks] == [
        ("inconclusive", 1, None),
        ("inconclusive", 2, None),
    ]
    assert verdicts(forced) == ["same", "slower"]
    assert warned(result, "--any-cpu", *named)
    assert warned(forced, *named)


@pytest.mark.parametrize(
    "respelled",
    [
        replace(XEON, cpu="Intel(R) XEON(R) CPU E5-2673v4"),
        replace(XEON, cpu_id="family 6.0, model 79.0"),
        replace(XEON, cores="2.0", system="linux"),
    ],
)
def test_another_spelling_of_the_machine_is_no_difference(respelled):
    result = compare(run([timed(1)]), run([timed(2)], respelled), 0.05)
    assert (result.verdict, len(result.warnings)) == ("regression", 1)


@pytest.mark.parametrize(
    ("unit", "old", "new", "verdict"),
    [("ops/s", 500, 250, "slower"), ("fps", 250, 500, "faster"), ("ms", 250, 500, "slower"), ("MB", 5, 6, "slower")],
)
def test_rates_and_multiples_of_seconds_and_bytes_are_judged(unit, old, new, verdict):
    found = judge(Entry(old, unit), Entry(new, unit))
    assert (found.verdict, found.base_seconds) == (verdict, 0.25 if unit == "ms" else None)


def test_a_verdict_that_its_figure_does_not_lead_one_to_expect_has_a_note_that_agrees_with_both():
    rng = random.Random(0)
    old = [rng.choice([Entry(1.0), timed(1, rng.uniform(0, 0.3))]) for _ in range(300)]
    new = [replace(each, value=rng.uniform(0.6, 1.6)) for each in old]
    explained = 0
    for each in compare(run(old), run(new), 0.05).benchmarks:
        if each.verdict in ("slower", "faster"):
            assert (each.ratio > 1.05) if each.verdict == "slower" else (each.ratio < 1 / 1.05)
            assert each.low is None or not each.low <= 1 <= each.high
        elif not 1 / 1.05 <= each.ratio <= 1.05:
            assert each.note.startswith("looks slower" if each.ratio > 1 else "looks faster")
            assert abs(float(re.search(r"up to (\S+)%", each.note)[1])) >= round(100 * abs(each.ratio - 1), 1)
            explained += 1
    assert explained > 100


def test_a_note_names_conditions_that_differ_late_in_full():
    old, new = (replace(timed(1), conditions={"gpu": f"NVIDIA GeForce RTX {model}"}) for model in (3090, 4090))
    assert judge(old, new).note == "not comparable: gpu NVIDIA GeForce RTX 3090 became NVIDIA GeForce RTX 4090"


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"python": "3.12.0"}, ("Python", "3.11.2", "3.12.0")),
        ({"machine": SavedMachine()}, ("CPU of the new run is not recorded",)),
        ({"machine": replace(XEON, cores="4")}, ("cores", "2, then 4")),
    ],
)
def test_other_differences_only_warn(setting, words):
    result = compare(run([timed(1)]), run([timed(2)], **setting), 0.05)
    assert result.verdict == "regression"
    assert warned(result, *words)


def test_a_commit_with_uncommitted_changes_is_not_named():
    result = compare(run([timed(1)]), replace(run([timed(1)]), dirty=True), 0.05)
    assert (result.base.commit, result.head.commit) == ("0123abcd", None)


def test_runs_of_two_tools_are_refused():
    with pytest.raises(BadInput, match="two runs of one tool"):
        compare(run([]), replace(run([]), tool="pytest-benchmark"), 0.05)


def saved(seconds=1.0, name="t.py::test_a", cpu="Xeon E5 @ 2.30GHz", hertz=2.3e9, timer="perf_counter", **extra_info):
    stats = {"median": seconds, "q1": seconds * 0.995, "q3": seconds * 1.005, "rounds": 50}
    return {
        "machine_info": {"cpu": {"brand_raw": cpu, "hz_actual": [hertz, 0]}},
        "benchmarks": [{"fullname": name, "stats": stats, "options": {"timer": timer}, "extra_info": extra_info}],
    }


@pytest.fixture
def command(tmp_path, monkeypatch):
    """The exit code and the JSON result."""
    monkeypatch.chdir(tmp_path)

    def command(old, new, *flags):
        Path("old.json").write_text(json.dumps(old))
        Path("new.json").write_text(json.dumps(new))
        code = main(["compare", "old.json", "new.json", "--json", "out.json", *flags])
        return code, json.loads(Path("out.json").read_text()) if Path("out.json").exists() else None

    return command


@pytest.mark.parametrize(
    ("new", "flags", "code", "verdict"),
    [
        (saved(), [], 0, "pass"),
        (saved(1.2), [], 1, "regression"),
        (saved(1.2), ["--threshold", "30%"], 0, "pass"),
        (saved(1.07), [], 0, "inconclusive"),
        (saved(1.07), ["--strict"], 4, "inconclusive"),
        (saved(1.5, cpu="EPYC 7763"), [], 0, "inconclusive"),
        (saved(1.5, cpu="EPYC 7763"), ["--any-cpu"], 1, "regression"),
        (saved(name="test_other"), [], 3, "broken"),
        (saved(timer="process_time"), [], 3, "broken"),
        ({"benchmarks": []}, [], 3, "broken"),
    ],
)
def test_the_exit_code_follows_the_verdict(command, capsys, new, flags, code, verdict):
    found, result = command(saved(), new, *flags)
    assert (found, result["verdict"], result["method"]) == (code, verdict, "unpaired")
    assert result["reproduce"] == ["tazza", "compare", "old.json", "new.json", *(f for f in flags if f != "--strict")]
    assert "weaker evidence" in " ".join(capsys.readouterr().out.split())


def test_another_clock_reading_is_no_objection(command):
    code, result = command(saved(), saved(1.5, cpu="Xeon E5 @ 2.29GHz", hertz=3.1e9))
    assert code == 1
    assert ["tazza gate" in warning for warning in result["warnings"]] == [True]


@pytest.mark.parametrize("key", ["revision", "backend", "device", "threads"])
def test_only_tazzas_scenarios_must_agree_in_their_extra_info(command, key):
    assert command(saved(1, scenario="fc", **{key: 1}), saved(2, scenario="fc", **{key: 2}))[0] == 3
    assert command(saved(1, **{key: 1}), saved(2, **{key: 2}))[0] == 1


SHARED, ALONE, SERIAL = {"sharing": {"alone": False}}, {"sharing": {"alone": True}}, {}


@pytest.mark.parametrize(
    ("old", "new", "note"),
    [
        (SERIAL, SHARED, "not comparable: machine unshared became shared"),
        (SHARED, ALONE, "not comparable: machine shared became unshared"),
        (SHARED, SHARED, ""),
        (SERIAL, ALONE, ""),
    ],
)
def test_a_case_that_shared_its_machine_in_only_one_run_is_not_judged(command, old, new, note):
    code, result = command(saved(1, scenario="fc", **old), saved(2, scenario="fc", **new))
    (case,) = result["benchmarks"]
    assert (code, case["verdict"], case["ratio"]) == ((3, "skipped", None) if note else (1, "slower", 2))
    assert case["note"] == note
    assert any("their machine differs" in warning for warning in result["warnings"]) == bool(note)


GPU = {"scenario": "fc", "device": "cuda", "cuda_graph": True, "nvtx": False, "machine": {"gpu": "A", "torch": "2.11"}}


@pytest.mark.parametrize(
    ("change", "is_compared"),
    [
        ({"precision": "float32"}, True),
        ({"device": "cuda:1"}, True),
        ({"machine": {"gpu": "A", "torch": "2.13"}}, True),
        ({"precision": "tf32"}, False),
        ({"cuda_graph": False}, False),
        ({"nvtx": True}, False),
        ({"cold_cache": True}, False),
        ({"cold_cache": False}, True),
        ({"machine": {"gpu": "B"}}, False),
    ],
)
def test_a_gpu_case_is_compared_only_with_its_like(command, change, is_compared):
    assert command(saved(1, **GPU), saved(2, **GPU | change))[0] == (1 if is_compared else 3)


def test_asv_parameters_are_matched_by_value(command):
    def asv(sizes):
        rows = {"m.time_a": [sizes, [[str(size) for size in sizes]]]}
        return {"version": 2, "result_columns": ["result", "params"], "results": rows}

    code, result = command(asv([1, 10, 100]), asv([100, 1000, 10]))
    assert code == 0
    assert [(each["name"], each["verdict"], each["ratio"]) for each in result["benchmarks"]] == [
        ("m.time_a(100)", "same", 1),
        ("m.time_a(1000)", "new", None),
        ("m.time_a(10)", "same", 1),
        ("m.time_a(1)", "removed", None),
    ]


def test_bad_input_exits_2_with_one_line_and_no_report(command, capsys):
    assert command(saved(), saved(-1)) == (2, None)
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("tazza: error: new.json: benchmarks[0].stats.median is -1")


def test_a_report_may_not_overwrite_a_saved_run(command):
    assert command(saved(), saved(2), "--html", "./new.json") == (2, None)
    assert json.loads(Path("new.json").read_text()) == saved(2)
