"""The trailers that accept a slowdown."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tazza_gate.acceptance import TRAILER, Acceptance, accept, suggest
from tazza_gate.result import Benchmark, Difference


def slower(name="test_a.py::test_a", time=None, first=None, memory=None, **fields):
    ratios = {cause: ratio for cause, ratio in {"time": time, "first call": first}.items() if ratio}
    rises = [Difference(cause, 1, ratio) for cause, ratio in ratios.items()]
    peaks = [Difference("resident", 1e8, 1e8 * memory)] if memory else []
    causes = [*ratios, *["memory"] * bool(memory)]
    return Benchmark(name, "slower", time or first or 1, causes=causes, rises=rises, memory=peaks, **fields)


def verdicts(benchmarks, trailers):
    assert list(accept(benchmarks, [each.removeprefix(f"{TRAILER}: ") for each in trailers])) == []
    return {each.verdict for each in benchmarks}


@pytest.mark.parametrize(
    "trailer",
    [
        "test_a: time +40%: it validates",
        "test_a: +40% for validating",
        "test_a: 40% for validating",
        "test_a: validating costs up to 40 %",
        "test_a: validating makes it 40% slower",
        "test_a: validating (+40,0%)",
        "test_a: 1.4x slower, but right",
        "test_a: about 40%, for validating",
        "test_a: validating costs ~40%",
        "test_a: validating has 40% overhead",
        "test_a: time +40%, some calls +900%: it validates and flushes",
        "test_a +40%: it validates",
        "test_a (+40%): it validates",
        "test_a: some calls +40%: it validates",
    ],
)
def test_a_stated_size_is_a_limit(trailer):
    assert verdicts([slower(time=1.41)], [trailer]) == {"accepted"}
    assert verdicts([worse := slower(time=1.5)], [trailer]) == {"slower"}
    assert "time +50.0% is more than" in worse.note


@pytest.mark.parametrize("reason", ["it validates", "10% less memory", "2x faster elsewhere", "covers 99% of inputs"])
def test_a_reason_without_a_size_accepts_any_slowdown(reason):
    assert verdicts([slower(time=9, memory=9)], [f"test_a: {reason}"]) == {"accepted"}


@pytest.mark.parametrize(
    ("reason", "verdict"),
    [
        ("+10% is fine", "slower"),
        ("time +10%: fine", "slower"),
        ("memory +100%: fine", "slower"),
        ("time +10%, memory +100%: fine", "accepted"),
        ("+10%, and 100% more memory", "accepted"),
    ],
)
def test_each_cause_must_be_within_its_size(reason, verdict):
    assert verdicts([slower(time=1.1, memory=2)], [f"test_a: {reason}"]) == {verdict}


def test_a_trailer_does_not_pass_a_benchmark_whose_memory_was_not_checked():
    assert verdicts([slower(time=2, blocking=True)], ["test_a: fine"]) == {"inconclusive"}


sizes = st.none() | st.floats(1.03, 1e4)
parameters = st.text(st.sampled_from("ab []:*?\n\\é+5%x"), max_size=12)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(parameters, sizes, sizes, st.floats(1.06, 50)), min_size=1, max_size=30))
def test_the_suggested_trailers_accept_every_regression_and_no_far_larger_one(rows):
    def suite(factor):
        return [slower(f"a.py::b[{name}]", time, first, memory * factor) for name, time, first, memory in rows]

    trailers = suggest(suite(1))
    assert len(trailers) <= 20
    assert all(each.isprintable() and each.endswith("%: why it is worth it") for each in trailers)
    assert verdicts(suite(1), trailers) == {"accepted"}
    assert verdicts(suite(100), trailers) == {"slower"}


def test_a_reason_may_hold_colons_and_so_may_parameters():
    assert Acceptance.parse("test_a[{'k': 1}]: safety: checks [all]") == (
        "test_a[{'k': 1}]",
        "safety: checks [all]",
        {},
    )


@pytest.mark.parametrize("base", [0, 48])
def test_the_suggested_trailer_covers_a_peak_that_base_hardly_has(base):
    def grown(base, head):
        return [Benchmark("a", "slower", 1, causes=["memory"], memory=[Difference("in child processes", base, head)])]

    trailers = suggest(grown(base, 5e7))
    assert verdicts(grown(base / 2, 5e7), trailers) == {"accepted"}
    assert verdicts(grown(base, 1e8), trailers) == {"slower"}
