"""What a commit asks of one distribution."""

import enum
import hashlib
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote, urlsplit

from packaging import requirements
from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

Markers = dict[str, str]  # the measured Python's values


class Kind(enum.IntEnum):
    """How a distribution is asked for. Where two requirements disagree, the earlier kind wins."""

    LOCKED = enum.auto()
    REQUIRED = enum.auto()
    CONSTRAINT = enum.auto()  # limits the version, if something else requires it
    OPTIONAL = enum.auto()  # in an extra or a group


@dataclass(frozen=True)
class Requirement:
    """Two are equal if they ask for the same thing, whichever files they are in."""

    name: str  # normalised
    specifier: SpecifierSet = field(default_factory=SpecifierSet)
    extras: frozenset[str] = frozenset()
    source: str = ""  # stands for `url` on both sides: the URL itself, or a digest of the local file
    unreadable: str = ""  # the line, if only the name in it could be understood
    url: str = field(default="", compare=False)
    kind: Kind = field(default=Kind.REQUIRED, compare=False)
    file: str = field(default="", compare=False)  # for messages
    hashes: tuple[str, ...] = field(default=(), compare=False)
    pip_options: tuple[str, ...] = field(default=(), compare=False)  # that say where this one comes from

    @property
    def pin(self) -> str | None:
        """The one version that it allows, if there is only one."""
        exact = (each.version for each in self.specifier if each.operator in ("==", "===") and "*" not in each.version)
        return next(exact, None)

    @property
    def is_exact(self) -> bool:
        return bool(self.pin or self.source or self.unreadable)

    def allows(self, version: str) -> bool:
        """Whether a release of that version would do. None does where a file or a repository is asked for."""
        return not self.source and not self.unreadable and self.specifier.contains(version, prereleases=True)

    def may_allow_newer_than(self, other: "Requirement") -> bool:
        """Whether this is a range that lacks one of the other's upper limits."""
        limits = {each for each in other.specifier if each.operator not in (">", ">=")}
        return not self.is_exact and not limits <= set(self.specifier)

    def __and__(self, other: "Requirement") -> "Requirement":
        """This requirement, with the versions that both allow."""
        return replace(self, specifier=self.specifier & other.specifier)

    def __str__(self) -> str:
        """For messages. Of a URL it shows only the end, since the start may hold a password."""
        end = urlsplit(self.url).path.rpartition("/")[2]
        return f"{self.name} from {end}" if self.url else f"{self.name}{self.specifier}"


def parse(text: str, markers: Markers, kind: Kind = Kind.REQUIRED, file: str = "") -> list[Requirement]:
    """Read a requirement in the standard form. The list is empty if it is for another platform, or names nothing.

    One that belongs to an extra counts as optional, whichever extra that is.
    """
    try:
        parsed = requirements.Requirement(text)
    except requirements.InvalidRequirement:
        word = re.match(r"\s*([A-Za-z0-9][\w.-]*)", text)
        return [Requirement(canonicalize_name(word[1]), unreadable=text.strip(), file=file)] if word else []
    if not applies(str(parsed.marker or ""), markers):
        return []
    kind = Kind.OPTIONAL if "extra" in str(parsed.marker) and "extra" not in markers else kind
    name, extras, url = canonicalize_name(parsed.name), frozenset(map(canonicalize_name, parsed.extras)), parsed.url
    return [Requirement(name, parsed.specifier, extras, source_of(url or ""), url=url or "", kind=kind, file=file)]


def applies(marker: str, markers: Markers) -> bool:
    """Whether a marker holds for the measured Python. Unless `markers` names an extra, any extra may be chosen."""
    named = re.findall(r"""extra\s*==\s*['"]([^'"]*)""", marker)
    try:
        return not marker or any(Marker(marker).evaluate({"extra": each} | markers) for each in ["", *named])
    except (ValueError, KeyError, UndefinedComparison, UndefinedEnvironmentName):  # such as a lock file's groups
        return True


def source_of(url: str) -> str:
    """What a URL stands for, so that both sides' copies of one file are equal and a rebuilt file is not."""
    file = Path(unquote(urlsplit(url).path))
    if not url.startswith("file:") or not file.is_file():
        return url
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
