"""Suites of CodSpeed and of pytest-benchmark, with either plugin, both or neither, in old versions and new."""

import shutil
import subprocess
import sys
import venv
from pathlib import Path

import iniconfig
import pytest

from support.probing import Probe
from support.toy import library
from tazza_gate.probe.messages import NOT_COLLECTED, Counts, Limits, Listing

pytestmark = pytest.mark.slow

CONFTEST = """
import pytest

pytest.importorskip("pytest_codspeed")


def pytest_ignore_collect(collection_path, config):
    return None if config.getoption("--codspeed") and config.getoption("benchmark_only") else True
"""
SUITE = """
import asyncio, gc, unittest

import pytest
from pytest_codspeed.plugin import BenchmarkFixture
from sitecustomize import spend


@pytest.fixture
def size():
    spend(100)
    return 1


def test_plain():
    raise AssertionError


@pytest.mark.benchmark(group="g", min_time=0.1, max_time=7, max_rounds=3)
def test_marked(size):
    assert not gc.isenabled()
    spend(size)


@pytest.mark.codspeed_benchmark
@pytest.mark.parametrize("seconds", [2, 3])
def test_other_marker(seconds):
    spend(seconds)


@pytest.mark.benchmark
class TestClass:
    def test_method(self):
        spend(4)


@pytest.mark.benchmark
class Case(unittest.TestCase):
    def setUp(self):
        spend(100)
        self.inputs = [5]

    def test_case(self):
        spend(self.inputs.pop())


@pytest.mark.benchmark
class AsyncCase(unittest.IsolatedAsyncioTestCase):
    async def asyncSetUp(self):
        self.loop = asyncio.get_running_loop()

    async def test_async_case(self):
        await asyncio.sleep(0)
        assert asyncio.get_running_loop() is self.loop
        spend(6)


@pytest.mark.benchmark(max_rounds=2)
def test_decorator(benchmark: BenchmarkFixture):
    benchmark.extra_info["size"] = 7

    @benchmark
    def result():
        spend(7)
        return 42

    assert result == 42


def test_pedantic(codspeed_benchmark):
    inputs = []
    options = {"setup": lambda of: of.append(8), "teardown": lambda of: spend(100), "rounds": 4, "warmup_rounds": 1}
    codspeed_benchmark.pedantic(lambda of: spend(of.pop()), args=(inputs,), **options)


@pytest.mark.benchmark
def test_failing():
    import lib

    lib.lacking()


def test_twice(codspeed_benchmark):
    codspeed_benchmark(int)
    codspeed_benchmark(int)
"""
SECONDS = {
    "test_marked": 1,
    "test_other_marker[2]": 2,
    "test_other_marker[3]": 3,
    "TestClass::test_method": 4,
    "Case::test_case": 5,
    "AsyncCase::test_async_case": 6,
    "test_decorator": 7,
    "test_pedantic": 8,
}
SETTINGS = """
[pytest]
testpaths = tests
addopts = --strict-markers --codspeed-max-time 2
filterwarnings = error
"""
FILES = {
    "lib.py": library(),
    "conftest.py": CONFTEST,
    "bench/__init__.py": "",
    "bench/test_speed.py": SUITE,
    "tests/test_lib.py": "def test_nothing(): pass",
    "pytest.ini": SETTINGS,
}
ASYNC_SUITE = """
import asyncio

import pytest, pytest_asyncio, trio
from sitecustomize import spend

pytestmark = pytest.mark.benchmark


@pytest_asyncio.fixture
async def loop():
    return asyncio.get_running_loop()


@pytest.fixture
def anyio_backend():
    return "trio"


@pytest.mark.asyncio
async def test_asyncio(loop):
    await loop.create_task(asyncio.sleep(0))
    assert asyncio.get_running_loop() is loop
    spend(1)


@pytest.mark.anyio
async def test_trio():
    await trio.lowlevel.checkpoint()
    spend(2)


@pytest.mark.asyncio
async def test_failing():
    raise AttributeError("new")
"""


def install(folder, *packages):
    options = ["--quiet", "--no-compile", "--disable-pip-version-check", "--no-deps", "--target", folder]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, *packages], check=True)


def check_codspeed_suite(probe, *arguments):
    listing = probe.listing(*arguments)
    assert isinstance(listing, Listing), listing.details
    names = list(listing.benchmarks)
    assert {name.partition("::")[2] for name in names} == {*SECONDS, "test_failing", "test_twice"}
    runs = probe.run(names, *arguments)
    assert runs.pop("test_failing").ending.message.startswith("AttributeError")
    assert "only once" in runs.pop("test_twice").ending.message
    assert {name: run.ending.message for name, run in runs.items() if run.ending.outcome != "passed"} == {}
    assert {name: run.seconds for name, run in runs.items()} == SECONDS
    assert runs["test_marked"].ready.asked == Limits(pytest.approx(0.3), 3, 1, may_run_once=True)
    assert runs["TestClass::test_method"].ready.asked == Limits(2, 1, 1, may_run_once=True)
    assert runs["test_pedantic"].ready.asked == Counts(4, 1, 1)
    assert not list(probe.side.folder.rglob(".codspeed"))
    return runs


def test_a_codspeed_suite_needs_neither_plugin(toy):
    toy.variables["PYTEST_PLUGINS"] = ""
    runs = check_codspeed_suite(Probe(toy, FILES))
    assert not runs["test_decorator"].ready.asked.warm_up_calls  # nothing says that `benchmark` is CodSpeed's


@pytest.mark.network
@pytest.mark.skipif(sys.version_info >= (3, 12), reason="pytest 7.0 is older than this Python")
def test_the_oldest_pytest_and_plugins(toy):
    venv.create(folder := toy.outside / "old", symlinks=True)
    oldest = ["pytest==7.0.0", "pytest-benchmark==3.4.0", "pytest-codspeed==2.0.0"]
    needed = ["attrs", "cffi", "filelock", "iniconfig", "packaging", "pluggy==1.0.0", "py", "py-cpuinfo", "tomli"]
    install(*folder.glob("lib/*/site-packages"), *oldest, *needed)
    toy.variables |= {"PYTEST_PLUGINS": "", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": ""}
    newer = "def pytest_addoption(parser): parser.addoption('--codspeed-mode')"  # as pytest-codspeed 3 adds it
    runs = check_codspeed_suite(Probe(toy, {**FILES, "conftest.py": CONFTEST + newer}, str(folder)))
    assert runs["test_decorator"].ready.asked == Limits()  # pytest-benchmark's


@pytest.mark.network
def test_the_newest_plugins_and_asynchronous_tests(toy):
    others = ["pytest-asyncio", "anyio", "trio", "attrs", "idna", "outcome", "sniffio"]
    install(packages := toy.outside / "new", "pytest-codspeed", *others)
    # With these, pytest-codspeed would start an instrument and save its results.
    toy.variables |= {"CODSPEED_ENV": "ci", "CODSPEED_PROFILE_FOLDER": str(toy.outside / "profile")}
    toy.variables["PYTEST_PLUGINS"] += ",pytest_codspeed.plugin,pytest_asyncio.plugin,anyio.pytest_plugin"
    toy.variables["PYTEST_ADDOPTS"] = "-o asyncio_default_fixture_loop_scope=function"
    probe = Probe(toy, {**FILES, "test_async.py": ASYNC_SUITE}, packages=[packages])
    runs = check_codspeed_suite(probe, "--codspeed", "--codspeed-mode=walltime")
    assert runs["test_decorator"].ready.asked.may_run_once

    probe.variables["PYTEST_PLUGINS"] = probe.variables["PYTEST_PLUGINS"].partition(",")[2]
    runs = probe.run([f"test_async.py::test_{name}" for name in ("asyncio", "trio", "failing")], "test_async.py")
    assert [(run.seconds, run.ending.message) for run in runs.values()] == [
        (1, ""),
        (2, ""),
        (None, "AttributeError: new"),
    ]
    assert not (toy.outside / "profile").exists()


MIXED = """
import lib, pytest

pytestmark = pytest.mark.benchmark(group="all")
inputs = [lib.work]


def test_fixture(benchmark):
    benchmark(int)


def test_result():
    assert lib.work() == 42


@pytest.mark.benchmark
def test_whole():
    lib.work()


@pytest.mark.benchmark
def test_once():
    inputs.pop()()
"""


def test_the_gate_judges_whole_tests_and_leaves_those_under_pytest_benchmarks_marker(toy):
    toy.begin({"test_speed.py": MIXED})
    toy.write({"lib.py": library(0.02)})
    found = toy.gate("--", "-k", "not fixture")
    assert found.verdicts == {"test_whole": "slower", "test_once": "slower"}, found
    assert [each["ratio"] for each in found.benchmarks.values()] == pytest.approx([2, 2], rel=1e-3)
    assert "test_speed.py::test_result were not timed" in found.remarks


def test_a_folder_outside_testpaths_may_get_the_fixture_through_another(toy):
    files = {
        "pytest.ini": "[pytest]\ntestpaths = tests",
        "tests/test_lib.py": "def test_direct(benchmark): pass",
        "perf/conftest.py": "import pytest\n@pytest.fixture\ndef timed(benchmark): return benchmark",
        "perf/test_speed.py": "def test_wrapped(timed): pass",
        "bench/test_other.py": "def time_it(benchmark): pass\nimport lacking",
    }
    listing = Probe(toy, files).listing()
    assert list(listing.benchmarks) == ["tests/test_lib.py::test_direct", "perf/test_speed.py::test_wrapped"]
    assert not listing.uncollected


COUNTING = """
import os


def pytest_collection_modifyitems(items):
    os.environ["COLLECTED"] = str(len(items))
"""
MANY = """
import os, pytest
from sitecustomize import spend


@pytest.mark.parametrize("number", range(3000))
def test_many(benchmark, number):
    benchmark(spend, number + int(os.environ["COLLECTED"]) / 10_000)


class TestMore:
    @pytest.mark.parametrize("text", ["a[1]", "b::c"])
    def test_more(self, benchmark, text):
        benchmark(spend, len(text))

    def test_unwanted(self, benchmark):
        pass
"""


def test_a_process_collects_only_the_tests_that_it_is_to_run(toy):
    probe = Probe(toy, {"conftest.py": COUNTING, "test_many.py": MANY, "test_other.py": "raise SystemExit"})
    tests = ["test_many[2999]", "test_many[7]", "TestMore::test_more[b::c]", "test_gone"]
    runs = probe.run([f"test_many.py::{test}" for test in tests[:3]] + ["test_gone.py::test_gone"])
    assert [run.seconds for run in runs.values()] == [2999.0003, 7.0003, 4, None]
    assert runs["test_gone"].ending.message == NOT_COLLECTED


OWN_LIBRARY = """
import iniconfig


def test_own(benchmark):
    assert benchmark(iniconfig.work) == 42
"""


def test_a_library_of_pytests_is_measured_in_the_sides_own_version_or_named_as_too_old(toy):
    shutil.copytree(Path(iniconfig.__file__).parent, toy.root / "src/iniconfig")
    source = Path(iniconfig.__file__).read_text() + library(3)
    probe = Probe(toy, {"src/iniconfig/__init__.py": source, "test_own.py": OWN_LIBRARY})
    assert probe.run(["test_own.py::test_own"])["test_own"].seconds == 3

    message = Probe(toy, {"src/pluggy/__init__.py": ""}).listing().message
    assert message.startswith("pytest could not run: ImportError")
    assert "this commit's own iniconfig and pluggy, which may be too old for it (it requires " in message
