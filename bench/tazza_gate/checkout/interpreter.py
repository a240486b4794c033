"""The Python that runs a side's benchmarks. It needs what the suite itself needs, and nothing of tazza."""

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

from tazza_gate.probe.formats import OLDEST_PYTEST
from tazza_gate.system.errors import BadInput
from tazza_gate.system.scratch import Scratch

ANSWER_SECONDS = 60  # ample for a Python to start, even from a cold network disk
OLDEST_PYTHON = Version("3.8")  # the probe's syntax
OTHER_FOLDERS = ("venv", "env", ".env")  # an environment there is never chosen, but it is named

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
    notice: str | None = None  # names the other environments that the user may have meant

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


def choose(
    given: str | None, project: Path, scratch: Scratch, needs_pytest: bool = True, needs_plugin: bool = False
) -> Interpreter:
    """The given Python; or the first that has pytest among the user's environments; or else tazza's own.

    One that has pytest and still cannot run the suite is refused, since to measure another would mislead.
    For a suite that `needs_plugin`, the environments without pytest-benchmark are passed over too.
    """
    needs_pytest = needs_pytest and not _is_pytest(project)
    if given is not None:
        return _require_fit(given, describe(given, scratch), needs_pytest)
    usual, passed_over = _usual_environments(project), {}
    needed = ["pytest"] * needs_pytest + ["pytest-benchmark"] * needs_plugin
    for environment in usual:
        try:
            python = describe(str(environment), scratch)
        except BadInput:
            passed_over[environment] = "has no working Python"
            continue
        if not (lacking := [name for name in needed if name not in python.facts.packages]):
            break
        passed_over[environment] = f"lacks {lacking[0]}"
    else:
        python = describe(sys.executable, scratch)
    _require_fit(str(python.program), python, needs_pytest)
    others = [each for each in (*usual, *(project / name for name in OTHER_FOLDERS)) if _is_environment(each)]
    named = [
        f"{each} (which {passed_over[each]})" if each in passed_over else str(each)
        for each in dict.fromkeys([*passed_over, *others])
        if each.resolve() != python.prefix
    ]
    notice = f"{python.program} and its packages were measured, not {' or '.join(named)}; --python chooses"
    return replace(python, notice=notice if named else None)


def with_pytest(chosen: Interpreter, given: str | None, project: Path, scratch: Scratch) -> Interpreter:
    """What `choose` gives for a suite that needs pytest, if it gave `chosen` for one that does not."""
    if "pytest" not in chosen.facts.packages:
        return choose(given, project, scratch)
    return _require_fit(given or str(chosen.program), chosen, needs_pytest=not _is_pytest(project))


def _is_pytest(project: Path) -> bool:
    return any((project / each / "_pytest").is_dir() for each in ("src", "."))


def _usual_environments(project: Path) -> list[Path]:
    """The active virtual environment, the project's .venv, and conda's active one, unless that is only its base."""
    conda = os.environ.get("CONDA_PREFIX") if os.environ.get("CONDA_DEFAULT_ENV") != "base" else None
    named = [Path(each) for each in (os.environ.get("VIRTUAL_ENV"), str(project / ".venv"), conda) if each]
    return [each for each in dict.fromkeys(named) if each.is_dir()]


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or (folder / "conda-meta").exists()


def user_paths() -> list[Path]:
    """The folders on the user's PYTHONPATH."""
    return [Path(each).resolve() for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]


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


def _require_fit(given: str, python: Interpreter, needs_pytest: bool) -> Interpreter:
    """Refuse a Python that cannot run the probe."""
    if Version(python.facts.markers["python_version"]) < OLDEST_PYTHON:
        raise BadInput(f"{given} is Python {python.version}, and the gate measures only {OLDEST_PYTHON} or newer")
    if not needs_pytest:
        return python
    pytest, plugin = (python.facts.packages.get(name) for name in ("pytest", "pytest-benchmark"))
    install = f"name another --python, or run: {python.program} -m pip install"
    if not pytest or Version(pytest).major < OLDEST_PYTEST:
        problem = f"has pytest {pytest}, which is too old" if pytest else "lacks pytest"
        raise BadInput(f"{given} {problem}; {install} 'pytest>={OLDEST_PYTEST}'")
    # Before 5.3.1, pytest-benchmark reads a node's private `_nodeid`.
    if plugin and Version(plugin) < Version("5.3.1") and Version(pytest).release >= (9, 2):
        problem = f"has pytest-benchmark {plugin}, whose fixture fails with pytest {pytest}"
        raise BadInput(f"{given} {problem}; {install} 'pytest-benchmark>=5.3.1'")
    return python
