"""Slowdowns that a loop of a few plain calls would miss. Each gate judges a suite of them, on a scripted clock."""

import sys

import pytest

from support.toy import BENCHMARK, HURRIED, library
from tazza_gate.paired.pairs import Both, PairFactory, Visit
from tazza_gate.paired.sampling import Sampler
from tazza_gate.paired.trial import Trial
from tazza_gate.probe.messages import Ending
from tazza_gate.result import Benchmark

pytestmark = pytest.mark.slow

LIBRARY = """
import collections, os, random
from sitecustomize import spend

COST = {cost}
counts = collections.Counter()


def counted(name):
    counts[name] += 1
    return counts[name]


async def fetch():
    spend(0.01 * COST)
    return 42


def rows(source):
    spend(0.001 * COST)
    for row in source:
        spend(0.01 * COST)
        yield row


def compiled(name):
    spend(COST if counted(name) == 1 else 0.01)


def slow_start(name, factor=1):
    spend(COST if counted(name) <= 30 else 0.01 * factor)


def disk_cache(path):
    if COST > 1 and not os.path.exists(path):
        open(path, "w").close()
        spend(5)
    spend(0.01 if counted("disk") > 1 else 0.1)


def logged(period, seconds):
    spend(seconds * (1 + (COST - 1) * period * (counted(period) % period == 0)))


def drawing():
    spend(0.01)
    return [random.random() for _ in range(int(COST))]
"""
SUITE = """
import asyncio, random
import numpy as np
import pytest
import lib

AT_IMPORT = random.random() + np.random.default_rng().random()


def test_coroutine(benchmark):
    assert asyncio.run(benchmark(lib.fetch)) == 42

def test_generator(benchmark):
    assert list(benchmark(lib.rows, "ab")) == ["a", "b"]

def test_generator_that_uses_up_its_input(benchmark):
    assert list(benchmark(lib.rows, iter("ab"))) == ["a", "b"]

def test_first_call(benchmark):
    benchmark(lib.compiled, "first")

def test_first_call_after_a_warm_up(benchmark):
    benchmark.pedantic(lib.compiled, ("warmed",), rounds=20, warmup_rounds=1)

def test_declared_warm_up(benchmark):
    benchmark.pedantic(lib.slow_start, ("declared", lib.COST**0.5), rounds=10, iterations=3, warmup_rounds=10)

@pytest.mark.benchmark(warmup=True, warmup_iterations=30, max_time=100)
def test_markers_warm_up(benchmark):
    benchmark(lib.slow_start, "marker")

def test_flush_at_every_50th(benchmark):
    benchmark(lib.logged, 50, 0.01)

def test_flush_at_every_20000th(benchmark):
    benchmark(lib.logged, 20_000, 2e-5)

def test_flush_beyond_the_declared_calls(benchmark):
    benchmark.pedantic(lib.logged, (70, 0.01), rounds=20)

def test_input_for_only_the_declared_calls(benchmark):
    costs = [0.002] * 60
    benchmark.pedantic(lambda: lib.spend(costs.pop()), rounds=60)

def test_one_declared_call_keeps_no_values(benchmark):
    assert next(benchmark.pedantic(lambda: (lib.spend(0.01) or lib.counted("kept") for _ in "a"))) == 2

def test_draws_more_on_head(benchmark):
    benchmark(lib.drawing)

def test_random_input(benchmark):
    draws = random.random(), random.Random().random(), np.random.random(), np.random.default_rng().random()
    benchmark(lib.spend, (AT_IMPORT + sum(draws)) / 100)
"""


def test_started_work_first_calls_and_rare_costs_are_seen_and_nothing_else_is_blamed(toy):
    toy.begin({"lib.py": LIBRARY.format(cost=1), "test_speed.py": SUITE})
    toy.write({"lib.py": LIBRARY.format(cost=2)})
    found = toy.gate()
    time, mean = (["time"], pytest.approx(2, rel=1e-3)), (["some calls"], pytest.approx(2, rel=0.3))
    same = [], pytest.approx(1, rel=1e-3)
    assert {name: (each["causes"], each["ratio"]) for name, each in found.benchmarks.items()} == {
        "test_coroutine": time,
        "test_generator": time,
        "test_generator_that_uses_up_its_input": time,
        "test_first_call": (["first call"], pytest.approx(2, rel=1e-3)),
        "test_first_call_after_a_warm_up": same,
        "test_declared_warm_up": (["time"], pytest.approx(2**0.5, rel=1e-3)),
        "test_markers_warm_up": same,
        "test_flush_at_every_50th": mean,
        "test_flush_at_every_20000th": mean,
        "test_flush_beyond_the_declared_calls": same,
        "test_input_for_only_the_declared_calls": same,
        "test_one_declared_call_keeps_no_values": same,
        "test_draws_more_on_head": same,
        "test_random_input": same,
    }, found
    assert set(found.verdicts.values()) == {"slower", "same"}
    assert found.benchmarks["test_random_input"]["pairs"] == 2


def test_a_disk_cache_that_one_side_finds_cold_is_no_regression(toy, thorough):
    suite = f"import lib\ndef test_cache(benchmark): benchmark(lib.disk_cache, {str(toy.outside / 'cache')!r})"
    toy.begin({"lib.py": LIBRARY.format(cost=1), "test_speed.py": suite})
    toy.write({"lib.py": LIBRARY.format(cost=2)})
    found = toy.gate()
    assert (found.code, found.verdicts, (toy.outside / "cache").exists()) == (0, {"test_cache": "same"}, True), found


def test_a_first_call_and_a_rare_cost_are_explained_by_their_own_calls(toy, profiled, monkeypatch):
    """The profiler's clock is real, so the costs come with real work that is larger."""
    monkeypatch.setattr("support.toy.HURRIED", HURRIED.replace("sys.exit", "explanation.PROFILED_PAIRS = 1; sys.exit"))
    lib = """
        import itertools, time
        from sitecustomize import spend
        calls = itertools.count(), itertools.count(1)
        def extra(): spend({seconds}); time.sleep({seconds} / 2)
        def first(): next(calls[0]) or (spend(0.1), extra()); spend(0.01)
        def rare(): next(calls[1]) % 80 or extra(); spend(0.01)
    """
    suite = "import lib\ndef test_first(benchmark): benchmark(lib.first)\ndef test_rare(benchmark): benchmark(lib.rare)"
    toy.begin({"lib.py": lib.format(seconds=0), "test_speed.py": suite})
    toy.write({"lib.py": lib.format(seconds=0.15)})
    found = toy.gate()
    assert [each["causes"] for each in found.benchmarks.values()] == [["first call"], ["some calls"]], found
    assert [each["moved"][0]["name"] for each in found.benchmarks.values()] == ["extra (lib.py)"] * 2, found


@pytest.mark.parametrize(
    ("message", "shares_seed"),
    [("sqlite3.IntegrityError: UNIQUE constraint failed", False), ("AttributeError: no attribute 'unique'", True)],
)
def test_only_a_clash_ends_the_sharing_of_seeds(message, shares_seed):
    endings = Both(Ending("failed", message), Ending("passed"))
    factory = PairFactory(Both(None, None), [], 1)
    factory.visit = lambda names, *_: [Visit(name, None, endings) for name in names]
    list(Sampler(factory).sample([Trial(Benchmark("a", "inconclusive"), {})]))
    assert factory.shares_seed == shares_seed


def test_a_suite_keeps_its_own_seeds_and_random_names_do_not_clash(toy):
    suite = f"""
        import os, random, lib
        random.seed(1)

        def test_seeded(benchmark):
            assert random.random() == random.Random(1).random()
            benchmark(lib.work)

        def test_named(benchmark):
            os.mkdir({str(toy.outside)!r} + f"/{{random.Random().random()}}")
            benchmark(lib.work)
    """
    toy.begin({"test_speed.py": suite})
    found = toy.gate()
    assert (found.code, set(found.verdicts.values())) == (0, {"same"}), found
    assert "each drew its own random inputs" in found.remarks


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_a_child_processs_memory_counts_even_in_a_call_that_is_too_slow_to_trace(toy, traced, monkeypatch):
    monkeypatch.setattr("support.toy.HURRIED", HURRIED.replace("PAIRS = 0", "PAIRS, allocations.CONFIRMATIONS = 0, 2"))
    lib = """
        import subprocess, sys
        from sitecustomize import spend
        def work():
            spend(3)
            subprocess.run([sys.executable, "-ISc", "import time; b'x' * {size}; time.sleep(0.1)"], check=True)
            return 42
    """
    suite = BENCHMARK.replace("benchmark(lib.work)", "benchmark.pedantic(lib.work)")
    toy.begin({"lib.py": lib.format(size=1_000_000), "test_speed.py": suite})
    toy.write({"lib.py": lib.format(size=16_000_000)})  # less than the parent holds
    work = (found := toy.gate()).benchmarks["test_work"]
    assert (found.code, work["causes"], work["memory"][0]["name"]) == (1, ["memory"], "in child processes"), found
    assert work["memory"][0]["head"] - work["memory"][0]["base"] == pytest.approx(15e6, rel=0.2)


def test_a_memory_check_that_could_not_be_finished_is_no_pass(toy, traced):
    toy.begin()
    toy.write(
        {
            "lib.py": "import tracemalloc"
            + library().replace("return", "assert not tracemalloc.is_tracing()\n    return")
        }
    )
    found = toy.gate()
    assert (found.code, found.verdicts) == (4, {"test_work": "inconclusive"}), found
    assert "its memory was not checked" in found.benchmarks["test_work"]["note"]


@pytest.mark.parametrize(
    "files",
    [
        {"test_speed.py": None},
        {"test_speed.py": "import pytest\npytest.skip(allow_module_level=True)"},
        {"pytest.ini": "[pytest]\naddopts = -k 'not work'"},
    ],
    ids=["deleted", "file skipped", "deselected"],
)
def test_head_cannot_hide_a_slowdown_by_dropping_its_benchmark(toy, files):
    toy.begin()
    toy.write({"lib.py": library(0.02), **files})
    found = toy.gate()
    assert (found.code, found.verdicts) == (1, {"test_work": "slower"}), found


def test_a_benchmark_that_only_looks_renamed_is_judged_in_bases_version(toy):
    suite = "from {} as work\ndef test_{}(benchmark): benchmark(work)"
    toy.begin({"other.py": library(), "test_speed.py": suite.format("lib import work", "old")})
    toy.write({"lib.py": library(0.02), "test_speed.py": suite.format("other import work", "new")})
    found = toy.gate()
    assert (found.code, found.verdicts["test_old"]) == (1, "slower"), found


def test_an_id_that_differs_between_processes_is_named(toy):
    suite = """
        import pytest, uuid

        @pytest.mark.parametrize("key", [uuid.uuid4().hex])
        def test_keyed(benchmark, key):
            benchmark(int)
    """
    toy.begin({"test_speed.py": suite})
    found = toy.gate()
    assert (found.code, "id differs between processes" in found.out) == (3, True), found


@pytest.mark.parametrize(
    ("settings", "arguments", "advice"),
    [
        ("", ["--", "-k", "not slow"], "-p tazza_bench.plugin"),
        ("pytest_args = ['test_speed.py']", [], "add pyproject.toml there"),
        ("", ["--", "-k", "not test_inference"], None),
    ],
)
def test_listed_models_that_were_not_collected_break_the_gate_unless_deselected(toy, settings, arguments, advice):
    toy.begin({"pyproject.toml": f"[tool.tazza.gate]\n{settings}\n[[tool.tazza.models]]\npath = 'net.onnx'"})
    found = toy.gate(*arguments)
    assert found.code == (3 if advice else 0), found
    assert not advice or advice in found.remarks
