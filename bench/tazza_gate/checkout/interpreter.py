"""The Python that runs a side's benchmarks. It needs pytest-benchmark, and nothing of tazza."""

import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from tazza_gate.system.errors import BadInput
from tazza_gate.system.scratch import Scratch

ANSWER_SECONDS = 60
OLDEST_PYTHON, OLDEST_PYTEST = (3, 8), 7

INQUIRY = """
import json, platform, sys
facts = {"version": platform.python_version(), "path": sys.path[1:], "prefix": sys.prefix, "packages": {}}
for name in ("pip", "pytest", "pytest-benchmark"):
    try:
        from importlib.metadata import version
        facts["packages"][name] = version(name)
    except ImportError:
        pass
with open(sys.argv[1], "w") as file:
    json.dump(facts, file)
"""


@dataclass(frozen=True)
class Interpreter:
    program: Path
    version: str
    prefix: Path
    search_path: tuple[Path, ...]
    has_pip: bool
    instead_of: str | None = None  # an environment that would have been chosen, could it run benchmarks


def choose(given: str | None, project: Path, scratch: Scratch) -> Interpreter:
    """Without a choice: the active environment, the project's .venv or tazza's own, whichever can run benchmarks."""
    if given is not None:
        return _inquire(given, scratch)
    unfit = None
    for environment in (os.environ.get("VIRTUAL_ENV"), project / ".venv"):
        if environment and os.path.isdir(environment):
            try:
                return replace(_inquire(str(environment), scratch), instead_of=unfit)
            except BadInput:
                unfit = unfit or str(environment)
    return replace(_inquire(sys.executable, scratch), instead_of=unfit)


def _inquire(given: str, scratch: Scratch) -> Interpreter:
    found = shutil.which(os.path.join(given, "bin", "python") if os.path.isdir(given) else given)
    if not found:
        raise BadInput(f"there is no Python at {given!r}; name an interpreter or a virtual environment")
    program = Path(found).absolute()  # not resolved: a virtual environment's python is a link out of it
    with tempfile.NamedTemporaryFile(dir=scratch.folder) as answer:
        try:
            script = [str(program), "-c", INQUIRY, answer.name]
            scratch.run(script, ANSWER_SECONDS, cwd=scratch.folder, variables={"PYTHONPATH": _python_path()})
            facts = json.load(answer)
        except (OSError, ValueError):
            raise BadInput(f"{given} did not answer as a Python does; name a working interpreter") from None
    packages = facts["packages"]
    if tuple(map(int, facts["version"].split(".")[:2])) < OLDEST_PYTHON:
        raise BadInput(f"{given} is Python {facts['version']}, and the gate measures only 3.8 or newer")
    if "pytest-benchmark" not in packages or int(packages.get("pytest", "0").split(".")[0]) < OLDEST_PYTEST:
        fix = f"run: {program} -m pip install 'pytest>={OLDEST_PYTEST}' pytest-benchmark"
        raise BadInput(f"{given} lacks pytest-benchmark or a recent pytest; {fix}")
    search_path = tuple(Path(each).resolve() for each in facts["path"])
    return Interpreter(program, facts["version"], Path(facts["prefix"]).resolve(), search_path, "pip" in packages)


def _python_path() -> str:
    return os.pathsep.join(map(os.path.abspath, user_paths()))


def user_paths() -> list[Path]:
    return [Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
