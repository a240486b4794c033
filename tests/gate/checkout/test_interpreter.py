"""The Python that runs a side's benchmarks."""

import importlib.metadata
import subprocess

import pytest

from tazza_gate.checkout import interpreter
from tazza_gate.system.errors import BadInput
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
