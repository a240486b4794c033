"""Reads tables whose keys are the names of distributions: Poetry's, those of a Pipfile, and uv's sources."""

import re
from collections.abc import Iterator

from tazza_gate.checkout.dependencies.files import File
from tazza_gate.checkout.dependencies.requirement import Kind, Requirement
from tazza_gate.checkout.dependencies.requirements_file import ARCHIVES
from tazza_gate.system import toml

CONDITIONS = {"python", "platform", "sys_platform", "marker", "extra", "group"}  # keys that are not evaluated


def of_pyproject(file: File, document: toml.Table) -> Iterator[Requirement]:
    poetry = toml.table(document, "tool", "poetry")
    groups = [toml.table(each, "dependencies") for each in toml.table(poetry, "group").values()]
    yield from _read(file, toml.table(poetry, "dependencies"), Kind.REQUIRED)
    for group in [toml.table(poetry, "dev-dependencies"), *groups]:
        yield from _read(file, group, Kind.OPTIONAL)
    yield from _read(file, toml.table(document, "tool", "uv", "sources"), Kind.CONSTRAINT)


def of_pipfile(file: File) -> Iterator[Requirement]:
    document = toml.load(file.path)
    yield from _read(file, toml.table(document, "packages"), Kind.REQUIRED)
    yield from _read(file, toml.table(document, "dev-packages"), Kind.OPTIONAL)


def _read(file: File, table: toml.Table, kind: Kind) -> Iterator[Requirement]:
    """An entry is a version or an archive. What else it may say is left to the lock file and the built metadata."""
    for name, value in table.items():
        entry = {"version": value} if isinstance(value, str) else toml.table(value)
        place = str(entry.get("path") or entry.get("url") or entry.get("file") or "")
        if name == "python" or (place and not place.endswith(ARCHIVES)):  # a folder is the project's own code
            continue
        wanted = f" @ {file.locate(place)}" if place else _specifier(str(entry.get("version", "")))
        text = name + wanted if CONDITIONS.isdisjoint(entry) else name
        marker = f" ; {entry['markers']}" if entry.get("markers") else ""
        found = file.parse(text + marker, Kind.OPTIONAL if entry.get("optional") else kind)
        yield from (each if not each.unreadable else Requirement(each.name, kind=kind) for each in found)


def _specifier(constraint: str) -> str:
    """Write one of Poetry's constraints as pip reads it. One with alternatives allows any version."""
    constraint = constraint.strip()
    if match := re.fullmatch(r"\^\s*(((?:0\.)*\d+).*)|~\s*((\d+(?:\.\d+)?).*)", constraint):
        return f">={match[1] or match[3]},=={match[2] or match[4]}.*"
    if constraint == "*" or "|" in constraint:
        return ""
    return f"=={constraint}" if constraint[:1].isdigit() else constraint
