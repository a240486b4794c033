"""Where the gate looks for benchmarks, and what it says when it finds none."""

import shlex
import sys
from types import SimpleNamespace

import pytest

from support.probing import Probe
from tazza_gate.paired import nothing_selected
from tazza_gate.probe.formats import pytest_paths

BENCHMARK = "def test_speed(benchmark):\n    benchmark(int)\n"
PLAIN = "def test_one(): pass\ndef test_two(): pass\n"


def explain(probe, *arguments):
    """The lines of the message, and the benchmarks that its command selects."""
    lines = nothing_selected.explain(probe.side, probe.listing(*arguments), ["tazza", "gate"], arguments).splitlines()
    words = shlex.split(lines[-1])
    assert words[:4] == ["Try:", "tazza", "gate", "--"]
    return lines, list(probe.listing(*words[4:]).benchmarks)


@pytest.mark.slow
def test_it_says_what_was_seen_and_gives_a_command_that_finds_what_was_missed(toy):
    files = {
        "pytest.ini": "[pytest]\ntestpaths = tests",
        "tests/test_plain.py": PLAIN,
        "tests/test_gpu.py": "import pytest\npytest.skip('it needs a GPU', allow_module_level=True)",
        "speed/test_far.py": BENCHMARK,
        "bench/bench_sort.py": BENCHMARK.replace("test_", "bench_"),
    }
    lines, selected = explain(Probe(toy, files))
    assert "asv.conf.json" in lines[1]
    assert lines[2].startswith(f"Python: {sys.executable} (3.")
    assert lines[3:-1] == [
        "Seen: 2 tests in 2 files under tests",
        "Skipped: tests/test_gpu.py, since it needs a GPU",
        "Look like benchmarks, but `python_files` is test_*.py *_test.py: bench/bench_sort.py",
        "Look like benchmarks, but they are ignored, or lie outside those paths: speed/test_far.py",
    ]
    assert selected == ["bench/bench_sort.py::bench_speed", "speed/test_far.py::test_speed"]


@pytest.mark.slow
def test_a_filter_in_the_settings_is_named_and_lifted(toy):
    files = {
        "pytest.ini": "[pytest]\ntestpaths = tests\naddopts = -k 'not speed'",
        "tests/test_lib.py": PLAIN,
        "benchmarks/test_lib.py": BENCHMARK,  # pytest alone refuses two modules of one name
    }
    lines, selected = explain(Probe(toy, files))
    assert lines[3:-1] == [
        "Seen: 3 tests in 2 files under tests, benchmarks",
        "Deselected by -k 'not speed': 1 test, with 1 benchmark among them",
    ]
    assert selected == ["benchmarks/test_lib.py::test_speed"]


@pytest.mark.parametrize(
    ("file", "source", "testpaths", "ignored", "added"),
    [
        ("bench/test_a.py", BENCHMARK, ["tests"], [], ["bench"]),
        ("perf/deep/a_test.py", "pytestmark = pytest.mark.benchmark()", ["tests"], [], ["perf"]),
        ("tests/benchmarks/test_a.py", BENCHMARK, ["tests/unit"], [], ["tests/benchmarks"]),
        ("bench/test_a.py", "def test_a(\r\n    size,\r\n    codspeed_benchmark,\r\n): ...", ["te*"], [], ["bench"]),
        ("tests/benchmarks/test_a.py", BENCHMARK, ["tests"], [], []),
        ("bench/quick/test_a.py", BENCHMARK, ["bench/quick"], [], []),
        ("bench/test_a.py", BENCHMARK, [], [], []),
        ("bench/test_a.py", BENCHMARK, ["missing"], [], []),
        ("bench/test_a.py", BENCHMARK, ["tests"], ["bench/"], []),
        ("bench/test_a.py", "def test_a(benchmark_data): ...", ["tests"], [], []),
        ("bench/script.py", BENCHMARK, ["tests"], [], []),
        ("vendor/lib/bench/test_a.py", BENCHMARK, ["tests"], [], []),
    ],
)
def test_which_folders_join_the_testpaths(tmp_path, monkeypatch, file, source, testpaths, ignored, added):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tests/unit").mkdir(parents=True)
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(source)
    settings = {"testpaths": list(testpaths), "python_files": ["test_*.py", "*_test.py"]}
    config = SimpleNamespace(
        rootpath=tmp_path,
        invocation_params=SimpleNamespace(dir=tmp_path),
        known_args_namespace=SimpleNamespace(ignore=ignored, pyargs=False),
        getini=settings.get,
        addinivalue_line=lambda name, line: settings[name].append(line),
    )
    pytest_paths.extend_testpaths(config)
    assert settings["testpaths"] == testpaths + added
