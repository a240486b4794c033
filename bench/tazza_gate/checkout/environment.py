"""A side's thin virtual environment, through which child processes load that side's code.

It holds no packages. Its Python is the user's, which `startup.py` points at the side's folders and then at the user's
packages. That needs no variable, so it also works for a child that has an empty environment, or that runs with `-I`.
"""

import os
import re
import shlex
import shutil
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from tazza_gate.checkout.interpreter import Interpreter

HEADER_BYTES = 4096  # holds a script's first lines, with the longest path that Linux allows
MAX_SHEBANG_BYTES = 127  # what older Linux kernels read of a script's first line

# Installers start a script with the path of its Python, or with two lines of shell if that path is long or has spaces.
SHELL_HEADER = re.compile(rb"#!/bin/sh\n'''exec' .*(?:python|pypy).*\n' '''.*\n")
PLAIN_HEADER = re.compile(rb"#! ?(?P<python>/.*/(?:python|pypy)[\w.]*)(?P<flags> -\w+)?\r?\n")


@dataclass(frozen=True)
class View:
    """What a side's processes see in front of the user's environment."""

    paths: Sequence[Path]  # searched for imports; the last one has the side's dependencies
    own: Collection[str]  # the top-level modules to find there, whatever import hook claims them
    hidden: Collection[str]  # the modules of the user's that are not found
    script_folders: Sequence[Path]  # their programs replace the user's


@dataclass(frozen=True)
class Environment:
    folder: Path
    python: Interpreter

    @property
    def scripts(self) -> Path:
        return self.folder / "bin"

    @property
    def startup(self) -> Path:
        """The folder that holds the side's `sitecustomize`."""
        return self.folder / "startup"

    def write(self, view: View, work_tree: Path, log: Path) -> None:
        """Make the environment, or make it anew. Its processes append their imports to `log`."""
        facts = self.python.facts
        shutil.rmtree(self.folder, ignore_errors=True)
        site = self.folder / "lib" / facts.library / "site-packages"
        for folder in (site, self.scripts, self.startup):
            folder.mkdir(parents=True)
        (self.folder / "pyvenv.cfg").write_text(f"home = {self._home()}\ninclude-system-site-packages = false\n")
        (site / "tazza.pth").write_text(f"import sys; sys.path.insert(0, {str(self.startup)!a})\n")
        arguments = {
            "thin_prefix": str(self.folder),
            "prefix": facts.prefix,
            "sites": list(facts.sites),
            "paths": list(map(str, view.paths)),
            "own": sorted(view.own),
            "hidden": sorted(view.hidden),
            "users_bin": os.path.dirname(facts.executable),
            "programs": self._write_programs(view.script_folders),
            "work_tree": str(work_tree),
            "log": str(log),
        }
        source = Path(__file__).with_name("startup.py").read_text("utf-8")
        (self.startup / "sitecustomize.py").write_text(f"{source}\n\nstart(**{arguments!a})\n", "utf-8")

    def _home(self) -> str:
        """The folder of the Python that the user's environment was made from."""
        settings = Path(self.python.facts.prefix, "pyvenv.cfg")
        named = settings.is_file() and re.search(r"(?m)^home *= *(.+)", os.fsdecode(settings.read_bytes()))
        return named[1].strip() if named else os.path.dirname(os.path.realpath(self.python.facts.executable))

    def _write_programs(self, script_folders: Sequence[Path]) -> list[str]:
        """Fill `scripts`. Returns the names of the programs that must run in place of the user's."""
        executable = Path(self.python.facts.executable)
        users = executable.parent
        is_virtual = Path(self.python.facts.prefix, "pyvenv.cfg").exists()  # or else `users` may be all of /usr/bin
        replaced = [each.name for each in users.glob("py*") if _is_same_file(each, executable)]
        for name in {"python", "python3", executable.name, *replaced}:
            (self.scripts / name).symlink_to(executable.resolve())
        for folder in (*script_folders, users):
            for program in folder.glob("*"):
                copy = self.scripts / program.name
                if os.path.lexists(copy) or not program.is_file() or not os.access(program, os.R_OK | os.X_OK):
                    continue
                is_script = self._copy_script(program, copy, may_be_foreign=folder == users and not is_virtual)
                if not is_script and (is_virtual or folder != users):
                    copy.symlink_to(program)
                if is_script or folder != users:
                    replaced.append(program.name)
        return replaced

    def _copy_script(self, program: Path, copy: Path, may_be_foreign: bool) -> bool:
        """Copy a program, if it is a script of the measured Python, so that the side's Python runs it.

        `may_be_foreign` says that its folder may also hold the scripts of other Pythons.
        """
        with program.open("rb") as file:
            start = file.read(HEADER_BYTES)
        plain = PLAIN_HEADER.match(start)
        if not (header := plain or SHELL_HEADER.match(start)):
            return False
        if plain and may_be_foreign:
            python, executable = Path(os.fsdecode(plain["python"])), Path(self.python.facts.executable)
            if python.parent != executable.parent or not _is_same_file(python, executable):
                return False
        path, flags = str(self.scripts / "python"), os.fsdecode(plain["flags"] or b"") if plain else ""
        first_lines = f"#!{path}{flags}\n"
        if shlex.quote(path) != path or len(first_lines) > MAX_SHEBANG_BYTES:
            first_lines = f"#!/bin/sh\n'''exec' {shlex.quote(path)}{flags} \"$0\" \"$@\"\n' '''\n"
        copy.write_bytes(os.fsencode(first_lines) + program.read_bytes()[header.end() :])
        copy.chmod(0o755)
        return True


def _is_same_file(path: Path, other: Path) -> bool:
    return path.exists() and path.samefile(other)
