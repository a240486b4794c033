"""The Python that runs a side's benchmarks. It needs pytest-benchmark, and nothing of tazza."""

import importlib.metadata
import json
import os
import shutil
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import msgspec
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from tazza_gate.system.errors import BadInput
from tazza_gate.system.scratch import Scratch

ANSWER_SECONDS = 60  # ample for a Python to start, even from a cold network disk
OLDEST_PYTHON = Version("3.8")  # the probe's syntax
OLDEST_PYTEST = 7  # the first whose nodes have a `path`

INQUIRY = """
import glob, json, os, platform, site, sys
library = os.path.dirname(os.__file__)
facts = {
    "executable": sys.executable,
    "prefix": sys.prefix,
    "library": os.path.basename(library),
    "pip_wheels": glob.glob(os.path.join(glob.escape(library), "ensurepip", "_bundled", "pip-*.whl")),
    "path": sys.path[1:],
    "sites": [each for each in sys.path if each in (*site.getsitepackages(), site.getusersitepackages())],
    "markers": {
        "implementation_name": sys.implementation.name,
        "implementation_version": "%d.%d.%d" % sys.implementation.version[:3],
        "platform_machine": platform.machine(),
        "platform_python_implementation": platform.python_implementation(),
        "python_full_version": platform.python_version(),
        "python_version": "%d.%d" % sys.version_info[:2],
    },
    "packages": {},
}
for name in ("pip", "pytest", "pytest-benchmark"):
    try:
        from importlib.metadata import version
        facts["packages"][name] = version(name)
    except ImportError:
        pass
with open(sys.argv[1], "w") as file:
    json.dump(facts, file)
"""


class Facts(msgspec.Struct, frozen=True):
    """What an interpreter says of itself."""

    executable: str  # behind any wrapper script
    prefix: str
    library: str  # the name of the standard library's folder, such as python3.12
    pip_wheels: tuple[str, ...]  # that came with it, for ensurepip
    path: tuple[str, ...]
    sites: tuple[str, ...]  # the folders of `path` whose .pth files it reads
    markers: dict[str, str]  # the values for a requirement's marker that may differ from tazza's own
    packages: dict[str, str]  # versions by name


@dataclass(frozen=True)
class Interpreter:
    program: Path
    facts: Facts
    prefix: Path  # this and the search path have their links resolved
    search_path: tuple[Path, ...]
    instead_of: str | None = None  # an environment that would have been chosen, could it run benchmarks

    @property
    def version(self) -> str:
        return self.facts.markers["python_full_version"]

    @property
    def pip(self) -> list[str]:
        """The command that installs for it: its own pip, or else tazza's.

        A new pip refuses an old Python, which then runs the one that came with it.
        """
        if "pip" in self.facts.packages:
            return [str(self.program), "-m", "pip"]
        supported = SpecifierSet(importlib.metadata.metadata("pip")["Requires-Python"])
        if self.facts.pip_wheels and self.facts.markers["python_version"] not in supported:
            return [str(self.program), os.path.join(self.facts.pip_wheels[0], "pip")]
        return [sys.executable, "-m", "pip", "--python", str(self.program)]


class BrokenPlugin(BadInput):
    """An environment is meant to run benchmarks, but cannot. To measure another in its place would mislead."""


def choose(given: str | None, project: Path, scratch: Scratch, needs_pytest: bool = True) -> Interpreter:
    """The given Python, or the first that can run benchmarks: the active one, the project's .venv, or tazza's own."""
    if given is not None:
        return _inquire(given, scratch, needs_pytest)
    unfit = None
    for environment in (os.environ.get("VIRTUAL_ENV"), project / ".venv"):
        if environment and os.path.isdir(environment):
            try:
                return replace(_inquire(str(environment), scratch, needs_pytest), instead_of=unfit)
            except BrokenPlugin:
                raise
            except BadInput:
                unfit = unfit or str(environment)
    return replace(_inquire(sys.executable, scratch, needs_pytest), instead_of=unfit)


def user_paths() -> list[Path]:
    """The folders on the user's PYTHONPATH."""
    return [Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]


def _inquire(given: str, scratch: Scratch, needs_pytest: bool) -> Interpreter:
    python = describe(given, scratch)
    _require_fit(given, python, needs_pytest)
    return python


def describe(given: str, scratch: Scratch) -> Interpreter:
    """Ask an interpreter, or a virtual environment's, about itself. It need not be able to run benchmarks."""
    found = shutil.which(os.path.join(given, "bin", "python") if os.path.isdir(given) else given)
    if not found:
        raise BadInput(f"there is no Python at {given!r}; name an interpreter or a virtual environment")
    program = Path(found).absolute()  # not resolved: a virtual environment's python is a link out of it
    variables = {"PYTHONPATH": os.pathsep.join(map(str, user_paths()))}
    with tempfile.NamedTemporaryFile(dir=scratch.folder) as answer:
        try:
            scratch.run([program, "-c", INQUIRY, answer.name], ANSWER_SECONDS, cwd=scratch.folder, variables=variables)
            facts = msgspec.convert(json.load(answer), Facts)
        except (OSError, ValueError, msgspec.ValidationError):
            raise BadInput(f"{given} did not answer as a Python does; name a working interpreter") from None
    return Interpreter(program, facts, Path(facts.prefix).resolve(), tuple(Path(each).resolve() for each in facts.path))


def _require_fit(given: str, python: Interpreter, needs_pytest: bool) -> None:
    """Refuse a Python that cannot run the probe."""
    if Version(python.facts.markers["python_version"]) < OLDEST_PYTHON:
        raise BadInput(f"{given} is Python {python.version}, and the gate measures only {OLDEST_PYTHON} or newer")
    if not needs_pytest:
        return
    pytest, plugin = (python.facts.packages.get(name) for name in ("pytest", "pytest-benchmark"))
    if not plugin or not pytest or Version(pytest).major < OLDEST_PYTEST:
        fix = f"run: {python.program} -m pip install 'pytest>={OLDEST_PYTEST}' pytest-benchmark"
        raise BadInput(f"{given} lacks pytest-benchmark or a recent pytest; {fix}")
    if Version(plugin) < Version("5.3.1") and Version(pytest).release >= (9, 2):  # it reads a node's private `_nodeid`
        fix = f"run: {python.program} -m pip install 'pytest-benchmark>=5.3.1'"
        raise BrokenPlugin(f"{given} has pytest-benchmark {plugin}, whose fixture fails with pytest {pytest}; {fix}")
