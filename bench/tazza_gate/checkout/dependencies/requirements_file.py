"""Reads pip's requirements and constraints files."""

import dataclasses
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

import charset_normalizer

from tazza_gate.checkout.dependencies.files import MAX_BYTES, File
from tazza_gate.checkout.dependencies.requirement import Kind, Requirement
from tazza_gate.system.errors import BadInput

INCLUDES = {"-r": Kind.REQUIRED, "--requirement": Kind.REQUIRED, "-c": Kind.CONSTRAINT, "--constraint": Kind.CONSTRAINT}
PLACES = {"-i": "--index-url", "-f": "--find-links"} | {
    each: each for each in ("--index-url", "--extra-index-url", "--find-links")
}
OTHER_OPTIONS = {"--no-index", "--pre", "--prefer-binary", "--trusted-host", "--only-binary", "--no-binary"}
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # PowerShell saves `pip freeze > requirements.txt` as UTF-16
ARCHIVES = (".whl", ".tar.gz", ".tar.bz2", ".tgz", ".zip")

OPTION = re.compile(r"(--[\w-]+|-\w)[\s=]*(.*)")
NAMED_URL = re.compile(r"(?P<name>[\w.-]+\s*(?:\[[^]]*\])?)\s*@\s*(?P<place>.*)")


@dataclass
class Contents:
    requirements: list[Requirement] = field(default_factory=list)
    pip_options: list[str] = field(default_factory=list)  # that say where distributions come from


def read(file: File, kind: Kind, project: Path) -> Contents:
    """Read a file with those that it includes. pip takes a path in it from the folder that it runs in: `project`."""
    contents, waiting, seen = Contents(), [(file, kind)], set()
    while waiting:
        file, kind = waiting.pop(0)
        if not file.path.is_file() or (resolved := file.path.resolve()) in seen:
            continue
        seen.add(resolved)
        for line in _lines(file.path):
            option = OPTION.fullmatch(line)
            key, value = (option[1], option[2].strip("\"'")) if option else ("", line)
            if key in INCLUDES:
                path = Path(os.path.normpath(file.path.parent / value.replace("\\", "/")))
                if path.is_relative_to(file.tree):  # any other is the same for both sides
                    waiting.append((dataclasses.replace(file, path=path), max(kind, INCLUDES[key])))
            elif key in PLACES or key in OTHER_OPTIONS:
                contents.pip_options += _options(line, file, project)
            elif key in ("", "-e", "--editable"):
                contents.requirements += _requirement(value if key else line, file, kind, project)
    return contents


def _lines(path: Path) -> list[str]:
    """The lines without comments, joined where they are continued, and with `${NAME}` filled in as pip does."""
    if path.stat().st_size > MAX_BYTES:
        raise BadInput(f"it is past the limit of {MAX_BYTES:,} bytes")
    readings = charset_normalizer.from_path(path, cp_isolation=ENCODINGS, threshold=float("inf"))  # it is no prose
    if not readings:
        raise BadInput("it is not UTF-8, UTF-16 or Windows-1252 text")
    text = str(readings.best())
    text = "\n".join(re.sub(r"(^|\s)#.*", "", line).strip() for line in text.lstrip("\ufeff").splitlines())
    text = re.sub(r"\$\{([A-Z0-9_]+)\}", lambda name: os.environ.get(name[1], name[0]), text.replace("\\\n", " "))
    return [line for each in text.splitlines() if (line := each.removesuffix("\\").strip())]


def _options(line: str, file: File, project: Path) -> list[str]:
    """pip's options in a line, which may hold several."""
    options = []
    for text in re.split(r"\s+(?=--\w|-[if]\s)", line):
        if option := OPTION.fullmatch(text):
            key, value = option[1], option[2].strip("\"'")
            if key in PLACES:
                options.append(f"{PLACES[key]}={file.locate(value, project)}")
            elif key in OTHER_OPTIONS:
                options.append(f"{key}={value}" if value else key)
    return options


def _requirement(line: str, file: File, kind: Kind, project: Path) -> list[Requirement]:
    hashes = tuple(re.findall(r"\s--hash[=\s]+(\S+)", line))
    text, _, marker = re.split(r"\s--\w", line)[0].partition(";")
    text, named = text.strip(), NAMED_URL.fullmatch(text.strip())
    if named or "/" in text or text.startswith(".") or text.endswith(ARCHIVES):
        url = file.locate(named["place"] if named else re.sub(r"\[[^]]*\]$", "", text), project)
        if url.startswith("file:") and not urlsplit(url).path.endswith(ARCHIVES):
            return []  # a folder of sources: the project's own code
        text = f"{named['name'] if named else _name_in(url)} @ {url}"
    found = file.parse(f"{text} ; {marker}" if marker.strip() else text, kind)
    return [dataclasses.replace(each, hashes=hashes) for each in found]


def _name_in(url: str) -> str:
    """The distribution that a bare URL is for: its `#egg=`, or else the start of its file's or repository's name."""
    if egg := re.search(r"[#&]egg=([\w.-]+)", url):
        return egg[1]
    path = re.split(r"@|/archive/", unquote(urlsplit(url).path))[0]
    return re.split(r"-\d|\.git$", path.rstrip("/").rpartition("/")[2])[0]
