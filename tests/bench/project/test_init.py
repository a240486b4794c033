"""`tazza init`, in repositories of several kinds."""

import importlib.metadata
import json
import shlex
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml
from packaging.requirements import Requirement
from setuptools.discovery import FlatLayoutPackageFinder

from support.processes import ROOT
from tazza_bench.cli import main
from tazza_bench.project import declared
from tazza_bench.project.init import files, measured
from tazza_gate import settings as gate_settings
from tazza_gate.nightly.project import load

ADDRESS = "git+https://example.com/us/tazza@abc"
PACKAGE = '[build-system]\nrequires = []\n[project]\nname = "shop"\n'
PLAIN = "def test_sort(benchmark): benchmark(sorted, [])"
MARKED = "import pytest\n@pytest.mark.benchmark\ndef test_sort(): sorted([])"
SCENARIO = "from tazza_bench.api import scenario"
TIMED = "def time_it(): ..."
GATE_FILES = {files.SOURCE, "pyproject.toml", *(f".github/workflows/{name}" for name in files.GATE_WORKFLOWS)}
NIGHTLY_FILES = {f".github/workflows/{name}" for name in files.NIGHTLY_WORKFLOWS}


@pytest.fixture
def root(tmp_path, monkeypatch):
    subprocess.run(["git", "init", "-q", tmp_path / "shop"], check=True)
    monkeypatch.chdir(tmp_path / "shop")
    return tmp_path / "shop"


@pytest.fixture
def init(root, capsys):
    def run(existing=(), source=ADDRESS, flags=()):
        for name, text in dict(existing).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text)
        code = main(["init", *flags, *([] if source is None else ["--source", source])])
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    return run


def contents(root):
    found = (each for each in root.rglob("*") if each.is_file() and ".git" not in each.parts)
    return {each.relative_to(root).as_posix(): each.read_text() for each in found}


def step(root, workflow, name):
    jobs = yaml.safe_load((root / ".github/workflows" / workflow).read_text())["jobs"]
    return next(each for job in jobs.values() for each in job["steps"] if each.get("name") == name)


def test_an_empty_repository_gets_a_working_setup_and_a_second_run_changes_nothing(root, init, monkeypatch):
    first, written = init(), contents(root)
    assert (first.code, first.err) == (0, "")
    assert {line[7:] for line in first.out.splitlines() if line.startswith("wrote ")} == set(written)
    second = init(source=None)
    assert (contents(root), second.err) == (written, "")
    assert {line[7:] for line in second.out.splitlines() if line.startswith("left ")} == set(written)
    assert gate_settings.read(root / "pyproject.toml", "it").pytest_args == ("benchmarks",)
    assert load(root, None).results_dir == root / ".asv/results"
    manual = (ROOT / "docs/reference/github.md").read_text()
    assert [name for name in written if name.rpartition("/")[2] not in manual] == []
    monkeypatch.setattr(declared, "RUN_SECONDS", 0.01)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert main(["run", "starter"]) == 0


def test_nothing_is_overwritten(root, init):
    own = {"pyproject.toml": PACKAGE, ".github/workflows/nightly.yml": "name: Ours", "tests/test_my a.py": PLAIN}
    (root / "asv.conf.json").symlink_to("nowhere")
    done = init(own | {"benchmarks/test_own.py": SCENARIO})
    assert contents(root).items() >= own.items()
    assert not (root / "nowhere").exists()
    assert "benchmarks/test_starter.py" not in contents(root)
    assert "nightly.yml is not tazza's" in done.err
    assert "tazza gate -- benchmarks tests" in done.out
    assert "had no effect" in init(source=ADDRESS + "d").err


@pytest.mark.parametrize(
    ("name", "text", "advice"),
    [
        ("benchmarks/conftest.py", "", 'import_plugin("tazza_bench.plugin")'),
        ("tests/conftest.py", "parser.addoption(\n '-D', '--device')", "tests/conftest.py adds the option --device"),
        ("tests/test_a.py", "from conftest import helper", "tests/test_a.py imports `conftest`"),
    ],
)
def test_the_plugin_is_not_set_up_where_it_would_break_the_projects_tests(root, init, name, text, advice):
    assert advice in init({name: text}).err
    assert not contents(root).get("benchmarks/conftest.py")


def test_a_project_in_a_subfolder_is_told_what_works_there(root, init, monkeypatch):
    (root / "lib").mkdir()
    monkeypatch.chdir(root / "lib")
    done = init({"lib/pyproject.toml": PACKAGE})
    assert (done.code, list(contents(root))) == (2, ["lib/pyproject.toml"])
    assert "`working-directory: lib`" in done.err


def installs(root, workflow="performance.yml"):
    lines = step(root, workflow, "Install the measured environment")["run"].splitlines()[2:-1]
    return [" ".join(shlex.split(line.removeprefix(measured.PIP))) for line in lines if line[0] != "#"]


def installs_at_night(root):
    return installs(root, "nightly-runner.yml")


def selected(root):
    return step(root, "performance.yml", "Run the gate")["env"]["INPUT_PYTEST_ARGS"]


@pytest.mark.parametrize(
    ("existing", "paths", "installed"),
    [
        ({"bench/test_a.py": PLAIN}, "bench", ["pytest pytest-benchmark"]),
        ({"tests/perf/test_a.py": f"{PLAIN}\n{MARKED}"}, "tests/perf", ["pytest pytest-codspeed"]),
        ({"bench/speed.py": "def test_a(codspeed_benchmark): ..."}, "bench/speed.py", ["pytest pytest-codspeed"]),
        (
            {
                "pytest.ini": "[pytest]\ntestpaths = tests/\npython_files = check_*.py\npython_functions = check_*",
                "tests/conftest.py": "@pytest.fixture\ndef timed(benchmark): ...",
                "tests/check_a.py": "def check_a(timed): ...",
                "tools/bench.py": "def run(benchmark): ...",
                "requirements/dev.txt": "-r test.txt\nruff",
                "requirements/test.txt": "pytest\npytest_codspeed==3",
            },
            "",
            ["-r requirements/test.txt"],
        ),
        (
            {
                "pyproject.toml": PACKAGE + 'optional-dependencies = {fast = ["orjson"], docs = ["furo"]}\n'
                '[dependency-groups]\ntests = ["pytest", {include-group = "speed"}]\nlint = ["ruff", "NumPy"]\n'
                'speed = [{include-group = "tests"}, "pytest-codspeed"]\n'
                '[tool.pytest.ini_options]\ntestpaths = "tests"',
                "speed/test_a.py": f"import numpy, shop.fast\n{MARKED}",
            },
            "speed",
            ["--upgrade pip", "--group tests numpy", ".[fast]"],
        ),
    ],
    ids=range(5),
)
def test_a_pytest_suite_gets_the_gate_and_the_nightly_with_what_it_needs(root, init, existing, paths, installed):
    done = init(existing)
    assert (done.code, done.err) == (0, "")
    assert contents(root).keys() == GATE_FILES | NIGHTLY_FILES | {files.ASV, ".asv/.gitignore", *existing}
    assert (selected(root), installs(root), installs_at_night(root)) == (paths, installed, installed)
    project = load(root, None)
    assert ([each.name for each in project.environments], "tazza nightly\n" in done.out) == (["tazza"], True)
    assert project.settings.pytest_args == (paths or "tests",)
    if "pyproject.toml" in existing:
        assert f"tazza gate -- {paths}\n" in done.out
    else:
        assert gate_settings.read(root / "pyproject.toml", "it").pytest_args == (paths or "tests",)


def test_an_asv_suite_gets_a_nightly_on_its_own_configuration(root, init):
    config = '{"version": 1, "repo": "..", "environment_type": "virtualenv", // a comment\n'
    config += '"matrix": {"req": {"numpy": ["2.1"], "six": [], "old": [null]}}}'
    existing = {"speed/asv.conf.json": config, "speed/benchmarks/a.py": TIMED}
    done = init(existing)
    assert (done.code, done.err) == (0, "")
    assert contents(root).keys() == GATE_FILES | NIGHTLY_FILES | existing.keys()
    assert "measured" not in contents(root)[".github/workflows/nightly-runner.yml"].partition("Verify the runner")[0]
    assert (selected(root), installs(root)) == ("", ["numpy==2.1 six"])
    assert "tazza nightly --config speed/asv.conf.json\n" in done.out
    results = load(root, root / "speed/asv.conf.json").results_dir.relative_to(root)
    assert shlex.split(step(root, "nightly-runner.yml", "Fetch the results")["run"])[-2] == str(results)


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ({"benchmark_dir": "benchmarks", "html_dir": "a b"}, "plain paths"),
        ({"repo": "https://example.com/other.git"}, "not this repository"),
        ({"branches": ["gone"]}, "no branch gone"),
        ({"results_dir": "../results"}, "inside the repository"),
    ],
)
def test_a_mixed_suite_is_gated_whole_and_gets_no_nightly_that_would_fail(root, init, config, reason):
    config = {"repo": ".", "environment_type": "virtualenv"} | config
    existing = {"asv.conf.json": json.dumps(config), "benchmarks/a.py": TIMED, "tests/test_a.py": PLAIN}
    done = init(existing)
    assert contents(root).keys() == GATE_FILES | existing.keys()
    assert (selected(root), reason in done.err, "tazza nightly" in done.out) == ("benchmarks tests", True, False)


@pytest.mark.parametrize("config", [{"environment_type": "conda"}, {"environment_type": None}, {"pythons": ["2.7"]}])
def test_where_asv_can_make_no_environment_the_nightly_installs_the_gates(root, init, config):
    config = {"repo": ".", "environment_type": "virtualenv", "matrix": {"pip+six": []}} | config
    done = init({"asv.conf.json": json.dumps(config), "benchmarks/a.py": TIMED})
    assert (done.err, installs_at_night(root)) == ("", ["six"])


def test_an_older_asv_setup_without_benchmarks_keeps_its_folder_to_itself(root, init):
    done = init({"asv.conf.json": "{}", "benchmarks/__init__.py": ""})
    assert [name for name in contents(root) if name.startswith("benchmarks")] == ["benchmarks/__init__.py"]
    assert "benchmark/test_starter.py" in contents(root)
    assert FlatLayoutPackageFinder.find(str(root)) == []
    assert (init(flags=["--pages"]).code, list(root.glob(".github/workflows/nightly*"))) == (2, [])
    assert "no nightly was set up" in done.err


def test_benchmarks_that_an_earlier_setup_leaves_out_are_named(root, init):
    init({"bench/test_a.py": PLAIN})
    done = init({"benchmarks/test_b.py": SCENARIO})
    assert "pyproject.toml leaves out benchmarks/test_b.py" in done.err
    assert "performance.yml leaves out benchmarks;" in done.err


@pytest.mark.parametrize(
    ("existing", "installed"),
    [
        ({"pyproject.toml": PACKAGE}, ["."]),
        ({"requirements.txt": "numpy"}, ["-r", "requirements.txt"]),
        ({"pyproject.toml": "[project]\ndependencies = [\"a>=1; os_name == 'b'\"]"}, ["a>=1; os_name == 'b'"]),
    ],
)
def test_both_environments_get_the_project(root, init, existing, installed):
    init(existing | {"perf #1/test_a.py": PLAIN, "benchmarks/test_b.py": SCENARIO})
    its_needs, *own, tazza = installs(root)
    assert (tazza, own) == (f"--no-deps -r {files.SOURCE}", ["pytest pytest-benchmark", " ".join(installed)])
    assert {Requirement(each).name for each in its_needs.split()} == measured.FOR_SCENARIOS
    assert installs_at_night(root) == installs(root)
    selection = step(root, "performance.yml", "Run the gate")["env"]["INPUT_PYTEST_ARGS"]
    nightly = step(root, "nightly-runner.yml", "Measure and judge")["run"]
    assert shlex.split(selection) == shlex.split(nightly)[-2:] == ["benchmarks", "perf #1"]


@pytest.mark.parametrize(
    ("noted", "url", "is_local"),
    [
        ({"url": "https://example.com/us/tazza", "vcs_info": {"vcs": "git", "commit_id": "abc"}}, ADDRESS, False),
        (
            {"url": "https://example.com/tazza-1-py3-none-any.whl"},
            "https://example.com/tazza-1-py3-none-any.whl",
            False,
        ),
        ({"url": "file:///my%20tazza", "dir_info": {}}, "file:///my%20tazza", True),
        ({"url": "file:///tazza", "vcs_info": {"vcs": "git", "commit_id": "abc"}}, "git+file:///tazza@abc", True),
        (None, None, False),
    ],
)
def test_the_source_is_where_tazza_came_from(root, init, monkeypatch, noted, url, is_local):
    record = SimpleNamespace(read_text=lambda name: noted and json.dumps(noted), requires=[])
    monkeypatch.setattr(importlib.metadata, "distribution", lambda name: record)
    done = init(source=None)
    assert ("names a path on this machine" in done.err) == is_local
    if url:
        assert Requirement(contents(root)[files.SOURCE].splitlines()[-1]).url == url
        assert [name for name, text in contents(root).items() if url in text] == [files.SOURCE]
    else:
        assert (done.code, contents(root), "give --source" in done.err) == (2, {}, True)


def test_a_wheel_in_the_repository_is_named_from_its_top(root, init):
    assert init({".github/tazza.whl": "", "pyproject.toml": PACKAGE}, str(root / ".github/tazza.whl")).err == ""
    assert contents(root)[files.SOURCE].endswith("\n./.github/tazza.whl[asv,onnx]\n")
    assert FlatLayoutPackageFinder.find(str(root)) == []
    assert "may take vendor/ for a package" in init({"vendor/tazza.whl": ""}, "vendor/tazza.whl").err
    assert FlatLayoutPackageFinder.find(str(root)) == ["vendor"]


def test_a_folder_that_an_earlier_setup_chose_is_kept(root, init):
    init({"asv.conf.json": "{}", "benchmarks/a.py": TIMED, "perf/test_a.py": SCENARIO})
    assert ("perf/conftest.py" in contents(root), (root / "benchmark").exists()) == (True, False)


def test_pages_are_published_only_when_asked_for(root, init):
    done, before = init(), contents(root)
    assert ([text for text in before.values() if "pages" in text.lower()], "--pages" in done.out) == ([], True)
    assert "replace this repository's whole Pages site" in init(flags=["--pages"]).err
    assert contents(root).keys() - before.keys() == {".github/workflows/nightly-pages.yml"}
    old = {".github/workflows/nightly-runner.yml": "# tazza\n- uses: actions/deploy-pages@v5"}
    assert "delete nightly.yml and nightly-runner.yml" in init(old).err


def test_a_project_with_uvs_lock_is_installed_from_it(root, init):
    project = PACKAGE + '[dependency-groups]\nbench = ["pytest-benchmark"]\ndev = ["ruff"]'
    init({"pyproject.toml": project, "uv.lock": "", "bench/test_a.py": PLAIN})
    *_, sync = installs(root)
    assert ("/uv sync --quiet --locked" in sync, sync.endswith(" --group=bench")) == (True, True)


@pytest.mark.parametrize(
    ("existing", "needs_numba"),
    [
        ({"benchmarks/test_a.py": f"{SCENARIO}\nimport torch"}, False),
        ({"benchmarks/test_a.py": f"{SCENARIO}\ndef net(workspace): ..."}, True),
        ({"benchmarks/test_a.py": f"{SCENARIO}\nfrom tazza.nn import Model"}, True),
        ({"pyproject.toml": '[[tool.tazza.models]]\npath = "a.onnx"'}, True),
        ({"pyproject.toml": '[[tool.tazza.models]]\npath = "a.onnx"\nruntime = "openvino"'}, False),
    ],
)
def test_numba_is_installed_only_for_the_engine(root, init, existing, needs_numba):
    init(existing)
    assert ("numba" in " ".join(installs(root))) == needs_numba
    assert ("openvino" in installs(root)) == ("openvino" in str(existing))


# It hides every package but those that the workflow installs, and those that they need.
ONLY_INSTALLED = """
import importlib.metadata as metadata, sys
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
names = sys.argv[1].split()
for name in names:
    wanted = (each for each in map(Requirement, metadata.requires(name) or ()))
    names += [canonicalize_name(each.name) for each in wanted if not each.marker or each.marker.evaluate({"extra": ""})]
for module, owners in metadata.packages_distributions().items():
    if {*names, "tazza"}.isdisjoint(map(canonicalize_name, owners)):
        sys.modules[module] = None
import pytest
sys.exit(pytest.main(["-p", "pytest_benchmark.plugin", "--benchmark-only", "--benchmark-max-time=0.01", *sys.argv[2:]]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["-p", "tazza_bench.plugin"]])
def test_a_scenario_runs_with_only_what_the_workflow_installs(root, init, monkeypatch, flags):
    init()
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # or an inner pytest would time nothing
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    command = [sys.executable, "-c", ONLY_INSTALLED, " ".join(measured.FOR_SCENARIOS), "benchmarks", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, "2 passed" in done.stdout) == (0, True), done.stdout + done.stderr


@pytest.mark.parametrize(
    ("existing", "source", "message"),
    [
        ({}, "tazza", "neither an address nor a file"),
        ({"tazza/notes.txt": ""}, "tazza", "neither a wheel nor a project"),
        ({}, "https://example.com/a\n--index-url=b", "pip cannot install from that"),
        ({}, "https://[example.com/a", "pip cannot install from that"),
        ({}, "git+https://me:secret@example.com/tazza", "a password or a token"),
        ({}, "git+https://secret@example.com/tazza", "a password or a token"),
        ({"pyproject.toml": "="}, ADDRESS, "not TOML"),
        ({"asv.conf.json": "{"}, ADDRESS, "asv.conf.json: it cannot be read"),
        ({"benchmarks": ""}, ADDRESS, "move what is in its way"),
    ],
)
def test_bad_input_writes_nothing(root, init, existing, source, message):
    done = init(existing, source)
    assert (done.code, contents(root)) == (2, existing)
    assert message in done.err
    assert "secret" not in done.err


def test_tazzas_own_workflows_are_the_templates():
    paths = ["bench/tazza_bench", "pyproject.toml"]
    for name, text in files.workflows("3.12", [f"{measured.PIP} '.[onnx]'"], paths, pages=True).items():
        assert (ROOT / name).read_text() == text, f"make {name} the same as its template"
