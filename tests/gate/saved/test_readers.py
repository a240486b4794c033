"""Saved runs are read right, or refused in one line."""

import json
import math
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from support.processes import python
from tazza_gate.history import Entry
from tazza_gate.saved import document
from tazza_gate.saved.compare import compare
from tazza_gate.saved.run_file import read_run
from tazza_gate.system.errors import BadInput

COLUMNS = ["result", "params", "version", "started_at", "duration", "stats_q_25", "stats_q_75", "stats_repeat"]
STATS = {"median": 2.0, "q1": 1.5, "q3": 2.5, "rounds": 9}
PYTEST = {
    "machine_info": {"python_version": "3.9.7", "cpu": {"brand_raw": "Zen 3", "family": 25, "model": 1, "count": 2}},
    "commit_info": {"id": "0123abcd", "dirty": False},
    "benchmarks": [
        {"fullname": "t.py::a", "stats": STATS, "extra_info": {"scenario": "fc", "revision": 1}},
        {"fullname": "t.py::b", "stats": STATS, "options": {"timer": "perf_counter"}},
    ],
}
ASV_1 = {
    "version": 1,
    "commit_hash": "0123abcd",
    "params": {"cpu": "Zen 3", "python": "3.6"},
    "benchmark_version": {"m.time_grid": "v1"},
    "results": {
        "m.time_bare": 0.5,
        "m.time_failed": None,
        "m.time_plain": {"result": 2.0, "stats": {"q_25": 1.5, "q_75": 2.5, "repeat": 9}},
        "m.time_grid": {
            "params": [["1", "2", "3"], ["'a'"]],
            "result": [2.0, None, math.nan],
            "stats": [{"q_25": 1.5, "q_75": 2.5, "repeat": 9}, None, None],
        },
    },
}
ASV_2 = {
    "version": 2,
    "commit_hash": "0123abcd",
    "params": {"cpu": "Zen 3"},
    "python": "3.12",
    "result_columns": COLUMNS,
    "results": {
        "m.time_grid": [[2.0, None], [["1", "2"]], "v1", 0, 1, [1.5, None], [2.5, None], [9, None]],
        "m.time_short": [[0.5]],
        "m.time_all_failed": [None, [["1", "2"]]],
        "m.peakmem_a": [[5e7], []],
        "m.track_a": [[-3], [], "v1"],
    },
}

ASV_CONFIG = {"version": 1, "project": "p", "repo": ".", "branches": ["x"], "environment_type": "virtualenv"}
ASV_SUITE = """
def time_grid(size, kind):
    if size == 2:
        raise ValueError
time_grid.params = [[1, 2], ["a"]]

def time_skipped():
    pass
def _skip():
    raise NotImplementedError
time_skipped.setup = _skip

def peakmem_idle():
    pass

def track_latency():
    return {"samples": [1.0, 2.0, 3.0, 4.0, 5.0], "number": 1}
track_latency.unit = "seconds"

def track_objects():
    return 7
track_objects.unit = "objects"
"""


@pytest.fixture
def save(tmp_path):
    def save(content, name="run.json"):
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
        return path

    return save


def changed(content, place, value):
    content = inner = json.loads(json.dumps(content))
    for key in place[:-1]:
        inner = inner[key]
    inner[place[-1]] = value
    return content


def places(content, place=()):
    children = content.items() if isinstance(content, dict) else enumerate(content) if isinstance(content, list) else ()
    for key, child in children:
        yield (*place, key)
        yield from places(child, (*place, key))


@pytest.mark.slow
def test_what_pytest_benchmark_saves_is_read_with_and_without_raw_samples(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import pytest\n@pytest.mark.parametrize('n', [10, 20])\n"
        "def test_sum(benchmark, n):\n    benchmark.pedantic(sum, (range(n),), rounds=7, iterations=100)\n"
    )
    assert python("-m", "pytest", "--benchmark-json=raw.json", "--benchmark-save=x", cwd=tmp_path).returncode == 0
    raw, summary = read_run(tmp_path / "raw.json"), read_run(next(tmp_path.glob(".benchmarks/*/*_x.json")))
    samples = json.loads((tmp_path / "raw.json").read_text())["benchmarks"][0]["stats"]["data"]
    assert list(raw.entries) == ["test_it.py::test_sum[10]", "test_it.py::test_sum[20]"]
    assert raw.entries == summary.entries
    assert raw.entries["test_it.py::test_sum[10]"].value == sorted(samples)[3]
    assert raw.entries["test_it.py::test_sum[10]"].samples == 7
    assert raw.python.startswith("3.")


@pytest.mark.slow
def test_what_asv_saves_is_read_with_its_units_failures_and_skips(tmp_path):
    (tmp_path / "benchmarks").mkdir()
    (tmp_path / "benchmarks/__init__.py").touch()
    (tmp_path / "benchmarks/m.py").write_text(ASV_SUITE)
    (tmp_path / "asv.conf.json").write_text(json.dumps(ASV_CONFIG))
    git = ["git", "-C", tmp_path, "-c", "user.name=n", "-c", "user.email=n@example.org", "-c", "commit.gpgsign=false"]
    subprocess.run([*git, "init", "-qb", "x"], check=True)
    subprocess.run([*git, "commit", "-qm", "first", "--allow-empty"], check=True)
    python("-m", "asv", "machine", "--machine=box", "--cpu=Zen 3", cwd=tmp_path, HOME=tmp_path)
    python("-m", "asv", "run", "-Eexisting", "--machine=box", "--set-commit-hash=x", "-q", cwd=tmp_path, HOME=tmp_path)
    run = read_run(next(tmp_path.glob("results/box/*-*.json")))
    found = {name.removeprefix("m."): entry for name, entry in run.entries.items()}
    assert run.machine.cpu == "Zen 3"
    assert {name: (each.unit, each.value if isinstance(each.value, str) else "ok") for name, each in found.items()} == {
        "time_grid(1, 'a')": ("seconds", "ok"),
        "time_grid(2, 'a')": ("seconds", "failed"),
        "time_skipped": ("seconds", "skipped"),
        "peakmem_idle": ("bytes", "ok"),
        "track_latency": ("seconds", "ok"),
        "track_objects": ("objects", "ok"),
    }
    assert (found["track_latency"].value, found["track_latency"].iqr, found["track_latency"].samples) == (3, 2, 5)


@pytest.mark.parametrize(
    ("info", "cpu"),
    [
        ({"processor": "x86_64"}, None),
        ({"cpu": {"brand": " Core  i7 "}}, "Core i7"),
        ({"cpu": {"brand": "unknown"}}, None),
    ],
)
def test_old_versions_of_pytest_benchmark_name_the_cpu_otherwise_or_not_at_all(save, info, cpu):
    run = read_run(save({"version": "2.5.0", "machine_info": info, "benchmarks": [{"fullname": "a", "stats": STATS}]}))
    assert (run.machine.cpu, run.entries) == (cpu, {"a": Entry(2.0, iqr=1.0, samples=9)})


def test_asv_format_1_has_bare_values_and_objects(save):
    version = {"version": "v1"}
    assert read_run(save(ASV_1)).entries == {
        "m.time_bare": Entry(0.5),
        "m.time_failed": Entry("failed"),
        "m.time_plain": Entry(2.0, iqr=1.0, samples=9),
        "m.time_grid(1, 'a')": Entry(2.0, iqr=1.0, samples=9, conditions=version),
        "m.time_grid(2, 'a')": Entry("failed", conditions=version),
        "m.time_grid(3, 'a')": Entry("skipped", conditions=version),
    }


def test_asv_format_2_follows_the_files_own_columns_and_may_cut_rows_short(save):
    version = {"version": "v1"}
    assert read_run(save(ASV_2)).entries == {
        "m.time_grid(1)": Entry(2.0, iqr=1.0, samples=9, conditions=version),
        "m.time_grid(2)": Entry("failed", conditions=version),
        "m.time_short": Entry(0.5),
        "m.time_all_failed(1)": Entry("failed"),
        "m.time_all_failed(2)": Entry("failed"),
        "m.peakmem_a": Entry(5e7, "bytes"),
        "m.track_a": Entry(-3, None, conditions=version),
    }


@pytest.mark.parametrize(
    ("name", "listed", "unit"),
    [
        ("m.TimeSuite.track_a", None, None),
        ("m.TimeSuite.mem_a", None, "bytes"),
        ("m.MemSuite.timeraw_a", None, "seconds"),
        ("pr.fc.track_seconds", None, "seconds"),
        ("m.track_a", {"unit": "s", "version": "v1"}, "seconds"),
        ("m.track_a", {"unit": "seconds", "version": "v2"}, None),
        ("m.track_seconds", {"unit": "ms"}, "ms"),
        ("m.track_images_per_second", {"unit": "unit"}, "images/s"),
        ("m.track_a", {"unit": "unit"}, "unit"),
        ("m.time_throughput", None, "seconds"),
    ],
)
def test_a_unit_comes_from_benchmarks_json_or_else_from_the_name(save, name, listed, unit):
    if listed:
        save({name: listed, "version": 2}, "benchmarks.json")
    assert read_run(save({**ASV_2, "results": {name: [[1.0], [], "v1"]}}, "box/run.json")).entries[name].unit == unit


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_files_saved_on_windows_are_read(save, encoding):
    text = json.dumps(changed(PYTEST, ("benchmarks", 0, "fullname"), "größe"), indent=1, ensure_ascii=False)
    assert read_run(save(text.replace("\n", "\r\n").encode(encoding))).entries["größe"].value == 2.0


def test_control_characters_in_a_name_are_spelled_out(save):
    run = read_run(save(changed(PYTEST, ("benchmarks", 0, "fullname"), "a\x1b[2J\n\ud800")))
    assert next(iter(run.entries)) == r"a\x1b[2J\n\ud800"


MEDIAN, GRID = ("benchmarks", 1, "stats", "median"), ("results", "m.time_grid")
REFUSED = [
    (b" \n", "is empty"),
    (json.dumps(PYTEST).encode()[:90], "cut short or damaged at line 1"),
    (b"name,seconds\n", "is not JSON"),
    (b"\x1f\x8b\x08\x08\xff", "unpack it"),
    (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    (b"[" * 200_000, "nested too deeply"),
    (b'{"a": ' + b"9" * 5000 + b"}", "thousands of digits"),
    (b'{"results": {"a": 1, "a": 2}}', "the key 'a' twice"),
    ([1, 2], "not a saved run"),
    ({"context": {}, "benchmarks": []}, "not a saved run"),
    ({"benchmarks": {}}, "benchmarks is an object, but should be a list"),
    ({"benchmarks": [0] * 50_001}, "over 50,000 entries"),
    *[
        (changed(PYTEST, MEDIAN, bad), r"benchmarks\[1\].stats.median is .* should be seconds")
        for bad in (0, -1, math.inf, math.nan, 10**400, "2.0", True, None)
    ],
    (changed(PYTEST, ("benchmarks", 1, "stats", "q3"), 1.0), "q3 is 1.0, but should be seconds from 1.4"),
    (changed(PYTEST, ("benchmarks", 1, "fullname"), "t.py::a"), "repeats the name t.py::a"),
    (changed(ASV_2, ("version",), 3), "upgrade tazza"),
    (changed(ASV_2, (*GRID, 0), [0, 1]), r"time_grid.result\[0\] is 0"),
    (changed(ASV_2, (*GRID, 0), [1, 1, 1]), r"3 value\(s\) for 2 combination"),
    (changed(ASV_2, (*GRID, 1), [["1", "1"]]), r"repeats the name m.time_grid\(1\)"),
    (changed(ASV_2, GRID, [None, [["1", "2"]] * 99]), "over 50,000 entries"),
]


@pytest.mark.parametrize(("content", "cause"), REFUSED, ids=[cause for _, cause in REFUSED])
def test_a_bad_file_is_refused_with_its_name_the_cause_and_a_fix(save, content, cause):
    with pytest.raises(BadInput, match=rf"^[^\n]*run\.json[^\n]*{cause}[^\n]*$") as error:
        read_run(save(content))
    assert "; " in str(error.value)


def test_what_is_not_a_result_file_is_told_apart(save, tmp_path, monkeypatch):
    for path, cause in [
        (tmp_path / "absent.json", "cannot read"),
        (tmp_path, "is a folder"),
        (save({"machine": "box", "version": 1}, "machine.json"), "holds no timings"),
        (save({"m.time_a": {}, "version": 2}, "benchmarks.json"), "holds no timings"),
    ]:
        with pytest.raises(BadInput, match=cause):
            read_run(path)
    monkeypatch.setattr(document, "MAX_BYTES", 100)
    with pytest.raises(BadInput, match="over the limit"):
        read_run(save(PYTEST))


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)
VALUES = SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.text(max_size=3), SCALARS, max_size=2)


@pytest.mark.parametrize("sound", [PYTEST, ASV_1, ASV_2], ids=["pytest-benchmark", "asv 1", "asv 2"])
@pytest.mark.slow
def test_a_file_damaged_anywhere_gives_strict_json_or_one_line(save, sound):
    good = read_run(save(sound, "good.json"))

    @settings(max_examples=300, derandomize=True, database=None, deadline=None)
    @given(st.sampled_from(list(places(sound))), VALUES)
    def check(place, value):
        try:
            damaged = read_run(save(changed(sound, place, value)))
            outputs = [compare(*runs, 0.05).to_json() for runs in ((good, damaged), (damaged, good))]
            told = json.dumps(outputs, allow_nan=False, ensure_ascii=False)
        except BadInput as error:
            told = str(error)
        assert told.isprintable()

    check()
