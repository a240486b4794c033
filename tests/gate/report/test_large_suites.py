"""The reports of thousands of benchmarks, and of those that were screened or not timed."""

import argparse
import re
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.reports import GFM, KINDS, Page, name_of, result_of, screen, suite_of, timed
from tazza_bench.cli import reporting
from tazza_gate import acceptance
from tazza_gate.paired.bisect import Bisection
from tazza_gate.report import bisection, html, junit, kept, markdown, outline, wording
from tazza_gate.result import Benchmark, Difference, Shard

NUMBERED = re.compile(r"k(\d+)k")
MIXED = dict.fromkeys(KINDS, 250)


def height(output):
    return sum(max(-(-len(line) // 80), 1) for line in output.splitlines())


def total(pattern, output):
    return sum(int(count.replace(",", "")) for count in re.findall(pattern, output))


@pytest.mark.parametrize(
    ("counts", "most_lines", "words"),
    [
        ({"screened": 2990, "same": 10}, 12, "3,000 same"),
        ({"same": 100, "unrun": 2900}, 25, "2,900 inconclusive, which keeps the gate from passing"),
        ({"slower": 3000}, 80, "of 3,000 that were profiled: 3,000 in parse (lib.py)"),
        ({"failed": 3000}, 30, "For example: on head: KeyError: 0"),
        ({"new": 300, "skipped": 300, "faster": 300, "same": 2100}, 80, "more skipped, for other reasons"),
        (MIXED, 100, "Broken: 250 benchmarks failed"),
    ],
    ids=["same", "never run", "slower", "failed", "uncompared", "mixed"],
)
def test_3000_benchmarks_fit_a_screen_or_two(counts, most_lines, words):
    output = screen(suite_of(**counts))
    assert height(output) <= most_lines, output
    assert words in output


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=15, database=None)
@given(st.fixed_dictionaries({kind: st.sampled_from([0, 0, 1, 4, 30]) for kind in KINDS}), st.sampled_from([0, 60]))
def test_whatever_is_not_named_is_counted(counts, more):
    result = suite_of(**counts | {"same": counts["same"] + more})
    everyone = set(range(len(result.benchmarks)))
    notable = {k for k in everyone if result.benchmarks[k].verdict != "same"}
    output, comment = (re.sub(r"Accept-Slowdown.*", "", each) for each in (screen(result), markdown.render(result)))
    named = set(map(int, NUMBERED.findall(re.sub(r"Where they are:[^:]*", "", output))))
    if outline.is_small(result):
        assert named == everyone
    else:
        assert len(named) + total(r"and ([\d,]+) more(?! warnings)", output) == len(notable)
        assert height(output) <= 100
    assert len(set(NUMBERED.findall(comment))) + total(r"for length: ([\d,]+) benchmark", comment) == len(everyone)
    rows = re.findall(r"<article.*?<code>(.*?)</code>", html.render(result), re.DOTALL)
    assert sorted(int(NUMBERED.search(row)[1]) for row in rows) == sorted(everyone)


@pytest.mark.parametrize("render", [screen, markdown.render, html.render])
def test_a_large_report_leads_with_the_worst(render):
    result = suite_of(same=60, faster=30, slower=30)
    peak = [Difference("resident", 1e8, 9e8)]
    result.benchmarks.append(timed("k999k", ratio=1.0, causes=["memory"], memory=peak))
    assert list(dict.fromkeys(NUMBERED.findall(render(result))))[:3] == ["999", "119", "118"]


def test_a_rare_failure_is_not_lost_among_thousands_of_another_kind():
    result = suite_of(failed=300)
    result.benchmarks[200].note = "on head: it hung"
    for output in (screen(result), markdown.render(result).partition("<details>")[0]):
        assert all(words in output for words in ("299 failed", name_of(200), "it hung"))


def test_a_bisection_lists_only_the_gravest_of_a_large_suite():
    result = suite_of(same=300, slower=25)
    lines = list(bisection.lines(Bisection(result.base, result.head, benchmarks=result.benchmarks)))
    assert list(map(int, NUMBERED.findall("".join(lines)))) == list(range(324, 304, -1))
    assert "Not listed: 5 slower, 300 same" in lines[21]


def test_a_comment_folds_all_but_what_changed():
    comment = markdown.render(suite_of(**MIXED))
    assert len(comment.encode()) < 61_000
    unfolded = re.sub(r"(?s)</summary>.*?</details>", "", comment)
    assert "Left out" not in unfolded
    assert len(NUMBERED.findall(unfolded)) < 80
    assert GFM.render(comment).count("<table>") == comment.count("| Benchmark |")


@pytest.mark.parametrize("size", [3, 300])
def test_a_gate_that_timed_nothing_says_so_and_shows_no_figure(read, size):
    report = re.sub(r"(?s):root {.*?}\s*Pass|// Filters.*", "Pass", read(suite_of(untimed=size)))
    assert "nothing that runs has changed, so nothing was timed; --all times them anyway" in report
    assert not re.search(r"\d%|\d [mun]?s\b|compared|per call", report)


def test_what_was_screened_or_not_timed_is_told_from_what_had_a_trial(read):
    report = read(suite_of(screened=3, same=1, slower=1, untimed=4, unrun=1))
    for words in (
        "Regression in 1 of 6 benchmarks",
        "3 passed the screen of a few pairs, and 2 had a full trial",
        "No change can reach the 4 not timed; --all times them anyway",
        "same (screened)",
        "+0.3%",
    ):
        assert words in report


def test_junit_does_not_count_what_was_not_timed_as_passed():
    root = ElementTree.fromstring(junit.render(suite_of(untimed=2, screened=1)))
    assert [root.get(each) for each in ("tests", "skipped", "failures", "errors")] == ["3", "2", "0", "0"]


@pytest.mark.parametrize(
    ("size", "fields", "advice"),
    [
        (300, {"suggested_budget": 900}, "--budget 900 would do."),
        (1, {"suggested_budget": 5400}, "--budget 5400 would do."),
        (300, {"suggested_budget": 5400}, "--shard I/9 --budget 600, and join their results with tazza merge."),
        (
            300,
            {"suggested_budget": 1500, "merged_shards": 4},
            "I/10 --budget 600, and join their results with tazza merge.",
        ),
        (
            2,
            {"suggested_budget": 1200, "shard": Shard(1, 2, suite_size=3)},
            "I/3 --budget 800, and join their results with tazza merge.",
        ),
    ],
)
def test_shards_are_suggested_where_they_would_help(size, fields, advice):
    assert wording.warnings(result_of(*suite_of(unrun=size).benchmarks, **fields))[-1].endswith(advice)


@pytest.mark.parametrize(
    ("name", "patterns"),
    [
        ("a.B.time_x({}, 'c::d: [e')", ["a.B.time_x"]),
        ("a.B.time_{}", ["a.B.*"]),
        ("a.b{}.C.time_x(1.5)", ["a.*"]),
        ("a/b.py::test_x[{}-c::d]", ["a/b.py::test_x"]),
        ("a/b.py::C::test_{}", ["a/b.py"]),
        ("a/b{}.py::test_x", ["a/*"]),
    ],
)
def test_the_trailers_for_many_regressions_accept_them_and_no_stranger(name, patterns):
    rows = [timed(name.format(k), causes=["time"]) for k in range(30)]
    trailers = [each.removeprefix("Accept-Slowdown: ") for each in wording.trailers(result_of(*rows))]
    assert [each.partition(": ")[0] for each in trailers] == patterns
    strangers = [timed(other, causes=["time"]) for other in ("ab.B.time_x(1)", "ab/b.py::test_x")]
    assert list(acceptance.accept(rows + strangers, trailers)) == []
    assert [each.verdict for each in rows + strangers] == ["accepted"] * 30 + ["slower"] * 2


def test_an_abridged_report_names_a_file_with_the_whole_list(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TAZZA_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(kept, "MOST_KEPT", 1)

    def whole_list(size=60, **files):
        options = argparse.Namespace(**dict.fromkeys(reporting.FILES) | files, strict=False)
        assert reporting.deliver(suite_of(same=size), options) == 0
        return re.findall("The whole list is in (.*)|--html FILE", capsys.readouterr().out)

    assert whole_list(size=50) == []
    assert whole_list(json=tmp_path / "a.json", markdown=tmp_path / "a.md") == [str(tmp_path / "a.json")]
    first, second = whole_list(), whole_list()
    (page,) = (tmp_path / "reports").iterdir()
    assert (first != second, second, name_of(59) in Page(page.read_text()).text) == (True, [str(page)], True)
    monkeypatch.setenv("TAZZA_CACHE_DIR", str(tmp_path / "a.md"))
    assert whole_list() == [""]


def test_a_page_grows_in_step_with_the_suite_and_repeats_no_traceback():
    rows = [Benchmark(name_of(k), "failed", note="on head: KeyError", details="a line\n" * 300) for k in range(3000)]
    assert len(html.render(result_of(*rows))) < 150 * len(rows)
