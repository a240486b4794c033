"""Files from earlier versions still open, and today's still have their keys.

The tests that run a whole gate, calibration, bisection, nightly or contest hold its file against a sample there.
"""

import json
import sys
from dataclasses import asdict

import pytest

from support.samples import SAMPLES, assert_keeps_its_keys, keys
from tazza_bench.cli import main
from tazza_bench.machine.doctor import noise, software
from tazza_bench.project import tracked
from tazza_bench.pytest_support import baselines
from tazza_gate import settings as gate_settings
from tazza_gate.saved.run_file import read_run

SAVED, ASV = SAMPLES / "pytest-benchmark-1.json", SAMPLES / "asv-1"
TINY = ["fc", "--layer", "1", "--node", "8", "--train_steps", "3", "--backend", "reference"]


@pytest.fixture
def written(tmp_path):
    def run(*arguments):
        assert main([*map(str, arguments), "--json", str(tmp_path / "written.json")]) in (0, 1)
        return json.loads((tmp_path / "written.json").read_text())

    return run


@pytest.mark.parametrize("command", [["run", *TINY], ["profile", *TINY], ["compare", SAVED, SAVED]], ids=lambda c: c[0])
def test_a_command_still_writes_every_key(written, command):
    assert_keeps_its_keys(command[0], written(*command))


def test_history_still_writes_every_key(written, tmp_path):
    rows = [f"c{number},{1 + number % 3 / 1000 + (number > 5)}\n" for number in range(12)]
    (tmp_path / "times.csv").write_text("".join(["commit,work\n", *rows]))
    assert_keeps_its_keys("history", written("history", tmp_path / "times.csv"))


def test_doctor_still_writes_every_key(written, monkeypatch, tmp_path):
    monkeypatch.setattr(noise, "SECONDS", 0)
    monkeypatch.setattr(software, "BACKENDS", ["reference"])
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setenv("TAZZA_CACHE_DIR", str(tmp_path))
    assert_keeps_its_keys("doctor", written("doctor"))


def test_a_lost_key_is_noticed_at_any_depth():
    sample = json.loads((SAMPLES / "gate-1.json").read_text())
    del sample["benchmarks"][0]["counts"][0]["head"]
    with pytest.raises(AssertionError, match=r"\.benchmarks\[\]\.counts\[\]\.head"):
        assert_keeps_its_keys("gate", sample)


def test_a_saved_suite_opens_whole_and_is_still_a_baseline(written):
    saved, run = json.loads(SAVED.read_text()), read_run(SAVED)
    assert {name: each.value for name, each in run.entries.items()} == {
        each["fullname"]: each["stats"]["median"] for each in saved["benchmarks"]
    }
    serial = saved["benchmarks"][0]
    assert run.entries[serial["fullname"]].conditions.items() >= {"backend": "cpu", "threads": "1"}.items()
    today = written("run", "dispatch", "--operators", "20", "--steps", "2")
    assert set(keys(serial["extra_info"])) <= set(keys(today))
    assert baselines.comparable([today | {"revision": 1}], saved) == {serial["fullname"]}


def test_asvs_results_open_whole(written):
    [file] = ASV.glob("runner/*-*.json")
    stored = [value for row in json.loads(file.read_text())["results"].values() for value in row[0]]
    entries = read_run(file).entries.values()
    assert [each.value for each in entries] == stored
    assert {each.unit for each in entries} == {"bytes", "seconds"}
    [runner] = written("history", ASV, "--repo", SAMPLES)["runners"]
    assert sorted(value for series in runner["series"] for value in series["values"]) == pytest.approx(sorted(stored))


def test_settings_open_whole():
    file = SAMPLES / "settings-1.toml"
    assert gate_settings.read(file, "a project") == gate_settings.GateSettings(
        threshold=0.04,
        memory_threshold=0.08,
        thresholds={"test_parse*": 0.1},
        memory_thresholds={"test_load": 0.2},
        budget=300,
        timeout=45.5,
        build=False,
        pytest_args=("benchmarks", "-k", "not slow"),
        source_paths=("python",),
        benchmark_paths=("benchmarks",),
    )
    small, large = map(asdict, tracked.cases(file, "nightly"))
    given = {"model": "models/encoder.onnx", "shapes": "ids=Nx128", "inputs": "models/sample.npz", "num_workers": 2}
    assert large.items() >= (given | {"batch_size": 16, "net_type": "pool"}).items()
    assert (small, tracked.cases(file, "pr")) == (large | {"batch_size": 1}, [])
