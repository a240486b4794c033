"""Drives the probe of one side by hand. That takes one process, where a whole gate takes a dozen."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from tazza_gate.checkout import prepare
from tazza_gate.paired.process import ProbeJob, ProbeProcess
from tazza_gate.probe.messages import Ending, Finish, Ready, Start, Time
from tazza_gate.result import Origin
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch


class Run(NamedTuple):
    ready: Ready | None
    seconds: float | None  # of the last of the timed calls
    ending: Ending


class Probe:
    """A toy's work tree as one side. A change of `variables` counts for the processes that follow."""

    def __init__(self, toy, files, python=sys.executable, packages=()):
        """`packages` are folders that are searched before the interpreter's own."""
        commit = toy.commit(files)
        self.variables = dict(toy.variables)
        self.path = {"PYTHONPATH": os.pathsep.join([self.variables["PYTHONPATH"], *map(str, packages)])}
        scratch = Scratch(Path(tempfile.mkdtemp(dir=toy.outside)), self.variables)
        with mock.patch.dict(os.environ, self.path):
            self.side = prepare.export("head", Origin("main", commit), python, toy.root, Repository(toy.root), scratch)
            self.side.find_paths([])

    def listing(self, *arguments, models=()):
        with self._process(arguments, None, models) as process:
            return process.receive()

    def run(self, names, *arguments, calls=3):
        """Time some calls of each benchmark. The runs are by the part of their names after the file."""
        runs = {}
        with self._process(arguments, names) as process:
            process.receive()
            for name in names:
                replies = []
                for order in (Start(), Time(1, calls, "result"), Finish()):
                    process.send(order)
                    replies.append(process.receive())
                    if isinstance(replies[-1], Ending):
                        break
                ready, timing = [*replies[:-1], None, None][:2]
                runs[name.partition("::")[2]] = Run(ready, timing and round(timing.seconds[-1], 6), replies[-1])
            process.await_exit()
        return runs

    @contextlib.contextmanager
    def _process(self, arguments, wanted, models=()):
        with mock.patch.dict(os.environ, self.path):
            process = ProbeProcess(self.side, ProbeJob(None, arguments, wanted, 120, 1, True, models))
        with contextlib.closing(process):
            yield process
