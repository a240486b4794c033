"""A library that has lost a name which tazza relies on is refused, with the versions that have it."""

import functools
import importlib
import importlib.metadata
import re
import sys
import tomllib
from types import SimpleNamespace

import execnet
import pytest
from packaging.requirements import Requirement

from support.processes import ROOT, python
from tazza_bench import asv
from tazza_bench.asv_support import internals as asv_internals
from tazza_bench.core import libraries
from tazza_bench.pytest_support.internals import of_benchmark, of_pytest, of_xdist

LIBRARIES = [each for each in vars(libraries).values() if isinstance(each, libraries.Library)]


def refused(library, name):
    version = re.escape(importlib.metadata.version(library.name))
    message = f"^{library.name} {version} has no .*{name}.*pip install '{library.name}{library.supported}'$"
    return pytest.raises(library.error, match=message)


@pytest.mark.parametrize("library", LIBRARIES, ids=lambda library: library.name)
def test_the_oldest_supported_version_is_the_one_that_pip_is_asked_for(library):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = [
        *project["dependencies"],
        *project["optional-dependencies"]["asv"],
        *project["optional-dependencies"]["torch"],
    ]
    (asked,) = [each for each in map(Requirement, lines) if each.name == library.name]
    assert library.supported.partition(",")[0] in map(str, asked.specifier)


def test_a_patch_changes_nothing_unless_every_name_exists():
    owner = SimpleNamespace(present=1)
    with refused(libraries.PYTEST, "SimpleNamespace.absent"):
        libraries.PYTEST.patch(owner, present=2, absent=2)
    assert vars(owner) == {"present": 1}


@pytest.mark.parametrize(
    "path",
    [
        "session.BenchmarkSession.save_json",
        "session.BenchmarkSession.handle_loading",
        "storage.file.FileStorage.save",
        "storage.file.FileStorage._next_num",
        "storage.file.FileStorage",
        "utils.safe_dumps",
    ],
)
def test_pytest_benchmark_without(path, pytestconfig, monkeypatch):
    of_benchmark.require_supported(pytestconfig)
    monkeypatch.delattr(f"pytest_benchmark.{path}")
    with refused(of_benchmark.LIBRARY, path.rpartition(".")[2]):
        of_benchmark.require_supported(pytestconfig)


def test_a_wrong_result_that_could_not_be_withheld_is_an_error():
    with refused(of_benchmark.LIBRARY, "has_error"):
        of_benchmark.mark_failed(SimpleNamespace())


@pytest.mark.slow
def test_a_run_is_refused_before_its_first_test(tmp_path):
    (tmp_path / "conftest.py").write_text("import pytest_benchmark.session as s\ndel s.BenchmarkSession.save_json")
    (tmp_path / "test_a.py").write_text("def test(benchmark): open('ran', 'w')")
    child = python("-m", "pytest", "-p", "tazza_bench.plugin", "--backend=reference", cwd=tmp_path)
    assert (child.returncode, (tmp_path / "ran").exists()) == (pytest.ExitCode.USAGE_ERROR, False)
    assert "has no BenchmarkSession.save_json" in child.stderr
    assert "Traceback" not in child.stdout + child.stderr


def test_pytest_without_its_fixture_manager(pytestconfig, monkeypatch):
    assert of_pytest.has_session_started(pytestconfig.pluginmanager)
    assert not of_pytest.has_session_started(pytest.PytestPluginManager())
    monkeypatch.delattr("_pytest.fixtures.FixtureManager")
    with refused(of_pytest.LIBRARY, "FixtureManager"):
        of_pytest.has_session_started(pytestconfig.pluginmanager)


def test_pytest_that_would_show_other_lines_than_the_scenarios(monkeypatch):
    of_pytest.present_as(lambda: None, functools.cache(refused))
    monkeypatch.setattr("_pytest._code.getfslineno", id)
    with refused(of_pytest.LIBRARY, "place_as"):
        of_pytest.present_as(lambda: None, refused)


@pytest.mark.parametrize("option", of_xdist.OPTIONS)
def test_xdist_without_the_option(option, pytestconfig, monkeypatch):
    monkeypatch.delattr(pytestconfig.option, option)
    with refused(of_xdist.LIBRARY, option):
        of_xdist.options(pytestconfig)


def test_xdist_whose_addresses_take_no_variables():
    of_xdist.add_variables(address := execnet.XSpec("popen//env:A=own"), {"A": "run", "B": "run"})
    assert address.env == {"A": "own", "B": "run"}
    del address.env
    with refused(of_xdist.LIBRARY, "env"):
        of_xdist.add_variables(address, {})


def test_asv_without_its_command_to_run_a_benchmark(monkeypatch):
    monkeypatch.setitem(sys.modules, "__main__", script := importlib.import_module("asv.benchmark"))
    monkeypatch.setattr(sys, "argv", ["benchmark.py", "run"])
    assert asv_internals.is_timing()
    monkeypatch.delitem(script.commands, "run")
    with refused(libraries.ASV, "command run"):
        asv_internals.is_timing()


def test_asv_that_checks_commits_out_elsewhere(tmp_path, monkeypatch):
    for name, value in {"CONF_DIR": tmp_path, "ENV_DIR": tmp_path, "ENV_TYPE": "virtualenv"}.items():
        monkeypatch.setenv(f"ASV_{name}", str(value))
    with refused(libraries.ASV, "checkout"):
        asv.benchmarks("history.pr")


@pytest.mark.slow
def test_torch_without_a_private_operator_or_setting(monkeypatch):
    from tazza_bench.versus.peers.pytorch import internals

    monkeypatch.setitem(sys.modules, "torch._inductor.config", SimpleNamespace(patch=None))
    with refused(libraries.TORCH, "freezing"), internals.compiler_settings(True, 1):
        pass
    monkeypatch.delattr("torch._foreach_addcdiv_")
    with refused(libraries.TORCH, "_foreach_addcdiv_"):
        importlib.reload(internals)
