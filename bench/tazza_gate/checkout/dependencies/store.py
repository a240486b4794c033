"""Gets versions of distributions with pip, each into a folder of its own in the gate's scratch folder."""

import os
import shutil
import tempfile
from collections.abc import Collection
from pathlib import Path

from tazza_gate.checkout import build
from tazza_gate.checkout.dependencies import distribution
from tazza_gate.checkout.dependencies.distribution import Distribution
from tazza_gate.checkout.dependencies.requirement import Requirement
from tazza_gate.checkout.dependencies.wants import Wants
from tazza_gate.checkout.interpreter import Interpreter
from tazza_gate.system.errors import Broken
from tazza_gate.system.scratch import Scratch

# The user's constraints are those of the work tree, and would forbid the other side's version.
VARIABLES = {"PIP_CONSTRAINT": os.devnull}


class Unobtainable(Broken):
    """A side cannot have a version that it asks for."""


class Store:
    def __init__(self, python: Interpreter, scratch: Scratch) -> None:
        self.python, self.scratch = python, scratch
        self.fetched: dict[Requirement, Distribution] = {}  # for both sides
        self.failures: dict[tuple[str, Requirement], str] = {}  # pip's words, by side: each has its own indexes

    def fetch(self, wanted: Requirement, wants: Wants) -> Distribution:
        """The newest version that a side's requirement allows, without its dependencies."""
        if wanted.unreadable:
            fix = f"write it as pip reads it, such as {wanted.name}==1.0"
            raise Unobtainable(f"{wants.side}'s {wanted.file} has the line {wanted.unreadable!r:.80}; {fix}")
        if wanted not in self.fetched and (wants.side, wanted) not in self.failures:
            self._install(wanted, wants)
        if wanted not in self.fetched:
            raise Unobtainable(
                f"{wants.side} needs {wanted} (from {wanted.file}) for its benchmarks, but it could not be installed. "
                "Let pip find it, or give each side an environment with --base-python and --head-python.\n"
                f"{self.failures[wants.side, wanted]}"
            )
        return self.fetched[wanted]

    def assemble(self, distributions: Collection[Distribution], folder: Path) -> None:
        """Fill a folder with copies of some distributions, fetched or the user's own, without their bytecode."""
        shutil.rmtree(folder)
        folder.mkdir()
        for each in distributions:
            if each in self.fetched.values():
                shutil.copytree(each.folder, folder, dirs_exist_ok=True, copy_function=shutil.copy)
                continue
            for file in each.files:
                if (each.folder / file).is_file():
                    build.place((each.folder / file).resolve(), folder / file)

    def _install(self, wanted: Requirement, wants: Wants) -> None:
        folder = Path(tempfile.mkdtemp(prefix="distribution-", dir=self.scratch.folder))
        request, target = folder / "request.txt", folder / "files"  # only a file can give pip hashes
        line = f"{wanted.name} @ {wanted.url}" if wanted.url else f"{wanted.name}{wanted.specifier}"
        request.write_text(" --hash=".join([line, *wanted.hashes]), "utf-8")
        arguments = [*wants.pip_options, *wanted.pip_options, f"--requirement={request}"]
        is_done, output = build.pip_install(arguments, target, self.python, self.scratch, VARIABLES)
        if is_done and (fetched := distribution.find([target], self.python.facts.markers).get(wanted.name)):
            fetched.label += str(wanted).removeprefix(wanted.name) if wanted.url else ""
            self.fetched[wanted] = fetched
        else:
            self.failures[wants.side, wanted] = output
