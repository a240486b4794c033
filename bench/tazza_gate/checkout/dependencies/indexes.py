"""Where a project gets its distributions, as options for pip. These are the settings that pip does not read."""

import os
from collections.abc import Iterator
from pathlib import Path

from tazza_gate.checkout.dependencies.files import File
from tazza_gate.system import toml

UV_VARIABLES = {
    "UV_INDEX_URL": "--index-url",
    "UV_DEFAULT_INDEX": "--index-url",
    "UV_EXTRA_INDEX_URL": "--extra-index-url",
    "UV_INDEX": "--extra-index-url",
    "UV_FIND_LINKS": "--find-links",
}


def of_pyproject(file: File, document: toml.Table) -> Iterator[str]:
    """The indexes that a pyproject.toml names for uv, Poetry or PDM."""
    yield from of_uv(file, toml.table(document, "tool", "uv"))
    for tool in ("poetry", "pdm"):
        for source in map(toml.table, _listed(toml.table(document, "tool", tool).get("source"))):
            is_default = (
                source.get("priority", "primary") in ("primary", "default")
                if tool == "poetry"
                else source.get("name") == "pypi"
            )
            option = "--index-url" if is_default else "--extra-index-url"
            yield from _options(
                "--find-links" if source.get("type") == "find_links" else option, source.get("url"), file
            )


def of_uv(file: File, settings: toml.Table) -> Iterator[str]:
    """The indexes in a uv.toml, or in `[tool.uv]`."""
    for table in (settings, toml.table(settings, "pip")):
        for key in ("index-url", "extra-index-url", "find-links"):
            yield from _options(f"--{key}", table.get(key), file)
        if table.get("no-index") is True:
            yield "--no-index"
    for index in map(toml.table, _listed(settings.get("index"))):
        option = "--index-url" if index.get("default") else "--extra-index-url"
        yield from _options("--find-links" if index.get("format") == "flat" else option, index.get("url"), file)


def of_variables(file: File) -> Iterator[str]:
    """The indexes that uv's variables name. Relative paths start from the folder of `file`.

    A folder of wheels in the work tree may lack those of another commit, so the side's copy of it is searched too.
    """
    for variable, option in (UV_VARIABLES | {"PIP_FIND_LINKS": "--find-links"}).items():
        value = os.environ.get(variable, "")
        for place in value.split(",") if variable == "UV_FIND_LINKS" else value.split():
            name, equals, url = place.partition("=")
            yield from _options(option, url if equals and name.replace("-", "_").isidentifier() else place, file)
            if (path := Path(place)).is_relative_to(file.work_tree):
                yield from _options(option, str(file.tree / path.relative_to(file.work_tree)), file)


def _options(option: str, places: object, file: File) -> list[str]:
    return [f"{option}={file.locate(each)}" for each in _listed(places) if each and isinstance(each, str)]


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]
