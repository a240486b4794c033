"""Scenarios in a project of the user's own, starting from the examples of docs/writing-scenarios.md."""

import json
import math
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.processes import ROOT, python
from tazza_bench import asv
from tazza_bench.cli import main
from tazza_bench.core import timing
from tazza_bench.project import declared
from tazza_gate.system.errors import BadInput

MANUAL = (ROOT / "docs/writing-scenarios.md").read_text()
HEADER = "import pytest\nfrom tazza_bench.api import Step, scenario\n"
QUICK = "--benchmark-max-time=0.01"


@pytest.fixture
def project(tmp_path, monkeypatch):
    root = tmp_path / "my shop"
    for name, text in re.findall(r"```python\n# (\S+)\n(.*?)```", MANUAL, re.DOTALL):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    subprocess.run(["git", "init", "-q", root], check=True)
    monkeypatch.chdir(root)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(declared, "RUN_SECONDS", 0.01)
    monkeypatch.setattr(timing.Budget.__new__, "__defaults__", (0.01, 5, 1e-3))
    yield root
    forget()


def forget():
    for name in [name for name in sys.modules if name.partition(".")[0] in ("benchmarks", "shop")]:
        del sys.modules[name]


def manual(start):
    """The manual's command, as Python's arguments."""
    (line,) = re.findall(f"^{start}.*", MANUAL, re.MULTILINE)
    first, *words = shlex.split(line, comments=True)
    return ["-m", "tazza_bench", *words] if first == "tazza" else words


def write(project, text, name="test_mine.py"):
    (project / "benchmarks" / name).write_text(HEADER + text)


def test_the_manuals_commands_work(project, capsys):
    commands = [
        shlex.split(each, comments=True) for each in re.findall("^tazza ((?:list|run|profile) .*)", MANUAL, re.M)
    ]
    assert [main(each) for each in commands] == [0] * 5
    shown = capsys.readouterr().out
    for text in ("    rows100000-k10\n", "ranking[rows5000-k10]", "projection[width128-batch_size32] on cpu", "Dense"):
        assert text in shown
    assert shown.count("The result was checked.") == 2


def test_only_a_program_has_flops_bytes_and_a_backend(project, monkeypatch, capsys):
    monkeypatch.chdir(project / "benchmarks")
    figures = ("flops", "peak_bytes", "threads", "backend", "device")
    assert main(["run", "ranking", "--threads=2", "--json=plain.json"]) == 0
    plain, (shown, notes) = json.loads((project / "benchmarks/plain.json").read_text()), capsys.readouterr()
    assert [plain[key] for key in figures] == [None] * 5
    assert (plain["params"], plain["items"], plain["checked"]) == ({"rows": 1000, "k": 10}, 1000, True)
    assert not re.search("FLOP|Peak|thread", shown)
    assert "do not reach it" in notes
    assert main(["run", "projection", "--batch-size=3", "--backend=reference", "--json=engine.json"]) == 0
    engine = json.loads((project / "benchmarks/engine.json").read_text())
    assert (engine["flops"], engine["backend"]) == (2 * 3 * 64 * 64, "reference")
    assert engine["peak_bytes"] > 4 * 64 * 64
    assert (engine["items"], engine["unit"]) == (3, "rows")


def test_a_step_on_pytorch_is_counted_after_its_check_and_its_own_flops_hold(project, capsys):
    text = """
import torch
@scenario
def product(flops=0.0):
    x, calls = torch.ones(8, 8), []
    def run():
        calls.append(torch.autograd._profiler_enabled())
        return x @ x
    return Step(run, check=lambda _: not any(calls), flops=flops or None)
@scenario
def plain(): return Step(dict, flops=7)
"""
    write(project, text)

    def run(*arguments):
        assert main(["run", *arguments, "--json=out.json"]) == 0
        saved = json.loads((project / "out.json").read_text())
        return [saved[key] for key in ("framework", "device", "threads", "flops", "peak_bytes")]

    found, torch = run("product"), sys.modules["torch"]
    assert found == [{"name": "torch", "version": torch.__version__}, "cpu", torch.get_num_threads(), 2 * 8**3, 512]
    assert re.search(
        r"FLOP/s\n(.*\n)?It ran on torch .*, cpu, .*\nPeak memory in tensors: 512", capsys.readouterr().out
    )
    assert run("product", "--flops=5e9")[3] == 5_000_000_000
    assert run("plain") == [None, None, None, 7, None]


def test_parameters_keep_their_types_and_any_name(project, capsys):
    write(
        project,
        """
@scenario({"kind": ["a", "b"], "dim1": range(2, 3)}, nightly={"name": 0.5})
def test_mine(kind, dim1, name=1, fast=True):
    print("given", kind, dim1, name, fast)
    open("shop.py").close()
    return dict
""",
    )
    assert main(["list", "mine", "--size=nightly"]) == main(["run", "mine", "--fast=no", "--kind=c"]) == 0
    shown = capsys.readouterr().out
    names = [f"kind_{kind}-dim1_2-name{name}-fast" for name in (0.5, 1.0) for kind in "ab"]
    assert re.findall(r"    (kind_\S+)", shown) == names
    assert "given c 2 1.0 False\nmine[kind_c-dim1_2-name1.0-no_fast]" in shown
    assert "The result was not checked" in shown


def test_a_name_that_only_contains_the_word_calibration_is_free(project):
    write(project, "@scenario\ndef camera_calibration(): return dict")
    assert main(["run", "camera_calibration"]) == 0


def test_an_installed_copy_of_the_project_is_pointed_out(project, tmp_path, capsys):
    (project / "setup.py").touch()
    (site := tmp_path / "site-packages").mkdir()
    shutil.copy(project / "shop.py", site)
    sys.path.append(str(site))
    assert main(["list", "ranking"]) == 0
    assert "shop is an installed copy" in capsys.readouterr().err


def test_quick_steps_are_counted_as_they_were_called(project, tmp_path):
    write(project, "calls = []\n@scenario\ndef mine(most=1e999): return lambda: calls.append(0)")
    assert main(["run", "mine", f"--json={tmp_path / 'run.json'}"]) == 0
    steps = json.loads((tmp_path / "run.json").read_text())["steps"]
    assert 5 <= steps < len(sys.modules["benchmarks.test_mine"].calls)


@pytest.mark.parametrize(
    ("text", "code", "message"),
    [
        ("import absent", 2, "test_mine.py:3: ModuleNotFoundError: No module named 'absent'; install it"),
        ("def (", 2, "test_mine.py cannot be imported: benchmarks/test_mine.py:3: SyntaxError"),
        ("raise SystemExit(1)", 2, "test_mine.py:3: SystemExit"),
        ("@scenario\ndef lstm(): ...", 2, "test_mine.py:3: scenario lstm: tazza has a scenario of that name"),
        ("@scenario\ndef calibration_loop(): ...", 2, "to measure the machine; rename it"),
        ("@scenario\ndef mine(): ...\n" * 2, 2, "declares it twice"),
        ("@scenario\nclass mine: ...", 2, "above a function"),
        ("@scenario([1])\ndef mine(n): ...", 2, "give the cases like"),
        ("@scenario({'row': [1]})\ndef mine(rows): ...", 2, "did you mean rows?"),
        ("@scenario({'n': []})\ndef mine(n): ...", 2, "list at least one"),
        ("@scenario({'n': {'a', 'b'}})\ndef mine(n): ...", 2, "use a list"),
        ("@scenario({'n': [1, 'a']})\ndef mine(n): ...", 2, "n has values of int, str"),
        ("@scenario({'n': range(10**9)})\ndef mine(n): ...", 2, "over 1,000 cases"),
        ("@scenario({'a': ['x', 'x-b_x'], 'b': ['x', 'x-b_x']})\ndef mine(a, b): ...", 2, "one name"),
        ("@scenario(revision='2')\ndef mine(): ...", 2, "revision must be a whole number"),
        ("@scenario\ndef mine(tmp_path): ...", 2, "fixtures do not apply"),
        ("@scenario\ndef mine(shape=(1, 2)): ...", 2, "shape cannot be (1, 2)"),
        ("@scenario\ndef mine(text='a, b'): ...", 2, "cannot be in a case's name"),
        ("@scenario\ndef mine(device='cpu'): ...", 2, "--device is one of tazza's own flags"),
        ("@scenario\ndef mine(**more): ...", 2, "cannot become a flag"),
        *[
            (f"@scenario\ndef mine(): {body}", code, message)
            for body, code, message in [
                ("pass", 2, "it gave a NoneType to time"),
                ("return Step(sorted([1]))", 2, "it gave a list to time"),
                ("return lambda x: x", 2, "its step needs arguments"),
                ("return lambda: (x for x in 'ab')", 2, "only makes a generator"),
                ("return Step(int, flops=float('nan'))", 2, "flops must be a number from 1"),
                ("return Step(int, flops='1G')", 2, "flops must be a number from 1"),
                ("return Step(int, items=0.5)", 2, "items must be a whole number"),
                ("return Step(int, unit=3)", 2, "unit must be a word"),
                ("return Step(int, check=lambda: True)", 2, "must take the step's result"),
                ("return Step(int, check=lambda zero: zero + 0.3)", 2, "must assert, or give True or False"),
                ("return Step(int, check=lambda zero: [])", 2, "must assert, or give True or False"),
                ("return Step(int, check=lambda zero: [True, zero == 1])", 3, "wrong result"),
                ("return Step(int, check=lambda zero: exec('assert 0, 7'))", 3, "its check failed: 7"),
                ("return lambda: 1 / 0", 3, "mine failed: benchmarks/test_mine.py:4: ZeroDivisionError"),
                ("pytest.skip('no data')", 3, "skipped, so nothing was measured: no data"),
            ]
        ],
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "",
)
def test_a_slip_is_named_and_gives_no_figure(project, capsys, text, code, message):
    write(project, text)
    assert main(["run", "mine"]) == code
    shown, errors = capsys.readouterr()
    assert message in errors
    assert "Traceback" not in errors
    assert "Median" not in shown


def test_a_broken_file_is_named_and_spares_the_others(project, capsys):
    write(project, "@scenario\ndef ranking(): ...", "test_second.py")
    write(project, "@scenario\ndef mine(): ...", "speed.py")
    assert [main(["run", "ranking"]), main(["list", "projection"]), main(["list"]), main(["suite"])] == [2, 0, 2, 2]
    errors = capsys.readouterr().err
    assert "benchmarks/test_ranking.py and benchmarks/test_second.py both have a scenario ranking" in errors
    assert "move it to a file such as test_speed.py" in errors


def test_help_and_tazzas_own_scenarios_import_nothing_of_the_project(project):
    write(project, "open('imported', 'w')")
    for words in (["--help"], ["run", "--help"], ["profile", "fc", "--help"]):
        with pytest.raises(SystemExit):
            main(words)
    assert main(["list", "fc"]) == 0
    assert not (project / "imported").exists()
    assert main(["list"]) == 0
    assert (project / "imported").exists()


@pytest.mark.slow
def test_pytest_needs_no_settings_and_keeps_the_projects_own_options_fixtures_and_marks(project, tmp_path):
    (project / "conftest.py").write_text(
        "import pytest\ndef pytest_addoption(parser): parser.addoption('--device')\n"
        "def pytest_configure(config): config.addinivalue_line('markers', 'gpu')\n"
        "@pytest.fixture\ndef target(): return 'mine'\n"
    )
    write(
        project,
        """
@scenario
def loose(): return dict
@scenario
def wrong(): return Step(int, check=lambda zero: zero == 1)
@scenario
@pytest.mark.skip
def marked(): ...
@pytest.mark.gpu
def test_plain(benchmark, target): assert benchmark(str, target) == "mine"
""",
    )
    words = *manual("python -m pytest"), QUICK, "--device=tpu", "-p", "no:cacheprovider"
    child = python(*words, "--benchmark-save=first", cwd=project)
    assert "1 failed, 6 passed, 1 skipped" in child.stdout, child.stdout
    assert re.search(r"default \(unchecked\) .* steps/s +- +- +-\n", child.stdout)
    assert not re.search(r"test_wrong\[default\] +\d", child.stdout)
    saved = json.loads(next(project.glob(".benchmarks/*/*.json")).read_text())["benchmarks"]
    assert "benchmarks/test_ranking.py::test_ranking[rows1000-k10]" in [each["fullname"] for each in saved]
    assert "wrong" not in str([each["name"] for each in saved])

    file = project / "benchmarks/test_ranking.py"
    file.write_text(file.read_text().replace("]})", "]}, revision=2)"))
    child = python(*words, "-k", "ranking", "--benchmark-compare", cwd=project)
    assert "2 case(s) were saved with revision 1, not 2, and were not compared" in child.stdout


def test_a_pytest_run_without_a_scenario_never_meets_tazza(project):
    (project / "test_unit.py").write_text("import sys\ndef test(): assert not [m for m in sys.modules if 'tazza' in m]")
    assert "1 passed" in python("-m", "pytest", "test_unit.py", cwd=project).stdout


@pytest.mark.slow
def test_the_suite_runs_the_scenarios_and_not_their_neighbours(project):
    write(project, "@scenario\ndef ranking_twice(): return dict\ndef test_ranking_plain(benchmark, own_fixture): ...")
    child = python(*manual("tazza suite"), QUICK, cwd=project / "benchmarks")
    assert (child.returncode, "3 passed" in child.stdout) == (0, True), child.stdout


@pytest.mark.slow
def test_with_the_plugin_named_scenarios_are_found_beyond_testpaths(project):
    (project / "tests").mkdir()
    (project / "pyproject.toml").write_text('[tool.pytest.ini_options]\ntestpaths = ["tests"]')
    words = "-p", "tazza_bench.plugin", "--benchmark-only", "--size=nightly", "--backend=reference", QUICK
    assert "3 passed, 2 skipped" in python("-m", "pytest", *words, cwd=project).stdout


@pytest.fixture
def checkout(project, monkeypatch):
    """As asv leaves a commit."""
    (folder := project / ".asv/env/1/project").mkdir(parents=True)
    shutil.copy(project / "shop.py", folder)
    monkeypatch.setenv("ASV_CONF_DIR", str(project))
    monkeypatch.setenv("ASV_ENV_DIR", str(folder.parent))
    return folder


def test_asv_has_a_series_for_each_figure_that_is_measured(project, checkout):
    write(project, "@scenario(revision=3)\ndef mine(): pytest.skip()")
    pr, nightly = asv.benchmarks("history.pr"), asv.benchmarks("history.nightly")
    assert {name: each.params for name, each in nightly.items()} == {"projection": [["width1024-batch_size32"]]}
    assert len(pr["ranking"]().track_seconds("rows1000-k10")["samples"]) >= 5
    assert not hasattr(pr["ranking"], "track_peak_bytes")
    assert pr["projection"]().track_peak_bytes("width64-batch_size32") > 4 * 64 * 64
    assert (pr["mine"].track_seconds.version, math.isnan(pr["mine"]().track_seconds("default"))) == ("3", True)
    assert len(asv.benchmarks("history.calibration")) == 3


def test_asv_times_the_commits_code_and_refuses_the_work_trees(project, checkout, monkeypatch):
    def track():
        forget()
        return asv.benchmarks("history.pr")["ranking"]().track_seconds("rows1000-k10")

    (checkout / "shop.py").write_text("def top(scores, k): raise KeyError('the commit')")
    with pytest.raises(KeyError, match="the commit"):
        track()
    (checkout / "shop.py").write_text("import absent")
    with pytest.raises(BadInput, match="cannot be imported"):
        track()
    monkeypatch.setattr(sys, "argv", ["benchmark.py", "run"])
    assert list(asv.benchmarks("history.pr")) == ["projection"]
    (checkout / "shop.py").unlink()
    sys.path.insert(0, str(project))
    with pytest.raises(BadInput, match="not the measured commit's code"):
        track()


@pytest.mark.slow
def test_after_init_scenarios_keep_their_names_and_the_gates_step_runs_each_sides_own_code(project, tmp_path):
    shutil.copy(ROOT / "tests/data/onnx/resnet_script14.onnx", project / "m.onnx")
    (project / "pyproject.toml").write_text('[[tool.tazza.models]]\npath = "m.onnx"\nsize = "nightly"')
    assert main(["init"]) == 0
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "GITHUB_"))}
    env |= {"PATH": f"{Path(sys.executable).parent}:{env['PATH']}", "RUNNER_TEMP": tmp_path}
    env |= {f"GIT_{who}_{what}": "a" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}

    def shell(command, **more):
        return subprocess.run(command, shell=True, env=env | more, capture_output=True, text=True)

    assert shell("git add . && git commit -m Track").returncode == 0
    (tmp_path / ".asv-machine.json").write_text('{"version": 1, "m": {"machine": "m"}}')
    listed = shell("asv run --machine=m --bench=just-discover", HOME=tmp_path)
    assert listed.returncode == 0, listed.stdout + listed.stderr
    found = json.loads((project / ".asv/results/benchmarks.json").read_text())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("ASV_CONF_DIR", str(project))
        classes = {f"{size}.{name}": x for size in ("pr", "nightly") for name, x in asv.benchmarks(size).items()}
    expected = {
        f"{name}.{method}": ([[*map(repr, kind.params[0])]], getattr(kind, method).version)
        for name, kind in classes.items()
        for method in dir(kind)
        if method.startswith("track_")
    }
    assert found.keys() - expected.keys() == {"version", "pr.ranking.track_seconds.track_gate_memory"}
    assert {name: (found[name]["params"], found[name]["version"]) for name in expected} == expected
    assert "nightly.inference.track_peak_bytes" in expected

    with (project / "shop.py").open("a") as file:
        file.write("def top(scores, k): return scores[:k]\n")
    inputs = {"INPUT_BASE": "HEAD", "INPUT_PYTHON": "python", "INPUT_PYTEST_ARGS": "benchmarks -k rows1000-"}
    assert shell("python -m tazza_gate.github.gate", GITHUB_STEP_SUMMARY="summary.md", **inputs).returncode == 3
    assert "on head: Failed: its check gave False" in (project / "summary.md").read_text()
