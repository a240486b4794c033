"""The Python that runs a side's benchmarks."""

import importlib.metadata
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tazza_gate.checkout import interpreter, prepare
from tazza_gate.result import Origin
from tazza_gate.system.errors import BadInput
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch


def test_the_plugin_that_fails_with_its_pytest_is_named_and_not_passed_over(checkouts, toy, monkeypatch):
    for metadata, old, new in [("pytest-9.0", "9.0", "9.2.0"), ("pytest_benchmark-5.3.1", "5.3.1", "5.3.0")]:
        file = checkouts.site / f"{metadata}.dist-info/METADATA"
        file.write_text(file.read_text().replace(old, new))
    monkeypatch.setenv("VIRTUAL_ENV", str(checkouts.prefix))
    with pytest.raises(BadInput, match=r"pytest-benchmark 5.3.0, .* pytest 9.2.0; .*'pytest-benchmark>=5.3.1'"):
        interpreter.choose(None, toy.root, Scratch(toy.outside))


@pytest.mark.slow
def test_a_python_that_is_too_old_for_tazzas_pip_runs_the_one_that_came_with_it(checkouts, toy, monkeypatch):
    python = interpreter.choose(str(checkouts.prefix), toy.root, Scratch(toy.outside))
    if not python.facts.pip_wheels:
        pytest.skip("this Python came without pip")
    monkeypatch.setattr(importlib.metadata, "metadata", lambda _: {"Requires-Python": ">=4"})
    assert "/ensurepip/" in subprocess.check_output([*python.pip, "--version"], text=True)


@pytest.mark.slow
def test_scenarios_of_either_side_pass_over_an_environment_that_cannot_have_tazza(checkouts, toy, monkeypatch):
    shutil.rmtree(checkouts.site / "pytest_benchmark-5.3.1.dist-info")
    monkeypatch.setenv("VIRTUAL_ENV", str(checkouts.prefix))
    commits = {"base": toy.commit({"test_a.py": ""}), "head": toy.commit({"test_b.py": "from tazza_bench import api"})}
    repository, scratch = Repository(toy.root), Scratch(toy.outside)
    base, head = (prepare.export(x, Origin(x, commits[x]), None, toy.root, repository, scratch) for x in commits)
    prepare.require_pytest(base, None, [base])
    assert base.python.prefix == checkouts.prefix.resolve()
    prepare.require_pytest(base, None, [base, head])
    assert str(base.python.program) == sys.executable
    assert "(which lacks pytest-benchmark)" in base.python.notice


@pytest.fixture
def choose(tmp_path, monkeypatch):
    """Chooses among environments that are described by their pytest's version, or None. The project is `tmp_path`."""

    def choose(environments, variables, **options):
        def describe(given, _):
            version = "9.0" if given == sys.executable else environments[Path(given).name]
            if version == "broken":
                raise BadInput("there is no Python")
            markers = {"python_version": "3.12"}
            facts = interpreter.Facts("", "", "", (), (), (), markers, {"pytest": version} if version else {})
            return interpreter.Interpreter(Path(given), facts, Path(given), ())

        for name in environments:
            (tmp_path / name).mkdir()
            (tmp_path / name / "pyvenv.cfg").touch()
        for name in ("VIRTUAL_ENV", "CONDA_PREFIX", "CONDA_DEFAULT_ENV"):
            monkeypatch.setenv(name, variables.get(name, "").replace("~", str(tmp_path)))
        monkeypatch.setattr(interpreter, "describe", describe)
        python = interpreter.choose(None, tmp_path, None, **options)
        others = python.notice and python.notice.partition(", not ")[2].partition(";")[0].replace(f"{tmp_path}/", "")
        return "own" if str(python.program) == sys.executable else python.program.name, others

    return choose


ACTIVE, CONDA = {"VIRTUAL_ENV": "~/active"}, {"CONDA_PREFIX": "~/conda"}


@pytest.mark.parametrize(
    ("environments", "variables", "chosen", "named"),
    [
        ({}, {}, "own", None),
        ({".venv": "7.0"}, {}, ".venv", None),
        ({".venv": "7.0"}, {"VIRTUAL_ENV": "~/.venv"}, ".venv", None),
        ({"active": "8.0", ".venv": "8.0"}, ACTIVE, "active", ".venv"),
        ({"active": None, ".venv": "8.0"}, ACTIVE, ".venv", "active (which lacks pytest)"),
        ({".venv": "broken"}, {}, "own", ".venv (which has no working Python)"),
        ({"venv": "8.0"}, {}, "own", "venv"),
        ({"conda": "8.0"}, CONDA, "conda", None),
        ({"conda": "8.0"}, {**CONDA, "CONDA_DEFAULT_ENV": "base"}, "own", None),
    ],
)
def test_every_environment_that_the_user_may_have_meant_is_measured_or_named(
    choose, environments, variables, chosen, named
):
    assert choose(environments, variables) == (chosen, named)


def test_an_old_pytest_is_refused_and_not_passed_over(choose):
    with pytest.raises(BadInput, match=r"has pytest 6\.2, which is too old"):
        choose({".venv": "6.2"}, {})


def test_a_suite_that_is_not_pytests_needs_none(choose):
    assert choose({".venv": None}, {}, needs_pytest=False) == (".venv", None)


def test_pytests_own_repository_brings_its_pytest(choose, tmp_path):
    (tmp_path / "src/_pytest").mkdir(parents=True)
    assert choose({".venv": None}, {}) == (".venv", None)
