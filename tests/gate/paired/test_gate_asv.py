"""Whole gates on asv suites. What a benchmark is called, gives or skips is checked against asv's own runner."""

import json
import os
import subprocess
import sys
import venv

import pytest

from support.toy import HURRIED, Toy, library

pytestmark = pytest.mark.slow

CONFIG = (
    '\ufeff{\n  // as in asv\'s template\n  "version": 1, "repo": "..", "matrix": {"env": {"SIZE": ["7", "8"]}},\n}'
)
FORMS = """
import abc, math, os, pathlib
from asv_runner.benchmarks.mark import SkipNotImplemented, parameterize, skip_benchmark, skip_for_params
from . import common
from .common import Inherited

steps, leftovers = [], []

def setup(*arguments):
    steps.append(1)

class Order:
    def setUp(self):
        steps.append(2)
    def track_order(self):
        return int("".join(map(str, steps)))
    track_order.setup = lambda: steps.append(3)

class Child(Inherited):
    factor = 5

class Abstract(abc.ABC):
    @abc.abstractmethod
    def track_nothing(self): ...

class _Private(Inherited): ...

class Grid:
    params = ([1, 2], ["a", "a", len, common.Thing()])
    @skip_for_params([(2, len)])
    def track_grid(self, number, other):
        if number == 1 and other == "a":
            raise SkipNotImplemented("not for one")
        return -number

class Cached:
    params = [1, 2]
    def setup_cache(self):
        with open(os.environ["CACHE_LOG"], "a") as log:
            log.write("x")
        pathlib.Path("made").write_text("30")
        return {"size": 4}
    def setup(self, cache, number):
        if number == 2:
            raise NotImplementedError
    def track_cache(self, cache, number):
        return cache["size"] + int(pathlib.Path("made").read_text())
    def TrackAgain(self, cache, number):
        return len(os.listdir()) > 0

@parameterize({"size": [0, 3]})
def track_alone(size):
    leftovers.append(size)
    return size * len(leftovers)

@skip_benchmark
def track_never(): ...

def renamed():
    return math.nan
renamed.benchmark_name = "other.track_name"

def track_variable():
    return int(os.environ["SIZE"])

def mem_list():
    return [str(number) for number in range(1000)]

def mem_dict():
    return dict.fromkeys(range(1000))

def MemBytes():
    return bytes(1000)
"""
COMMON = """
class Thing: ...

class Inherited:
    factor = 2
    def track_factor(self):
        return self.factor
"""
# Prints each value that asv's own runner gives, with each benchmark in a fork and the caches in their folders.
REAL_ASV = """
import itertools, json, os, sys, tempfile
from asv_runner import discovery, run, setup_cache

folder, answer, values = sys.argv[1], os.path.abspath("answer"), {}
def in_fork(function, *arguments):
    if not os.fork():
        function([folder, *arguments])
        os._exit(0)
    os.wait()

discovery.update_sys_path(folder)
for each in discovery.disc_benchmarks(folder):
    os.chdir(tempfile.mkdtemp(dir="."))
    if each.setup_cache_key:
        in_fork(setup_cache._setup_cache, each.name, "{}")
    for index, labels in enumerate(itertools.product(*each.params)):
        in_fork(run._run, f"{each.name}-{index}", "{}", "None", answer)
        values[f"{each.name}({', '.join(labels)})" if labels else each.name] = json.load(open(answer))
        os.remove(answer)
print(json.dumps(values))
"""
TIMED = """
import gc, lib

class Fresh:
    number = 1
    def setup(self):
        lib.spend(0.02)
        self.items, self.is_open = [1], True
    def teardown(self):
        assert self.is_open
        self.is_open = False
    def time_pop(self):
        assert self.is_open and not gc.isenabled()
        self.items.pop()
        lib.work()

def time_warmed():
    lib.compile_once()

def time_cold():
    lib.compile_once()
    return iter(lambda: 1, 0)
time_cold.warmup_time, time_cold.number, time_cold.repeat = 0, 1, 1

def timeraw_work():
    return "lib.work()", "import lib; lib.spend(5)"

def peakmem_large():
    b"x" * 60_000_000

def peakmem_small():
    lib.allocate()

def track_errors():
    return lib.ERRORS
track_errors.unit = "errors"
"""
GROWING = """
{library}
ERRORS, compiled = {errors}, []

def allocate():
    return b"x" * {size}

def compile_once():
    spend(0.03 if compiled else {first})
    compiled.append(1)
"""
SCORE = "import lib\n\ndef track_score():\n    return lib.SCORE\n"
SUITE = {"asv.conf.json": '{"repo": "."}', "benchmarks/__init__.py": "", "benchmarks/quality.py": SCORE}


def by_name(outcome):
    return {each["name"]: each for each in outcome.result["benchmarks"]}


def verdicts(outcome):
    return {name: each["verdict"] for name, each in by_name(outcome).items()}


def scoring(score):
    return {"lib.py": f"{library()}SCORE = {score}\n"}


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """An environment with no package at all."""
    venv.create(folder := tmp_path_factory.mktemp("bare"), symlinks=True)
    return folder


def test_names_skips_and_values_are_those_of_asv(toy, bare):
    suite = {"__init__.py": "", "forms/__init__.py": "", "forms/all.py": FORMS, "forms/common.py": COMMON}
    files = {f"asv_bench/benchmarks/{name}": text for name, text in suite.items()}
    toy.begin({**files, "asv_bench/asv.conf.jsonc": CONFIG, "test_speed.py": "import absent"})
    toy.commit({"lib.py": library(0.02)})
    toy.variables["CACHE_LOG"] = str(log := toy.outside / "log")
    outcome = toy.gate("--python", bare)
    assert (outcome.code, outcome.remarks) == (0, ""), outcome
    assert "asv suite: asv_bench/benchmarks/ (asv_bench/asv.conf.jsonc)" in outcome.out
    assert log.read_text() == "xx"  # once for each side

    command = [sys.executable, "-B", "-c", REAL_ASV, toy.root / "asv_bench/benchmarks"]
    printed = subprocess.check_output(command, cwd=toy.outside, env={"CACHE_LOG": str(log), "SIZE": "7"})
    expected = json.loads(printed.splitlines()[-1], parse_constant=lambda _: "skipped")
    found = {name: x["value"]["head"] if x["value"] else x["verdict"] for name, x in by_name(outcome).items()}
    assert found == expected
    assert (found["forms.all.Order.track_order"], found["forms.all.Grid.track_grid(2, 'a' (1))"]) == (123, -2)


def test_each_kind_is_judged_as_asv_measures_it(toy, bare):
    def growing(seconds, errors, size, first):
        return {"lib.py": GROWING.format(library=library(seconds), errors=errors, size=size, first=first)}

    toy.begin({**SUITE, "benchmarks/quality.py": TIMED, **growing(1, 0, 1, 0.5), "test_speed.py": ""})
    toy.commit(growing(2, 3, 20_000_000, 1.5), "Grow\n\nAccept-Slowdown: Fresh.time_pop: time +100%: it does more")
    outcome = toy.gate("--python", bare)
    found = {name.removeprefix("quality."): each for name, each in by_name(outcome).items()}
    assert {name: (each["verdict"], each["causes"]) for name, each in found.items()} == {
        "Fresh.time_pop": ("accepted", ["time"]),
        "time_warmed": ("same", []),
        "time_cold": ("slower", ["time"]),
        "timeraw_work": ("slower", ["time"]),
        "peakmem_large": ("same", []),
        "peakmem_small": ("slower", ["value"]),
        "track_errors": ("slower", ["value"]),
    }, outcome
    seconds = [found[name]["head_seconds"] for name in ("Fresh.time_pop", "time_cold", "timeraw_work")]
    assert seconds == pytest.approx([2, 1.5, 2], rel=1e-3)
    peak, errors = found["peakmem_small"]["value"], found["track_errors"]
    assert peak["head"] - peak["base"] == pytest.approx(20_000_000, rel=0.1)
    assert (errors["value"], errors["ratio"]) == ({"unit": "errors", "base": 0, "head": 3}, None)
    assert errors["head_seconds"] is None
    assert "+3 errors value" in outcome.out
    assert "Accept-Slowdown: quality.track_errors: value +330%" in outcome.out


def test_a_benchmark_that_fails_crashes_or_hangs_leaves_the_others_their_verdicts(toy, bare):
    faults = """
        import os, time
        def track_none(): ...
        def time_exit(): os._exit(0)
        def time_hang(): time.sleep(60)
        time_hang.timeout = 0.3
        def time_unwritten(): raise NotImplementedError("later")
        def timeraw_import(): return "import absent"
        class Cached:
            def setup_cache(self): raise OSError("no data")
            def time_cached(self): ...
        def track_patient():
            time.sleep(0.01)
            return 1
    """
    toy.begin({**SUITE, "benchmarks/quality.py": faults, "test_speed.py": ""})
    toy.commit(scoring(1))
    outcome = toy.gate("--python", bare)
    notes = {name.rpartition(".")[2]: x["note"].partition(": ")[2] for name, x in by_name(outcome).items()}
    assert (outcome.code, verdicts(outcome)["quality.track_patient"]) == (3, "same")
    assert notes == {
        "track_none": "it returned None, which is not a finite number",
        "time_exit": "it exited with code 0",
        "time_hang": "it hung: no answer within 0.3 s (its own `timeout`)",
        "time_unwritten": "NotImplementedError: later",
        "timeraw_import": "ModuleNotFoundError: No module named 'absent'",
        "time_cached": "OSError: no data (in setup_cache)",
        "track_patient": "",
    }


def test_a_mixed_project_has_one_verdict_and_head_cannot_hide_a_suite(toy):
    toy.begin({**SUITE, **scoring(10)})
    toy.commit({**scoring(20), "asv.conf.json": None})
    outcome = toy.gate()
    assert verdicts(outcome) == {"test_speed.py::test_work": "same", "quality.track_score": "slower"}, outcome
    assert outcome.code == 1
    assert "head has no asv configuration for benchmarks/" in outcome.remarks


def test_both_sides_run_heads_helper_in_a_folder_that_head_has_moved(toy, bare):
    uses_helper = "import lib\nfrom .sizes import size\n\ndef track_score():\n    return lib.SCORE * size()\n"
    old = {"benchmarks/quality.py": uses_helper, "benchmarks/sizes.py": "def size(): return 1", "test_speed.py": ""}
    old["benchmarks/earlier.py"] = "import lib; lib.IS_READY = True"  # asv imports it first
    old["benchmarks/quality.py"] += "assert lib.IS_READY"
    toy.begin({**SUITE, **old, **scoring(10)})
    toy.git("mv", "benchmarks", "speed")
    moved = {"asv.conf.json": '{"repo": ".", "benchmark_dir": "speed"}', "speed/sizes.py": "def size(): return 3"}
    toy.commit({**moved, "speed/broken.py": "1 / 0"})
    broken = toy.gate("--python", bare)
    assert (broken.code, "speed/broken.py: ZeroDivisionError" in broken.remarks) == (3, True)
    outcome = toy.gate("--python", bare, "--", "speed/quality.py")
    assert by_name(outcome)["quality.track_score"]["value"] == {"unit": "unit", "base": 30, "head": 30}, outcome


def test_bisect_names_the_commit_at_which_a_value_rose_through_zero(tmp_path, bare):
    toy = Toy(tmp_path.resolve())
    unselected = {"benchmarks/other.py": "def time_other(): 1 / 0", "test_speed.py": ""}
    toy.begin({**SUITE, **unselected, **scoring(-2)})
    toy.commit({"notes.md": "Nothing that runs"})
    guilty = toy.commit(scoring(5))
    command = [sys.executable, "-P", "-c", HURRIED, "bisect", "main", "topic", "--python", bare, "-b", "sco?re$"]
    done = subprocess.run(command, cwd=toy.root, env=os.environ | toy.variables, capture_output=True, text=True)
    assert done.returncode == 1, done.stdout + done.stderr
    assert f"Commit {guilty[:10]}: Change\n  quality.track_score  value +7 against" in done.stdout
    assert "warning" not in done.stdout
