"""Installs packages into a folder, and finds the folders that a built project's modules are imported from."""

import filecmp
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tazza_gate.checkout.interpreter import Interpreter
from tazza_gate.system import toml
from tazza_gate.system.errors import BadInput
from tazza_gate.system.scratch import Scratch

BUILD_SECONDS = 3600  # enough to compile a large extension on a small runner


def is_package(project: Path) -> bool:
    """Whether a project can be built. `[project]` alone does not count: applications list dependencies there."""
    try:
        return "build-system" in toml.load(project / "pyproject.toml") or (project / "setup.py").exists()
    except BadInput:
        return True  # the build will say what is wrong


def pip_install(
    arguments: Sequence[str],
    target: Path,
    python: Interpreter,
    scratch: Scratch,
    variables: Mapping[str, str] = {},
    with_dependencies: bool = False,
) -> tuple[bool, str]:
    """Install into a folder, without bytecode. Returns whether it worked, and pip's last words."""
    options = ["--no-compile", "--no-user", "--no-input", "--disable-pip-version-check", "--quiet"]
    options += [] if with_dependencies else ["--no-deps"]
    command = [*python.pip, "install", *options, f"--target={target}", *arguments]
    return scratch.run(
        command, BUILD_SECONDS, cwd=scratch.folder, variables={"TMPDIR": str(scratch.folder), **variables}
    )


def merge(site: Path, tree: Path, files: Sequence[str]) -> Iterator[Path]:
    """Copy each installed package over its sources, and yield the folders that hold those.

    Then there is one complete copy, extensions and generated files included, however pytest comes to import it.
    """
    for installed in sorted(site.iterdir()) if site.exists() else ():
        modules = sorted(installed.rglob("*.py"), key=lambda path: -path.stat().st_size) or [installed]
        if folder := next((home for each in modules if (home := _home(each, site, tree, files))), None):
            if installed.is_dir():
                shutil.copytree(installed, folder / installed.name, dirs_exist_ok=True, copy_function=_update)
            yield folder


def place(source: Path | str, destination: Path | str) -> None:
    """Copy a file without writing through a link, which might lead out of the export."""
    Path(destination).parent.mkdir(parents=True, exist_ok=True)
    Path(destination).unlink(missing_ok=True)
    shutil.copy(source, destination, follow_symlinks=False)


def _update(source: str, destination: str) -> None:
    if os.path.islink(destination) or not os.path.isfile(destination) or not filecmp.cmp(source, destination, False):
        place(source, destination)


def _home(module: Path, site: Path, tree: Path, files: Sequence[str]) -> Path | None:
    """The folder of the export from which an installed module can be imported under the same name."""
    name = module.relative_to(site).as_posix()
    for file in sorted((each for each in files if f"/{each}".endswith(f"/{name}")), key=len):
        if module.suffix == ".py" and (tree / file).is_file() and filecmp.cmp(module, tree / file, shallow=False):
            return tree / file.removesuffix(name)
    return None
