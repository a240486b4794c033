"""The gate on a suite that uses a GPU. A stand-in for `torch.cuda` queues work, which costs time only when awaited."""

import shlex
from types import SimpleNamespace

import pytest

from support.toy import HURRIED
from tazza_gate.paired import pairs, slices
from tazza_gate.probe.messages import Limits, Ready, Time, Timing

CUDA = """
from sitecustomize import spend

queued, peak = [], [0]
is_initialized, device_count, memory_reserved = lambda: True, lambda: 2, lambda device: device


def synchronize(device):
    assert device == 1, "it has made a context on an idle GPU"
    spend(sum(queued))
    queued.clear()


def reset_peak_memory_stats(device):
    peak[0] = 0


def max_memory_allocated(device):
    return peak[0]


def launch(seconds, size):
    queued.append(seconds)
    peak[0] = max(peak[0], size)
"""
SUITE = """
import pytest
from torch import cuda

import lib


@pytest.fixture(autouse=True)
def device(pytestconfig):
    if pytestconfig.getoption("device") != "cuda:1":
        pytest.skip("no such GPU")


def test_time(benchmark):
    benchmark(cuda.launch, 0.01 * lib.COST, 10**8)


def test_setup(benchmark):
    benchmark.pedantic(lambda: cuda.launch(0.01, 10**8), setup=lambda: cuda.launch(lib.COST, 10**8), rounds=3)


def test_memory(benchmark):
    benchmark(cuda.launch, 0.01, int(10**8 * lib.COST))


def test_handed_memory(benchmark):
    benchmark.tazza_gpu_bytes = 10**9 * lib.COST
    benchmark(cuda.launch, 0.01, 10**8)


def test_unselected(benchmark):
    raise AssertionError
"""
FILES = {
    "torch/__init__.py": "",
    "torch/cuda.py": CUDA,
    "conftest.py": "def pytest_addoption(parser):\n    parser.addoption('--device')",
    "pyproject.toml": "[tool.tazza.gate]\npytest_args = ['-k', 'not unselected']",
    "test_speed.py": SUITE,
    "lib.py": "COST = 1",
}


@pytest.mark.slow
def test_queued_work_is_timed_and_the_gpus_memory_is_gated(toy, traced, monkeypatch):
    monkeypatch.setattr("support.toy.HURRIED", HURRIED.replace("PAIRS = 0", "PAIRS, allocations.CONFIRMATIONS = 0, 2"))
    toy.begin(FILES)
    toy.write({"lib.py": "COST = 1.5"})
    found = toy.gate("--device", "cuda:1")
    causes = {name: each["causes"] for name, each in found.benchmarks.items()}
    memory = ["memory"]
    assert causes == {"test_time": ["time"], "test_setup": [], "test_memory": memory, "test_handed_memory": memory}, (
        found
    )
    assert found.benchmarks["test_time"]["head_seconds"] == pytest.approx(0.015, rel=1e-3)
    assert found.benchmarks["test_memory"]["memory"][0] == {"name": "on the GPU", "base": 1e8, "head": 1.5e8}
    assert found.benchmarks["test_handed_memory"]["memory"][0]["head"] == 1.5e9
    assert shlex.join(found.result["reproduce"]).endswith(
        f" --device cuda:1 --python {found.result['head']['interpreter']}"
    )


@pytest.mark.slow
def test_a_suite_that_knows_no_device_is_not_gated_on_the_cpu_in_its_place(toy):
    toy.begin()
    found = toy.gate("--device", "cuda")
    assert (found.code, "unrecognized arguments: --device=cuda" in found.err) == (2, True), found


@pytest.mark.parametrize(("gpu", "seconds"), [(False, 0.5), (True, 1)])
def test_time_that_the_thread_lost_is_not_taken_off_a_gpus_work(gpu, seconds):
    answer = Timing([1], elapsed=1, lost=0.5, uses_gpu=gpu)
    timed = slices.Slice(Time(1, 1), pairs.Both(answer, answer))
    assert timed.best_seconds(0, is_held=True) == timed.mean_seconds(0, is_held=True) == seconds


@pytest.mark.parametrize(("gpu", "order"), [(False, "send send hear hear"), (True, "send hear send hear")])
def test_sides_that_use_a_gpu_set_up_one_after_the_other(gpu, order):
    log = []
    process = SimpleNamespace(
        send=lambda _: log.append("send"), receive=lambda: log.append("hear") or Ready(Limits(), False, uses_gpu=gpu)
    )
    factory = pairs.PairFactory((), [], 1)
    for _ in range(2):
        pairs.Pair(factory, [process, process], 0)
    assert log[4:] == order.split()
