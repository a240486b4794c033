"""`tazza nightly` with real asv, real git and the real gate, on a library whose calls cost what it says."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time

import pytest
from asv.results import Results
from asv.runner import BenchmarkResult

from support.samples import assert_keeps_its_keys
from support.toy import CONFIG, library
from tazza_bench.cli import main
from tazza_gate.nightly import hardware

ASV_SUITE = """
import lib

def track_errors(case):
    return lib.ERRORS - case

track_errors.params, track_errors.unit = [0, 1], "count"
"""


@pytest.mark.slow
def test_a_slow_commit_is_named_once_and_the_store_is_plain_asv(project):
    project.variables["WATCHED"] = "1"
    first = project.commit({"benchmarks/other.py": ASV_SUITE, "lib.py": library() + "ERRORS = 1"})
    slow = project.commit({"lib.py": library(0.011) + "ERRORS = 1"}, "<b>Slow</b>")
    tip = project.commit({"README.md": "Nothing"})
    code, shown, report = project.nightly("--commits=3", "--python", sys.executable)
    assert code == 1, shown
    assert f"Commit {slow[:10]}: <b>Slow</b>" in shown
    assert_keeps_its_keys("nightly", report)
    assert report["measured"] == [first, slow, tip]
    named = [(each["benchmark"], each["bad"], each["named"]) for each in report["new"]]
    assert named == [("test_speed.py::test_work", slow, True)]
    assert report["new"][0]["ratio"] == pytest.approx(1.1, abs=0.001)
    page = (project.root / ".asv/html/index.html").read_text()
    assert "&lt;b&gt;Slow" in page
    assert "asv/index.html" in page

    before, after, carried = (Results.load(str(project.result(each))) for each in (first, slow, tip))
    assert after.params.items() >= hardware.describe("box").items()
    assert before.get_result_value("other.track_errors", [["0", "1"]]) == [1, 0]
    names = set(after.get_all_result_keys())
    assert len(names) == 3  # the test's memory is the third
    for name in names:
        params = after.get_result_params(name)
        assert carried.get_result_value(name, params) == after.get_result_value(name, params)
    assert [project.result(each, kind="").exists() for each in (first, slow, tip)] == [True, True, False]
    compared = project.start(first, slow, command=("-m", "asv", "compare")).communicate()[0]
    assert re.search(r"10.0.*ms.*11.0.*ms.*test_work.*tazza-paired", compared)
    index = json.loads((project.root / ".asv/html/asv/index.json").read_text())
    assert (set(index["benchmarks"]), index["params"]["values"]) == (names, [None, "paired"])


@pytest.mark.slow
def test_a_killed_run_is_resumed_by_the_one_that_waited_for_it(project):
    started, hold = project.outside / "started", project.outside / "hold"
    wait = f"import os, time\nopen({str(started)!r}, 'w')\nwhile os.path.exists({str(hold)!r}): time.sleep(0.05)\n"
    held, tip = project.commit({"lib.py": library() + wait}), project.commit({"lib.py": library()})
    hold.touch()
    options = "--machine=box", "--no-confirm", "--commits=2"
    first = project.start(*options)
    while not started.exists():
        assert first.poll() is None
        time.sleep(0.05)
    kept, second = project.result(tip).read_bytes(), project.start(*options)
    assert "waiting for another nightly" in second.stderr.readline()
    first.send_signal(signal.SIGKILL)
    first.communicate()
    hold.unlink()
    out, err = second.communicate(timeout=300)
    assert (second.returncode, out.splitlines()[0]) == (0, "Measured 1 commit(s)."), err
    assert project.result(tip).read_bytes() == kept
    assert project.result(held).exists()
    assert project.leftovers() == []


@pytest.mark.slow
def test_damage_is_named_and_kept_and_runners_share_the_store(project, tmp_path):
    gpus = tmp_path / "bin/nvidia-smi"
    gpus.parent.mkdir()
    gpus.write_text("#!/bin/sh\necho 'Big One'\necho 'Big One'\n")
    gpus.chmod(0o755)
    project.variables["PATH"] = f"{gpus.parent}{os.pathsep}{os.environ['PATH']}"
    other = Results({"machine": "gpu"}, {}, project.first, 1, "3.12", "env", {})
    other.add_result(
        {"name": "other.time_it", "params": [], "version": "1"}, BenchmarkResult([1], [[1]], [1], 0, "", None)
    )
    other.save(str(project.store))

    torn = project.commit({})
    (project.store / "benchmarks.json").write_text(
        json.dumps(
            {
                "other.time_it": {
                    "name": "other.time_it",
                    "params": [],
                    "param_names": [],
                    "version": "1",
                    "unit": "seconds",
                }
            }
        )
    )
    sound, broken = project.commit({"notes": "Nothing"}), project.commit({"lib.py": "nonsense"})
    (project.store / "box").mkdir()
    damaged = {
        project.result(torn): b"[]",
        project.result(sound, kind=""): b"",
        project.store / "gpu/0-x.json": b'{"\xff',
    }
    for path, content in damaged.items():
        path.write_bytes(content)
    (project.store / "gpu/machine.json").write_text("{")
    code, shown, report = project.nightly("--commits=3", "--no-confirm")
    assert (code, report["measured"]) == (3, [sound]), shown
    assert f"{broken[:10]} does not build or run" in shown
    assert "NameError" in shown
    assert all(path.name in shown and path.read_bytes() == content for path, content in damaged.items())
    index = json.loads((project.root / ".asv/html/asv/index.json").read_text())
    assert sorted(index["machines"]) == ["box", "gpu"]
    assert {name.split(".")[1] for name in index["benchmarks"]} == {"test_speed", "time_it"}
    assert "2 x Big One" in index["params"]["gpu"]


@pytest.mark.parametrize(
    ("edit", "arguments", "message"),
    [
        (None, [], "there is no asv.conf.json"),
        ("{", [], "asv cannot use"),
        ("[" * 50_000, [], "asv cannot use"),
        ("x" * 200_000, [], "past the limit"),
        ({"results_dir": 3}, [], "`results_dir` should be text, not 3"),
        ({"project": None}, [], "`project` should be text, not null"),
        ({"branches": "main"}, [], "`branches` should be a list"),
        ({"version": "1"}, [], '"version": 1'),
        ({"repo": "../clock"}, [], "its `repo` is ../clock"),
        ({"repo": "git@example.invalid:someone/other.git"}, [], "its `repo` is git@"),
        ({"html_dir": "."}, [], "a folder of its own"),
        ({"html_dir": "benchmarks"}, [], "git tracks files in"),
        ({"branches": ["trunk"]}, [], "no commit is called 'trunk'"),
        ({}, ["--machine", "../up"], "cannot name a machine"),
        ({}, ["--json", ".asv/results/benchmarks.json"], "among the results"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_is_refused_before_anything_is_measured(project, monkeypatch, capsys, edit, arguments, message):
    plain = CONFIG | {"plugins": [], "environment_type": "virtualenv"}
    project.write({"asv.conf.json": json.dumps(plain | edit) if isinstance(edit, dict) else edit})
    project.store.mkdir(parents=True)
    monkeypatch.chdir(project.root)
    assert main(["nightly", *arguments]) == 2
    assert message in capsys.readouterr().err
    assert list(project.store.rglob("*.json")) == []


@pytest.mark.slow
def test_two_runners_keep_their_results_on_one_branch(project, tmp_path):
    project.git("clone", "--bare", ".", origin := tmp_path / "origin")

    def results(clone, action):
        command = [sys.executable, "-m", "tazza_gate.github.results", action, ".asv/results", "results"]
        done = subprocess.run(command, cwd=tmp_path / clone, env={**os.environ, **project.variables}, text=True)
        return done.returncode

    def list_benchmarks(clone, versions):
        path = tmp_path / clone / ".asv/results/benchmarks.json"
        listed = json.loads(path.read_text()) if path.exists() else {}
        path.write_text(json.dumps(listed | {name: {"version": each} for name, each in versions.items()}, indent=2))

    for name in ("cpu", "gpu"):  # both start before the branch exists
        project.git("clone", origin, tmp_path / name)
        assert results(name, "push") == 2
        assert results(name, "fetch") == 0
        for file in (f"{name}/result.json", f"{name}/.lock", f"{name}/.tazza-1/draft"):
            (path := tmp_path / name / ".asv/results" / file).parent.mkdir(exist_ok=True)
            path.write_text(name)
        list_benchmarks(name, {name: 1, "both": 1})
    assert (results("cpu", "push"), results("gpu", "push")) == (0, 0)
    shutil.rmtree(tmp_path / "cpu/.asv")  # as a self-hosted runner does between jobs
    assert results("cpu", "fetch") == 0
    list_benchmarks("gpu", {"both": 2, "later on gpu": 1})
    list_benchmarks("cpu", {"later on cpu": 1})
    assert (results("gpu", "push"), results("cpu", "push")) == (0, 0)
    listed = json.loads(project.git("-C", origin, "show", "results:benchmarks.json"))
    assert listed == {"both": {"version": 2}} | {
        prefix + name: {"version": 1} for prefix in ("", "later on ") for name in ("cpu", "gpu")
    }
    kept = project.git("-C", origin, "ls-tree", "-r", "--name-only", "results").split()
    assert kept == ["benchmarks.json", "cpu/result.json", "gpu/result.json"]
    assert (tmp_path / "cpu/.asv/results/gpu/result.json").read_text() == "gpu"
    assert project.git("-C", tmp_path / "cpu", "status", "--porcelain") == ""
