"""Reads lock files: uv.lock, poetry.lock, pdm.lock, pylock.toml and Pipfile.lock.

Each schema holds only the keys that say which version is meant and where it comes from. A package that is a folder of
sources is the project's own code, and is left out.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Iterator
from urllib.parse import parse_qs, urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import InvalidName, canonicalize_name

from tazza_gate.checkout.dependencies.files import MAX_BYTES, File
from tazza_gate.checkout.dependencies.requirement import Kind, Requirement, applies
from tazza_gate.checkout.dependencies.requirements_file import ARCHIVES
from tazza_gate.system import toml
from tazza_gate.system.errors import BadInput


class Locked(Struct):
    name: str
    version: str
    markers: list[str]  # it is meant if any holds, or if there is none
    url: str = ""  # of a repository or an archive, in place of a release
    index: str = ""
    links: tuple[str, ...] = ()  # the release's files, where no index is named


def is_lock(name: str) -> bool:
    return _reader(name) is not None


def read(file: File) -> list[Requirement]:
    reader = _reader(file.path.name)
    assert reader
    try:
        return [each for locked in reader(file) for each in _requirement(locked, file)]
    except (msgspec.ValidationError, InvalidName) as error:
        raise BadInput(f"it is not in a form that tazza knows ({error})") from None


def _reader(name: str) -> Callable[[File], Iterator[Locked]] | None:
    if name.startswith("pylock.") and name.endswith(".toml"):
        return _pylock
    return {"uv.lock": _uv, "poetry.lock": _poetry, "pdm.lock": _pdm, "Pipfile.lock": _pipfile}.get(name)


def _requirement(locked: Locked, file: File) -> Iterator[Requirement]:
    markers = [each for each in locked.markers if each]
    if markers and not any(applies(each, file.markers) for each in markers):
        return
    options = [f"--find-links={file.locate(each)}" for each in locked.links]
    if "://" in locked.index:  # a mirror that the user names stays the first choice
        options.append(f"--{'extra-' * ('PIP_INDEX_URL' in os.environ)}index-url={locked.index}")
    elif locked.index:  # a folder, which may be either
        options += [f"{option}={file.locate(locked.index)}" for option in ("--find-links", "--extra-index-url")]
    wanted = f" @ {file.locate(locked.url)}" if locked.url else f"=={locked.version}"
    name = canonicalize_name(locked.name, validate=True)
    for each in file.parse(name + wanted, Kind.LOCKED) if locked.url or locked.version else ():
        yield dataclasses.replace(each, pip_options=tuple(options))


def _repository(kind: str, url: str, commit: str, folder: str) -> str:
    """A commit of a repository, as pip names it."""
    return f"{kind}+{url.removeprefix(f'{kind}+')}{commit and f'@{commit}'}{folder and f'#subdirectory={folder}'}"


def _archive(path: str) -> str:
    return path if path.endswith(ARCHIVES) else ""


class UvSource(Struct):
    registry: str = ""
    git: str = ""
    url: str = ""
    path: str = ""


class UvPackage(Struct, rename="kebab"):
    name: str
    source: UvSource
    version: str = ""
    resolution_markers: list[str] = []


def _uv(file: File) -> Iterator[Locked]:
    for package in msgspec.convert(toml.load(file.path, MAX_BYTES).get("package", []), list[UvPackage]):
        source, url = package.source, package.source.url or _archive(package.source.path)
        if source.git:
            parts = urlsplit(source.git)
            folder = parse_qs(parts.query).get("subdirectory", [""])[0]
            url = _repository("git", f"{parts.scheme}://{parts.netloc}{parts.path}", parts.fragment, folder)
        if url or source.registry:
            yield Locked(package.name, package.version, package.resolution_markers, url, source.registry)


class PoetrySource(Struct):
    type: str = ""
    url: str = ""
    resolved_reference: str = ""
    subdirectory: str = ""


class PoetryPackage(Struct):
    name: str
    version: str
    markers: str | dict[str, str] = ""  # one, or one for each group
    source: PoetrySource = msgspec.field(default_factory=PoetrySource)


def _poetry(file: File) -> Iterator[Locked]:
    for package in msgspec.convert(toml.load(file.path, MAX_BYTES).get("package", []), list[PoetryPackage]):
        markers = [package.markers] if isinstance(package.markers, str) else list(package.markers.values())
        locked, source = Locked(package.name, package.version, markers), package.source
        if source.type == "git":
            yield replace(locked, url=_repository("git", source.url, source.resolved_reference, source.subdirectory))
        elif source.type in ("url", "file"):
            yield replace(locked, url=source.url)
        elif source.type != "directory":
            yield replace(locked, index=source.url)


class PdmPackage(Struct):
    name: str
    version: str = ""
    marker: str = ""
    git: str = ""
    revision: str = ""
    subdirectory: str = ""
    url: str = ""
    path: str = ""


def _pdm(file: File) -> Iterator[Locked]:
    for package in msgspec.convert(toml.load(file.path, MAX_BYTES).get("package", []), list[PdmPackage]):
        url = package.url or _archive(package.path)
        if package.git:
            url = _repository("git", package.git, package.revision, package.subdirectory)
        if url or not package.path:
            yield Locked(package.name, package.version, [package.marker], url)


class PylockPlace(Struct, rename="kebab"):
    url: str = ""
    path: str = ""
    type: str = ""
    commit_id: str = ""
    subdirectory: str = ""


class PylockPackage(Struct):
    name: str
    version: str = ""
    marker: str = ""
    index: str = ""
    vcs: PylockPlace | None = None
    archive: PylockPlace | None = None
    directory: PylockPlace | None = None
    sdist: PylockPlace | None = None
    wheels: list[PylockPlace] = []


def _pylock(file: File) -> Iterator[Locked]:
    for package in msgspec.convert(toml.load(file.path, MAX_BYTES).get("packages", []), list[PylockPackage]):
        locked = Locked(package.name, package.version, [package.marker], index=package.index)
        if vcs := package.vcs:
            url = file.locate(vcs.url or vcs.path)
            yield replace(locked, url=_repository(vcs.type, url, vcs.commit_id, vcs.subdirectory))
        elif package.archive:
            yield replace(locked, url=package.archive.path or package.archive.url)
        elif not package.directory:
            files = [] if package.index else filter(None, [*package.wheels, package.sdist])
            yield replace(locked, links=tuple(each.path or each.url for each in files))


class PipfilePackage(Struct):
    version: str = ""
    markers: str = ""
    index: str = ""
    git: str = ""
    ref: str = ""
    subdirectory: str = ""
    file: str = ""
    path: str = ""


class PipfileSource(Struct):
    url: str
    name: str = ""


def _pipfile(file: File) -> Iterator[Locked]:
    if file.path.stat().st_size > MAX_BYTES:
        raise BadInput(f"it is past the limit of {MAX_BYTES:,} bytes")
    try:
        sections = toml.table(json.loads(file.path.read_bytes()))
    except (ValueError, RecursionError) as error:
        raise BadInput(f"it is not JSON ({error!s:.100})") from None
    sources = msgspec.convert(toml.table(sections.pop("_meta", {})).get("sources", []), list[PipfileSource])
    indexes = {each.name: each.url for each in sources} | {"": sources[0].url if sources else ""}
    for section in msgspec.convert(sections, dict[str, dict[str, PipfilePackage]]).values():
        for name, package in section.items():
            url = _archive(package.file or package.path)
            if package.git:
                url = _repository("git", package.git, package.ref, package.subdirectory)
            yield Locked(name, package.version.lstrip("="), [package.markers], url, indexes.get(package.index, ""))
