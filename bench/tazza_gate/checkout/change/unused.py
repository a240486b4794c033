"""Finds the changed files that nothing which runs can use, such as documents.

A file's kind alone does not prove that, since a package may read a Markdown template. So it must also lie outside the
packages, and neither the code nor the build may name it.
"""

import filecmp
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from tazza_gate.checkout.change.running import RunningCode
from tazza_gate.checkout.side import Side

TEST_FOLDERS = {"test", "tests", "testing"}
ASIDE_FOLDERS = {"doc", "docs", "example", "examples", "changes", "changelog", "changelog.d", "news", *TEST_FOLDERS}
SERVICE_FOLDERS = {".github", ".gitlab", ".circleci", ".ci", ".devcontainer", ".vscode"}
LEFTOVERS = {"__pycache__", ".pytest_cache", ".benchmarks", ".codspeed", ".asv", ".hypothesis"}  # in a work tree
REPORT = re.compile(rb'{\s*"format": \d+,\s*"verdict"')  # how the gate's own JSON starts
NOTICES = re.compile(r"(README|CHANGE|HISTORY|NEWS|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CONTRIBUT|CITATION)[A-Z]*(\.\w+)?")
ASIDE_NAMES = re.compile(
    r".*\.(md|rst|adoc|ipynb|log|html|xml|svg|png|jpe?g|gif)|test_.*\.py|.*_test\.py|CODEOWNERS|\.gitignore|\.mailmap|\.editorconfig"
    r"|\.?(pre-commit-config|readthedocs|mkdocs|codecov|gitlab-ci)\.ya?ml"
)
PINS = re.compile(r"require|constraint|\.lock$|\.in$|\.toml$")  # these may set a dependency's version
PACKAGING = {"pyproject.toml", "setup.py", "setup.cfg", "MANIFEST.in", "Cargo.toml", "tox.ini", "noxfile.py"}
MAX_SEARCHED_BYTES = 1 << 20  # a larger file is data, and not a source that a build reads


def is_aside(file: str) -> bool:
    """Whether a file is of a kind that is usually no part of the product: a document, a unit test or CI's setup."""
    path = PurePosixPath(file)
    if path.parts[0] in SERVICE_FOLDERS or ASIDE_NAMES.fullmatch(path.name) or NOTICES.fullmatch(path.name):
        return True
    folders = set(map(str.lower, path.parent.parts))
    return bool(folders & LEFTOVERS or (folders & ASIDE_FOLDERS and not PINS.search(file)))


def find(files: Collection[str], side: Side, running: RunningCode) -> set[str]:
    """Those of some changed files that a side's benchmarks cannot use, as far as its sources tell."""
    homes = {folder for file in running.files for folder in PurePosixPath(file).parents}
    words = {word for text in running.strings for word in re.split(r"[/\\]", text)}
    names = words | {text.rpartition("/")[2] for text in running.choices}
    words |= {word for text in running.choices if "/" in text or "*" in text for word in text.split("/")}
    endings = tuple(word.lstrip("*") for word in words if re.fullmatch(r"\**\.\w+", word))
    linked = [(side.tree / file).resolve() for file in side.files if (side.tree / file).is_symlink()]

    def may_be_used(file: str) -> bool:
        path = PurePosixPath(file)
        folders = [each for each in reversed(path.parents) if each.name]
        first_step = next((each.name for each in folders if each not in homes), None)  # on the way there from the code
        is_named = path.name in names or first_step in words or path.name.endswith(endings)
        is_named |= path.stem.isupper() and path.stem in names
        in_package = any(map(running.is_package, folders)) and folders[0].name not in ASIDE_FOLDERS
        is_linked = any((side.tree / file).is_relative_to(target) for target in linked if target != side.tree)
        return file in running.files or is_named or in_package or is_linked

    unused = {file for file in files if (is_aside(file) or _is_report(side.tree / file)) and not may_be_used(file)}
    unused -= _named_in_other_sources(unused, side, running)
    return unused | {file for file in files if "__pycache__/" in file}  # Python checks those against their sources


def builds_differ(base: Side, head: Side) -> bool:
    """Whether a build has made something of a changed file. Extensions cannot tell: no two are quite the same."""

    def made(side: Side) -> set[Path]:
        paths = (path.relative_to(side.site) for path in side.site.rglob("*") if path.is_file())
        return {path for path in paths if not re.search(r"-info/|^bin/|__pycache__|version|\.(so|dylib)\b", str(path))}

    files = made(base)
    return files != made(head) or not all(filecmp.cmp(base.site / x, head.site / x, shallow=False) for x in files)


def _is_report(path: Path) -> bool:
    if path.suffix != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(REPORT.match(file.read(100)))


def _named_in_other_sources(files: Collection[str], side: Side, running: RunningCode) -> set[str]:
    """The files whose name is in a build's script, a C source or a list of data.

    A README or a licence that the packaging names goes only into the metadata.
    """
    names, found = {PurePosixPath(file).name for file in files}, set()
    for file in side.files if files else ():
        path = side.tree / file
        is_module = file.endswith(".py") and (file in running.files or running.is_package(PurePosixPath(file).parent))
        is_source = not (is_module or is_aside(file) or file in files)
        if is_source and path.is_file() and path.stat().st_size <= MAX_SEARCHED_BYTES:
            named = names.intersection(re.findall(r"[\w.+-]*\w", path.read_text(errors="replace")))
            found |= {name for name in named if not (path.name in PACKAGING and NOTICES.fullmatch(name))}
    return {file for file in files if PurePosixPath(file).name in found}
