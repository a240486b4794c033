"""Clocks, throttling and the cold cache, against a compiled stand-in for NVML. tests/gpu has the real ones."""

import json
import shutil
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from support import gpu_on_cpu
from support.processes import ROOT, python
from tazza_bench.cli import main
from tazza_bench.core import timing
from tazza_bench.machine import gpu_timing, nvml
from tazza_bench.pytest_support import baselines

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """A new driver's library and an old one's, which name the reasons differently."""
    paths = [tmp_path_factory.mktemp("nvml") / "libnvidia-ml.so.1" for _ in range(2)]
    for path, word in zip(paths, ("Event", "Throttle"), strict=True):
        name, source = f"nvmlDeviceGetCurrentClocks{word}Reasons", Path(__file__).with_name("nvml_stand_in.c")
        subprocess.run(["cc", "-shared", "-fPIC", f"-DREASONS={name}", source, "-o", path], check=True)
    return list(map(str, paths))


@pytest.fixture
def pauses(libraries, monkeypatch):
    monkeypatch.setattr(nvml, "LIBRARY", libraries[0])
    monkeypatch.setattr(gpu_timing, "time", SimpleNamespace(sleep=(pauses := []).append))
    return pauses


@pytest.fixture
def sifted(pauses, monkeypatch):
    def sift(readings, count, uuid="whole"):
        monkeypatch.setenv("READINGS", readings)
        watch = gpu_timing.Watch(uuid)
        for _ in range(count):
            watch.after_sample()
        kept, clocks = watch.sift(range(count))
        return kept, clocks, list(gpu_timing.warnings(clocks))

    return sift


@pytest.mark.parametrize(("driver", "uuid"), [(0, "whole"), (1, "whole"), (0, "part")])
def test_throttled_samples_are_set_aside_and_counted(driver, uuid, sifted, pauses, libraries, monkeypatch):
    monkeypatch.setattr(nvml, "LIBRARY", libraries[driver])
    kept, clocks, warnings = sifted("2000 0  1499 0x4  700 0x48  1500 0x4  900 0x20  1900 0x10000000000", 6, uuid)
    assert (kept, pauses) == ([0, 3, 5], [0.05, 0.1, 0.05])
    limits = ["power cap", "hardware slowdown", "software thermal slowdown", "hardware thermal slowdown"]
    assert clocks == {
        **{"sm_mhz": 1900, "memory_mhz": 2619, "lowest_sm_mhz": 700, "max_sm_mhz": 2000},
        **{"reasons": [*limits, "0x10000000000"], "samples": 6, "set_aside": 3, "all_throttled": False, "error": None},
    }
    assert warnings == [f"the GPU throttled to 700 of 2000 MHz ({', '.join(limits)}), so 3 of 6 samples were set aside"]


def test_a_low_clock_counts_only_with_a_limit_or_where_reasons_are_unknown(sifted):
    assert sifted("300 0x1  1000 0x2  1000 0  1000 -3  2000 -3", 5)[0] == [0, 1, 2, 4]


def test_a_gpu_that_never_recovers_is_reported_and_hardly_waited_for(sifted, pauses):
    kept, clocks, (warning,) = sifted("800 0x4", 1000)
    assert (len(kept), clocks["set_aside"], clocks["all_throttled"], clocks["sm_mhz"]) == (1000, 0, True, 800)
    assert (sum(pauses), max(pauses)) == pytest.approx((3, 0.5))
    assert "(power cap) in every sample, so this is a throttled time" in warning


def test_clocks_that_cannot_be_read_are_reported_and_lose_no_sample(sifted, monkeypatch):
    lost, unknown = sifted("2000 0  -15 0", 3), sifted("2000 0", 3, "other")
    monkeypatch.setattr(nvml, "LIBRARY", "libno-nvml.so.1")
    causes = {"nvmlDeviceGetClockInfo: GPU is lost": lost, "ByUUID: Not Found": unknown, "libno-nvml": sifted("", 3)}
    for cause, (kept, clocks, (warning,)) in causes.items():
        assert (kept, clocks["all_throttled"]) == ([0, 1, 2], False)
        assert warning.startswith("throttling may have gone unseen")
        assert cause in warning


@pytest.mark.parametrize("is_cold", [True, False])
def test_a_run_counts_neither_the_flush_nor_a_throttled_step(is_cold, pauses, monkeypatch, tmp_path, capsys):
    """The clock is scripted: a flush takes 1,000 s, and the step of number N takes N s."""
    now, calls = [0], []

    def counted(what, seconds):
        calls.append(what)
        now[0] += seconds

    def sample(step, rounds, count, real=timing.sample):
        return real(lambda: (step(), counted("step", calls.count("step"))), rounds, count)

    gpu_on_cpu.pretend(monkeypatch)
    monkeypatch.setattr("tazza.backends.pytorch.hardware.cache_flusher", lambda _: lambda: counted("flush", 1000))
    monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: now[0], monotonic=time.monotonic))
    monkeypatch.setattr(timing, "sample", sample)
    monkeypatch.setenv("READINGS", "1980 0  1980 0  1980 0  600 0x8")
    case = f"inference --model {ROOT}/tests/data/models/tiny_mlp --batch_size 2 --iterations 5 --warmup_iterations 1"
    assert main(["run", *case.split(), "--gpu", f"--json={tmp_path}/a.json", *["--cold-cache"] * is_cold]) == 0
    saved, out = json.loads((tmp_path / "a.json").read_text()), capsys.readouterr().out
    assert calls == (["flush", "step"] if is_cold else ["step"]) * 6
    assert (saved["median_seconds"], saved["steps"], saved["cold_cache"]) == (2, 3, is_cold)
    assert (saved["gpu_clocks"]["set_aside"], "cold cache" in out) == (2, is_cold)
    assert "GPU clocks: 1980 of at most 2000 MHz" in out
    assert "Warning: the GPU throttled to 600 of 2000 MHz (hardware slowdown), so 2 of 5 samples were set aside" in out


@pytest.mark.slow
def test_pytest_saves_the_clocks_and_never_compares_cold_with_warm(libraries, tmp_path):
    flags = "--gpu --cold-cache --size=smoke --benchmark-max-time=0 --benchmark-min-rounds=7 -s -p support.gpu_on_cpu"
    arguments = *flags.split(), "-k", "table-tiled", f"--benchmark-json={tmp_path}/a.json"
    variables = {"NVML": libraries[0], "READINGS": "900 0x4  900 0x4  2000 0", "PYTHONPATH": ROOT / "tests"}
    child = python("-m", "tazza_bench", "suite", *arguments, **variables)
    assert child.returncode == 0, child.stdout + child.stderr
    saved = json.loads((tmp_path / "a.json").read_text())
    ((stats, record),) = [(each["stats"], each["extra_info"]) for each in saved["benchmarks"]]
    assert (child.stdout.count("flushed"), stats["rounds"], len(stats["data"]), stats["iterations"]) == (7, 5, 5, 1)
    assert (record["gpu_clocks"]["set_aside"], record["median_seconds"]) == (2, sorted(stats["data"])[2])
    assert "]: the GPU throttled to 900 of 2000 MHz (power cap), so 2 of 7 samples were set aside" in child.stdout
    assert baselines.comparable([record], saved)
    assert not baselines.comparable([record | {"cold_cache": False}], saved)
    throttled = record | {"gpu_clocks": {"all_throttled": True}}
    assert list(baselines.warnings([throttled], saved)) == [
        "1 case(s) were saved with the GPU unthrottled, not throttled"
    ]
