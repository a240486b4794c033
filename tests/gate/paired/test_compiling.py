"""Benchmarks that compile. Most use a stand-in for torch.compile, whose costs are scripted."""

import faulthandler
import importlib.util
import math
import os
import random
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from support.probing import Probe
from support.readings import reading
from tazza_gate.metrics import METRICS, SamplePair
from tazza_gate.paired import silence
from tazza_gate.paired.children import ChildWatcher
from tazza_gate.paired.schedule import Budget, Schedule
from tazza_gate.paired.trial import Trial
from tazza_gate.probe import compiler_internals
from tazza_gate.probe.messages import Start, Time, Timing
from tazza_gate.result import Benchmark

COMPILER = """
import os, pathlib, subprocess, time
from sitecustomize import spend
from torch._dynamo.utils import compilation_time_metrics


def _compile(key, cold_seconds, real_seconds=0):
    compilation_time_metrics.setdefault("_compile", []).append(1)
    time.sleep(real_seconds)
    spend(1)
    if not (entry := pathlib.Path(os.environ["TORCHINDUCTOR_CACHE_DIR"], key)).exists():
        entry.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["touch", entry], check=True)
        spend(cold_seconds)
        with open(os.environ["COMPILED"], "a") as log:
            print(key, file=log)
"""
TORCH = {
    "torch/__init__.py": "",
    "torch/_dynamo/__init__.py": "",
    "torch/_dynamo/utils.py": "compilation_time_metrics = {}",
    "torch/_dynamo/convert_frame.py": COMPILER,
}
LIBRARY = """
import collections
from sitecustomize import spend
from torch._dynamo.convert_frame import _compile

COLD = {cold}
calls = collections.Counter()


def step(name):
    calls[name] += 1
    if calls[name] <= len(COLD[name]):
        _compile(f"{{name}}-{{calls[name]}}", COLD[name][calls[name] - 1])
    spend(0.01)
"""
SUITE = """
import os
import pytest
import lib

os.environ["TORCHINDUCTOR_CACHE_DIR"] = os.environ["COMPILED"] + "-shared"


@pytest.mark.parametrize("name", ["same", "cold", "again"])
def test_step(benchmark, name):
    benchmark(lib.step, name)


def test_once(benchmark):
    benchmark.pedantic(lib.step, ["once"], rounds=1)
"""


@pytest.mark.slow
def test_each_side_compiles_once_unless_it_has_become_slower_at_that(toy):
    cold = {"same": [30, 30], "cold": [30], "again": [0], "once": [30]}
    settings = '[tool.tazza.gate.thresholds]\n"test_once" = "900%"'  # its only call is also its typical one
    toy.begin({**TORCH, "lib.py": LIBRARY.format(cold=cold), "test_speed.py": SUITE, "pyproject.toml": settings})
    toy.write({"lib.py": LIBRARY.format(cold=cold | {"cold": [61], "again": [0, 0], "once": [61]})})
    log = toy.outside / "compiled"
    toy.variables |= {"COMPILED": str(log), "TORCHINDUCTOR_CACHE_DIR": str(toy.outside / "users")}
    found = toy.gate()
    same, slower, again = (found.benchmarks[f"test_step[{name}]"] for name in ("same", "cold", "again"))
    assert (same["verdict"], slower["causes"], again["causes"]) == ("same", ["first call"], ["first call"]), found
    assert (slower["base_seconds"], slower["head_seconds"]) == pytest.approx((31.01, 62.01))
    assert (again["base_seconds"], again["head_seconds"]) == pytest.approx((1.02, 2.02))
    assert ("empty compile caches" in slower["note"], again["note"]) == (True, "")
    assert found.benchmarks["test_once"]["causes"] == ["first call"]
    assert [key for key in sorted(log.read_text().split()) if "same" in key] == ["same-1"] * 2 + ["same-2"] * 2
    assert not (toy.outside / "users").exists()


@pytest.mark.slow
def test_a_process_is_waited_for_while_it_compiles_but_not_in_a_busy_loop(toy):
    suite = """
        from torch._dynamo.convert_frame import _compile

        def step(calls=[]):
            while calls:
                pass
            calls.append(_compile("step", 0, real_seconds=2.5))

        def test_step(benchmark):
            benchmark(step)
    """
    toy.variables["COMPILED"] = str(toy.outside / "compiled")
    with Probe(toy, {**TORCH, "test_speed.py": suite})._process([], ["test_speed.py::test_step"]) as process:
        replies = [process.receive()]
        for order in (Start(), Time(1, 1), Time(1, 1)):
            process.send(order)
            replies.append(process.receive())
            process.timeout = 1.5
    assert isinstance(replies[2], Timing), replies
    assert replies[2].has_compiled
    assert replies[3].message == "it hung: no answer within 1.5 s (see --timeout)"


@pytest.mark.parametrize(
    ("timeout", "compiling", "seconds", "words"),
    [
        (120, 0, 120, "no answer"),
        (120, 500, 600, "no answer"),
        (120, 9e9, 1200, "compiling"),
        (4, 9e9, 300, "compiling"),
    ],
)
def test_every_silence_ends(timeout, compiling, seconds, words):
    now, stack = 0, '  File "/x/torch/_dynamo/convert_frame.py", line 1 in _compile\n'
    wait = silence.Silence(timeout, lambda: stack * (now < compiling), lambda: now)
    while not (problem := wait.problem("")):
        now += 1
    assert (now, words in problem) == (seconds, True)


def judged(cold, cached, spread=0.0, seed=0, most_pairs=math.inf):
    """A benchmark whose first call has these ratios, and the number of pairs that compiled from nothing."""
    rng, thresholds = random.Random(seed), {name: metric.default_threshold for name, metric in METRICS.items()}
    trial = Trial(Benchmark("", "inconclusive"), thresholds)

    def sample(_):
        seconds, ratio = (30, cold) if trial.wants_cold_run else (2, cached)
        pair = reading(0, first=(seconds, seconds * ratio * math.exp(rng.gauss(0, spread))))
        yield trial, SamplePair(*(replace(each, is_cached=not trial.wants_cold_run) for each in pair))

    Schedule([trial], 1, Budget(most_pairs / 1.5 if most_pairs < 99 else 99, lambda: len(trial.pairs))).run(sample)
    return trial.benchmark, sum(not pair.head.is_cached for pair in trial.pairs)


def test_the_noise_of_a_cold_compilation_fails_nothing_and_seldom_repeats_it():
    found = [judged(1, 1, spread=0.2, seed=seed) for seed in range(200)]
    assert {benchmark.verdict for benchmark, _ in found} == {"same"}
    assert sum(compilations for _, compilations in found) < 1.4 * len(found)


def test_a_rise_that_only_cold_compilation_shows_is_caught():
    assert all(judged(2, 1, spread=0.1, seed=seed)[0].causes == ["first call"] for seed in range(50))
    assert judged(2, 1, most_pairs=3)[0].blocking


def test_a_rise_that_shows_with_the_caches_is_proven_without_compiling_again():
    benchmark, compilations = judged(2, 2, spread=0.05)
    assert (benchmark.causes, compilations) == (["first call"], 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
@pytest.mark.parametrize(
    ("name", "counts"), [("loader.py", True), ("torch/_inductor/compile_worker/__main__.py", False)]
)
def test_compile_workers_are_not_the_benchmarks_children(name, counts):
    watcher, command = ChildWatcher(os.getpid()), [sys.executable, "-ISuc", "print(); input()", name]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        with watcher.watching():
            pass
        child.communicate(b"\n")
    assert (child.pid in watcher.peaks) == counts


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs PyTorch")
def test_pytorch_has_the_private_names():
    site = Path(importlib.util.find_spec("torch").origin).parents[1]
    assert (site / compiler_internals.WORKER / "__main__.py").exists()
    for file, name in compiler_internals.COMPILERS.items():
        assert not (site / file.partition("/")[0]).exists() or re.search(rf"def {name}\(", (site / file).read_text())


@pytest.mark.slow
def test_a_real_compilation_is_told_from_a_run_of_its_code(tmp_path):
    torch, seen = pytest.importorskip("torch"), []

    def look():
        with (tmp_path / "stacks").open("w") as file:
            faulthandler.dump_traceback(file)
        seen.append(compiler_internals.is_compiling((tmp_path / "stacks").read_text()))

    def deep(depth):
        return deep(depth - 1) if depth else look()

    def backend(graph, _):
        look()
        return lambda *inputs: look() or graph(*inputs)

    step, marks = torch.compile(lambda x: x + 1, backend=backend), [compiler_internals.compilation_mark()]
    for size in (2, 2, 3):
        step(torch.ones(size))
        marks.append(compiler_internals.compilation_mark())
    deep(200)
    assert seen == [True, False, False, True, False, False]
    assert marks[0] != marks[1] == marks[2] != marks[3]
