"""The packages that build a project: those of the measured environment, or a set that pip installs for the purpose."""

import datetime
import functools
import importlib.metadata
import os
import tempfile
import threading
import uuid
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import InvalidVersion

from tazza_gate.checkout import build
from tazza_gate.checkout.builder import inputs
from tazza_gate.checkout.interpreter import Interpreter, user_paths
from tazza_gate.system.cache import Cache, key_of
from tazza_gate.system.scratch import Scratch

# As `sitecustomize`, it puts the installed tools in place of the environment's packages, in a build's children too.
ISOLATION = """
import os, site, sys
sites = [each for each in sys.path if each in site.getsitepackages()]
if sites:
    del sys.path[sys.path.index(sites[0]):]
site.addsitedir(os.path.join(os.path.dirname(os.path.dirname(__file__)), "packages"))
"""


class Failure(Exception):
    """One attempt to build has failed. Its text is the last words of the tool."""


@dataclass(frozen=True)
class Tools:
    python: Interpreter
    folder: Path | None = None  # without one, they are the environment's
    is_from_cache: bool = False
    is_isolated: bool = True  # or else the folder's come in addition to the environment's

    @functools.cached_property
    def key(self) -> str:
        """What tells these tools from any others: the digests that their installer noted for their files."""
        # Beside the packages lie scripts, whose first line is a path, and bytecode.
        records = sorted(
            [line for line in _listing(each).splitlines() if not line.startswith("..") and ".pyc," not in line]
            for each in importlib.metadata.distributions(path=self._search_path())
        )
        return key_of(bool(self.folder), self.is_isolated, records)

    def lacks(self, requirements: Iterable[Requirement]) -> list[Requirement]:
        return [each for each in requirements if not self._meets(each)]

    def edited_in_place(self, requirements: Iterable[Requirement]) -> str | None:
        """A random text if a required tool is an editable install, whose changes nothing records. So no key recurs."""
        found = filter(None, map(self._find, requirements))
        is_editable = any('"editable"' in (each.read_text("direct_url.json") or "") for each in found)
        return uuid.uuid4().hex if is_editable else None

    def variables(self) -> dict[str, str]:
        """The variables with which a process finds these tools."""
        if not self.folder:
            return {}
        isolated = {"PYTHONPATH": str(self.folder / "startup"), "PYTHONNOUSERSITE": "1"}
        added = {"PYTHONPATH": os.pathsep.join(map(str, [self.folder / "packages", *user_paths()]))}
        return {
            **(isolated if self.is_isolated else added),
            "PATH": os.pathsep.join([str(self.folder / "packages/bin"), *os.get_exec_path()]),
            "PYTHONDONTWRITEBYTECODE": "",  # it is kept with the tools
        }

    def _meets(self, wanted: Requirement) -> bool:
        found = self._find(wanted)
        try:
            return found is not None and wanted.specifier.contains(found.version or "", prereleases=True)
        except InvalidVersion:
            return False

    def _find(self, wanted: Requirement) -> importlib.metadata.Distribution | None:
        return next(iter(importlib.metadata.distributions(name=wanted.name, path=self._search_path())), None)

    def _search_path(self) -> list[str]:
        installed = [self.folder / "packages"] if self.folder else []
        return list(map(str, installed if installed and self.is_isolated else [*installed, *self.python.search_path]))


class Installer:
    """Installs each set of tools once. The cache keeps a set for the day, so that new releases are not missed."""

    def __init__(self, scratch: Scratch, cache: Cache, may_install: bool) -> None:
        self.scratch, self.cache, self.may_install = scratch, cache, may_install
        self.today = datetime.date.today()
        self.sets: dict[str, Tools] = {}
        self.locks: dict[str, threading.Lock] = {}

    def get(self, requirements: Sequence[Requirement], python: Interpreter, may_reuse: bool = True) -> Tools:
        """Tools that meet some requirements. Unless it `may_reuse` an earlier gate's, they are the newest that do."""
        lines = sorted(set(map(str, requirements)))
        may_reuse &= not any(each.url for each in requirements)  # what is behind an address can change
        pip_settings = sorted(each for each in os.environ.items() if each[0].startswith("PIP_"))
        key = key_of(lines, inputs.of_interpreter(python), pip_settings, self.today)
        with self.locks.setdefault(key, threading.Lock()):
            if key not in self.sets or (self.sets[key].is_from_cache and not may_reuse):
                folder = Path(tempfile.mkdtemp(prefix="tools-", dir=self.scratch.folder))
                is_from_cache = may_reuse and self.cache.get(key, folder)
                if not is_from_cache:
                    self._install(lines, python, folder)
                self.sets[key] = Tools(python, folder, is_from_cache)
            return self.sets[key]

    def keep(self) -> None:
        """Put the new sets in the cache. Call it once they have built something, which also gives them bytecode."""
        for key, tools in self.sets.items():
            if tools.folder and not tools.is_from_cache:
                self.cache.put(key, tools.folder)

    def _install(self, lines: Collection[str], python: Interpreter, folder: Path) -> None:
        (folder / "startup").mkdir(parents=True)
        (folder / "startup/sitecustomize.py").write_text(ISOLATION)
        if not lines:
            return
        if not self.may_install:
            raise Failure("its build tools are not in the cache")
        constraints = [f"--constraint={each}" for each in os.environ.get("PIP_BUILD_CONSTRAINT", "").split()]
        arguments = ["--no-warn-conflicts", *constraints, *lines]
        is_done, output = build.pip_install(
            arguments, folder / "packages", python, self.scratch, with_dependencies=True
        )
        if not is_done:
            raise Failure(f"Its build tools could not be installed:\n{output}")


def _listing(distribution: importlib.metadata.Distribution) -> str:
    """A distribution's list of files, or its metadata where a system's package manager has left that out."""
    return next(filter(None, map(distribution.read_text, ("RECORD", "METADATA", "PKG-INFO", ""))), "")
