"""The reports, read back through real parsers."""

import math
import re
import shlex
from typing import get_args
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.reports import GFM, Page, result_of, screen, timed
from tazza_gate.metrics import Cause
from tazza_gate.report import flames, html, junit, markdown, wording
from tazza_gate.report.plot import Axis
from tazza_gate.result import (
    COMPARED,
    Benchmark,
    Dependency,
    Difference,
    Flame,
    Frame,
    Move,
    Origin,
    Result,
    Value,
    Verdict,
)
from tazza_gate.system import figures, text

seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)

PIECES = [
    *"|`\\\n\r\t *_~#-<>&\"'$\x00\x85\u2028\u202e\ud800\uffffé漢",
    *["```", "\\|", "@someone", "#12", "GH-12", "www.example.com", "[a](b)", "<script>", "</details>", "]]>", "&lt;"],
    *["[/red]", ":smile:", "\x1b[31m", "\x1b]0;title\x07", "::error::x", "##[error]", "1. ", "word ", "{{ 7 }}"],
]
texts = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
ratios = st.none() | st.floats(1e-9, 1e9) | st.sampled_from([0.0, math.inf, math.nan])
seconds = st.none() | st.floats(0, 1e4)
changes = st.lists(st.builds(Difference, texts, st.integers(-10, 10**15), st.integers(0, 10**15)), max_size=2)
moves = st.lists(st.builds(Move, texts, st.floats(0, 9), st.floats(0, 9), texts, texts), max_size=2)
frames = st.lists(st.builds(Frame, texts, st.floats(), st.floats(), st.integers(-1, 30)), max_size=3)
origins = st.builds(Origin, texts, st.none() | texts, st.none() | texts, st.none() | texts)
benchmarks = st.builds(
    Benchmark,
    *(texts, st.sampled_from(get_args(Verdict)), ratios, ratios, ratios, seconds, seconds),
    value=st.none() | st.builds(Value, texts, st.integers(-5, 5), st.integers(-5, 5)),
    threshold=st.none() | st.floats(0.001, 100),
    causes=st.lists(st.sampled_from(get_args(Cause)), unique=True),
    **dict.fromkeys(("memory", "counts", "rises", "holders"), changes),
    moved=moves,
    flames=st.lists(st.builds(Flame, st.just("functions"), frames), max_size=1),
    **dict.fromkeys(("note", "details", "renamed_from", "unexplained", "undrawn", "layout"), texts),
)
results = st.builds(
    Result,
    *(st.sampled_from(["paired", "unpaired"]), origins, origins, st.lists(benchmarks, max_size=4)),
    dependencies=st.lists(st.builds(Dependency, texts, st.none() | texts, st.none() | texts), max_size=2),
    **dict.fromkeys(("errors", "warnings", "reproduce"), st.lists(texts, max_size=2)),
)


def test_a_regression_comes_with_its_interval_its_reasons_and_a_way_out(read):
    slower = timed(moved=[Difference("LSTMUnit", 0.004, 0.0052)], counts=[Difference("FLOPs", 10**17, 10**17 + 1)])
    words = ["tazza", "gate", "--", "-k", "a or b"]
    report = read(result_of(slower, timed("b", "same", 1.0), reproduce=words))
    for fact in ["Regression in 1 of 2", "+10.0%", "+8.9% to +11.1%", "LSTMUnit: 4.00 ms to 5.20 ms (+1.20 ms)"]:
        assert fact in report
    for fact in ["100,000,000,000,000,001 (+1)", "Accept-Slowdown: test_a.py::test_a: ", shlex.join(words)]:
        assert fact in report


def test_an_operator_is_named_with_its_module_and_counts_with_their_units(read):
    softmax = Move("blocks.0.attention: aten::_softmax", 0, 0.0031, "blocks.0.attention", "shapes 2x4")
    counts = [Difference("bytes allocated", 1_200_000, 3_400_000), Difference("graph breaks", 0, 1)]
    held = [Difference("feed: aten::gelu", 0, 2e6)]
    report = read(result_of(timed(moved=[softmax], counts=counts, holders=held, layout="quote (quoting.c)")))
    assert "blocks.0.attention: aten::_softmax, 0 to 3.10 ms (+3.10 ms); shapes 2x4" in report
    assert "bytes allocated: 1.20 MB to 3.40 MB (+2.20 MB)" in report
    assert "feed: aten::gelu: 0 to 2.00 MB" in report
    assert "graph breaks: 0 to 1 (+1)" in report
    assert "Layout may be the cause: the time moved in quote (quoting.c)" in report


def test_more_memory_is_not_called_slower(read):
    report = read(result_of(timed(ratio=1.0, causes=["memory"], memory=[Difference("resident", 2e9, 2.001e9)])))
    assert "more memory" in report
    assert "resident: 2.00 GB to 2.00 GB (+1.00 MB)" in report
    assert not re.search(r"(?<!\.)slower", report)


def test_steady_memory_is_not_offered_as_a_reason(read):
    report = read(
        result_of(timed(memory=[Difference("resident", 2e9, 2.001e9), Difference("allocated in calls", 1e6, 2e6)]))
    )
    assert re.findall("resident|allocated in calls", report) == ["allocated in calls"]


def test_a_change_in_some_calls_is_said_to_be_of_the_mean(read):
    assert "+10.0% mean" in read(result_of(timed(causes=["some calls"])))


def test_an_inconclusive_result_warns(read):
    assert "A regression was not ruled out in 1" in read(result_of(timed(verdict="inconclusive", ratio=1.03)))


def test_an_interval_above_the_threshold_is_not_called_open(read):
    report = read(result_of(timed(verdict="inconclusive", ratio=1.36, blocking=True), suggested_budget=90))
    assert "ruled out" not in report
    for words in ("not a pass: 1 of 1 compared benchmark looks worse", "likely, though not proven", "--budget 90"):
        assert words in report


def test_differing_dependencies_and_a_missing_explanation_are_named(read):
    versions = [Dependency("orjson", "3.9.0", "3.10.1"), Dependency("six", None, "1.17")]
    report = read(result_of(timed(unexplained="the time budget ran out"), dependencies=versions))
    assert "Dependencies: orjson 3.9.0 to 3.10.1, six absent to 1.17" in report
    assert "No function is named: the time budget ran out" in report


@pytest.mark.parametrize("benchmarks", [[], [timed(verdict="same")]])
def test_an_interrupted_gate_is_no_pass(read, benchmarks):
    result = result_of(*benchmarks, interrupted=True)
    assert result.verdict != "pass"
    assert "Interrupted, with 0 regressions so far" in read(result)
    assert ElementTree.fromstring(junit.render(result)).get("errors") == "1"


def test_junit_fails_a_benchmark_that_keeps_the_gate_from_passing():
    undecided = [timed(verdict="inconclusive", ratio=1, blocking=blocking) for blocking in (True, False)]
    totals = ElementTree.fromstring(junit.render(result_of(*undecided)))
    assert (totals.get("failures"), totals.get("skipped")) == ("1", "1")


def test_a_result_with_nothing_compared_says_so(read):
    assert "nothing was compared" in read(result_of(Benchmark("a", "new")))


def test_saved_runs_have_no_trailer_and_no_promise_of_what_is_caught(read):
    report = read(result_of(timed(), method="unpaired", warnings=["Unpaired runs are weaker evidence."]))
    assert re.findall("Accept-Slowdown|reliably|weaker evidence", report) == ["weaker evidence"]


def test_an_unchanged_time_does_not_hide_a_rename_or_a_count(read):
    report = read(result_of(timed(verdict="same", renamed_from="test_old", counts=[Difference("operators", 5, 6)])))
    assert "Renamed from test_old" in report
    assert "operators: 5 to 6 (+1)" in report


@pytest.mark.parametrize(
    ("ratio", "shown"),
    [(1.052, "+5.2%"), (0.99999, "+0.0%"), (12.34, "12.3x"), (1 / 3000, "1/3,000"), (None, ""), (math.nan, "")],
)
def test_a_ratio_is_shown_without_misleading(ratio, shown):
    assert figures.change(ratio) == shown


def test_the_suggested_pattern_fits_in_a_trailer():
    assert wording.trailers(result_of(timed("test[a: b\n]")))[0].startswith("Accept-Slowdown: test[a:?b?]: ")


@seeded
@given(results, st.sampled_from(["utf-8", "ascii"]))
def test_the_terminal_gets_no_command_and_ends_with_the_verdict(result, encoding):
    lines = screen(result, encoding).removesuffix("\n").split("\n")
    assert lines[-1].lower().startswith(result.verdict)
    assert [line for line in lines if not line.isprintable() or line.lstrip().startswith("::") or "##[" in line] == []


def test_the_terminal_fits_80_columns_but_never_cuts_a_name():
    name = "test_a.py::test_[bold]" + "long" * 40
    lines = screen(result_of(timed(name, "accepted", causes=["some calls"], note="word " * 40))).splitlines()
    assert [line for line in lines if len(line) > 80] == [f"accepted: {name}"]


def test_a_terminal_has_colour_unless_it_is_refused(monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    assert "31m" in screen(result_of(timed()))
    monkeypatch.setenv("NO_COLOR", "1")
    assert "31m" not in screen(result_of(timed()))


@pytest.mark.slow
@seeded
@given(results)
def test_users_text_never_becomes_markdown(result):
    source = markdown.render(result)
    blocks = GFM.parse(source)
    inline = [token for block in blocks for token in block.children or []]
    assert result.verdict in blocks[1].content.lower()
    assert {token.type for token in inline} <= {"text", "code_inline", "strong_open", "strong_close", "html_inline"}
    assert {token.content for token in inline if token.type == "html_inline"} <= {"<sub>", "</sub>"}
    assert not re.search(r"[@#$]|GH-|www\.|:smile", "".join(token.content for token in inline if token.type == "text"))
    assert all(block.markup.startswith("##") for block in blocks if block.type == "heading_open")
    assert not {block.type for block in blocks} & {"ordered_list_open", "blockquote_open", "code_block", "hr"}
    assert Page(GFM.render(source)).tags.isdisjoint({"script", "a", "h1"})
    assert not re.search(r"(?m)^\s*::|##\[", source)


@seeded
@given(texts.filter(lambda name: name.strip(" ") and "##[" not in name))
def test_a_name_stays_whole_in_its_cell(name):
    blocks = GFM.parse(markdown.render(result_of(timed(name))))
    cells = [blocks[k + 1].children for k, block in enumerate(blocks) if block.type == "td_open"]
    assert [token.content for token in cells[0]] == [text.line(name)]
    assert cells[-1][0].content == "5%"


@pytest.mark.slow
@pytest.mark.parametrize("verdicts", [["same"], ["slower"], get_args(Verdict)], ids=["same", "slower", "mixed"])
def test_5000_benchmarks_fit_a_comment_that_counts_what_it_left_out(verdicts):
    rows = [timed(f"test_漢字[{k}]", verdicts[k % len(verdicts)]) for k in range(5000)]
    source = markdown.render(result_of(*rows, warnings=["Mind this."], errors=["x" * 10**5], reproduce=["tazza"]))
    shown = set(re.findall(r"`test_漢字\[(\d+)\]`", source))
    left_out = [int(count.replace(",", "")) for count in re.findall(r"Left out for length: ([\d,]+)", source)]
    assert 50_000 < len(source.encode()) < 61_000
    assert len(shown) + sum(left_out) == 5000
    assert "Mind this." in source
    assert source.endswith("```\ntazza\n```\n")


def test_a_comment_fits_whatever_is_long():
    long = "`😀|" * 3000
    rows = [
        timed(long, verdict, note=long, details=long, moved=[Difference(long, 1, 2)] * 20) for verdict in wording.ORDER
    ]
    result = Result("paired", *[Origin(long)] * 2, rows * 2, [long] * 20, [long] * 50, [long])
    assert len(markdown.render(result).encode()) < 61_000


@seeded
@given(results)
def test_junit_is_green_only_when_the_gate_is(result):
    root = ElementTree.fromstring(junit.render(result).encode())
    found = {tag: len(root.findall(f".//{tag}")) for tag in ("testcase", "failure", "error")}
    assert [int(root.get(total)) for total in ("tests", "failures", "errors")] == list(found.values())
    assert found["failure"] == sum(benchmark.verdict == "slower" for benchmark in result.benchmarks)
    assert bool(found["error"]) == (result.verdict == "broken")


@pytest.mark.parametrize("word", ["GH-12", "gh-12", "(GH-12)", "#12", "@someone", "www.example.com"])
def test_a_word_that_github_would_link_becomes_code(word):
    result = Result("paired", Origin("a"), Origin("b"), warnings=[f"see {word} now"])
    assert f"see `{word}` now" in markdown.render(result)


@pytest.mark.slow
@settings(seeded, max_examples=30)
@given(results)
def test_the_page_stands_alone_and_shows_every_name_as_text(result):
    page = Page(source := html.render(result).encode().decode())
    assert page.tags.isdisjoint({"link", "img", "a"})
    assert source.count("<script") == 1
    controls = {"role", "hidden", "type", "value", "autocapitalize", "autocomplete", "spellcheck", "open", "checked"}
    assert page.attributes - controls <= {
        "lang",
        "charset",
        "name",
        "content",
        "http-equiv",
        "class",
        "style",
        "aria-hidden",
        "tabindex",
    }
    assert [benchmark for benchmark in result.benchmarks if text.line(benchmark.name) not in page.text] == []


@pytest.mark.parametrize("others", [1, 10])
def test_an_outlier_does_not_flatten_the_plot(others):
    usual, outlier = timed(ratio=1.03), timed(ratio=500)
    axis = Axis.fitting([outlier] + [usual] * others)
    assert 60 < axis.marks(usual).point < axis.marks(usual).threshold < 100
    assert (axis.marks(outlier).point, axis.marks(outlier).bar, axis.marks(outlier).beyond_right) == (None, None, True)


def test_the_axis_is_logarithmic():
    axis = Axis.fitting([timed(ratio=4)])
    assert axis.place(4) - 50 == pytest.approx(2 * (50 - axis.place(0.5)), abs=0.02)
    assert (axis.place(2), "+100%") in axis.ticks()


@seeded
@given(st.lists(benchmarks.filter(lambda benchmark: benchmark.verdict in COMPARED), min_size=1, max_size=4))
def test_every_mark_lies_on_the_axis(rows):
    axis = Axis.fitting(rows)
    places = [place for marks in map(axis.marks, rows) for place in (marks.point, marks.threshold, *(marks.bar or ()))]
    assert all(place is None or 0 <= place <= 100 for place in places)


def test_a_deep_flame_graph_joins_its_callers_and_still_shows_the_cause():
    chain = [Frame(f"caller {depth}", 10, 15, depth) for depth in range(60)]
    boxes = flames.boxes([*chain, Frame("steady", 8, 8, 60), Frame("cause", 0, 5, 60)])
    assert [(box.name, box.row, box.shade) for box in boxes if box.shade] == [
        ("caller 0", 0, 3),
        ("caller 59, under 58 more", 1, 3),
        ("cause", 2, 3),
    ]
