"""Which environments a night measures in, what it refuses, and asv's own commands on a plain suite."""

import json
import os
import re
import subprocess
import sys

import pytest

from support.processes import ROOT
from support.toy import BENCHMARK, CONFIG, HURRIED, PLUGIN, Toy, library
from tazza_bench.cli import main
from tazza_gate.nightly import catalogue, environments
from tazza_gate.nightly.project import load
from tazza_gate.saved import naming
from tazza_gate.saved.run_file import read_run
from tazza_gate.system.errors import BadInput
from tazza_gate.system.scratch import Scratch

PYTHON = "{}.{}".format(*sys.version_info)
OWN, GATES = f"virtualenv-py{PYTHON}", ("tazza", ("pytest", "asv"))
PLAIN = {"version": 1, "repo": ".", "environment_type": "virtualenv", "pythons": [PYTHON]}
SUITE = {"benchmarks/__init__.py": "", "benchmarks/speed.py": "def time_x(): ..."}
TESTS = {"tests/test_speed.py": BENCHMARK}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    toy = Toy(tmp_path.resolve())
    for name, value in toy.variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "bench"), prepend=os.pathsep)
    return toy


@pytest.mark.parametrize(
    ("config", "files", "python", "chosen"),
    [
        ({}, {}, None, [(OWN, ("asv",))]),
        ({}, TESTS, None, [(OWN, ("asv",)), ("tazza", ("pytest",))]),
        ({}, TESTS | {"pyproject.toml": "[tool.tazza.gate]\nformats = ['asv']"}, None, [(OWN, ("asv",))]),
        ({}, TESTS, "python", [GATES]),
        ({}, TESTS | {"benchmarks/speed.py": ""}, None, [GATES]),
        ({}, TESTS | {"benchmarks/pr.py": "from tazza_bench.asv import benchmarks"}, None, [(OWN, GATES[1])]),
        ({"matrix": {"pytest_benchmark": []}}, TESTS, None, [(f"{OWN}-pytest_benchmark", GATES[1])]),
        ({"matrix": {"six": ["1", "2"]}}, {}, None, [(f"{OWN}-six{each}", ("asv",)) for each in "12"]),
        ({"pythons": ["3.98", "3.99", PYTHON]}, {}, None, [(OWN, ("asv",))]),
        ({"pythons": ["3.99"]}, {}, None, [GATES]),
        *[({"environment_type": kind}, {}, None, [GATES]) for kind in ("existing", "unheard of", None)],
    ],
)
def test_each_suite_is_measured_where_it_can_run(toy, monkeypatch, config, files, python, chosen):
    (shim := toy.outside / "clock/python3.99").write_text("#!/bin/sh\nexit 127")  # as pyenv leaves them
    shim.chmod(0o755)
    monkeypatch.setenv("PATH", f"{shim.parent}:{os.path.dirname(sys.executable)}", prepend=os.pathsep)
    toy.write({"asv.conf.json": json.dumps(PLAIN | config), **SUITE, **files})
    toy.git("add", ".")
    assert [(each.name, each.formats) for each in load(toy.root, None, python).environments] == chosen


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_configuration_is_found_below_the_top_however_it_was_saved(toy, encoding):
    toy.write({"setup.py": "", "speed/setup.py": "", **{f"speed/{name}": text for name, text in SUITE.items()}})
    (toy.root / "speed/asv.conf.json").write_text("// ours\r\n" + json.dumps(PLAIN | {"repo": ".."}), encoding)
    project = load(toy.root, None)
    assert project.results_dir == toy.root / "speed/results"
    assert environments.request(project, project.environments[0]).folder == toy.root
    toy.write({"other/asv.conf.jsonc": "{}"})
    with pytest.raises(BadInput, match="several configurations"):
        load(toy.root, None)


def prepare(toy, warnings):
    project, scratch = load(toy.root, None), Scratch(toy.outside / "temporary")
    tip = project.repository.commit("HEAD")
    return [
        environments.prepare(project, each, tip, scratch, {}, {}, lambda _: None, warnings.append)
        for each in project.environments
    ]


@pytest.mark.slow
def test_a_suite_that_is_not_committed_is_refused_before_any_build(toy):
    toy.commit({"setup.py": "raise SystemExit('built')"})
    toy.write({"asv.conf.json": json.dumps(PLAIN | {"environment_type": "existing"}), **SUITE})
    with pytest.raises(BadInput, match=r"commit the benchmarks first.*benchmarks/speed.py"):
        prepare(toy, [])


@pytest.mark.slow
def test_asvs_environment_gets_time_to_install_and_keeps_no_copy_of_the_project(toy, monkeypatch):
    monkeypatch.syspath_prepend(toy.root)
    commands = {
        "install_timeout": 0.01,
        "install_command": ["""python -c "import time; time.sleep(1.1); open('{env_dir}/copy', 'w')" """],
        "uninstall_command": ["""python -c "import pathlib; pathlib.Path('{env_dir}/copy').unlink(True)" """],
        "matrix": {"req": {"pip+Num_Py": ["2.1"], "six": []}, "env_nobuild": {"SIZE": ["1"]}},
    }
    files = {"borrowed.py": PLUGIN, "asv.conf.json": json.dumps(CONFIG | commands)}
    toy.commit(files | SUITE | {"test_a.py": "import absent\ndef test_a(benchmark): ..."})
    monkeypatch.setattr(sys, "argv", ["tazza"])
    request, left_out = prepare(toy, warnings := [])
    assert (request.fixed_versions, request.variables, left_out) == ({"num-py"}, {"SIZE": "1"}, None)
    assert [each.name for each in (toy.root / request.head_python).glob("*copy")] == []
    assert (toy.root / request.head_python / "tazza-commit").exists()
    assert re.fullmatch(r"(?s)pytest's benchmarks were left out.*No module named 'absent'.*", *warnings)


CASES = """
import lib, pytest

@pytest.mark.parametrize("case", ["<a-b>", "skips", "fails", "is new"])
def test_work(benchmark, case):
    assert case != "fails"
    if case == "skips":
        pytest.skip()
    benchmark(lib.new if case == "is new" else lib.work)
"""


@pytest.mark.slow
def test_asv_by_hand_times_the_work_trees_tests_on_an_older_commit(toy, home, monkeypatch):
    old = toy.commit({"lib.py": library(0.02)})
    toy.write({"lib.py": library() + "new = work", "test_speed.py": CASES})
    monkeypatch.chdir(toy.root)
    assert main(["init", "--source=https://example.com/tazza.whl"]) == 0
    (home / ".asv-machine.json").write_text('{"version": 1, "m": {"machine": "m"}}')
    command = [sys.executable, "-c", HURRIED.replace("tazza_bench.cli", "asv.main"), "run", f"{old}^!", "-e"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert (done.returncode, "assert 'fails' != 'fails'" in done.stdout) == (2, True), done.stdout + done.stderr
    [file] = toy.root.glob(".asv/results/m/*-tazza.json")
    times = {naming.series(name): each.value for name, each in read_run(file).entries.items() if each.unit == "seconds"}
    assert times == {
        "test_speed.py::test_work[<a-b>]": pytest.approx(0.02),
        "test_speed.py::test_work[skips]": "skipped",
        "test_speed.py::test_work[fails]": "failed",
        "test_speed.py::test_work[is new]": "skipped",
    }


def test_what_a_run_by_hand_dropped_from_the_catalogue_is_listed_again():
    test, memory = "pytest.a.b.track_seconds", "speed.time_x.track_gate_memory"
    rows = {test: [["'1'", "'2'"]], memory: [["3"]], "gone.time_y": [], "gone.time_y.track_gate_memory": []}
    listed = {"version": 2, "speed.time_x": {"params": [["3"]], "param_names": ["n"], "version": "7"}}
    cases = list(catalogue.own_cases(rows))
    restored = catalogue.restored(listed, cases)
    assert restored.keys() - listed.keys() == {test, memory}
    assert restored[memory].items() >= (listed["speed.time_x"] | {"unit": "bytes"}).items()
    assert (restored[test]["params"], restored[test]["unit"]) == (rows[test], "seconds")
    assert catalogue.restored(restored, cases) == restored
