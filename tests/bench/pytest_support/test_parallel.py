"""The suite under real pytest-xdist, with local workers and with socket workers on loopback."""

import contextlib
import itertools
import json
import os
import random
import re
import socket
import subprocess
import sys

import pytest

from support.processes import ROOT, python
from support.toy import Toy
from tazza_bench.machine.quota import usable_cores
from tazza_bench.pytest_support import baselines, collectors
from tazza_bench.pytest_support.parallel.controller import without_paths
from tazza_bench.scenarios import SCENARIOS
from tazza_gate.system import affinity
from tazza_gate.system.errors import BadInput

CORES = affinity.cores()
two_cores = pytest.mark.skipif(usable_cores() < 2 or not affinity.CAN_PIN, reason="needs two cores to pin workers to")

WITNESS = """
import os, time, pytest

@pytest.mark.parametrize("number", [*range(6), *(pytest.param(n, marks=pytest.mark.whole_machine) for n in (6, 7, 8))])
def test_nap(benchmark, number):
    start = time.monotonic()
    benchmark.pedantic(time.sleep, [0.03], rounds=2)
    benchmark.extra_info.update(start=start, end=time.monotonic(), cores=sorted(os.sched_getaffinity(0)))
    benchmark.extra_info.update(precision=os.environ.get("TAZZA_PRECISION"))
"""
FATAL = """
import os, pytest

@pytest.mark.parametrize("number", range(4))
def test_some(benchmark, number):
    benchmark.pedantic(os._exit if number == 1 else abs, [0])
"""
SERVER = """
import sys, execnet.gateway_base
from execnet.script import socketserver
from tazza_gate.system import machine

machine._processor_models = lambda: [sys.argv[1]]
socketserver.execmodel = execnet.gateway_base.get_execmodel("thread")
listener = socketserver.bind_and_listen(("127.0.0.1", 0), socketserver.execmodel)
print(listener.getsockname()[1], flush=True)
socketserver.startserver(listener, loop=True)
"""


def run(folder, *arguments, files=None, **variables):
    """A project in `folder` that uses the plugin. Gives the finished child and what it saved."""
    for name, text in (files or {}).items():
        (folder / name).write_text(text)
    (saved := folder / "saved.json").write_text("{}")
    (folder / "conftest.py").write_text("def pytest_benchmark_generate_machine_info():\n    return {}\n")  # for speed
    plugins = "-p", "xdist.plugin", "-p", "pytest_benchmark.plugin", "-p", "tazza_bench.plugin"
    options = "--benchmark-only", "--size=smoke", "--backend=reference", "--benchmark-json", saved.name
    variables |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1, "TMPDIR": folder}
    child = python("-m", "pytest", *plugins, *options, *arguments, cwd=folder, timeout=300, **variables)
    assert "INTERNALERROR" not in child.stdout + child.stderr, child.stdout + child.stderr
    return child, json.loads(saved.read_text())


@contextlib.contextmanager
def runners(folder, *names):
    """Socket servers that pass for separate machines: each has its own temporary folder and name for its CPU."""
    with contextlib.ExitStack() as stack:
        arguments = []
        for name in names:
            (own := folder / name).mkdir()
            variables = {key: value for key, value in os.environ.items() if not key.startswith("PYTEST_")}
            variables |= {"TMPDIR": str(own), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
            command = [sys.executable, "-c", SERVER, name]
            server = stack.enter_context(subprocess.Popen(command, cwd=ROOT, env=variables, stdout=subprocess.PIPE))
            stack.callback(server.kill)
            arguments += ["--tx", f"socket=127.0.0.1:{int(server.stdout.readline())}//chdir={folder}"]
        yield arguments


@pytest.mark.slow
@two_cores
def test_workers_keep_to_their_own_cores_and_some_cases_run_alone(tmp_path):
    child, saved = run(tmp_path, "-n", "2", files={"test_witness.py": WITNESS})
    assert child.returncode == 0, child.stdout
    assert [each["name"] for each in saved["benchmarks"]] == [f"test_nap[{number}]" for number in range(9)]
    assert all(len(each["stats"]["data"]) == 2 and each["stats"]["min"] >= 0.03 for each in saved["benchmarks"])
    infos = [each["extra_info"] for each in saved["benchmarks"]]
    assert [info["sharing"]["alone"] for info in infos] == [False] * 6 + [True] * 3
    assert all(
        info["cores"] == info["sharing"]["cores"] and info["machine"]["cores"] == usable_cores() for info in infos
    )
    assert all(info["cores"] == CORES for info in infos[6:])
    first, second = {tuple(info["cores"]) for info in infos[:6]}
    assert not set(first) & set(second)
    for one, other in itertools.product(infos[6:], infos):
        assert one is other or one["end"] <= other["start"] or other["end"] <= one["start"]
    assert not list(tmp_path.glob("tazza-workers-*"))


@pytest.mark.slow
@two_cores
def test_tazza_suite_merges_one_table_and_compares_it_with_a_saved_run(tmp_path):
    (storage := tmp_path / ".benchmarks").mkdir()
    names = [f"dispatch[{case.case_name}]" for case in SCENARIOS["dispatch"].cases("smoke")]
    quick = dict.fromkeys(["min", "max", "mean", "stddev", "median", "iqr", "ops", "rounds", "iterations"], 1e-12)
    old = {"fullname": f"bench/tazza_bench/test_scenarios.py::test_{names[0]}", "stats": {**quick, "outliers": "0;0"}}
    (storage / "before.json").write_text(json.dumps({"machine_info": {}, "benchmarks": [old]}))
    options = "--size=smoke", "--backend=cpu", "-k", "dispatch", "--benchmark-save=after"
    limit = f"--benchmark-compare={storage / 'before.json'}", "--benchmark-compare-fail=median:50%"
    child = python("-m", "tazza_bench", "suite", "-n", "2", *options, *limit, cwd=tmp_path)
    assert (child.returncode, "Performance has regressed" in child.stderr) == (1, True), child.stdout + child.stderr
    assert re.findall(r"operators/s .* gw\d( alone)?$", child.stdout, re.MULTILINE) == ["", " alone"]
    assert "saved with the machine unshared, not shared" in child.stdout
    (path,) = storage.rglob("*_after.json")
    saved = json.loads(path.read_text())["benchmarks"]
    assert [(each["name"], each["extra_info"]["backend"]) for each in saved] == [(f"test_{n}", "cpu") for n in names]


@pytest.mark.slow
def test_each_runners_results_keep_its_machine_and_a_used_runner_is_refused(tmp_path):
    with runners(tmp_path, "one", "two") as workers:
        files = {"test_witness.py": WITNESS, "test_x.py": "!"}
        child, saved = run(tmp_path, *workers, "test_witness.py", files=files, TAZZA_PRECISION="float32")
        again, nothing = run(tmp_path, *workers[:2], "test_witness.py")
    assert (child.returncode, len(saved["benchmarks"])) == (0, 9), child.stdout + child.stderr
    infos = [each["extra_info"] for each in saved["benchmarks"]]
    found = {(info["sharing"]["worker"], info["machine"]["cpu"], info["sharing"]["workers"]) for info in infos}
    assert found == {("gw0", "one", 1), ("gw1", "two", 1)}
    assert {info["precision"] for info in infos} == {"float32"}
    assert saved["machine_info"]["cpu"]["brand_raw"] == "one + two"
    assert not (tmp_path / "_pytest").exists()
    assert (again.returncode, nothing) == (pytest.ExitCode.USAGE_ERROR, {})
    assert "restart it" in again.stderr


@pytest.mark.slow
def test_a_runner_at_another_commit_is_refused(tmp_path):
    toy = Toy(tmp_path)
    old, new = toy.commit({"test_witness.py": WITNESS}), toy.commit({"notes": ""})
    toy.git("worktree", "add", "--detach", str(tmp_path / "stale"), old)
    child, saved = run(toy.root, "--tx", f"popen//chdir={tmp_path / 'stale'}")
    assert (child.returncode, saved) == (pytest.ExitCode.USAGE_ERROR, {}), child.stdout
    assert f"gw0 is at commit {old[:10]}; check out {new[:10]} there" in child.stderr


@pytest.mark.slow
def test_a_lost_runner_fails_the_run_which_keeps_what_was_measured(tmp_path):
    with runners(tmp_path, "one") as workers:
        child, saved = run(tmp_path, *workers, files={"test_fatal.py": FATAL})
    assert (child.returncode, [each["name"] for each in saved["benchmarks"]]) == (1, ["test_some[0]"])
    assert "lost the worker gw0 (socket=127.0.0.1" in child.stdout
    assert "no result came back for 3 case(s)" in child.stdout


@pytest.mark.slow
def test_a_lost_local_worker_is_replaced_and_still_fails_the_run(tmp_path):
    child, saved = run(tmp_path, "-n", "1", files={"test_fatal.py": FATAL})
    assert (child.returncode, [each["params"]["number"] for each in saved["benchmarks"]]) == (1, [0, 2, 3])
    assert {each["extra_info"]["sharing"]["workers"] for each in saved["benchmarks"]} == {1}
    assert "no result came back for 1 case(s)" in child.stdout


@pytest.mark.slow
def test_a_worker_that_dies_before_any_test_is_no_empty_pass(tmp_path):
    child, saved = run(tmp_path, "--tx", "popen", files={"test_fatal.py": "import os\nos._exit(0)"})
    assert (child.returncode, saved) == (1, {})
    assert "lost the worker gw0" in child.stdout


@pytest.mark.slow
def test_a_runner_that_does_not_answer_is_named(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"socket=127.0.0.1:{unheard.getsockname()[1]}"
        child, _ = run(tmp_path, "--tx", address)
    assert child.returncode == 3
    assert f"{address} could not be started" in child.stderr


def test_more_workers_than_cores_are_refused(tmp_path):
    child, _ = run(tmp_path, "-n", len(CORES) + 1)
    assert (child.returncode, "cannot each have their own core" in child.stderr) == (pytest.ExitCode.USAGE_ERROR, True)


def test_exactly_the_cases_with_a_pool_need_the_whole_machine():
    for case in (case for kind in SCENARIOS.values() for case in kind.cases("nightly")):
        assert bool(collectors.marks(case)) == bool(re.search("pool|workers|static_dag", case.case_name)), case


def test_a_comparison_warns_of_another_runner():
    now = {"scenario": "fc", "case": "x", "machine": {"cpu": "one"}}
    saved = {"benchmarks": [{"fullname": baselines.full_name(now), "extra_info": {**now, "machine": {"cpu": "two"}}}]}
    assert list(baselines.warnings([now], saved)) == ["1 case(s) were saved with the CPU two, not one"]


@pytest.mark.parametrize("seed", range(20))
def test_shares_are_disjoint_and_keep_a_cores_threads_together_if_they_can(seed):
    draw = random.Random(seed)
    physical = draw.randint(1, 12)
    cores, workers = list(range(2 * physical)), draw.randint(1, 2 * physical)
    shares = affinity.divide([cores] * workers, lambda core: core % physical)
    assert sorted(itertools.chain(*shares)) == cores
    assert 0 < min(map(len, shares)) >= max(map(len, shares)) - 2
    if workers <= physical:
        assert all((core + physical) % len(cores) in share for share in shares for core in share)


def test_workers_that_were_confined_already_stay_so():
    assert affinity.divide([[0, 1, 2], [0], [4, 5]], int) == [[1, 2], [0], [4, 5]]
    with pytest.raises(BadInput, match="2 workers"):
        affinity.divide([[3], [3]], int)


def test_paths_are_hidden_from_xdist(monkeypatch):
    monkeypatch.chdir(ROOT)
    given = ["-q", "tests", "-k", "docs", "--benchmark-json", "README.md", "-m", "slow"]
    assert without_paths(given, ["tests"]) == ("-q", "-kdocs", "--benchmark-json=README.md", "-m", "slow")
