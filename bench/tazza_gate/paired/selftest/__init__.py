"""Measures the gate itself on this machine: whole gates on a small repository, unchanged and with known extra work."""

import contextlib
import importlib
import itertools
import random
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from tazza_gate.paired.gate import gate
from tazza_gate.paired.request import Request, Tell
from tazza_gate.result import Result
from tazza_gate.system.errors import BadInput, Broken
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import Scratch, kill, scratch

UNITS = 100  # of work in a call, so that one more is 1%
BENCHMARKS = """\
import pytest
import units
import workloads


@pytest.mark.parametrize("name", workloads.UNITS)
def test_work(benchmark, name):
    benchmark(workloads.run, name, units.COUNTS[name])
"""

DEVICE_OPTION = """\
import workloads


def pytest_addoption(parser):
    parser.addoption("--device")


def pytest_configure(config):
    workloads.DEVICE = config.getoption("device")
"""

# One or two processes of arithmetic or of memory traffic, which go on and off together every 0.2 to 3 s.
LOAD = """
import random, sys, time
schedule, end, block = random.Random(sys.argv[1]), time.monotonic(), bytearray(64_000_000)
while True:
    end += schedule.uniform(0.2, 3)
    busy, memory = schedule.randint(1, 2) > int(sys.argv[2]), schedule.random() < 0.5
    while busy and time.monotonic() < end:
        bytes(block) if memory else sum(range(100_000))
    end += schedule.uniform(0.2, 3)
    time.sleep(max(end - time.monotonic(), 0))
"""


class KnownGate(NamedTuple):
    """A gate whose right verdict is known."""

    percent: int  # of extra work
    slowed: str | None  # the benchmark that was given it
    result: Result


@dataclass(frozen=True)
class SelfTest:
    threshold: float
    runs: int = 20  # gates on unchanged code
    slowed_runs: int = 8  # gates for each of the slowdowns
    slowdowns: Sequence[int] = (2, 3, 5, 10)  # in percent of extra work
    load: bool = False
    device: str | None = None  # a GPU, which has workloads of its own

    def run(self, tell: Tell) -> Iterator[KnownGate]:
        """Run the gates in random order, since the machine's noise drifts. Each benchmark is slowed in turn."""
        percents = [0] * self.runs + list(self.slowdowns) * self.slowed_runs
        if not percents:
            raise BadInput("there is nothing to run; raise --runs or --slowed-runs")
        random.shuffle(percents)
        turns = {percent: itertools.cycle(_workloads(self.device).UNITS) for percent in percents}
        with scratch() as temporary, _load(temporary, processes=2 * self.load):
            (folder := temporary.folder / "suite").mkdir()
            write_suite(folder, "base", device=self.device)
            _commit(Repository(folder))
            for number, percent in enumerate(percents, 1):
                tell(f"gate {number} of {len(percents)}")
                slowed = next(turns[percent]) if percent else None
                write_suite(folder, "head", slowed, percent, self.device)
                yield KnownGate(percent, slowed and f"test_workloads.py::test_work[{slowed}]", self._gate(folder))

    def _gate(self, folder: Path) -> Result:
        pythons = sys.executable, sys.executable
        result = gate(
            Request(folder, "HEAD", None, *pythons, settings={"threshold": self.threshold}, device=self.device)
        )
        if result.verdict == "broken":
            raise Broken(next(iter(result.errors or [each.note for each in result.benchmarks if each.note])))
        return result


def write_suite(
    folder: Path, side: str, slowed: str | None = None, percent: int = 0, device: str | None = None
) -> None:
    """The sides always differ in a comment. Between identical ones, the gate would time nothing."""
    workloads = _workloads(device)
    counts = {name: UNITS + percent * (name == slowed) for name in workloads.UNITS}
    shutil.copyfile(str(workloads.__file__), folder / "workloads.py")
    (folder / "test_workloads.py").write_text(BENCHMARKS)
    (folder / "units.py").write_text(f"COUNTS = {counts}  # {side}\n")
    if device:
        (folder / "conftest.py").write_text(DEVICE_OPTION)


def _workloads(device: str | None) -> ModuleType:
    if device and not re.fullmatch(r"cuda(:[0-9]+)?", device):
        raise BadInput(f"the self-test has no workloads for {device!r:.40}; use cuda or cuda:N, or leave --device out")
    return importlib.import_module(f"{__name__}.{'gpu_workloads' if device else 'workloads'}")


@contextlib.contextmanager
def _load(temporary: Scratch, processes: int) -> Iterator[None]:
    command = [sys.executable, "-c", LOAD, temporary.folder.name]
    with contextlib.ExitStack() as stack:
        for number in range(processes):
            stack.callback(kill, temporary.start([*command, str(number)], temporary.folder / "load"))
        yield


def _commit(repository: Repository) -> None:
    unconfigured = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}  # no hooks, signing or ignore rules
    author = ["-c", "user.name=tazza", "-c", "user.email=tazza@localhost"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Add the workloads"]):
        repository.git(*words, **unconfigured)
