"""The suite under real pytest-benchmark and real asv, each in a child process."""

import json
import re
import shutil
import subprocess

import pytest

from support.processes import ROOT, python
from tazza_bench.scenarios import SCENARIOS

SMOKE = {f"test_{name}[{case.case_name}]" for name, kind in SCENARIOS.items() for case in kind.cases("smoke")}


def suite(*arguments, **options):
    return python("-m", "pytest", "--benchmark-only", "--size=smoke", "-p", "no:cacheprovider", *arguments, **options)


@pytest.mark.slow
def test_a_base_install_saves_and_shows_every_case(tmp_path):
    for extra in ("asv", "hypothesis", "mpmath", "onnx", "onnxruntime", "playwright", "torch", "yaml"):
        (tmp_path / f"{extra}.py").write_text("raise ModuleNotFoundError(__name__, name=__name__)")
    child = suite("--threads=2", f"--benchmark-json={tmp_path / 'saved.json'}", PYTHONPATH=tmp_path)
    saved = json.loads((tmp_path / "saved.json").read_text())["benchmarks"]
    assert child.returncode == 0
    assert "skipped" not in child.stdout
    assert {each["name"] for each in saved} == SMOKE
    for each in saved:
        info = each["extra_info"]
        assert each["options"].items() >= {"warmup": True, "max_time": 0.02, "min_time": 0.001}.items()
        assert each["group"] == info["scenario"]
        assert info["items_per_second"] == pytest.approx(info["items"] / each["stats"]["median"])
        assert info["threads"] == (1 if each["group"] == "net_construct" else 2)
        assert {"flops", "peak_bytes", "machine", "params", "revision"} <= set(info)
        assert re.search(rf"^  {re.escape(info['case'])} +[\d.]+ .?s .* {info['unit']}/s ", child.stdout, re.MULTILINE)
    assert re.findall(r"^(\w+) +median +IQR +throughput", child.stdout, re.MULTILINE) == list(SCENARIOS)


@pytest.mark.slow
def test_the_timing_of_a_wrong_result_is_neither_saved_nor_shown(tmp_path):
    (tmp_path / "fault.py").write_text("import tazza\ntazza.ops.embedding.Sinusoid.reference = lambda *_: 0\n")
    arguments = "-p", "fault", "-k", "embedding", "--backend=reference", f"--benchmark-json={tmp_path / 'saved.json'}"
    child = suite(*arguments, PYTHONPATH=tmp_path)
    saved = json.loads((tmp_path / "saved.json").read_text())["benchmarks"]
    assert child.returncode == 1
    assert {each["extra_info"]["params"]["implementation"] for each in saved} == {"table"}
    assert "\n  sinusoid" not in child.stdout


@pytest.mark.slow
@pytest.mark.parametrize("workers", ["0", "1"])
def test_the_first_run_says_once_that_it_compiles(tmp_path, workers):
    child = suite("-k", "table", "-n", workers, TAZZA_CACHE_DIR=tmp_path)
    assert len(list(tmp_path.glob("kernels/*/*.o"))) > 1
    assert (child.returncode, child.stdout.count("compiling"), child.stdout.count("\x1b")) == (0, 1, 0)


@pytest.mark.slow
def test_a_run_saved_by_either_command_gates_the_other(tmp_path):
    storage = "-k", "dispatch", f"--benchmark-storage={tmp_path}"
    gate = *storage, "--benchmark-compare", "--benchmark-compare-fail=median:50%"
    assert suite(*storage, "--benchmark-save=before").returncode == 0
    (path,) = tmp_path.rglob("*.json")
    saved = json.loads(path.read_text())
    for each in saved["benchmarks"]:
        each["stats"]["median"] = 1e-12
    older, coarser = (each["extra_info"] for each in saved["benchmarks"])
    del older["precision"]
    coarser["precision"] = "bfloat16"
    path.write_text(json.dumps(saved))
    child = python("-m", "tazza_bench", "suite", "--size=smoke", *gate, cwd=tmp_path)
    assert child.returncode == 1
    assert "Performance has regressed" in child.stderr
    assert [each["case"] in child.stderr for each in (older, coarser)] == [True, False]
    assert "Traceback" not in child.stderr
    assert "1 case(s) were saved with precision bfloat16, not float32, and were not compared" in child.stdout

    child = suite(*gate, "-k", "embedding and table")
    assert child.returncode == 1
    assert "2 of 2 cases are not in the saved run" in child.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("option", "message"),
    [("--benchmark-json=no/folder.json", "folder is missing"), ("--benchmark-max-time=nan", "must be finite")],
)
def test_an_option_that_would_fail_after_the_run_is_refused_before_it(option, message):
    child = suite(option)
    assert (child.returncode, child.stdout) == (pytest.ExitCode.USAGE_ERROR, "")
    assert message in child.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "code"), [(["-k", "dispatch"], 0), (["-k", "nothing"], 3), (["--backend=gpu"], 2)]
)
def test_tazza_suite_works_in_another_projects_folder(arguments, code, tmp_path):
    (tmp_path / "conftest.py").write_text("raise SystemExit('not ours')")
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --no-such-option")
    child = python("-m", "tazza_bench", "suite", "--size=smoke", *arguments, cwd=tmp_path)
    assert child.returncode == code
    assert ("operators/s" in child.stdout) == (code == 0)
    assert "Traceback" not in child.stderr
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.slow
@pytest.mark.network
def test_asv_runs_each_commits_own_engine_with_the_shipped_configuration(tmp_path):
    """The second commit breaks the engine and the work tree mends it, so only a true checkout of it can fail."""
    repository = tmp_path / "repository"
    for folder in ("engine", "bench"):
        shutil.copytree(ROOT / folder, repository / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "asv.conf.json", ".gitignore"):
        shutil.copy(ROOT / name, repository)

    def git(*arguments):
        settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
        return subprocess.check_output(["git", *settings, *arguments], cwd=repository, text=True).strip()

    def asv(*arguments):
        """asv keeps its machine file in the home folder, with no setting to move it."""
        private = f"asv.machine.MachineCollection.get_machine_file_path = lambda: {str(tmp_path / 'machine.json')!r}"
        code = f"import asv.machine, asv.main; {private}; asv.main.main()"
        return python("-c", code, *arguments, cwd=repository)

    git("init", "--quiet")
    git("add", ".")
    git("commit", "-qm", "Sound")
    source = repository / "engine/tazza/ops/elementwise.py"
    sound = source.read_text()
    source.write_text(sound.replace("return a + b", "return a - b"))
    git("commit", "-qam", "Broken")
    source.write_text(sound)

    assert asv("machine", "--yes").returncode == 0
    cases = r"^pr\.(dispatch\.track_seconds\('serial|embedding.*table-tiled)"
    child = asv("run", "ALL", "--record-samples", "--bench", cases)
    assert child.returncode == 2, child.stdout + child.stderr
    rows = {}
    for path in repository.glob(".asv/results/*/*-virtualenv-*.json"):
        stored = json.loads(path.read_text())
        for name, row in stored["results"].items():
            rows[stored["commit_hash"], name] = dict(zip(stored["result_columns"], row, strict=False))
    before, after = git("rev-parse", "HEAD~"), git("rev-parse", "HEAD")

    def first(commit, name, column="result"):
        """The cases that were asked for are their scenarios' first."""
        return (rows[commit, f"pr.{name}"][column] or [None])[0]

    assert first(after, "dispatch.track_seconds") is None
    for commit, scenario in ((before, "dispatch"), (before, "embedding"), (after, "embedding")):
        assert rows[commit, f"pr.{scenario}.track_seconds"]["version"] == "1"
        assert first(commit, f"{scenario}.track_seconds") > 0
        assert len(first(commit, f"{scenario}.track_seconds", "samples")) >= 5
    peaks = [first(commit, "embedding.track_peak_bytes") for commit in (before, after)]
    assert peaks[0] == peaks[1] >= 128 * 16 * 512 * 4  # the embeddings themselves
