"""Gets versions of distributions, each into a folder of its own in the gate's scratch folder."""

import os
import shutil
import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from tazza_gate.checkout import build
from tazza_gate.checkout.dependencies import distribution
from tazza_gate.checkout.dependencies.distribution import Distribution
from tazza_gate.checkout.dependencies.requirement import Requirement
from tazza_gate.checkout.interpreter import Interpreter
from tazza_gate.system.scratch import Scratch

# The user's constraints are those of the work tree, and would forbid the other side's version.
VARIABLES = {"PIP_CONSTRAINT": os.devnull}


class Unavailable(Exception):
    """A version cannot be had. The message is pip's."""


class Store:
    def __init__(self, python: Interpreter, scratch: Scratch) -> None:
        self.python, self.scratch = python, scratch
        self.fetched: dict[Requirement, Distribution] = {}
        self.failures: dict[tuple[Requirement, tuple[str, ...]], str] = {}

    def fetch(self, wanted: Requirement, pip_options: Sequence[str]) -> Distribution:
        """Install the newest version that a requirement allows, without its dependencies, once for both sides."""
        options = (*pip_options, *wanted.pip_options)
        if wanted not in self.fetched and (wanted, options) not in self.failures:
            folder = Path(tempfile.mkdtemp(prefix="distribution-", dir=self.scratch.folder))
            line = f"{wanted.name} @ {wanted.url}" if wanted.url else f"{wanted.name}{wanted.specifier}"
            (request := folder / "request.txt").write_text(" --hash=".join([line, *wanted.hashes]), "utf-8")
            arguments = [*options, f"--requirement={request}"]
            is_done, output = build.pip_install(arguments, folder / "files", self.python, self.scratch, VARIABLES)
            found = distribution.find([folder / "files"], self.python.facts.markers) if is_done else {}
            if fetched := found.get(wanted.name):
                fetched.label += str(wanted).removeprefix(wanted.name) if wanted.url else ""
                self.fetched[wanted] = fetched
            else:
                self.failures[wanted, options] = output
        if wanted not in self.fetched:
            raise Unavailable(self.failures[wanted, options])
        return self.fetched[wanted]

    def assemble(self, distributions: Collection[Distribution], folder: Path) -> None:
        """Fill a folder with copies of some distributions, and nothing else.

        Each is copied in the same way and without bytecode, whether it was fetched or is the user's own.
        """
        shutil.rmtree(folder)
        folder.mkdir()
        for each in distributions:
            if each in self.fetched.values():
                shutil.copytree(each.folder, folder, dirs_exist_ok=True, copy_function=shutil.copy)
                continue
            for file in filter(lambda file: (each.folder / file).is_file(), each.files):
                (folder / file).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(each.folder / file, folder / file)
