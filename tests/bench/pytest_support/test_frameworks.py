"""What pytest saves of tests that use PyTorch or JAX."""

import json
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.processes import python
from tazza_bench.core import frameworks
from tazza_bench.core.scenario import Framework
from tazza_bench.pytest_support import baselines
from tazza_gate.saved.document import Node
from tazza_gate.saved.pytest_benchmark import settings

SUITE = """
import torch
from tazza_bench.api import scenario

torch.set_num_threads(1)
layer, x = torch.nn.Linear(8, 4), torch.ones(2, 8)


def watched(profiled):
    profiled.append(torch.autograd._profiler_enabled())
    return layer(x).relu().relu()


def test_plain(benchmark):
    profiled = []
    with torch.no_grad():
        assert benchmark(watched, profiled).shape == (2, 4)
    assert profiled.index(True) == len(profiled) - 1 and benchmark.extra_info == {}


def test_counted_calls(benchmark):
    benchmark.extra_info["device"] = "mine"
    benchmark.pedantic(watched, [profiled := []], rounds=3)
    assert profiled == [False] * 3


def test_without_torch(benchmark):
    assert benchmark(dict, function=1, method=2) == {"function": 1, "method": 2}


@scenario
def own():
    return lambda: x @ x.T
"""


@pytest.mark.slow
def test_a_saved_run_describes_each_test_and_adds_no_call_to_it(tmp_path):
    (tmp_path / "test_model.py").write_text(SUITE)
    done = python("-m", "pytest", "--benchmark-json=out.json", "--benchmark-max-time=0.01", cwd=tmp_path)
    assert done.returncode == 0, done.stdout
    plain, counted, without, own = (
        x["extra_info"] for x in json.loads((tmp_path / "out.json").read_text())["benchmarks"]
    )
    framework, held = plain["framework"], 4 * (8 * 4 + 4 + 2 * 8)
    assert (framework["name"], framework["version"][:2]) == ("torch", "2.")
    assert plain == {"framework": framework, "device": "cpu", "threads": 1, "flops": 128, "peak_bytes": held + 2 * 32}
    assert counted == {"framework": framework, "device": "mine", "threads": 1, "flops": None, "peak_bytes": None}
    assert without == {}
    assert [own[key] for key in plain] == [framework, "cpu", 1, 2 * 2 * 8 * 2, 64 + 16]


def test_jax_is_known_by_the_arrays_that_a_step_holds_or_gives(monkeypatch):
    class Array:
        devices = staticmethod(lambda: [SimpleNamespace(platform="gpu")])

    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace(Array=Array, __version__="0.9"))
    assert frameworks.observe(lambda: {"loss": Array()}, 0)[1] == (Framework("jax", "0.9", "gpu"), None, None)
    assert frameworks.observe(dict, 0) == ({}, (None, None, None))


def test_runs_of_a_projects_step_are_compared_though_its_threads_or_its_torch_changed():
    def record(version, threads):
        return {"scenario": "a", "case": "", "threads": threads, "framework": {"name": "torch", "version": version}}

    old, new = record("2.1", 4), record("2.2", 1)
    saved = {"benchmarks": [{"fullname": baselines.full_name(old), "extra_info": old}]}
    assert settings(Node(old, Path())) == settings(Node(new, Path()))
    assert list(baselines.warnings([new], saved)) == [
        "1 case(s) were saved with torch version 2.1, not 2.2",
        "1 case(s) were saved with threads 4, not 1",
    ]


JAX_STEPS = """
import __main__
import jax
from tazza_bench.core.frameworks import finishing
from tazza_gate.probe.jax_queue import has_started

assert finishing(dict)() == {} and not has_started()
state = [jax.numpy.ones((600, 600)) / 600]
slow = jax.jit(lambda x: jax.lax.fori_loop(0, 8, lambda _, y: y @ y, x))


def update():
    state[0] = slow(state[0])


returning, updating = finishing(lambda: {"loss": slow(state[0])}), finishing(update)
for _ in range(3):
    assert returning()["loss"].is_ready()
    updating()
    assert state[0].is_ready()

for step in 2 * [finishing(lambda: getattr(__main__, "update")())]:  # it holds no array
    step()
    assert state[0].is_ready()
"""


@pytest.mark.slow
def test_a_step_waits_for_jax_whether_or_not_it_returns_its_arrays():
    subprocess.run([sys.executable, "-c", JAX_STEPS], check=True)
