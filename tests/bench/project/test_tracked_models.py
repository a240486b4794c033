"""`[[tool.tazza.models]]`, as read and as run in a project of the user's own."""

import json
import math
import shutil
import subprocess

import pytest

from support.caffe2_files import MODELS
from support.processes import python
from tazza_bench import asv
from tazza_bench.cli import main
from tazza_bench.core import timing
from tazza_bench.project import tracked
from tazza_gate.system.errors import BadInput

RANKER = '[[tool.tazza.models]]\npath = "models/ranker"\nbatch_size = [1, 4]\n'


@pytest.fixture
def project(tmp_path):
    shutil.copytree(MODELS / "tiny_mlp", tmp_path / "shop/models/ranker")
    (tmp_path / "shop/tests").mkdir()
    (tmp_path / "shop/pyproject.toml").write_text(
        f'[tool.pytest.ini_options]\ntestpaths = ["tests"]\naddopts = "-p tazza_bench.plugin"\n{RANKER}'
    )
    return tmp_path / "shop"


def names(text, tmp_path, size="pr"):
    (tmp_path / "pyproject.toml").write_bytes(text.encode())
    return [case.case_name for case in tracked.cases(tmp_path / "pyproject.toml", size)]


def test_a_cases_name_holds_everything_that_decides_its_work(tmp_path):
    text = f"""\ufeff{RANKER}{RANKER}
        [[tool.tazza.models]]
        path = 'text\\encoder.onnx'
        batch-size = 8
        shapes = {{ ids = ["N", 128], "mask:0" = ["N", 128] }}
        net_type = "dag"
        num_workers = 3
        size = "nightly"
        [[tool.tazza.models]]
        path = "resnet50"
        size = "smoke"
    """
    assert names(text, tmp_path) == ["models/ranker-n1", "models/ranker-n4"]
    assert names(text, tmp_path, "nightly")[2:] == ["text/encoder.onnx-n8-ids=Nx128,mask:0=Nx128-pool-workers3"]
    assert names(text, tmp_path, "smoke") == ["./resnet50-n1"]
    assert names("[tool.other]", tmp_path) == []


def test_a_model_is_another_case_on_each_runtime(tmp_path):
    entries = (
        f'[[tool.tazza.models]]\npath = "m.onnx"\nruntime = "{x}"\n' for x in ("tazza", "onnxruntime", "openvino")
    )
    text = "".join(entries) + 'tolerance = "20%"\nnet_type = "pool"'
    assert names(text, tmp_path) == ["m.onnx-n1", "m.onnx-n1-onnxruntime", "m.onnx-n1-openvino"]
    assert tracked.cases(tmp_path / "pyproject.toml", "pr")[-1].tolerance == 0.2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tool.tazza.models]\npath = 'a'", "in double brackets"),
        ("[[tool.tazza.model]]\npath = 'a'", "did you mean models"),
        ("[[tool.tazza.models]]", "model 1 of .* path must be like"),
        (RANKER + RANKER + "batchsize = 1", "model 2 of .* did you mean batch_size"),
        (RANKER.replace("[1, 4]", '"4"'), "batch_size must be like"),
        (RANKER.replace("[1, 4]", "[true]"), "batch_size must be like"),
        (RANKER.replace("[1, 4]", "0"), ": batch_size must be between 1 and"),
        (RANKER.replace("[1, 4]", str(list(range(1, 1002)))), "the limit is 1,000"),
        (RANKER + "shapes = { x = [-1, 3] }", "shapes must be like"),
        (RANKER + "size = 'all'", "size must be like"),
        (RANKER + "net_type = 'fast'", "choose from serial"),
        (RANKER + "runtime = 'ort'", 'runtime must be like "tazza", "onnxruntime" or'),
        (RANKER + "=", "not TOML"),
    ],
    ids=range(13),
)
def test_a_slip_is_named(text, message, tmp_path):
    with pytest.raises(BadInput, match=message):
        names(text, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "folder"), [("pytest --benchmark-only", "."), ("tazza_bench suite -k ranker", "tests")]
)
def test_the_suite_times_them_and_names_a_missing_file(command, folder, project, tmp_path):
    with (project / "pyproject.toml").open("a") as file:
        file.write('[[tool.tazza.models]]\npath = "old_ranker.onnx"\n')
    options = "--backend=reference", "--benchmark-max-time=0.01", f"--benchmark-json={tmp_path / 'saved.json'}"
    child = python("-m", *command.split(), *options, cwd=project / folder)
    saved = json.loads((tmp_path / "saved.json").read_text())["benchmarks"]
    assert [each["name"] for each in saved] == [f"test_inference[models/ranker-n{n}]" for n in (1, 4)]
    assert "pyproject.toml::test_inference[old_ranker.onnx-n1]" in child.stdout
    assert "old_ranker.onnx does not exist" in child.stdout
    assert "1 failed, 2 passed" in child.stdout


@pytest.mark.slow
def test_after_init_pytest_needs_no_settings_and_unit_tests_never_meet_tazza(project, monkeypatch):
    (project / "pyproject.toml").write_text(RANKER.replace("[1, 4]", "4"))
    (project / "conftest.py").write_text("def pytest_addoption(parser): parser.addoption('--device')")
    (project / "tests/test_unit.py").write_text("import sys\ndef test(): assert 'tazza_bench' not in sys.modules")
    subprocess.run(["git", "init", "-q", project], check=True)
    monkeypatch.chdir(project)
    assert main(["init", "--source=git+https://example.com/tazza"]) == 0

    def run(*words):
        return python(
            "-m", "pytest", "--benchmark-max-time=0.01", *words, cwd=project, TAZZA_BACKEND="reference"
        ).stdout

    assert "1 passed" in run("tests")
    assert "1 passed, 1 skipped" in run("--benchmark-only")
    shown = run("benchmarks", "--size=nightly", "--device=tpu", "-v")
    assert "pyproject.toml::test_inference[models/ranker-n4] PASSED" in shown
    assert "--device belongs to another plugin" in shown


def test_list_shows_them(project, monkeypatch, capsys):
    monkeypatch.chdir(project / "models")
    assert main(["list", "inference"]) == 0
    assert "    models/ranker-n4\n" in capsys.readouterr().out


def test_asv_times_the_measured_commits_file_and_skips_a_commit_without_it(project, tmp_path, monkeypatch):
    def track():
        return asv.benchmarks("history.pr")["inference"]().track_seconds("models/ranker-n4")

    monkeypatch.setattr(timing.Budget.__new__, "__defaults__", (0.01, 5, 1e-3))
    monkeypatch.setenv("ASV_CONF_DIR", str(project))
    monkeypatch.setenv("ASV_ENV_DIR", str(tmp_path / "environment"))
    assert len(track()["samples"]) >= 5
    (tmp_path / "environment/project").mkdir(parents=True)
    assert math.isnan(track())
    shutil.move(project / "models", tmp_path / "environment/project")
    assert len(track()["samples"]) >= 5


def test_asvs_own_folder_lists_them_once(project):
    assert asv.scenarios("pr", "pr", project)["inference"].params[0][-2:] == ["models/ranker-n1", "models/ranker-n4"]
    assert "models/ranker-n1" not in asv.scenarios("nightly", "nightly", project)["inference"].params[0]
