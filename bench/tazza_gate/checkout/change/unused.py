"""Finds the changed files that nothing which runs can use, such as documents.

A file's kind alone does not prove that, since a package may read a Markdown template. So it must also lie outside the
packages, and neither the code nor the build may name it.
"""

import filecmp
import os
import re
from collections.abc import Collection
from pathlib import Path, PurePosixPath

from tazza_gate.checkout import models
from tazza_gate.checkout.change.running import RunningCode
from tazza_gate.checkout.side import Side

# The kinds of file that are usually no part of the product. Paths are from the project's folder or the repository's.
NOTICE = r"(README|CHANGE|HISTORY|NEWS|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CONTRIBUT|CITATION|CODEOWNERS)[A-Z]*(\.\w+)?"
UNIT_TEST = r"(.*/)?(test_[^/]*|[^/]*_test)\.py"
ASIDE = re.compile(
    "|".join(
        [
            rf"(.*/)?{NOTICE}",
            r"(?i:docs?|changes|changelog(\.d)?|news)/.*",
            r"[^/]*\.(md|rst|adoc|log|html|xml)",  # the last three are what a run leaves in a work tree, as are:
            r"(.*/)?(__pycache__|\.pytest_cache|\.benchmarks|\.codspeed|\.asv|\.hypothesis)/.*",
            UNIT_TEST,
            r"(tests?|examples?)/.*\.(py|md|rst|ipynb)",
            r"\.(github|gitlab|circleci|ci|devcontainer|vscode)/.*",
            r"\.(gitignore|mailmap|editorconfig)|\.?(pre-commit-config|readthedocs|mkdocs|codecov|gitlab-ci)\.ya?ml",
        ]
    )
)
REPORT = re.compile(rb'{\s*"format": \d+,\s*"verdict"')  # how the gate's own JSON starts
TOOLING = re.compile(r".*\.(toml|ini|cfg|in)|Justfile|justfile|noxfile\.py")  # these name files, and read none
IDLE_OUTPUT = re.compile(r"-info/|^bin/|__pycache__|version|\.(so|dylib)\b")  # of a build, which differs every time
MAX_SEARCHED_BYTES = 1 << 20  # a larger file is data, and not a source that a build reads


def is_aside(file: str, side: Side) -> bool:
    """Whether a file is of a kind that is usually no part of the product: a document, a unit test or CI's setup."""
    project = "".join(f"{part}/" for part in side.project.relative_to(side.tree).parts)
    return bool(ASIDE.fullmatch(file.removeprefix(project)))


def find(files: Collection[str], side: Side, running: RunningCode) -> set[str]:
    """Those of some changed files that a side's benchmarks cannot use, as far as its sources tell."""
    homes = {folder for file in running.files for folder in PurePosixPath(file).parents}
    words = {word for text in running.strings for word in re.split(r"[/\\]", text)}
    names = words | {text.rpartition("/")[2] for text in running.choices}
    words |= {word for text in running.choices if "/" in text or "*" in text for word in text.split("/")}
    endings = tuple(word.lstrip("*") for word in words if re.fullmatch(r"\**\.\w+", word))
    links = [file for file in side.files if (side.tree / file).is_symlink() and not is_aside(file, side)]
    linked = {Path(os.path.realpath(side.tree / file)) for file in links} - {side.tree}

    def may_be_used(file: str) -> bool:
        path = PurePosixPath(file)
        folders = [each for each in reversed(path.parents) if each.name]
        first_step = next((each.name for each in folders if each not in homes), None)  # on the way there from the code
        is_named = path.name in names or (path.stem.isupper() and path.stem in names)
        if not re.fullmatch(UNIT_TEST, file):
            is_named |= first_step in words or path.name.endswith(endings)
            is_named |= any(map(running.is_package, folders)) and not re.match(r"(tests?|docs?|examples?)/", file)
        return file in running.files or is_named or any(map((side.tree / file).is_relative_to, linked))

    candidates = {file for file in files if is_aside(file, side) or _is_report(side.tree / file)}
    unused = {file for file in candidates if running.is_complete and not may_be_used(file)}
    unused -= models.among(unused, side)
    unused -= _named_in_other_sources(unused, side, running)
    return unused | {file for file in files if "__pycache__/" in file}  # Python checks those against their sources


def builds_differ(base: Side, head: Side) -> bool:
    """Whether a build has made something of a changed file. Extensions cannot tell: no two are quite the same."""

    def made(side: Side) -> set[Path]:
        paths = (path.relative_to(side.site) for path in side.site.rglob("*") if path.is_file())
        return {path for path in paths if not (IDLE_OUTPUT.search(str(path)) or re.fullmatch(UNIT_TEST, str(path)))}

    files = made(base)
    return files != made(head) or not all(filecmp.cmp(base.site / x, head.site / x, shallow=False) for x in files)


def has_compiled(modules: Collection[str], side: Side) -> bool:
    """Whether the build has made an extension of any of some modules. Then even their comments may count."""
    compiled = {path.name.partition(".")[0] for path in side.site.rglob("*.so")}
    return any(PurePosixPath(file).stem in compiled for file in modules)


def _is_report(path: Path) -> bool:
    if path.suffix != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        return bool(REPORT.match(file.read(100)))


def _named_in_other_sources(files: Collection[str], side: Side, running: RunningCode) -> set[str]:
    """The files whose name is in a build's script, a C source or a list of data.

    A README or a licence that setup.py names goes only into the metadata.
    """
    names, found = {PurePosixPath(file).name for file in files}, set()
    for file in side.files if files else ():
        path = side.tree / file
        is_module = file.endswith(".py") and (file in running.files or running.is_package(PurePosixPath(file).parent))
        is_source = not (is_module or is_aside(file, side) or file in files or TOOLING.fullmatch(path.name))
        if is_source and path.is_file() and path.stat().st_size <= MAX_SEARCHED_BYTES:
            named = names.intersection(re.findall(r"[\w.+-]*\w", path.read_text(errors="replace")))
            found |= {name for name in named if not (path.name == "setup.py" and re.fullmatch(NOTICE, name))}
    return {file for file in files if PurePosixPath(file).name in found}
