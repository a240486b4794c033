"""Distributions as they are installed: in the user's environment, or in a folder of the gate's."""

import csv
import functools
import importlib.metadata
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath

from packaging.utils import canonicalize_name

from tazza_gate.checkout.dependencies import requirement
from tazza_gate.checkout.dependencies.requirement import Markers, Requirement


class Distribution:
    def __init__(self, installed: importlib.metadata.Distribution, markers: Markers) -> None:
        self.installed, self.markers, metadata = installed, markers, installed.metadata
        self.name: str = canonicalize_name(metadata["Name"] or "")
        self.version: str = metadata["Version"] or ""
        self.label = self.version  # for the report
        self.folder = Path(str(installed.locate_file("")))
        self._requires: dict[frozenset[str], list[Requirement]] = {}

    def requires(self, extras: frozenset[str] = frozenset()) -> list[Requirement]:
        """What it needs in the measured Python, with some of its extras."""
        if extras not in self._requires:
            self._requires[extras] = [
                each
                for text in self.installed.requires or ()
                for extra in ("", *sorted(extras))
                for each in requirement.parse(text, self.markers | {"extra": extra}, file=f"{self.name} {self.version}")
            ]
        return self._requires[extras]

    def requires_for_extras(self, extras: frozenset[str]) -> list[Requirement]:
        """What some of its extras add to its needs."""
        return [each for each in self.requires(extras) if each not in self.requires()]

    @functools.cached_property
    def files(self) -> list[str]:
        """Its files within `folder`, without bytecode caches."""
        return [file for file in self._record if not file.startswith(("..", "/")) and "__pycache__" not in file]

    @functools.cached_property
    def programs(self) -> set[str]:
        """The names of the programs that it installs."""
        return {file.rpartition("/")[2] for file in self._record if file.startswith("..") and "/bin/" in file}

    @functools.cached_property
    def _record(self) -> list[str]:
        return [row[0] for row in csv.reader((self.installed.read_text("RECORD") or "").splitlines()) if row]

    @functools.cached_property
    def modules(self) -> frozenset[str]:
        """The full name of each of its modules. Where its files do not tell, those of its top-level ones."""
        if self.is_editable or not self.files:
            return frozenset((self.installed.read_text("top_level.txt") or self.name.replace("-", "_")).split())
        paths = (PurePosixPath(file) for file in self.files if file.endswith((".py", ".pyc", ".so")))
        names = (".".join([*path.parts[:-1], path.name.partition(".")[0]]) for path in paths)
        return frozenset(name.removesuffix(".__init__") for name in names)

    @functools.cached_property
    def top_modules(self) -> set[str]:
        """Those of its modules that lie in none of its packages. A namespace that it shares is not its own."""
        return {name for name in self.modules if self.modules.isdisjoint(_parents(name))}

    @property
    def is_only_metadata(self) -> bool:
        return bool(self._record) and all(file.partition("/")[0].endswith(".dist-info") for file in self._record)

    @functools.cached_property
    def is_editable(self) -> bool:
        return '"editable":true' in (self.installed.read_text("direct_url.json") or "").replace(" ", "")

    @property
    def is_from_wheel(self) -> bool:
        """Whether a copy of its files is what pip would install. conda and Linux vendors make their own builds."""
        installer = (self.installed.read_text("INSTALLER") or "").strip()
        return bool(self.files) and not self.is_editable and installer not in ("conda", "debian", "rpm")

    @functools.cached_property
    def is_pytest_plugin(self) -> bool:
        return "[pytest11]" in (self.installed.read_text("entry_points.txt") or "")


def find(folders: Iterable[Path], markers: Markers) -> dict[str, Distribution]:
    """The distributions in some folders, by name. As with imports, the first of a name hides the others."""
    found: dict[str, Distribution] = {}
    for installed in importlib.metadata.distributions(path=list(map(str, folders))):
        if installed.read_text("METADATA") or installed.read_text("PKG-INFO"):  # a failed uninstall leaves none
            each = Distribution(installed, markers)
            found.setdefault(each.name, each)
    return found


def needed_by(roots: Iterable[Requirement], among: Mapping[str, Distribution]) -> set[str]:
    """The names in some requirements, with those of all that the distributions require in turn."""
    found = set(roots)
    waiting = list(found)
    while waiting:
        if (wanted := waiting.pop()).name in among:
            new = set(among[wanted.name].requires(wanted.extras)) - found
            found |= new
            waiting += new
    return {each.name for each in found}


def _parents(module: str) -> Iterator[str]:
    while module := module.rpartition(".")[0]:
        yield module
