"""Finds all that one commit declares of its dependencies."""

import configparser
import contextlib
import dataclasses
import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs
from packaging.utils import canonicalize_name

from tazza_gate.checkout.dependencies import distribution, indexes, locks, requirements_file, tables
from tazza_gate.checkout.dependencies.files import File
from tazza_gate.checkout.dependencies.requirement import Kind, Requirement
from tazza_gate.checkout.side import Side
from tazza_gate.checkout.suite import SUITE_FOLDERS
from tazza_gate.system import toml
from tazza_gate.system.errors import BadInput

REQUIREMENTS_FILE = re.compile(
    r"(?i)(^|/)([^/]*(requirement|reqs|constraint)[^/]*|(requirements|constraints)/.*|pins|deps)\.(txt|in|lock|pip)$"
)
MAX_DEPTH = 2  # folders from the project to a requirements file, as in ci/requirements/; deeper ones are tests' data
OTHER_PURPOSES = {"doc", "docs", "example", "examples"}  # folders whose requirements are for another environment
OWN_SOURCE = ".github/tazza-requirements.txt"  # where CI gets the gate itself


@dataclass
class Declared:
    requirements: list[Requirement] = field(default_factory=list)
    pip_options: list[str] = field(default_factory=list)  # that say where the project gets its distributions
    project_names: set[str] = field(default_factory=set)  # the distributions that the commit itself is
    unreadable: dict[str, str] = field(default_factory=dict)  # the reason, by file


def read(side: Side) -> Declared:
    """Read a side that has been built, and that still has its own pyproject.toml."""
    declared = Declared()

    def file(path: Path) -> File:
        return File(path, side.tree, side.work_tree, side.python.facts.markers)

    with contextlib.suppress(BadInput):  # it is not the project's, and uv reports it
        users = toml.load(Path(platformdirs.user_config_dir("uv"), "uv.toml"))
        declared.pip_options += indexes.of_uv(file(side.cwd / "uv.toml"), users)
    for each in map(file, _candidates(side)):
        try:
            _read_file(each, side.project, declared)
        except BadInput as error:
            declared.unreadable[each.name] = str(error)
    for built in distribution.find([side.site], side.python.facts.markers).values():
        declared.project_names.add(built.name)
        for text in built.installed.requires or ():
            declared.requirements += _standard(
                text, file(side.project / "pyproject.toml"), Kind.REQUIRED, f"{built.name}'s metadata"
            )
    declared.pip_options += indexes.of_variables(file(side.cwd / "pyproject.toml"))
    return declared


def _candidates(side: Side) -> list[Path]:
    """The files that may declare the measured project's dependencies, the nearest first.

    They lie in the project or its suite, above it, or in another project of the repository that it imports from.
    """
    homes = {folder for path in side.paths for folder in (path, *path.parents) if folder.is_relative_to(side.tree)}
    homes |= {side.project / name for name in SUITE_FOLDERS}
    other_projects = {
        (side.tree / file).parent for file in side.files if file.endswith(("/pyproject.toml", "/setup.py"))
    } - homes

    def is_near(path: Path) -> bool:
        if path.parent in homes or (path.parent.name == "requirements" and path.parent.parent in homes):
            return True
        if not path.is_relative_to(side.project) or not other_projects.isdisjoint(path.parents):
            return False
        folders = path.relative_to(side.project).parts[:-1]
        return len(folders) <= MAX_DEPTH and OTHER_PURPOSES.isdisjoint(folders)

    def is_candidate(file: str) -> bool:
        name = file.rpartition("/")[2]
        if name in ("pyproject.toml", "setup.cfg", "uv.toml", "Pipfile") or locks.is_lock(name):
            return (side.tree / file).parent in homes
        return bool(REQUIREMENTS_FILE.search(file)) and file != OWN_SOURCE and is_near(side.tree / file)

    paths = [side.tree / file for file in side.files if is_candidate(file) and os.path.isfile(side.tree / file)]
    return sorted(paths, key=lambda path: (path.parent != side.project, len(path.name), path))


def _read_file(file: File, project: Path, declared: Declared) -> None:
    name = file.path.name
    if name == "pyproject.toml":
        document = toml.load(file.path)
        declared.requirements += [*_of_pyproject(file, document), *tables.of_pyproject(file, document)]
        declared.pip_options += indexes.of_pyproject(file, document)
        declared.project_names.add(canonicalize_name(str(toml.table(document, "project").get("name", ""))))
    elif name == "uv.toml":
        declared.pip_options += indexes.of_uv(file, toml.load(file.path))
    elif name == "Pipfile":
        declared.requirements += tables.of_pipfile(file)
    elif name == "setup.cfg":
        declared.requirements += _of_setup_cfg(file)
    elif locks.is_lock(name):
        declared.requirements += locks.read(file)
    else:
        contents = requirements_file.read(file, Kind.CONSTRAINT if "constraint" in name else Kind.REQUIRED, project)
        declared.requirements += contents.requirements
        declared.pip_options += contents.pip_options


def _of_pyproject(file: File, document: toml.Table) -> Iterator[Requirement]:
    project, uv = toml.table(document, "project"), toml.table(document, "tool", "uv")
    lists: dict[Kind, Collection[object]] = {
        Kind.REQUIRED: [project.get("dependencies")],
        Kind.CONSTRAINT: [uv.get("constraint-dependencies"), uv.get("override-dependencies")],
        Kind.OPTIONAL: [
            *toml.table(project, "optional-dependencies").values(),
            *toml.table(document, "dependency-groups").values(),
            *toml.table(document, "tool", "pdm", "dev-dependencies").values(),
            uv.get("dev-dependencies"),
            *(toml.table(each).get("dependencies") for each in toml.table(document, "tool", "hatch", "envs").values()),
        ],
    }
    for kind, values in lists.items():
        texts = [text for value in values if isinstance(value, list) for text in value if isinstance(text, str)]
        yield from (each for text in texts for each in _standard(text, file, kind, file.name))


def _of_setup_cfg(file: File) -> Iterator[Requirement]:
    """The build gives these too, but a project may be measured without one."""
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes="#")
    try:
        parser.read(file.path, "utf-8-sig")
    except (configparser.Error, ValueError) as error:
        raise BadInput(f"it is not an INI file in UTF-8 ({error!s:.100})") from None
    extras = parser["options.extras_require"].values() if parser.has_section("options.extras_require") else ()
    required = parser.get("options", "install_requires", fallback="")
    for kind, value in [(Kind.REQUIRED, required), *((Kind.OPTIONAL, each) for each in extras)]:
        lines = [] if value.startswith("file:") else value.splitlines()
        yield from (each for line in lines for each in _standard(line, file, kind, file.name))


def _standard(text: str, file: File, kind: Kind, origin: str) -> list[Requirement]:
    """A requirement in the standard form, unless it names a folder of sources, which is the project's own code."""
    found = [dataclasses.replace(each, file=origin) for each in file.parse(text, kind)]
    return [each for each in found if not each.url.startswith("file:") or each.url.endswith(requirements_file.ARCHIVES)]
