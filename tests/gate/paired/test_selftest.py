"""`tazza gate --calibrate`."""

import json

import pytest
from scipy import stats

from support.samples import assert_keeps_its_keys
from tazza_gate.paired.selftest import KnownGate, SelfTest, gpu_workloads, summary, workloads
from tazza_gate.result import Benchmark, Origin, Result
from tazza_gate.system.errors import BadInput


def run(percent, *slower):
    benchmarks = [Benchmark(name, "slower" if name in slower else "same", 1 + percent / 100) for name in "ab"]
    return KnownGate(percent, "a" if percent else None, Result("paired", Origin(""), Origin(""), benchmarks, seconds=9))


def test_a_catch_is_the_slowed_benchmark_and_any_other_is_a_false_alarm():
    runs = [run(0), run(0, "a"), run(2, "a"), run(3, "a"), run(3, "b"), run(5, "a"), run(10, "a", "b")]
    found = summary.summarize(runs, 0.05, load=False)
    assert [(row["caught"], row["false_alarms"]) for row in found["rows"]] == [(0, 1), (1, 0), (1, 1), (1, 0), (1, 1)]
    assert found["smallest_caught"] == 0.05
    bound = stats.binomtest(3, 7, alternative="less").proportion_ci().high
    assert f"3 in 7 gates, a rate under {bound:.1%}" in "\n".join(summary.lines(found))


@pytest.mark.parametrize("name", workloads.UNITS)
def test_more_units_are_more_calls_of_real_work(name, monkeypatch):
    results, unit = [], workloads.UNITS[name]
    monkeypatch.setitem(workloads.UNITS, name, lambda number: results.append(unit(number)))
    workloads.run(name, 105)
    assert sum(each is not None for each in results) == 105


@pytest.mark.parametrize("name", gpu_workloads.UNITS)
def test_a_gpu_workload_reads_nothing_back(name, monkeypatch):
    import torch

    monkeypatch.setattr(gpu_workloads, "_random", lambda *shape: torch.empty(shape, device="meta"))
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)
    assert gpu_workloads.UNITS[name]().is_meta


def test_a_device_without_workloads_is_refused():
    with pytest.raises(BadInput, match="no workloads for 'mps'"):
        next(SelfTest(0.05, device="mps").run(print))


@pytest.mark.slow
def test_the_command_runs_whole_gates_and_leaves_no_load_behind(toy):
    """On a clock that ticks once for each reading, every call costs the same."""
    clock = toy.outside / "clock/sitecustomize.py"
    clock.write_text(clock.read_text().replace("1e-9", "0.5"))
    process = toy.start("--calibrate", "--runs", "1", "--slowed-runs", "0", "--load")
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    assert "0 in 1 gates" in out
    assert_keeps_its_keys("calibration", saved := json.loads((toy.outside / "result.json").read_text()))
    (gate,) = saved["gates"]
    assert [each["pairs"] for each in gate["benchmarks"]] == [2] * 10
    assert toy.leftovers() == []
