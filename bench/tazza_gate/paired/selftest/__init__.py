"""Measures the gate itself on this machine: whole gates on a small repository, unchanged and with known extra work."""

import itertools
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from tazza_gate.paired.gate import Request, Tell, gate
from tazza_gate.result import Result
from tazza_gate.system.errors import Broken
from tazza_gate.system.git import Repository
from tazza_gate.system.scratch import scratch

UNITS = 100
BENCHMARKS = """\
import pytest
import units
import workloads


@pytest.mark.parametrize("name", workloads.UNITS)
def test_work(benchmark, name):
    benchmark(workloads.run, name, units.COUNTS[name])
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
    percent: int  # of extra work
    slowed: str | None  # the benchmark that was given it
    result: Result


def write_suite(folder: Path, slowed: str | None = None, percent: int = 0) -> None:
    from tazza_gate.paired.selftest import workloads

    counts = {name: UNITS + percent * (name == slowed) for name in workloads.UNITS}
    shutil.copyfile(workloads.__file__, folder / "workloads.py")
    (folder / "test_workloads.py").write_text(BENCHMARKS)
    (folder / "units.py").write_text(f"COUNTS = {counts}\n")


def calibrate(percents: Sequence[int], threshold: float, load: bool, tell: Tell) -> Iterator[KnownGate]:
    """One gate for each of `percents`. The extra work goes to each benchmark in turn."""
    from tazza_gate.paired.selftest import workloads

    turns = {percent: itertools.cycle(workloads.UNITS) for percent in percents}
    with scratch() as room:
        (folder := room.folder / "suite").mkdir()
        write_suite(folder)
        _commit(Repository(folder))
        command = [sys.executable, "-c", LOAD, room.folder.name]
        loads = [room.start([*command, number], room.folder / "load") for number in "01" * load]
        try:
            for number, percent in enumerate(percents, 1):
                tell(f"gate {number} of {len(percents)}")
                slowed = next(turns[percent]) if percent else None
                write_suite(folder, slowed, percent)
                pythons = sys.executable, sys.executable
                result = gate(Request(folder, "HEAD", None, *pythons, settings={"threshold": threshold}))
                if result.verdict == "broken":
                    raise Broken(next(iter(result.errors or [each.note for each in result.benchmarks if each.note])))
                yield KnownGate(percent, slowed and f"test_workloads.py::test_work[{slowed}]", result)
        finally:
            for process in loads:
                process.kill()
                process.wait()


def _commit(repository: Repository) -> None:
    unconfigured = {"GIT_CONFIG_GLOBAL": "/dev/null", "GIT_CONFIG_NOSYSTEM": "1"}  # no hooks, signing or ignore rules
    author = ["-c", "user.name=tazza", "-c", "user.email=tazza@localhost"]
    for words in (["init"], ["add", "."], [*author, "commit", "-m", "Calibration"]):
        repository.git(*words, **unconfigured)
