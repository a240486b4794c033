import subprocess
import venv
from unittest import mock

import pytest

from support.wheels import unpack, wheel
from tazza_gate.checkout import interpreter, prepare
from tazza_gate.result import Origin
from tazza_gate.settings import GateSettings
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch, inherited


class Checkouts:
    """A toy's two sides, prepared in this process and run without pytest, in an environment that has no pip."""

    def __init__(self, toy):
        self.toy, self.wheels, self.prefix = toy, toy.outside / "wheels", toy.outside / "my env"
        venv.create(self.prefix, symlinks=True)
        (self.site,) = self.prefix.glob("lib/*/site-packages")
        self.install(wheel(self.wheels, "pytest", "9.0", {"pytest.py": "import shared"}, ["shared"]))
        self.install(wheel(self.wheels, "pytest-benchmark", "5.3.1", {"pytest_benchmark.py": ""}))

    def install(self, *wheels):
        for each in wheels:
            unpack(each, self.site)

    def prepare(self, base, head):
        """Commits `base`, and changes the work tree by `head`."""
        commit = self.toy.commit(base)
        self.toy.write(head)
        base, head = self.export(commit)
        prepare.build(base, head, GateSettings())
        return base, head

    def export(self, commit):
        (folder := self.toy.outside / "scratch").mkdir()
        arguments = str(self.prefix), self.toy.root, Repository(self.toy.root), Scratch(folder)
        origins = {"base": Origin("main", commit), "head": Origin(prepare.WORK_TREE, commit)}
        base = prepare.export("base", origins["base"], *arguments)
        with mock.patch.object(interpreter, "choose", return_value=base.python):  # to ask again takes a process
            return [base, prepare.export("head", origins["head"], *arguments)]

    def run(self, side, script="main.py"):
        """What a side's script prints, or the last line of its error."""
        command = [side.python.program, side.cwd / script]
        done = subprocess.run(
            command, env=inherited() | side.variables(1), cwd=side.cwd, capture_output=True, text=True
        )
        side.verify({"__main__": str(side.cwd / script)})
        return done.stderr.splitlines()[-1] if done.returncode else done.stdout.strip()


@pytest.fixture
def checkouts(toy, monkeypatch):
    for name in ("PYTHONPATH", "PIP_FIND_LINKS", "PIP_INDEX_URL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    return Checkouts(toy)
