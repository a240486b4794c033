"""What verifies a GPU machine: the kit, and the nightly's choice of torch. None of this needs a GPU."""

import json
import runpy
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
build, run = (SimpleNamespace(**runpy.run_path(ROOT / f"tests/gpu/kit/{name}.py")) for name in ("build", "run"))


def test_the_kit_brings_every_dependency_that_it_does_not_assume():
    brought, needed = ({Requirement(x).name for x in each} for each in (build.requirements(), PROJECT["dependencies"]))
    assert needed - brought == build.ASSUMED
    assert {"pip", "pytest", "hatchling"} <= brought


@pytest.mark.slow
def test_a_stage_goes_on_after_a_failure_and_ends_in_time(tmp_path):
    lines = {"failing": "false", "missing": "no-such-program", "good": "echo seen", "hung": "sleep 60", "late": "true"}
    commands = [run.Command(name, line, folder=tmp_path) for name, line in lines.items()]
    outcomes = list(run.run_stage(commands, tmp_path, tmp_path / "log", seconds=2))
    assert [(is_ok, line.partition(" (")[0]) for is_ok, line in outcomes] == [
        (False, "failing: FAILED: exit code 1, not 0"),
        (False, "missing: FAILED: exit code 127, not 0"),
        (True, "good: ok"),
        (False, "hung: ran out of time"),
        (False, "late: no time was left"),
    ]
    assert "$ echo seen\nseen\n" in (tmp_path / "log").read_text()


def test_the_gates_stage_edits_the_engine_and_puts_it_back(tmp_path):
    (file := tmp_path / "tazza/engine/tazza/backends/pytorch/calls.py").parent.mkdir(parents=True)
    file.write_text(original := (ROOT / file.relative_to(tmp_path / "tazza")).read_text())
    calls = [runpy.run_path(file)["Call"].__call__.__name__ for _ in run.Stages(tmp_path, "cuda").gate()]
    assert (calls, file.read_text()) == (["__call__", "<lambda>"], original)


def test_the_gpu_nightly_measures_the_torch_that_verified_the_runner():
    (pinned,) = json.loads((ROOT / "asv.gpu.conf.json").read_text())["matrix"]["req"]["torch"]
    assert f"torch=={pinned}" in PROJECT["optional-dependencies"]["dev"]
